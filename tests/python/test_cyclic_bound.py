"""The bound for Poisson and BallsInBins, against the true delta of two periods.

The attacker knows the record's group, and picks its second gradient after seeing the first period.
All that tells the two datasets apart then lies in three dimensions, which a grid covers.
"""

import itertools

import numpy as np
import pytest

import shoal
from correlated_reference import strategy

DELTA, RATE = 1e-3, 0.25
GRID = np.linspace(-6.5, 8.5, 61)
# Of the sums over this grid. With twice the points, even the tightest case stays below DELTA.
GRID_ERROR = 1.01
MASS = np.exp(-(GRID**2) / 2) / np.exp(-(GRID**2) / 2).sum()
# The chance of each pair of (in the first period's batch, in the second's).
CHANCES = {
    "poisson": {
        uses: RATE ** sum(uses) * (1 - RATE) ** (2 - sum(uses))
        for uses in itertools.product((0, 1), repeat=2)
    },
    "balls_in_bins": {(1, 0): 0.5, (0, 1): 0.5},
}


def plan_for(name, noise, multiplier):
    records = 40 * noise.period
    sampling = shoal.Poisson(records, 10) if name == "poisson" else shoal.BallsInBins(records, 20)
    options = {"steps": 2 * noise.period, "noise_multiplier": multiplier, "delta": DELTA}
    return shoal.Plan(sampling, noise=noise, **options)


def true_delta(plan, epsilon):
    period = plan.noise.period
    columns = strategy(plan.noise, 2 * period)[:, [0, period]] / plan.noise_multiplier
    # The two shifts, along the first period's one direction and the second period's two.
    shifts = np.vstack([np.linalg.norm(columns[:period], axis=0), np.zeros((2, 2))])
    later = np.linalg.qr(columns[period:], mode="r")
    shifts[1 : 1 + len(later)] = later * np.sign(later.sum(1, keepdims=True))

    def ratio(mean):
        return np.einsum("i,j,k->ijk", *(np.exp(m * GRID - m * m / 2) for m in mean))

    by_direction = [[], []]
    for second in (-1, -0.5, 0, 0.5, 1):
        ratios = sum(
            chance * ratio(shifts @ [uses[0], uses[1] * second])
            for uses, chance in CHANCES[plan.sampling.name].items()
        )
        excesses = ratios - np.exp(epsilon), 1 - np.exp(epsilon) * ratios
        for found, excess in zip(by_direction, excesses, strict=True):
            found.append(excess.clip(min=0) @ MASS @ MASS)
    return max(np.max(found, axis=0) @ MASS for found in by_direction)


@pytest.mark.parametrize("name", CHANCES)
@pytest.mark.parametrize("period", [1, 2, 5])
@pytest.mark.parametrize(("bands", "strength"), [(2, 0.2), (2, 0.6), (4, 0.5), (16, 0.4)])
def test_no_attacker_does_better_than_the_bound(name, period, bands, strength):
    plan = plan_for(name, shoal.Correlated(bands=bands, strength=strength, period=period), 1.5)
    assert true_delta(plan, plan.epsilon) <= DELTA * GRID_ERROR


@pytest.mark.parametrize("name", CHANCES)
def test_the_search_reaches_the_bound_where_it_is_tight(name):
    plan = plan_for(name, shoal.Correlated(bands=2, strength=0.3, period=5), 1.0)
    assert 0.9 * DELTA < true_delta(plan, plan.epsilon) <= DELTA * GRID_ERROR


def test_the_search_refutes_a_bound_from_the_columns_norm():
    noise = shoal.Correlated(bands=2, strength=0.6, period=1)
    plan = plan_for("poisson", noise, 1.5)
    multiplier = 1.5 / np.linalg.norm(strategy(noise, 2)[:, 0])
    shortcut = shoal.Plan(plan.sampling, steps=2, noise_multiplier=multiplier, delta=DELTA)
    assert true_delta(plan, shortcut.epsilon) > 2 * DELTA
