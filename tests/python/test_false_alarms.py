"""A few steps of each program that tests/trials/false_alarms.py trains for long."""

import pytest
import torch
from torch import nn

from false_alarms import PRECISIONS, run_trial
from honest_programs import PROGRAMS, RECORDS, Program

STEPS = 4
# Their collators get lists, and their attention masks decide a branch.
ONLY_TESTED = {"bert", "llama"}


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", PROGRAMS)
def test_an_honest_program_stays_on_the_graph(name, precision):
    outcome = run_trial(name, precision, STEPS)
    assert (outcome.alarm, outcome.warnings) == (None, [])
    assert outcome.steps == outcome.steps_on_graph == STEPS
    assert outcome.independence == ("tested" if name in ONLY_TESTED else "traced")
    assert outcome.experiment_calls > 0


def test_a_trial_notices_a_refusal(monkeypatch):
    def centred():
        model, x = nn.Linear(3, 1), torch.randn(RECORDS, 3)
        return Program(model, lambda idx: model(x[idx] - x[idx].mean(0)).square().sum(1))

    monkeypatch.setitem(PROGRAMS, "centred", centred)
    assert "refused" in run_trial("centred", "float32", STEPS).alarm
