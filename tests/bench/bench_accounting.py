"""One Poisson epsilon and one calibration, against other accountants at their default settings."""

import statistics
import time
import warnings

import dp_accounting
from opacus.accountants import PRVAccountant
from opacus.accountants.utils import get_noise_multiplier
from opake.api.accounting.core import opake_accounting
from scipy.optimize import brentq

import shoal

RECORDS, BATCH, STEPS, DELTA = 60_000, 600, 1000, 1e-5
RATE = BATCH / RECORDS
NOISE, TARGET = 1.0, 1.83


def shoal_plan(**budget):
    return shoal.Plan(shoal.Poisson(RECORDS, BATCH), steps=STEPS, delta=DELTA, **budget)


def opacus_epsilon():
    accountant = PRVAccountant()
    accountant.history = [(NOISE, RATE, STEPS)]
    return accountant.get_epsilon(DELTA)


def opacus_noise():
    return get_noise_multiplier(
        target_epsilon=TARGET, target_delta=DELTA, sample_rate=RATE, steps=STEPS, accountant="prv"
    )


def google_event(noise):
    step = dp_accounting.PoissonSampledDpEvent(RATE, dp_accounting.GaussianDpEvent(noise))
    return dp_accounting.SelfComposedDpEvent(step, STEPS)


def google_epsilon():
    return dp_accounting.pld.PLDAccountant().compose(google_event(NOISE)).get_epsilon(DELTA)


def google_noise():
    # A narrow bracket and shoal's own tolerance, to spare it most of its search.
    bracket = dp_accounting.ExplicitBracketInterval(0.8, 2)
    return dp_accounting.calibrate_dp_mechanism(
        dp_accounting.pld.PLDAccountant, google_event, TARGET, DELTA, bracket, tol=1e-4
    )


def opake_epsilon(noise=NOISE):
    gaussian = opake_accounting.gaussian_pld(noise, opake_accounting.DiscretizationConfig())
    return opake_accounting.poisson_pld(gaussian, RATE).self_compose(STEPS).epsilon_at(DELTA)


def opake_noise():
    return brentq(lambda noise: opake_epsilon(noise) - TARGET, 0.8, 2, xtol=1e-4)


def compare(title, rounds, contenders):
    """Runs the contenders in turn, and prints their median times against shoal's."""
    values = {}
    seconds = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, function in contenders.items():
            start = time.perf_counter()
            values[name] = function()
            seconds[name].append(time.perf_counter() - start)
    medians = {name: statistics.median(times) for name, times in seconds.items()}
    print(f"{title:<34}{'value':>9}{'shoal is':>10}{'ms':>10}{'x shoal':>9}")
    for name, value in values.items():
        print(
            f"  {name:<32}{value:>9.5f}{values['shoal'] / value - 1:>+10.3%}"
            f"{medians[name] * 1e3:>10.1f}{medians[name] / medians['shoal']:>9.0f}"
        )


def main():
    warnings.filterwarnings("ignore", module="opacus")
    print(f"Poisson, {BATCH} of {RECORDS}, {STEPS} steps, delta {DELTA}")
    compare(
        f"epsilon at noise multiplier {NOISE}",
        7,
        {
            "shoal": lambda: shoal_plan(noise_multiplier=NOISE).epsilon,
            "Opacus PRV": opacus_epsilon,
            "dp-accounting PLD": google_epsilon,
            "opake-accounting": opake_epsilon,
        },
    )
    compare(
        f"noise multiplier for epsilon {TARGET}",
        3,
        {
            "shoal": lambda: shoal_plan(epsilon=TARGET).noise_multiplier,
            "Opacus PRV": opacus_noise,
            "dp-accounting PLD": google_noise,
            "opake-accounting": opake_noise,
        },
    )


if __name__ == "__main__":
    main()
