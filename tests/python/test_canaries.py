import pytest

import shoal
from toy import plan, seeded

pytestmark = pytest.mark.filterwarnings("ignore::shoal.PrivacyWarning")


def claimed_plan():
    return plan(shoal.Poisson(1000, 200), noise_multiplier=2.0)


def honest_bound():
    audit = shoal.audit_canaries(claimed_plan(), key=seeded())
    return audit.epsilon_lower_bound, audit.claimed_epsilon


def test_the_honest_engine_is_not_refuted(two_ranks):
    for bound, claimed in [honest_bound(), *two_ranks(honest_bound)]:
        assert bound < claimed == claimed_plan().epsilon


def test_too_little_noise_is_refuted():
    canaries = shoal.Canaries(1000, key=seeded())
    actual = plan(shoal.Poisson(1000, 200), noise_multiplier=0.2)
    engine = shoal.Engine({"c": canaries.parameter}, None, actual, clip_norm=1.0, key=seeded())
    while not engine.done:
        engine.step(canaries.losses)
        canaries.observe()
    assert canaries.audit(engine.report()).findings == []
    assert canaries.audit(claimed_plan().report()).findings[0].kind == "claimed_epsilon"


def test_correlated_noise_keeps_its_claim_and_refutes_that_of_independent_noise():
    sampling, options = shoal.Shuffle(2000, 2000), {"steps": 40, "noise_multiplier": 60.0}
    actual = plan(sampling, noise=shoal.Correlated(bands=2, strength=0.99), **options)
    canaries = shoal.Canaries(2000, key=seeded())
    engine = shoal.Engine({"c": canaries.parameter}, None, actual, clip_norm=1.0, key=seeded())
    while not engine.done:
        engine.step(canaries.losses)
        canaries.observe()
    assert canaries.audit(engine.report()).findings == []
    assert canaries.audit(plan(sampling, **options).report()).findings[0].kind == "claimed_epsilon"
