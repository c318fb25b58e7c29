"""Ways in which correlated noise can report too small an epsilon.

Each test holds shoal to a check, and shows the same check failing with the fault planted.
"""

import math

import numpy as np
import pytest
from scipy import optimize

import shoal
from correlated_reference import (
    WIDTH,
    Watched,
    filter_matrix,
    folded_norm,
    gaussian_epsilon,
    is_white,
    keeps_period,
    shift,
    strategy,
)

RECORDS, BATCH, EPOCH, STEPS, SIGMA, DELTA = 1440, 120, 12, 29, 6.0, 1e-5
SHUFFLE, POISSON, BINS = (
    k(RECORDS, BATCH) for k in (shoal.Shuffle, shoal.Poisson, shoal.BallsInBins)
)
SAMPLINGS = pytest.mark.parametrize("sampling", [SHUFFLE, POISSON, BINS], ids=lambda s: s.name)


def plan(sampling, **options):
    noise = shoal.Correlated(bands=4, strength=0.8, period=EPOCH if sampling == SHUFFLE else 3)
    defaults = {"steps": STEPS, "noise_multiplier": SIGMA, "delta": DELTA, "noise": noise}
    return shoal.Plan(sampling, **defaults | options)


def independent(sampling, steps, multiplier):
    return shoal.Plan(sampling, steps=steps, noise_multiplier=multiplier, delta=DELTA).epsilon


def normals(steps=STEPS, seed=0):
    return np.random.default_rng(seed).standard_normal((steps, WIDTH))


def in_one_order(noise, steps=STEPS):
    return gaussian_epsilon(shift(noise, steps, range(0, steps, EPOCH)) / SIGMA, DELTA)


def assert_charges(found, right, *planted):
    assert found == pytest.approx(right, rel=1e-3)
    for wrong in planted:
        assert wrong < 0.98 * right


@SAMPLINGS
def test_1_records_keep_their_place_in_the_period(sampling):
    run = plan(sampling)
    assert keeps_period(Watched(run).run().batches, run.noise.period)
    sampler = shoal.Sampler(sampling)
    drawn_afresh = dict(enumerate([*sampler, *sampler]))
    assert not keeps_period(drawn_afresh, run.noise.period)


@pytest.mark.parametrize("kind", [shoal.Poisson, shoal.BallsInBins])
def test_2_the_discount_counts_the_overlap_of_columns(kind):
    run = plan(kind(RECORDS, BATCH))
    column_norm = np.linalg.norm(strategy(run.noise, 300)[:, 0])
    right, wrong = (
        independent(kind(RECORDS, 3 * BATCH), 10, SIGMA / discount)
        for discount in (folded_norm(run.noise), column_norm)
    )
    assert_charges(run.epsilon, right, wrong)


def test_3_the_rate_is_that_within_a_group_and_a_begun_period_counts():
    run = plan(POISSON, steps=7)
    multiplier = SIGMA / folded_norm(run.noise)
    periods = shoal.Poisson(RECORDS, 3 * BATCH)
    assert_charges(
        run.epsilon,
        independent(periods, 3, multiplier),
        independent(POISSON, 3, multiplier),
        independent(periods, 2, multiplier),
    )
    # No more is drawn than is charged.
    rows = sum(map(len, Watched(plan(POISSON, steps=90)).run().batches.values()))
    assert abs(rows - 90 * BATCH) < 5.5 * math.sqrt(90 * BATCH)


def test_4_the_shift_runs_past_the_bands():
    run = plan(SHUFFLE)
    whole = strategy(run.noise, STEPS)
    cut = np.triu(whole, 1 - run.noise.bands)[:, ::EPOCH].sum(1)
    assert_charges(
        run.epsilon,
        in_one_order(run.noise),
        in_one_order(run.noise, steps=run.noise.bands),
        gaussian_epsilon(np.linalg.norm(cut) / SIGMA, DELTA),
    )


def test_5_the_noise_and_the_charge_have_the_same_matrix():
    run = plan(SHUFFLE)
    matrix = strategy(run.noise, STEPS)
    normalised = matrix / np.linalg.norm(matrix, axis=0)
    noise = Watched(run).run().noise
    assert is_white(noise, matrix)
    assert not is_white(noise, normalised)
    planted = gaussian_epsilon(np.linalg.norm(normalised[:, ::EPOCH].sum(1)) / SIGMA, DELTA)
    assert_charges(run.epsilon, in_one_order(run.noise), planted)


@SAMPLINGS
def test_6_earlier_draws_come_back_as_they_were(sampling):
    run = plan(sampling)
    assert is_white(Watched(run).run().noise, strategy(run.noise, STEPS))
    rows = filter_matrix(run.noise, STEPS)
    assert is_white(rows @ normals(), strategy(run.noise, STEPS))
    drawn_anew = [row @ normals(seed=step) for step, row in enumerate(rows)]
    assert not is_white(drawn_anew, strategy(run.noise, STEPS))


