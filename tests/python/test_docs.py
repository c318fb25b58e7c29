"""Runs each ```python block of the README and of docs/, alone, in an empty directory."""

import re
import signal
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```", re.MULTILINE | re.DOTALL)


def snippets():
    for page in [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/**/*.md"))]:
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
