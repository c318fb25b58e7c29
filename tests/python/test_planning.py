import copy
import json
import math
import pickle
import sys
import threading

import numpy
import pytest
from scipy.optimize import brentq
from scipy.stats import norm

import shoal

SAMPLINGS = [
    shoal.Poisson(dataset_size=100, batch_size=30),
    shoal.TruncatedPoisson(100, 30, max_batch_size=70),
    shoal.FixedSize(numpy.int64(100), 30),
    shoal.Shuffle(100, 30, drop_last=True),
    shoal.BallsInBins(100, 30),
]


def gaussian_epsilon(sigma, delta):
    def excess(epsilon):
        a, b = 1 / (2 * sigma), epsilon * sigma
        return norm.cdf(a - b) - math.exp(epsilon) * norm.cdf(-a - b) - delta

    return brentq(excess, 0, 50)


@pytest.mark.parametrize("sampling", SAMPLINGS, ids=repr)
def test_samplings_and_plans_are_values(sampling):
    assert eval(repr(sampling), vars(shoal)) == sampling
    assert len({sampling, copy.deepcopy(sampling), *SAMPLINGS}) == len(SAMPLINGS)
    plan = shoal.Plan(sampling, epochs=2, noise_multiplier=2, delta=1e-5, unit="user")
    assert plan.steps == (6 if sampling.name == "shuffle" else 8)
    assert (plan.sampling, plan.adjacency) == (sampling, sampling.default_adjacency)
    assert pickle.loads(pickle.dumps(plan)) == plan


def test_a_plan_calibrates_to_its_target():
    plan = shoal.Plan(shoal.Poisson(60_000, 2048), epochs=40, epsilon=3.0, delta=1e-5)
    assert plan.steps == 1200
    assert 2.99 < plan.epsilon <= 3.0
    assert 0 == plan.epsilon_after(0) < plan.epsilon_after(600) < plan.epsilon
    unit_noise = shoal.PrivacyEvent(plan.sampling, [(1.0, plan.steps)])
    assert shoal.calibrate(unit_noise, epsilon=3.0, delta=1e-5) == pytest.approx(
        plan.noise_multiplier, rel=1e-3
    )


def test_events_compose_as_gaussians_do():
    events = [shoal.PrivacyEvent(shoal.Poisson(10, 10), [(sigma, 1)]) for sigma in (3.0, 4.0)]
    curve = shoal.PrivacyCurve(events, "add_remove")
    exact = gaussian_epsilon(1 / math.hypot(1 / 3, 1 / 4), 1e-5)
    assert exact - 1e-9 <= curve.epsilon(1e-5) <= exact * 1.005
    assert curve.delta(exact) == pytest.approx(1e-5, rel=0.05)
    assert curve.tradeoff([0.1]) == pytest.approx([norm.cdf(norm.ppf(0.9) - 5 / 12)], abs=2e-3)
    assert shoal.PrivacyCurve(events, "add_remove", accountant="rdp").epsilon(1e-5) > exact * 1.02


def test_a_schedule_sets_each_steps_noise():
    plan = shoal.Plan(SAMPLINGS[0], steps=4, noise_multiplier=2, noise_schedule=(1, 3), delta=1e-5)
    assert plan.event().stages == [(2, 2), (6, 2)]


def test_a_mismatch_is_refused_or_warned_of_at_the_callers_line():
    options = {"epochs": 1, "noise_multiplier": 1, "delta": 1e-5, "account_as": "poisson"}
    with pytest.raises(shoal.PrivacyError, match=r"(?s)4\.3.*2\.8|2\.8.*4\.3"):
        shoal.Plan(shoal.Shuffle(5120, 512), **options)
    with pytest.warns(shoal.PrivacyWarning) as caught:
        plan = shoal.Plan(shoal.Shuffle(5120, 512), **options, on_mismatch="warn")
    assert [warning.filename for warning in caught] == [__file__]
    assert plan.account_as == shoal.Poisson(5120, 512)
    assert plan.nominal_epsilon == pytest.approx(2.85, abs=0.02)
    assert 4.33 < shoal.epsilon_lower_bound(plan.event(), delta=1e-5) <= plan.epsilon < 4.39


@pytest.mark.filterwarnings("error")
def test_a_warning_can_be_made_an_error():
    with pytest.raises(shoal.PrivacyWarning, match="delta"):
        shoal.Plan(SAMPLINGS[0], steps=1, noise_multiplier=1, delta=0.5)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"steps": 1, "epochs": 1, "epsilon": 1}, "epochs"),
        ({"steps": 1}, "epsilon"),
        ({"steps": -1, "epsilon": 1}, "steps"),
        ({"steps": 1, "epsilon": math.nan}, "epsilon"),
        ({"steps": 1, "epsilon": 1, "adjacency": "nearby"}, "nearby"),
    ],
)
def test_bad_values_are_value_errors(options, named):
    with pytest.raises(ValueError, match=named):
        shoal.Plan(SAMPLINGS[0], delta=1e-5, **options)


def test_impossible_sizes_are_refused_at_once():
    with pytest.raises(ValueError, match="16"):
        shoal.Poisson(10, 16)


def test_a_report_has_its_json_fields_as_attributes():
    report = shoal.Plan(SAMPLINGS[0], steps=9, noise_multiplier=2, delta=1e-5).report(4)
    fields = json.loads(report.to_json())
    names = "epsilon planned_epsilon delta noise_multiplier steps sampler adjacency unit secure"
    for name in [*names.split(), "warnings"]:
        assert getattr(report, name) == fields[name]
    assert (report.steps, report.planned_steps) == (4, 9)
    assert "oisson" in str(report)


def test_accounting_releases_the_gil():
    # With this interval a thread gets the GIL only when its holder gives it up.
    started, ran = threading.Event(), []
    thread = threading.Thread(target=lambda: ran.append(started.wait()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(100)
    try:
        thread.start()
        started.set()
        for _ in range(100):
            if not ran:
                shoal.Plan(shoal.Poisson(60_000, 600), epochs=10, epsilon=1.0, delta=1e-6)
        assert ran
    finally:
        sys.setswitchinterval(interval)
        thread.join()