def test_7_every_step_to_the_last_has_its_noise_and_none_follows():
    run = plan(SHUFFLE)
    watched = Watched(run).run()
    assert is_white(watched.noise, strategy(run.noise, STEPS))
    assert not is_white([*watched.noise[:-1], np.zeros(WIDTH)], strategy(run.noise, STEPS))
    with pytest.raises(shoal.PrivacyError, match="used up"):
        watched.engine.step(watched.loss)
    assert_charges(run.epsilon_after(60), in_one_order(run.noise, 60), run.epsilon)


def test_8_no_figure_forgets_the_filter(tmp_path):
    for strength in (0.5, 0.8):
        noise = shoal.Correlated(bands=4, strength=strength, period=EPOCH)
        run = plan(SHUFFLE, noise=noise)
        ledger = tmp_path / "ledger"
        Watched(run, ledger=ledger).run().engine.close()
        for figure in (
            run.epsilon,
            run.curve().epsilon(DELTA),
            shoal.PrivacyCurve([run.event()], "zero_out").epsilon(DELTA),
            shoal.Plan.from_json(run.to_json()).epsilon,
            shoal.report_ledger(ledger).epsilon,
        ):
            assert_charges(figure, in_one_order(noise), independent(SHUFFLE, STEPS, SIGMA))
    # A ledger shares figures among equal plans, and these differ in their strength alone.
    report = shoal.report_ledger(ledger)
    shifts = [shift(run.noise, STEPS, range(0, STEPS, EPOCH)) for run in report.runs]
    assert_charges(report.runs[1].epsilon, in_one_order(noise), report.runs[0].epsilon)
    assert_charges(report.total_epsilon, gaussian_epsilon(math.hypot(*shifts) / SIGMA, DELTA))


def test_9_the_figure_is_a_bound_and_no_estimate():
    def is_bound(figures):
        return len(set(figures)) == 1 and figures[0] >= in_one_order(noise) * (1 - 1e-9)

    def estimate(seed):
        mu = shift(noise, STEPS, range(0, STEPS, EPOCH)) / SIGMA
        losses = np.random.default_rng(seed).normal(mu**2 / 2, mu, 300_000)
        return optimize.brentq(lambda e: np.mean(-np.expm1(e - losses).clip(max=0)) - DELTA, 0, 20)

    noise = plan(SHUFFLE).noise
    assert is_bound([plan(SHUFFLE).epsilon for _ in range(3)])
    assert not is_bound([estimate(seed) for seed in range(3)])
    for sampling in (POISSON, BINS):
        assert len({plan(sampling).epsilon for _ in range(3)}) == 1


def test_10_the_current_clip_norm_scales_all_the_terms_and_momentum_costs_nothing():
    run = plan(SHUFFLE)
    adaptive = shoal.AdaptiveClipping(rate=0.3, budget_share=0.19)
    watched = Watched(run, clipping="adaptive", adaptive=adaptive).run()
    norms = np.array(watched.clip_norms)[:, None]
    assert norms.max() > 3 * norms.min()
    assert is_white(np.array(watched.noise) * math.sqrt(1 - 0.19), strategy(run.noise, STEPS))
    by_old_norms = filter_matrix(run.noise, STEPS) @ (norms * normals()) / norms
    assert not is_white(by_old_norms, strategy(run.noise, STEPS))

    hinted = plan(SHUFFLE, noise=shoal.Correlated(bands=4, strength=0.8, momentum=0.9))
    smoothing = 0.1 * np.tril(0.9 ** np.subtract.outer(np.arange(STEPS), np.arange(STEPS)))
    smoothed = np.linalg.norm(smoothing @ strategy(run.noise, STEPS)[:, ::EPOCH].sum(1))
    assert_charges(
        hinted.epsilon, in_one_order(run.noise), gaussian_epsilon(smoothed / SIGMA, DELTA)
    )


@pytest.mark.parametrize(
    ("sampling", "start"), [(SHUFFLE, 7), (POISSON, 9), (BINS, EPOCH)], ids=str
)
def test_11_a_resume_keeps_the_order_or_waits_for_a_new_period(sampling, start, tmp_path):
    def takes_a_record_once_in_each(batches, length):
        uses = [(record, step // length) for step, batch in batches.items() for record in batch]
        return len(uses) == len(set(uses))

    run = plan(sampling)
    first = Watched(run, ledger=tmp_path / "ledger").run(7)
    first.engine.save(tmp_path / "checkpoint")
    first.engine.close()
    second = Watched(run, ledger=tmp_path / "ledger")
    second.engine.load(tmp_path / "checkpoint")
    assert min(second.run().batches) == start
    assert second.engine.report().epsilon == run.epsilon
    assert is_white(first.noise + second.noise, strategy(run.noise, 7 + STEPS - start, [7]))

    fresh = Watched(run).run().batches
    planted = first.batches | {step: batch for step, batch in fresh.items() if step >= 7}
    if sampling == SHUFFLE:
        assert keeps_period(first.batches | second.batches, EPOCH)
        assert not keeps_period(planted, EPOCH)
    else:
        assert keeps_period(second.batches, 3)
        length = EPOCH if sampling == BINS else 3
        assert takes_a_record_once_in_each(first.batches | second.batches, length)
        assert not takes_a_record_once_in_each(planted, length)
