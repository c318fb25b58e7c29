"""The ledger's functions as Python sees them. tests/ledger has their logic."""

import multiprocessing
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


def test_an_error_shows_escape_codes_as_text(tmp_path):
    with pytest.raises(shoal.FileError) as error:
        shoal.report_ledger(tmp_path / "x\x1b[2J")
    assert "\x1b" not in str(error.value)
    assert "[2J" in str(error.value)


def start_a_run(path, barrier):
    plan = shoal.Plan(shoal.Poisson(4, 4), steps=1, epsilon=1.5, delta=1e-5)
    shoal.create_ledger(path, epsilon=3, delta=1e-5)
    try:
        mechanism = shoal.Mechanism(plan, size=1, clip_norm=1.0, ledger=path)
    finally:
        barrier.wait(60)
    try:
        mechanism.step(lambda indices: indices.float().unsqueeze(1))
    except shoal.PrivacyError:
        sys.exit(7)


def test_processes_that_start_together_keep_to_the_budget(tmp_path):
    context = multiprocessing.get_context("forkserver")
    arguments = (tmp_path / "ledger", context.Barrier(6))
    processes = [context.Process(target=start_a_run, args=arguments) for _ in range(6)]
    for process in processes:
        process.start()
    for process in processes:
        process.join(60)
    # Gaussian releases add up in the square: three of these have 2.7, and four have 3.2.
    assert sorted(process.exitcode for process in processes) in (
        [0] * n + [7] * (6 - n) for n in (2, 3)
    )
    audit = shoal.audit_ledger(tmp_path / "ledger")
    assert audit.findings == []
    assert audit.total_epsilon < 3
