"""Tests the README and docs/: their links resolve, and their ```python blocks run.

Each block runs alone, in an empty directory.
"""

import itertools
import re
import signal
import textwrap
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```", re.MULTILINE | re.DOTALL)


def snippets():
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        for block in BLOCK.finditer(text):
            line = text.count("\n", 0, block.start(2))
            # The padding makes a traceback's line numbers those of the page.
            source = "\n" * line + textwrap.dedent(block[2])
            yield pytest.param(page, source, id=f"{page.name}:{line}")


@pytest.mark.parametrize(("page", "source"), list(snippets()))
def test_a_snippet_runs(page, source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        exec(compile(source, page, "exec"), {"__name__": "__main__"})
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def test_there_are_snippets():
    assert len(list(snippets())) >= 5


def tokens_of(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def anchors_of(page):
    """As GitHub names them: in lower case, without punctuation, and with dashes for spaces."""
    return {
        re.sub(r"[^\w -]", "", title.content.lower()).replace(" ", "-")
        for opening, title in itertools.pairwise(tokens_of(page))
        if opening.type == "heading_open"
    }


def broken_links(page):
    for token in tokens_of(page):
        for link in (child for child in token.children or [] if child.type == "link_open"):
            url = urlsplit(link.attrs["href"])
            if url.scheme:
                continue
            target = page.parent / unquote(url.path) if url.path else page
            anchor = unquote(url.fragment)
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                yield link.attrs["href"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_of_a_page_resolve(page):
    assert list(broken_links(page)) == []


def test_broken_links_are_found(tmp_path):
    (tmp_path / "other.md").write_text("## Vectors: `Mechanism`\n```sh\n# A comment\n```\n")
    page = tmp_path / "page.md"
    page.write_text(
        "# Top\n"
        "[fine](#top), [fine](other.md#vectors-mechanism), [fine](https://example.com/gone)\n"
        "[on two\nlines](gone.md), [here](#gone), `[code](code.md)`\n\n"
        "| Table |\n|---|\n| [comment](other.md#a-comment) |\n"
    )
    assert list(broken_links(page)) == ["gone.md", "#gone", "other.md#a-comment"]
