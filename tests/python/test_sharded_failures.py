"""What goes wrong on one rank of a sharded model stops all of them, and releases nothing."""

import os
import signal
import time
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module

import shoal
from sharded_setups import SAMPLINGS, SIZE, assert_same_update, class_loss, mlp, whole
from toy import plan

TIMEOUT = 8


def error_of(work):
    with pytest.raises(BaseException) as caught:
        work()
    return caught.type.__name__, str(caught.value)


def strike(setup, place, fault):
    """Makes rank 1 run `fault` in the middle of a pass, until the result is removed."""

    def hook(module, inputs, output):
        if dist.get_rank() == 1 and place == "forward":
            fault()
        elif dist.get_rank() == 1:
            output.register_hook(lambda gradient: fault())

    return setup.layers[2].register_forward_hook(hook)


def throws_once(place, kind, replicas=1):
    setup = mlp().shard(replicas)
    engine = setup.engine(plan(SAMPLINGS["fixed_size"]))
    before = setup.train(engine, 2)
    hook = strike(setup, place, mock.Mock(side_effect=kind("a record's text")))
    error = error_of(lambda: engine.step(setup.loss))
    assert torch.equal(setup.weights(), before) and engine.steps_taken == 2
    assert all(parameter.grad is None for parameter in setup.model.parameters())
    hook.remove()
    return error, setup.train(engine)


@pytest.mark.parametrize(("size", "replicas"), [(3, 1), (4, 2)])
def test_a_rank_that_throws_is_named_and_the_step_can_be_retried(new_ranks, size, replicas):
    reference, ranks = mlp(), new_ranks(size)
    expected = reference.train(reference.engine(plan(SAMPLINGS["fixed_size"])))
    for place, kind in [("forward", KeyboardInterrupt), ("backward", LookupError)]:
        for rank, ((name, message), weights) in enumerate(
            ranks(throws_once, place, kind, replicas)
        ):
            if rank == 1:
                assert (name, message) == (kind.__name__, "a record's text")
            else:
                assert name == "DistributedError" and "rank 1: threw an error" in message
                assert "record" not in message
            assert_same_update(mlp().weights(), weights, expected)


def is_lost(place, number, ledger, replicas):
    setup = mlp().shard(replicas)
    engine = setup.engine(plan(SAMPLINGS["fixed_size"]), timeout=TIMEOUT, ledger=ledger)
    setup.train(engine, 1)
    before = [parameter.to_local().clone() for parameter in setup.model.parameters()]
    strike(setup, place, lambda: os.kill(os.getpid(), number))
    start = time.monotonic()
    error = error_of(lambda: engine.step(setup.loss))
    seconds = time.monotonic() - start
    after = [parameter.to_local() for parameter in setup.model.parameters()]
    assert all(map(torch.equal, before, after)) and engine.steps_taken == 1
    return error, seconds


@pytest.mark.parametrize(
    ("place", "number", "size", "replicas"),
    [
        ("forward", signal.SIGKILL, 2, 1),
        ("backward", signal.SIGSTOP, 3, 1),
        ("backward", signal.SIGKILL, 4, 2),
    ],
)
def test_a_rank_that_dies_or_stalls_leaves_none_hanging(
    new_ranks, tmp_path, place, number, size, replicas
):
    results = new_ranks(size)(is_lost, place, number, tmp_path / "ledger", replicas, lost=[1])
    for (name, message), seconds in filter(None, results):
        assert name == "DistributedError" and "a rank died, or did not answer" in message
        # The group's own timeout is 120 s.
        assert seconds < 4 * TIMEOUT
    assert shoal.report_ledger(tmp_path / "ledger").steps >= 2


def mixes(setup, x):
    return class_loss(setup.model, x - x.mean(0) if dist.get_rank() == 1 else x)


def divides_by_the_batch(setup, x):
    return class_loss(setup.model, x) / len(x)


def reads_a_shard(setup, x):
    return class_loss(setup.model, x) + setup.layers[0][0].weight.to_local().square().sum()


def penalises_outside(setup, x):
    return class_loss(setup.model, x) + setup.layers[0][0].weight.square().sum()


def talks(setup, x):
    if dist.get_rank() == 1:
        dist.all_reduce(torch.ones(1))
    return class_loss(setup.model, x)


def asks_a_teacher(setup, x):
    return class_loss(setup.model, x) + setup.teacher(x).sum(1)


def freezes(setup, x):
    setup.layers[0].requires_grad_(False)
    return class_loss(setup.model, x)


def refusal_of(loss):
    setup = mlp().shard()
    setup.teacher = mlp().shard().model.requires_grad_(False)
    engine = setup.engine(plan(shoal.FixedSize(SIZE, 12)), physical_batch_size=6)
    if loss is freezes:
        engine.step(lambda indices: loss(setup, setup.data[indices]))
    before = setup.weights()
    error = error_of(lambda: engine.step(lambda indices: loss(setup, setup.data[indices])))
    assert torch.equal(setup.weights(), before)
    return error


