import pytest
import torch

import shoal
from toy import Toy, plan, seeded

pytestmark = pytest.mark.filterwarnings("ignore::shoal.PrivacyWarning")

CLIENTS = torch.arange(40).view(8, 5)


def federation(toy, sampling, **options):
    run = plan(sampling, unit="client", noise_multiplier=0)
    options = {"clip_norm": 1e6, "local_learning_rate": 0.5, "key": seeded(), **options}
    return shoal.FederatedEngine(toy.model, run, **options)


def test_one_local_step_of_every_client_is_a_step_of_plain_sgd():
    toy, plain = Toy(), Toy()
    with federation(toy, shoal.Poisson(8, 8)) as engine:
        engine.step(lambda client, _: toy.loss(CLIENTS[client]).mean())
    plain.loss(CLIENTS.flatten()).mean().backward()
    plain.optimizer.step()
    torch.testing.assert_close(toy.weights(), plain.weights())
    assert engine.report().unit == "client"


def scaffold_run():
    toy = Toy()
    engine = federation(toy, shoal.Poisson(8, 3), algorithm="scaffold", local_steps=2)
    while not engine.done:
        engine.step(lambda client, _: toy.loss(CLIENTS[client]).mean())
    own = sum(engine.unprotected_client_correction(client) for client in shoal.Shard(8).indices)
    return toy.weights(), engine.global_correction(), own


def test_scaffold_is_the_same_on_two_ranks(two_ranks):
    weights, correction, _ = scaffold_run()
    first, second = two_ranks(scaffold_run)
    assert first[0].equal(second[0])
    torch.testing.assert_close(first[0], weights)
    torch.testing.assert_close((first[2] + second[2]) / 8, correction)


def test_refusals_reach_python():
    with pytest.raises(shoal.PrivacyError, match="private state"):
        federation(Toy(), shoal.FixedSize(8, 3), algorithm="scaffold")
    with pytest.raises(ValueError, match="fedavg"):
        federation(Toy(), shoal.Poisson(8, 3), algorithm="fedprox")
    with pytest.raises(TypeError, match="tensor"):
        federation(Toy(), shoal.Poisson(8, 8)).step(lambda client, _: 0.0)
