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


def test_a_queue_that_carries_one_clients_data_to_the_next_is_refused_for_good():
    toy, queue = Toy(), []

    def loss(client, _):
        x = toy.x[CLIENTS[client]]
        earlier = queue.pop() if queue else 0
        queue.append(x.mean(0))
        return toy.batch_loss((x - earlier, toy.y[CLIENTS[client]])).mean()

    engine, before = federation(toy, shoal.Poisson(8, 8)), toy.weights()
    for function in (loss, lambda client, _: toy.loss(CLIENTS[client]).mean()):
        with pytest.raises(shoal.PrivacyError, match=r"another client.*test_federated\.py:\d+"):
            engine.step(function)
    assert torch.equal(toy.weights(), before)
    assert engine.report().steps == 0


def test_each_client_may_keep_a_state_of_its_own_and_mix_its_own_records():
    toy, means = Toy(), {}

    def loss(client, _):
        x = toy.x[CLIENTS[client]]
        means[client] = 0.5 * means.get(client, 0) + 0.5 * x.mean(0)
        return toy.batch_loss((x - means[client], toy.y[CLIENTS[client]])).mean()

    engine = federation(toy, shoal.Poisson(8, 4), local_steps=2, stateful_clients=True)
    while not engine.done:
        engine.step(loss)
    assert engine.report().independence == "traced"


def test_data_outside_torch_or_a_statistic_of_all_clients_is_only_assumed_harmless():
    toy = Toy()
    x, y = toy.x.view(8, 5, 5), toy.y.view(8, 5)
    engine = federation(toy, shoal.Poisson(8, 8))
    engine.step(lambda client, _: toy.batch_loss((x[client], y[client])).mean())
    assert engine.report().independence == "traced"
    with pytest.warns(shoal.PrivacyWarning, match="as many rows as there are clients"):
        engine.step(lambda client, _: toy.batch_loss((x[client] - x.mean(0), y[client])).mean())
    assert engine.report().independence == "assumed"

    engine = federation(toy, shoal.Poisson(8, 8))
    engine.step(lambda client, _: toy.loss(CLIENTS[client]).mean() * x[client].max().item())
    assert engine.report().independence == "assumed"


def test_a_clients_dropout_does_not_depend_on_who_else_took_part():
    def draws(sampling):
        toy, seen = Toy(), {}

        def loss(client, _):
            seen[client] = torch.rand(()).item()
            return toy.loss(CLIENTS[client]).mean()

        federation(toy, sampling).step(loss)
        return seen

    everyone, some = draws(shoal.Poisson(8, 8)), draws(shoal.Poisson(8, 4))
    assert len(set(everyone.values())) == 8
    assert 1 < len(some) < 8
    assert some.items() <= everyone.items()
