"""A report's fields, copies and forms, as Python sees them."""

import copy
import json
import pickle
import random
import string
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

import shoal

COMMAND = Path(shoal.__file__).with_name("bin") / "shoal"
RELEASE = Path(__file__).parents[1] / "compatibility/release_1"
TWO_RUNS = RELEASE / "runs/python_federated/ledger.jsonl"

MARKUP = [
    "<script>alert(1)</script>",
    "<img src=x onerror=alert(1)>",
    "[a](https://example.com) ![b](c.png) <https://example.com>",
    "*a* _b_ **c** __d__ `e` ~~f~~",
    r"a | b \| c \\| d",
    "&amp; &#60; \\",
    "# a",
    "- a",
    "1. a",
    'Zoë\'s "patient" 患者',
]


def report_for(unit):
    plan = shoal.Plan(shoal.Poisson(10, 10), steps=1, noise_multiplier=1, delta=1e-5, unit=unit)
    return plan.report()


def fields_of(report):
    names = [name for name, value in vars(shoal.Report).items() if isinstance(value, property)]
    fields = {name: getattr(report, name) for name in names}
    curves = {name for name, value in fields.items() if isinstance(value, shoal.PrivacyCurve)}
    return fields | {name: fields[name].epsilon(report.delta) for name in curves}


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags = []
        self.text = ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, attrs))

    def handle_data(self, data):
        self.text += data


def rendered(markdown):
    return Page(MarkdownIt().enable(["table", "strikethrough"]).render(markdown))


@pytest.mark.parametrize("unit", MARKUP)
def test_markup_in_a_unit_stays_text(unit):
    plain, marked = report_for("zebra"), report_for(unit)
    for page_of in (lambda r: Page(r.to_html()), lambda r: rendered(r.to_markdown())):
        assert page_of(marked).tags == page_of(plain).tags
        assert page_of(marked).text == page_of(plain).text.replace("zebra", unit)


def test_random_punctuation_stays_text_in_markdown():
    plain = rendered(report_for("zebra").to_markdown())
    draw = random.Random(0)
    for _ in range(100):
        unit = "".join(draw.choices(string.punctuation + "a1", k=draw.randint(1, 8)))
        page = rendered(report_for(unit).to_markdown())
        assert (page.tags, page.text) == (plain.tags, plain.text.replace("zebra", unit)), unit


def test_a_latin_1_unit_gives_valid_utf_8(tmp_path):
    account = [COMMAND, "account", "--sampler=full_batch", "--noise-multiplier=1", "--steps=1"]
    account += ["--delta=1e-5", "--unit", "élève".encode("latin-1"), "--html", tmp_path / "page"]
    assert json.loads(subprocess.check_output([*account, "--json"]))["unit"] == "\ufffdl\ufffdve"
    assert r"\xe9l\xe8ve" in (tmp_path / "page").read_text(encoding="utf-8")


def test_a_ledgers_fields_are_those_of_its_json():
    report = shoal.report_ledger(TWO_RUNS)
    written = json.loads(report.to_json())
    for name in ("headline", "run", "lost_steps", "planned_total_epsilon", "total_adjacency"):
        assert getattr(report, name) == written[name]
    assert [run.number for run in report.runs] == [1, 2]
    for run, listed in zip(report.runs, written["ledger_runs"], strict=True):
        assert {name: getattr(run, name) for name in listed} == listed
    assert str(report).splitlines()[0] == report.headline
    command = [COMMAND, "report", TWO_RUNS, "--markdown"]
    assert subprocess.check_output(command, text=True) == report.to_markdown()


def mismatch(_):
    with pytest.warns(shoal.PrivacyWarning):
        plan = shoal.Plan(
            shoal.Shuffle(100, 10),
            account_as=shoal.Poisson(100, 10),
            on_mismatch="warn",
            steps=20,
            epsilon=3,
            noise_schedule=[1.5, 1],
            delta=1e-5,
        )
    return plan.report(7)


def budget(directory):
    shoal.create_ledger(directory / "ledger", epsilon=3, delta=1e-5)
    return shoal.report_ledger(directory / "ledger")


REPORTS = {
    "mismatch": mismatch,
    "budget": budget,
    "two runs": lambda _: shoal.report_ledger(TWO_RUNS),
    "findings": lambda _: shoal.audit_ledger(RELEASE / "commands/inputs/edited.jsonl"),
}


@pytest.mark.parametrize("name", REPORTS)
def test_a_report_survives_pickling_and_copying(name, tmp_path):
    report = REPORTS[name](tmp_path)
    copies = [copy.copy(report), copy.deepcopy(report)]
    copies += [pickle.loads(pickle.dumps(report, protocol)) for protocol in (0, 2, 5)]
    for other in copies:
        assert fields_of(other) == fields_of(report)
        assert other.to_json() == report.to_json()
    assert str(copies[-1]) == str(report)