def test_a_refusal_reaches_every_rank_with_its_cause(new_ranks):
    ranks = new_ranks(2)
    for loss, cause in [
        (mixes, "mean"),
        (divides_by_the_batch, "batch"),
        (reads_a_shard, "uses a sharded parameter outside the forward pass"),
        (penalises_outside, "uses a sharded parameter outside the forward pass"),
        (talks, "calls the collective c10d::allreduce_"),
        (asks_a_teacher, "give the engine both in one nn.ModuleDict"),
        (freezes, "was frozen by the loss function"),
    ]:
        for name, message in ranks(refusal_of, loss):
            assert name == "PrivacyError" and cause in message, (loss, message)


def distilled():
    setup, teacher = mlp(), mlp()
    teacher.model.requires_grad_(False)
    student = setup.shard().model
    setup.model = nn.ModuleDict({"student": student, "teacher": teacher.shard().model})
    setup.loss_of = lambda _, x: (student(x) - 2 * teacher.model(x)).square().sum(1)
    start = setup.weights()
    return start, setup.train(setup.engine(clipping_method="graph"))


def test_a_sharded_teacher_works_as_the_message_says(new_ranks):
    start, expected = distilled()
    for _, weights in new_ranks(2)(distilled):
        assert_same_update(start, weights, expected)


def diverges(how):
    setup = mlp().shard(replicas=2)
    engine = setup.engine()
    setup.train(engine, 1)
    if dist.get_rank() == 3 and how == "weights":
        setup.layers[1][0].weight.detach().to_local().add_(1e-3)
    if dist.get_rank() == 3 and how == "freezing":
        setup.layers[1].requires_grad_(False)
    if dist.get_rank() == 3 and how == "calls":
        return error_of(lambda: engine.check(setup.loss))
    return error_of(lambda: engine.step(setup.loss))


def test_ranks_that_no_longer_agree_are_refused(new_ranks):
    ranks = new_ranks(4)
    for how, cause in [
        ("weights", "ranks 1 and 3 replicate the same shards, but hold different weights"),
        ("freezing", "other parameters are frozen on rank 3"),
        ("calls", "rank 3: called check()"),
    ]:
        assert all(cause in message for _, message in ranks(diverges, how))


def replicas_start_alike():
    setup = mlp()
    setup.layers[0][0].weight.detach().add_(dist.get_rank() // 2)
    setup.shard(replicas=2).engine()
    return whole(setup.layers[0][0].weight)


def test_every_replica_starts_from_the_first(new_ranks):
    for weight in new_ranks(4)(replicas_start_alike):
        assert torch.equal(weight, mlp().layers[0][0].weight)


def refusals_of_other_parallelism():
    def engine_for(model):
        return error_of(lambda: shoal.Engine(model, None, plan(), clip_norm=1.0))[1]

    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "tensor"))

    def split():
        return parallelize_module(nn.Linear(4, 4), mesh["tensor"], ColwiseParallel())

    partitioned = nn.Linear(2, 2)
    partitioned.weight.ds_id = 0
    two_meshes = nn.Sequential(fully_shard(nn.Linear(4, 4), mesh=mesh["data"]), nn.Linear(4, 4))
    return {
        "Tensor parallelism is not supported": engine_for(split()),
        "tensor parallelism beneath": engine_for(fully_shard(split(), mesh=mesh["data"])),
        "a mesh of 2 ranks": engine_for(fully_shard(nn.Linear(4, 4), mesh=mesh["data"])),
        "different meshes": engine_for(fully_shard(two_meshes)),
        "reshard_after_forward": engine_for(mlp().shard(reshard_after_forward=2).model),
        "not its parameters": engine_for(mlp().shard().model.named_parameters()),
        "only shoal.Engine": error_of(lambda: shoal.check_replicas(mlp().shard().model))[1],
        "partitioned by DeepSpeed": engine_for(partitioned),
    }


def test_other_kinds_of_parallelism_are_refused_by_name(new_ranks):
    for cause, message in new_ranks(4)(refusals_of_other_parallelism)[0].items():
        assert cause in message


@pytest.mark.parametrize("name", ["FullyShardedDataParallel", "DeepSpeedEngine"])
def test_a_wrapper_that_shards_is_told_of_fsdp2(name):
    wrapped = type(name, (nn.Sequential,), {})(nn.Linear(2, 2))
    with pytest.raises(shoal.PrivacyError, match=f"wrapped in {name}.*fully_shard"):
        shoal.Engine(wrapped, None, plan(), clip_norm=1.0)
