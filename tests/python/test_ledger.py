"""The ledger's functions as Python sees them. tests/ledger has their logic."""

import subprocess
import sys
from pathlib import Path

import pytest

import shoal

SEVERAL_RUNS = Path(__file__).parents[1] / "data/version1/ledger_of_samplers.jsonl"


@pytest.mark.parametrize("read", [shoal.report_ledger, shoal.audit_ledger])
def test_a_run_is_chosen_by_position_or_by_name(read):
    assert read(SEVERAL_RUNS, 2).unit == read(SEVERAL_RUNS, run=2).unit == "user"


def test_a_budget_is_set_once(tmp_path):
    path = tmp_path / "study.jsonl"
    for _ in range(2):
        shoal.create_ledger(path, epsilon=8, delta=1e-5, adjacency="add/remove", unit="patient")
    budget = shoal.report_ledger(path).budget
    assert (budget.epsilon, budget.adjacency, budget.unit) == (8, "add_remove", "patient")
    with pytest.raises(shoal.PrivacyError, match="cannot become"):
        shoal.create_ledger(path, epsilon=9, delta=1e-5)
    with pytest.raises(ValueError, match="epsilon"):
        shoal.create_ledger(tmp_path / "other", epsilon=float("nan"), delta=1e-5)


def test_processes_may_all_create_one_ledger(tmp_path):
    path = tmp_path / "study.jsonl"
    script = "import shoal, sys; shoal.create_ledger(sys.argv[1], epsilon=8, delta=1e-5)"
    processes = [subprocess.Popen([sys.executable, "-c", script, path]) for _ in range(4)]
    assert [process.wait() for process in processes] == [0] * 4
    assert len(path.read_text().splitlines()) == 1
