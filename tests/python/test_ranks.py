from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import shoal
from toy import Toy, plan


def train_from_a_dataset():
    toy = Toy()
    if dist.get_rank() == 1:
        torch.nn.init.zeros_(toy.model[0].weight)
    engine = toy.engine(timeout=timedelta(minutes=1))
    sizes = [r.unprotected.local_batch_size for r in engine.steps(toy.batch_loss, toy.dataset)]
    assert (engine.rank, engine.world_size, sizes) == (dist.get_rank(), 2, [5] * 6)
    return toy.weights()


def test_two_ranks_train_as_one_does(two_ranks):
    first, second = two_ranks(train_from_a_dataset)
    assert torch.equal(first, second)
    torch.testing.assert_close(first, Toy().trained())


def train_in_a_group_of_ones_own():
    groups = [dist.new_group([rank]) for rank in range(2)]
    with pytest.raises(TypeError, match="includes this rank"):
        Toy().engine(process_group=groups[1 - dist.get_rank()])
    return Toy().trained(plan(steps=1 + dist.get_rank()), process_group=groups[dist.get_rank()])


def test_a_given_group_is_used(two_ranks):
    for steps, weights in enumerate(two_ranks(train_in_a_group_of_ones_own), 1):
        torch.testing.assert_close(weights, Toy().trained(plan(steps=steps)))


def test_a_launched_process_without_a_group_is_refused(monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    for start in (Toy().engine, lambda: shoal.Mechanism(plan(), size=1, clip_norm=1)):
        with pytest.raises(shoal.PrivacyError, match=r"one of 2 ranks.*init_process_group"):
            start()


def train_with_ddp():
    toy = Toy()
    wrapped = DistributedDataParallel(toy.model)
    for model in (wrapped, torch.nn.Sequential(wrapped)):
        with pytest.raises(shoal.PrivacyError, match=r"DistributedDataParallel.*\.module"):
            shoal.Engine(model, toy.optimizer, plan(), clip_norm=1)
    return toy.trained()


def test_ddp_is_refused_and_its_module_is_reduced_once(two_ranks):
    torch.testing.assert_close(two_ranks(train_with_ddp)[0], Toy().trained())


def fail_on_rank_one():
    toy = Toy()
    engine = toy.engine(timeout=60)
    with pytest.raises(Exception) as caught:
        engine.step(lambda indices: toy.loss(indices) * (1 / (1 - engine.rank)))
    list(engine.steps(toy.loss))
    return caught.type, toy.weights()


def test_an_exception_stops_the_step_on_both_ranks(two_ranks):
    (other_error, weights), (own_error, _) = two_ranks(fail_on_rank_one)
    assert (other_error, own_error) == (shoal.DistributedError, ZeroDivisionError)
    torch.testing.assert_close(weights, Toy().trained())


def compare_replicas():
    model = Toy().model
    assert shoal.check_replicas(model)
    model[2].bias.data += dist.get_rank()
    assert not shoal.check_replicas(model[2].bias)
    check = shoal.check_replicas(model)
    return check.name, check.ranks


def test_the_first_parameter_that_differs_is_named(two_ranks):
    assert two_ranks(compare_replicas) == [("2.bias", [1])] * 2
