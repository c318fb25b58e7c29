import json
import sys

import dp_accounting
import pytest

import shoal
import study
from test_examples import DATA


def test_a_whole_study_stays_within_its_budget(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["study", str(tmp_path), "--data", str(DATA)])
    study.main()
    printed = capsys.readouterr().out
    assert "status -9" in printed
    assert "A further run is refused" in printed
    assert float(printed.split("Test accuracy: ")[1].split("%")[0]) > 78

    ledger = tmp_path / "study.jsonl"
    audit = shoal.audit_ledger(ledger)
    assert audit.findings == []
    assert [run.steps for run in audit.runs] == [1, 30, 30, 30, 150]
    assert audit.runs[-1].lost_steps >= 10

    accountant = dp_accounting.pld.PLDAccountant(value_discretization_interval=5e-4)
    for run in audit.runs:
        alone = shoal.report_ledger(ledger, run.number)
        noise = dp_accounting.GaussianDpEvent(alone.noise_multiplier)
        rate = alone.batch_size / alone.dataset_size
        accountant.compose(dp_accounting.PoissonSampledDpEvent(rate, noise), run.steps)
    assert audit.total_epsilon == pytest.approx(accountant.get_epsilon(1e-5), rel=2e-3)
    assert audit.total_epsilon < audit.budget.epsilon == 3
    assert json.loads(audit.to_json())["budget"]["epsilon"] == 3
    assert (tmp_path / "report.md").read_text("utf-8") == shoal.report_ledger(ledger).to_markdown()
