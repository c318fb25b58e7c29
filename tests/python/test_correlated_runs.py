"""Runs with correlated noise: their noise, their batches and their files."""

import json
import math
import os

import numpy as np
import pytest
import torch
from safetensors import safe_open
from scipy import stats

import shoal
from correlated_reference import WIDTH, Watched, filter_matrix, is_white, keeps_period, strategy
from toy import Toy, seeded

pytestmark = pytest.mark.filterwarnings("ignore::shoal.PrivacyWarning")
STEPS = 20
SHUFFLE = shoal.Shuffle(40, 10)
KINDS = [shoal.Shuffle, shoal.Poisson, shoal.BallsInBins]


def plan(sampling=SHUFFLE, bands=5, strength=0.7, **options):
    noise = shoal.Correlated(bands=bands, strength=strength, period=4)
    defaults = {"steps": STEPS, "noise_multiplier": 5.0, "delta": 1e-5, "noise": noise}
    return shoal.Plan(sampling, **defaults | options)


def batches_of(run):
    mechanism, batches = shoal.Mechanism(run, size=1, clip_norm=1, key=seeded()), {}
    for step in range(run.steps):
        batch = batches[step] = []
        mechanism.step(lambda idx, batch=batch: batch.extend(idx.tolist()) or idx[:, None] * 0.0)
    return batches


def test_the_noise_is_the_filter_of_the_independent_noise():
    run = plan(bands=16)
    fresh = Watched(plan(noise="independent"), key=seeded()).run().noise
    expected = filter_matrix(run.noise, STEPS) @ fresh
    # Each is rounded by at most 1/128.
    assert np.abs(Watched(run, key=seeded()).run().noise - expected).max() < 3 / 128


@pytest.mark.parametrize(
    ("options", "share"),
    [
        ({"clipping": "per_layer"}, 0),
        ({"clipping": "automatic"}, 0),
        ({"clipping_method": "one_at_a_time"}, 0),
        ({"private_loss": shoal.PrivateLoss(upper=1, budget_share=0.36)}, 0.36),
    ],
    ids=str,
)
def test_every_kind_of_clipping_gets_the_same_filter(options, share):
    noise = np.array(Watched(plan(), **options).run().noise) * math.sqrt(1 - share)
    assert is_white(noise, strategy(plan().noise, STEPS))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_mechanism_releases_its_noise_on_empty_batches_too(dtype):
    run = plan(shoal.Poisson(40, 1))
    mechanism = shoal.Mechanism(run, size=WIDTH, clip_norm=2, dtype=dtype, key=seeded())
    assert [] in batches_of(run).values()
    noise = [mechanism.step(lambda idx: torch.zeros(len(idx), WIDTH)) / 10 for _ in range(STEPS)]
    assert is_white(torch.stack(noise), strategy(run.noise, STEPS))


def test_a_failed_step_leaves_the_filter_as_it_was():
    watched = Watched(plan()).run(6)
    with pytest.raises(ZeroDivisionError):
        watched.engine.step(lambda indices: 1 / 0)
    assert is_white(watched.run().noise, strategy(plan().noise, STEPS))


def run_with_a_crash(kind, directory):
    ledger, checkpoint = directory / "ledger", directory / "checkpoint"
    first = Watched(plan(kind(40, 10)), ledger=ledger, key=seeded()).run(5)
    first.engine.save(checkpoint)
    first.run(2).engine.close()
    second = Watched(plan(kind(40, 10)), ledger=ledger, key=seeded())
    second.engine.load(checkpoint)
    return np.array(first.noise), np.array(second.run().noise), first.batches, second.batches


@pytest.mark.parametrize("kind", KINDS)
def test_the_noise_is_white_across_ranks_and_a_resume_that_loses_steps(kind, two_ranks, tmp_path):
    (before, after, *shares), (*theirs, _, _) = both = two_ranks(run_with_a_crash, kind, tmp_path)
    assert np.array_equal(np.vstack([before, after]), np.vstack(theirs))
    assert np.array_equal(before, Watched(plan(kind(40, 10)), key=seeded()).run(7).noise)
    assert min(shares[1]) == (7 if kind is shoal.Shuffle else 8)
    assert is_white([*before, *after], strategy(plan().noise, 7 + len(after), [7]))
    for part in (2, 3):
        whole = {step: both[0][part][step] + both[1][part][step] for step in both[0][part]}
        assert keeps_period(whole, 4)
    assert shoal.report_ledger(tmp_path / "ledger").epsilon == plan(kind(40, 10)).epsilon


def start_with_a_strength_for_each_rank():
    with pytest.raises(shoal.PrivacyError, match="strength"):
        Toy().engine(plan(strength=0.5 + torch.distributed.get_rank() / 100))


def test_ranks_with_different_filters_are_refused(two_ranks):
    two_ranks(start_with_a_strength_for_each_rank)


@pytest.mark.parametrize("drop_last", [False, True])
def test_every_epoch_has_the_first_ones_batches(drop_last):
    batches = batches_of(plan(shoal.Shuffle(43 if drop_last else 33, 10, drop_last)))
    assert [len(batches[step]) for step in range(4)] == [10, 10, 10, 10 if drop_last else 3]
    assert all(batches[step] == batches[step % 4] for step in batches)


