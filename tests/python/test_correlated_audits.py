"""Trace audits of runs with correlated noise."""

import json

import numpy as np
import pytest

import shoal
from correlated_reference import gaussian_epsilon, shift

RECORDS, BATCH, EPOCH, STEPS = 1200, 100, 12, 62
SHUFFLE, POISSON, BINS = (
    k(RECORDS, BATCH) for k in (shoal.Shuffle, shoal.Poisson, shoal.BallsInBins)
)
CLAIM = {"noise_multiplier": 9.0, "delta": 1e-5}


def noise_for(sampling):
    return shoal.Correlated(bands=4, strength=0.7, period=EPOCH if sampling == SHUFFLE else 4)


def drawn(sampling, noise, steps=STEPS, seed=0):
    plan = shoal.Plan(sampling, steps=steps, noise=noise, **CLAIM)
    with pytest.warns(shoal.PrivacyWarning, match="seeded"):
        mechanism = shoal.Mechanism(
            plan, size=1, clip_norm=1, key=shoal.Key.insecure_from_seed(seed)
        )
    batches = [[] for _ in range(steps)]
    for batch in batches:
        mechanism.step(lambda idx, batch=batch: batch.extend(idx.tolist()) or idx[:, None] * 0.0)
    return batches


@pytest.fixture
def audit(tmp_path):
    def audit(batches, sampling, **options):
        lines = (json.dumps({"step": step, "indices": batch}) for step, batch in enumerate(batches))
        (tmp_path / "log.jsonl").write_text("\n".join(lines))
        options = CLAIM | {"noise": noise_for(sampling)} | options
        return shoal.audit_trace(tmp_path / "log.jsonl", sampling, **options)

    return audit


def kinds(report):
    return {finding.kind for finding in report.findings}


@pytest.mark.parametrize("sampling", [SHUFFLE, POISSON, BINS], ids=str)
@pytest.mark.parametrize("steps", [3, 12, STEPS])
def test_an_honest_log_passes_with_the_plans_epsilon(sampling, steps, audit):
    plan = shoal.Plan(sampling, steps=steps, noise=noise_for(sampling), **CLAIM)
    for seed in range(10):
        report = audit(drawn(sampling, plan.noise, steps, seed), sampling)
        assert (report.findings, report.epsilon) == ([], plan.epsilon)
        assert not any("order" in warning for warning in report.warnings)


@pytest.mark.parametrize("sampling", [SHUFFLE, POISSON, BINS], ids=str)
def test_ordinary_draws_break_the_period_and_pay_for_their_own_steps(sampling, audit):
    batches = drawn(sampling, "independent")
    report = audit(batches, sampling)
    assert "period" in kinds(report)
    uses = {
        tuple(step for step, batch in enumerate(batches) if record in batch)
        for record in range(RECORDS)
    }
    truth = gaussian_epsilon(
        max(shift(noise_for(sampling), STEPS, each) for each in uses) / 9, 1e-5
    )
    assert report.nominal_epsilon < truth <= report.epsilon < 1.15 * truth
    assert report.noise == noise_for(sampling)


def test_a_record_in_every_step_is_charged_exactly(audit):
    batches = [
        [0, *batch[1:]] if 0 not in batch else batch
        for batch in drawn(SHUFFLE, noise_for(SHUFFLE), 70)
    ]
    truth = gaussian_epsilon(shift(noise_for(SHUFFLE), 70, range(70)) / 9, 1e-5)
    assert audit(batches, SHUFFLE).epsilon == pytest.approx(truth, rel=1e-6)


def test_faults_that_keep_the_period_are_found_too(audit):
    noise = noise_for(POISSON)
    twice = shoal.Poisson(RECORDS, 2 * BATCH)
    for steps in (3, STEPS):
        assert "batch_size" in kinds(audit(drawn(twice, noise, steps), POISSON))
    assert "same_order_every_epoch" in kinds(audit(drawn(POISSON, noise, 12) * 5, POISSON))
    assert "not_poisson" in kinds(audit(drawn(BINS, noise), POISSON))
    random = np.random.default_rng(0)
    by_index = [
        [record for record in range(step % 4, RECORDS, 4) if random.random() < 1 / 3]
        for step in range(STEPS)
    ]
    [finding] = audit(by_index, POISSON).findings
    assert "share a group" in finding.message


def test_a_sorted_order_is_doubted(audit):
    batches = np.arange(RECORDS).reshape(EPOCH, BATCH).tolist() * 3
    report = audit(batches, SHUFFLE, noise=shoal.Correlated(bands=4, strength=0.7))
    assert report.findings == []
    assert any("does not look shuffled" in warning for warning in report.warnings)


@pytest.mark.parametrize("noise", ["correlated", shoal.Correlated(bands=4, strength=0.7)], ids=str)
def test_an_audit_never_chooses_the_noise(noise, audit):
    with pytest.raises(ValueError, match="give the bands"):
        audit([[0]], POISSON, noise=noise)
