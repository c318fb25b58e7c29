import copy
import functools
import pickle

import pytest

import shoal


def pickled(value, protocol):
    return pickle.loads(pickle.dumps(value, protocol))


COPIERS = {
    "copy": copy.copy,
    "deepcopy": copy.deepcopy,
    **{f"protocol{n}": functools.partial(pickled, protocol=n) for n in (0, 1, 2, 5)},
}
SAMPLINGS = [
    shoal.Poisson(100, 10),
    shoal.TruncatedPoisson(100, 10, 12),
    shoal.FixedSize(100, 10),
    shoal.Shuffle(100, 30, drop_last=True),
    shoal.BallsInBins(100, 10),
]


@pytest.fixture(params=COPIERS)
def copied(request):
    return COPIERS[request.param]


@pytest.mark.parametrize("sampling", SAMPLINGS, ids=lambda sampling: sampling.name)
def test_a_sampling_and_its_event(copied, sampling):
    event = shoal.PrivacyEvent(sampling, [(1.1, 3), (0.7, 2)])
    assert copied(sampling) == sampling
    assert copied(event) == event


@pytest.mark.parametrize(("adjacency", "accountant"), [("replace_one", "pld"), ("zero_out", "rdp")])
def test_a_curve_keeps_its_events_adjacency_and_accountant(copied, adjacency, accountant):
    events = [shoal.PrivacyEvent(shoal.Poisson(100, 100), [(sigma, 2)]) for sigma in (3, 5)]
    curve = shoal.PrivacyCurve(events, adjacency, accountant=accountant)
    again = copied(curve)
    assert (again.epsilon(1e-5), again.accountant(1e-5)) == (curve.epsilon(1e-5), accountant)


def test_a_score_audit(copied):
    audit = shoal.audit_scores([0] * 99 + [1] * 101, range(200), delta=1e-6, claimed_epsilon=0.5)
    assert audit.findings
    assert copied(audit).to_json() == audit.to_json()


def test_what_holds_a_key_says_why_it_is_refused(copied):
    sampler = shoal.Sampler(SAMPLINGS[0])
    for secret in (shoal.Key(), sampler, iter(sampler)):
        with pytest.raises(TypeError, match="secret"):
            copied(secret)


def test_plans_and_shards(copied):
    plan = shoal.Plan(SAMPLINGS[0], steps=3, noise_multiplier=1.5, delta=1e-5)
    shard = shoal.Shard(10, rank=1, world_size=3)
    part = shoal.PartitionPart(10, [1, 4], 7)
    assert copied(plan) == plan
    assert copied(shard).indices == shard.indices
    assert str(copied(shard.statistics())) == str(shard.statistics())
    assert (copied(part).dataset_size, copied(part).indices, copied(part).fingerprint) == (
        10,
        [1, 4],
        7,
    )


def test_any_other_object_is_refused_without_ending_the_process(copied):
    plan = shoal.Plan(SAMPLINGS[0], steps=3, noise_multiplier=1.5, delta=1e-5)
    with pytest.raises(TypeError, match="Mechanism objects cannot"):
        copied(shoal.Mechanism(plan, size=2, clip_norm=1.0))