@pytest.mark.parametrize("kind", [shoal.Poisson, shoal.BallsInBins])
def test_groups_are_uniform_and_each_record_is_drawn_at_the_charged_rate(kind):
    batches = batches_of(plan(kind(4000, 500), steps=160))
    steps_of = [[] for _ in range(4000)]
    for step, batch in batches.items():
        for record in batch:
            steps_of[record].append(step)
    groups = np.array([steps[0] % 4 for steps in steps_of])
    assert stats.chisquare(np.bincount(4 * groups[::2] + groups[1::2])).pvalue > 1e-4
    # Each of the 40 periods takes a record with chance 1/2: freely, or one in each epoch.
    uses = np.array([len(steps) for steps in steps_of])
    assert uses.mean() == pytest.approx(20, abs=0.25)
    assert uses.var() == pytest.approx(10 if kind is shoal.Poisson else 0, abs=1)
    again = np.mean([np.mean(np.diff(steps) == 8) for steps in steps_of])
    assert again == pytest.approx(0.25 if kind is shoal.Poisson else 0.5, abs=0.02)


@pytest.mark.parametrize("kind", [shoal.Poisson, shoal.BallsInBins])
def test_adding_a_record_moves_no_other(kind):
    # Twice the records at the same rate.
    few, many = (batches_of(plan(kind(size, size // 8))) for size in (400, 800))
    assert few == {
        step: [record for record in batch if record < 400] for step, batch in many.items()
    }


def test_files_with_correlated_noise_ask_for_a_newer_reader(tmp_path):
    def versions(run):
        with Toy().engine(run, ledger=tmp_path / "ledger") as engine:
            engine.save(tmp_path / "checkpoint")
        lines = map(json.loads, (tmp_path / "ledger").read_text().splitlines())
        with safe_open(tmp_path / "checkpoint", "pt") as file:
            return [
                line.get("version", line.get("type"))
                for line in lines
                if line.get("type") in (None, "upgrade", "begin")
            ], file.metadata()["shoal_checkpoint"]

    assert versions(plan(noise="independent")) == ([1, "begin"], "1")
    assert versions(plan()) == ([1, "begin", 3, "begin"], "2")
    os.remove(tmp_path / "ledger")
    assert versions(plan()) == ([3, "begin"], "2")


def test_a_checkpoint_keeps_its_filter_where_the_search_could_have_found_it(tmp_path):
    def resumed(saved, wanted):
        for file in tmp_path.iterdir():
            file.unlink()
        first, second = (
            plan(noise=noise, noise_multiplier=None, epsilon=3) for noise in (saved, wanted)
        )
        with Toy().engine(first, ledger=tmp_path / "ledger") as engine:
            engine.save(tmp_path / "checkpoint")
        with Toy().engine(second, ledger=tmp_path / "ledger") as engine:
            engine.load(tmp_path / "checkpoint")
            return engine.plan.noise

    found = plan(noise="correlated", noise_multiplier=None, epsilon=3).noise
    near = shoal.Correlated(bands=found.bands, strength=found.strength + 0.01, period=4)
    assert resumed(near, "correlated") == near
    far = shoal.Correlated(bands=2, strength=0.05, period=4)
    for saved, wanted in [
        (near, found),
        (far, "correlated"),
        ("independent", "correlated"),
        (found, "independent"),
    ]:
        with pytest.raises(shoal.PrivacyError, match="noise"):
            resumed(saved, wanted)


def test_a_budget_charges_the_filter(tmp_path):
    ledger = tmp_path / "ledger"
    shoal.create_ledger(ledger, epsilon=3, delta=1e-5, adjacency="zero_out")
    assert plan(noise="independent").epsilon < 2 < 4 < plan().epsilon
    with pytest.raises(shoal.PrivacyError, match=r"would fit with noise_multiplier.*5 bands"):
        Toy().engine(plan(), ledger=ledger)
    for run in (plan(shoal.Poisson(40, 10), noise_multiplier=20), plan(noise_multiplier=20)):
        Toy().trained(run, ledger=ledger)
    report = shoal.report_ledger(ledger)
    assert report.epsilon < report.total_epsilon < 3
    assert "run 1, it rests on a bound" in report.total_epsilon_note


def test_federated_averaging_takes_it_and_private_state_does_not():
    options = {"clip_norm": 1, "local_learning_rate": 0.5}
    run, toy = plan(shoal.Poisson(8, 2), unit="client"), Toy()
    with shoal.FederatedEngine(toy.model, run, **options) as engine:
        engine.step(lambda client, _: toy.loss(torch.tensor([client])).mean())
    assert engine.report().epsilon == run.epsilon_after(1)
    for state in ({"algorithm": "scaffold"}, {"stateful_clients": True}):
        with pytest.raises(shoal.PrivacyError, match=r"private state.*correlated"):
            shoal.FederatedEngine(toy.model, run, **options, **state)
