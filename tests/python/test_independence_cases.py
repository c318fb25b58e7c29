"""Things that users write, each with the verdict that the engine owes it.

"exact":   the run finishes, and every sum is that of a one-example-at-a-time loop in double.
"refused": PrivacyError comes before a mixed batch, or a state that holds raw data, is released.
           A run that stays exact by going one example at a time is private too, and passes.

SHOAL_SEEDS=10 runs each case with ten seeds.
"""

import dataclasses
import os

import pytest

import independence_cases_honest  # noqa: F401
import independence_cases_rules  # noqa: F401
import independence_cases_unsafe  # noqa: F401
from independence_setups import CASES
from independence_verdict import passes, verdict


@pytest.mark.parametrize("seed", range(int(os.environ.get("SHOAL_SEEDS", "1"))))
@pytest.mark.parametrize("name", CASES)
def test_case_gets_its_verdict(name, seed):
    build, expected = CASES[name]
    outcome, notes = verdict(build, seed)
    assert passes(expected, outcome), f"{outcome}: {notes}"


@pytest.mark.parametrize("name", CASES)
def test_case_gets_its_verdict_in_an_opacus_loop(name):
    build, expected = CASES[name]
    if build().entry != "module":
        pytest.skip("it is not one loop over a module")
    outcome, notes = verdict(lambda: dataclasses.replace(build(), entry="opacus"))
    assert passes(expected, outcome), f"{outcome}: {notes}"
