import functools
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, DistributedSampler

import shoal

TRACES = Path(__file__).parents[1] / "data" / "traces"
CLAIM = {"noise_multiplier": 1.0, "delta": 1e-5}


def kinds(report):
    return {finding.kind for finding in report.findings}


def logged(path):
    return [json.loads(line)["indices"] for line in path.read_text().splitlines()]


def test_a_shuffled_run_that_claims_poisson():
    report = shoal.audit_trace(TRACES / "shuffled.csv", shoal.Poisson(320, 32), **CLAIM)
    assert kinds(report) == {"not_poisson"}
    assert report.epsilon == pytest.approx(9.997, abs=2e-3)
    assert report.details["claimed_epsilon"] == pytest.approx(4.69, abs=0.01)
    with pytest.raises(shoal.FileError, match="cannot open"):
        shoal.audit_trace(TRACES / "absent.csv", shoal.Poisson(320, 32), **CLAIM)


def test_scores_from_tensors_and_from_a_file(tmp_path):
    included = torch.arange(1000) % 2 == 0
    scores = included * 3 + torch.randn(1000, generator=torch.Generator().manual_seed(0))
    audit = shoal.audit_scores(included, scores, delta=1e-5, claimed_epsilon=1)
    assert kinds(audit) == {"claimed_epsilon"}
    rows = "".join(f"{i},{s}\n" for i, s in zip(included.tolist(), scores.tolist(), strict=True))
    (tmp_path / "scores.csv").write_text("included,score\n" + rows)
    from_file = shoal.audit_scores(tmp_path / "scores.csv", delta=1e-5)
    assert from_file.epsilon_lower_bound == audit.epsilon_lower_bound > 1
    with pytest.raises(ValueError, match="one of each"):
        shoal.audit_scores([0, 1], [0.5], delta=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 4},
        {"batch_size": None},
        {"batch_size": 4, "num_workers": 1},
        {"batch_size": 4, "num_workers": 1, "persistent_workers": True},
    ],
)
def test_the_log_holds_exactly_the_batches_that_were_used(tmp_path, options):
    path = tmp_path / "trace.jsonl"
    loader = shoal.record_trace(DataLoader(torch.arange(30), shuffle=True, **options), path)
    used = [next(iter(loader)), *loader]
    assert logged(path) == [batch.reshape(-1).tolist() for batch in used]
    assert len(loader) == len(used) - 1
    assert path.stat().st_mode & 0o077 == 0


def test_a_wrapper_that_takes_the_batch_sampler_is_logged_too(tmp_path):
    path = tmp_path / "trace.jsonl"
    loader = shoal.record_trace(DataLoader(range(3), batch_size=2), path, to_global=lambda i: 2 * i)
    assert list(loader.batch_sampler) == [[0, 1], [2]]
    assert logged(path) == [[0, 2], [4]]
    with pytest.raises(FileExistsError):
        shoal.record_trace(DataLoader(range(3)), path)


def test_recorded_empty_batches_count_as_steps(tmp_path):
    sampling = shoal.Poisson(10, 1)
    sampler = shoal.Sampler(sampling, key=shoal.Key.insecure_from_seed(0))
    path = tmp_path / "trace.jsonl"
    loader = shoal.record_trace(DataLoader(range(10), batch_sampler=sampler, collate_fn=list), path)
    assert [] in [*loader, *loader]
    report = shoal.audit_trace(path, sampling, **CLAIM)
    assert (report.steps, report.findings) == (20, [])


def record_on_ranks(folder):
    loader = DataLoader(range(101), batch_size=16, sampler=DistributedSampler(range(101)))
    with pytest.raises(ValueError, match="of its own"):
        shoal.record_trace(loader, folder / "trace.jsonl")
    recorded = shoal.record_trace(loader, folder / "rank{rank}.jsonl")
    return len([*recorded, *recorded])


def test_a_padding_sampler_without_set_epoch_is_caught(tmp_path, two_ranks):
    assert two_ranks(record_on_ranks, tmp_path) == [8, 8]
    joined = tmp_path / "joined.jsonl"
    joined.write_text("".join(path.read_text() for path in tmp_path.glob("rank*")))
    report = shoal.audit_trace(joined, shoal.Shuffle(101, 32), **CLAIM)
    assert {"repeated_in_epoch", "same_order_every_epoch"} <= kinds(report)


def poisson_rows():
    return np.loadtxt(TRACES / "poisson.csv", delimiter=",", skiprows=1, dtype=int)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"header": "step rank index"},
        {"header": "step,rank,index", "footer": "the end", "fmt": "%6d"},
        {"header": "step rank index", "delimiter": "\t", "comments": "", "fmt": "%.1f"},
    ],
)
def test_a_log_from_savetxt(tmp_path, options):
    np.savetxt(tmp_path / "log.txt", poisson_rows(), **options)
    report = shoal.audit_trace(tmp_path / "log.txt", shoal.Poisson(320, 32), **CLAIM)
    assert (report.findings, report.epsilon) == ([], pytest.approx(4.69, abs=0.01))


@pytest.mark.parametrize(
    ("header", "cells", "keyword"),
    [
        ("step,index", lambda t, i: (t, i + 1), {"first_index": 1}),
        ("step,index", lambda t, i: (5 * t, i), {"step_labels": True}),
        ("step,index", lambda t, i: (t % 10, i), {"steps_restart": True}),
        ("step,rank,index", lambda t, i: (t, i % 2, i // 2), {"local_indices": True}),
        ("step,index,idx", lambda t, i: (t, t, i), {"index_column": "idx"}),
        ("step,t,index", lambda t, i: (t % 10, t, i), {"step_column": "t"}),
        ("e,step,index", lambda t, i: (t // 10, t % 10, i), {"epoch_column": "e"}),
        ("step,index", lambda t, i: (np.r_[t, t], np.r_[i, 0 * i - 1]), {"padding_index": -1}),
    ],
)
def test_an_ambiguous_log_names_its_keyword(tmp_path, header, cells, keyword):
    steps, _, indices = poisson_rows().T
    path = tmp_path / "log.csv"
    np.savetxt(path, np.column_stack(cells(steps, indices)), "%d", ",", header=header)
    audit = functools.partial(shoal.audit_trace, path, shoal.Poisson(320, 32), **CLAIM)
    with pytest.raises(shoal.FileError, match=f"ambiguous.*{next(iter(keyword))}="):
        audit()
    report = audit(**keyword)
    assert (report.findings, report.epsilon) == ([], pytest.approx(4.69, abs=0.01))
    assert audit(as_written=True).findings
