"""A sharded model ends with the weights that one process gives the whole model."""

import copy
import re
import subprocess
import sys
from collections import Counter
from functools import partial
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from safetensors.torch import load_file
from torch import nn
from torch.distributed.fsdp import CPUOffloadPolicy, MixedPrecisionPolicy
from torch.distributed.tensor import Shard, distribute_tensor

import shoal
from clipping_reference import clip_and_sum, loop_gradients, relative_error
from sharded_setups import (
    SAMPLINGS,
    SIZE,
    Setup,
    assert_same_update,
    block,
    class_loss,
    llama,
    lora,
    mlp,
    of_layers,
    sharded_lora,
    whole,
)
from shoal._fsdp_units import _AllGather
from test_changed_model import mentions_outside_updates
from toy import plan


def trained(make, sampling="poisson", planned=None, sharding=None, options=None):
    setup = make().shard(**sharding or {})
    run = plan(SAMPLINGS[sampling], **{"steps": 4, **(planned or {})})
    engine = setup.engine(run, **options or {})
    return setup.train(engine), engine.clipping_method, engine.report().epsilon


def assert_as_one_process(ranks, make, *arguments, method="graph", tolerance=1e-4):
    expected, _, epsilon = trained(make, *arguments)
    results = ranks(trained, make, *arguments)
    for weights, _, own_epsilon in results:
        assert_same_update(make().weights(), weights, expected, tolerance)
        assert own_epsilon == epsilon
    assert results[0][1] == method


@pytest.mark.parametrize("size", [2, 3])
@pytest.mark.parametrize("make", [mlp, llama, lora, sharded_lora])
def test_every_sampler_gives_the_weights_of_one_process(new_ranks, make, size):
    ranks = new_ranks(size)
    for sampling in SAMPLINGS:
        steps = 4 if make is mlp or sampling == "nearly_empty" else 2
        assert_as_one_process(ranks, make, sampling, {"noise_multiplier": 0, "steps": steps})


def gradient_of_everything(make, physical_batch_size, bound):
    setup = make().shard()
    run = plan(shoal.Poisson(SIZE, SIZE), noise_multiplier=0)
    engine = setup.engine(run, clip_norm=bound, physical_batch_size=physical_batch_size)
    engine.step(setup.loss)
    return torch.cat([whole(p.grad).flatten() for p in setup.model.parameters()]) * SIZE


@pytest.mark.parametrize("make", [mlp, partial(llama, layers=4, tied=False)])
def test_the_sum_is_that_of_a_loop_in_double(new_ranks, make):
    setup, ranks = make(), new_ranks(3)
    gradients = loop_gradients(setup.model, setup.loss_of, setup.data)
    bound = float(gradients.norm(dim=1).median())
    for physical_batch_size in (1, 5):
        for actual in ranks(gradient_of_everything, make, physical_batch_size, bound):
            assert relative_error(actual, clip_and_sum(gradients, bound)) < 1e-4


def partly_whole():
    setup = mlp()
    setup.whole = {*setup.layers[1].parameters(), setup.layers[3][0].bias}
    return setup


def along_columns(parameter):
    return Shard(1) if parameter.shape[1:] == (8,) else None


CORRELATED = {"noise": shoal.Correlated(bands=3, strength=0.5, period=3)}
EXTRA_COORDINATES = {"clipping": "adaptive", "private_loss": shoal.PrivateLoss(upper=2.0)}


@pytest.mark.parametrize("size", [1, 2, 3])
def test_a_seeded_key_gives_the_noise_of_one_process(new_ranks, size):
    ranks = new_ranks(size)
    assert_as_one_process(ranks, llama)
    assert_as_one_process(ranks, mlp, "nearly_empty")
    assert_as_one_process(ranks, mlp, "shuffle", CORRELATED)
    assert_as_one_process(ranks, partly_whole, "poisson", {}, {}, EXTRA_COORDINATES)


def test_a_mesh_may_replicate_as_well_as_shard(new_ranks):
    ranks = new_ranks(4)
    assert_as_one_process(ranks, partly_whole, "poisson", {}, {"replicas": 2}, EXTRA_COORDINATES)
    assert_as_one_process(ranks, mlp, "shuffle", CORRELATED, {"replicas": 2})
    assert_as_one_process(ranks, llama, "nearly_empty", {}, {"replicas": 2})


def test_the_options_of_fully_shard_change_nothing(new_ranks):
    ranks = new_ranks(2)
    for sharding in (
        {"reshard_after_forward": False},
        {"reshard_after_forward": True},
        {"shard_placement_fn": along_columns},
        {"offload_policy": CPUOffloadPolicy(pin_memory=False)},
    ):
        assert_as_one_process(ranks, mlp, "poisson", {}, sharding)


def test_every_kind_of_clipping_and_adam(new_ranks):
    ranks = new_ranks(2)
    by_name = {"0": 0.1, "1.0": 0.2, "1.1": 0.05, "2": 0.1, "3": 0.3, "4.weight": 0.1, "4": 0.2}
    for options in (
        {"clipping": "automatic"},
        {"clipping": "per_layer", "clip_norm": by_name},
        {"clipping": "per_layer", "physical_batch_size": 1},
        {"optimizer": partial(torch.optim.AdamW, lr=0.01)},
    ):
        assert_as_one_process(ranks, mlp, "poisson", {}, {}, options)


def test_a_policy_of_mixed_precision_rounds_only_the_passes(new_ranks):
    policy = {"mp_policy": MixedPrecisionPolicy(torch.bfloat16, torch.bfloat16)}
    ranks = new_ranks(2)
    for make in (llama, mlp):
        arguments = make, "poisson", {"noise_multiplier": 0, "steps": 1}, policy
        assert_as_one_process(ranks, *arguments, tolerance=0.05)
        # Noise in bfloat16 would be off by more.
        arguments = make, "poisson", {"noise_multiplier": 1e3, "steps": 1}, policy
        assert_as_one_process(ranks, *arguments)


def checkpointed(reentrant):
    setup = llama()
    setup.model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    return setup


class Gain(nn.Module):
    """Its backward pass, and that of its weight's computation, read the weights."""

    def __init__(self):
        super().__init__()
        self.log_gain = nn.Parameter(torch.randn(7) / 4)
        self.query = nn.Parameter(torch.randn(1, 7))
        self.project = nn.Linear(7, 7)

    def forward(self, x):
        return x * self.log_gain.sin().exp() + self.project(self.query.expand(len(x), 7))


def with_computed_weights():
    torch.manual_seed(0)
    return of_layers(block(5, 7), Gain(), block(7, 7), nn.Linear(7, 2))


def with_one_layer_twice():
    torch.manual_seed(0)
    twice = block(5, 5)
    setup = of_layers(block(5, 5), twice, twice, block(5, 5), twice, nn.Linear(5, 2))
    setup.layers = list(dict.fromkeys(setup.layers))
    return setup


def changed_in_place():
    """In place, FSDP's own hook on a layer's result would be lost."""
    torch.manual_seed(0)
    layers = [nn.Linear(5, 7), nn.Linear(7, 7), nn.Linear(7, 2)]
    model = nn.Sequential(nn.Unflatten(1, (1, 5)), *layers[:2], nn.ReLU(True), layers[2])
    return Setup(model.append(nn.Flatten()), layers, torch.randn(SIZE, 5), class_loss)


def with_a_record_that_is_not_finite():
    setup = mlp()
    setup.data[::5, 1] = torch.nan
    return setup


def test_awkward_models_stay_on_the_graph(new_ranks):
    ranks = new_ranks(2)
    for make in (
        partial(checkpointed, False),
        partial(checkpointed, True),
        with_computed_weights,
        with_one_layer_twice,
        changed_in_place,
        with_a_record_that_is_not_finite,
    ):
        for method in ("graph", "one_at_a_time"):
            options = {"clipping_method": method}
            assert_as_one_process(ranks, make, "poisson", {"steps": 2}, {}, options, method=method)


class Branches(nn.Module):
    """Each example picks its layer, so ranks need different layers at the same moment."""

    def __init__(self):
        super().__init__()
        self.branches = nn.ModuleList(nn.Linear(5, 2) for _ in range(3))

    def forward(self, x):
        return torch.stack([self.branches[int(row[1:4].argmax())](row) for row in x])


def branching():
    torch.manual_seed(0)
    model = Branches()
    return Setup(model, list(model.branches), torch.randn(SIZE, 5), class_loss)


def test_ranks_may_take_different_ways_through_the_model(new_ranks):
    options = {"physical_batch_size": 1}
    assert_as_one_process(new_ranks(3), branching, "poisson", {}, {}, options)


def slow_on_rank_1():
    setup = mlp()

    def loss(model, x):
        losses = class_loss(model, x)
        if dist.is_initialized() and dist.get_rank() == 1:
            losses.register_hook(lambda gradient: gradient)
        return losses

    setup.loss_of = loss
    return setup


def test_one_rank_alone_may_go_one_example_at_a_time(new_ranks):
    expected, _, _ = trained(slow_on_rank_1)
    results = new_ranks(2)(trained, slow_on_rank_1)
    assert [method for _, method, _ in results] == ["graph", "one_at_a_time"]
    for weights, _, _ in results:
        assert_same_update(mlp().weights(), weights, expected)


def records_read_and_drawn():
    setup = mlp().shard()
    setup.model.register_buffer("calls", torch.zeros(()))
    engine = setup.engine(plan(SAMPLINGS["nearly_empty"], steps=8))
    steps = []
    while not engine.done:
        read = set()
        result = engine.step(lambda i, read=read: (read.update(i.tolist()), setup.loss(i))[1])
        steps.append((read, set(result.unprotected.indices.tolist())))
    return steps


def test_a_rank_that_fills_reads_no_record(new_ranks):
    first, second = new_ranks(2)(records_read_and_drawn)
    assert all(read == drawn for read, drawn in first + second)
    assert any(own and not other for (_, own), (_, other) in zip(first, second, strict=True))


def traffic_and_memory():
    setup = llama(layers=6).shard()
    engine = setup.engine(plan(shoal.FixedSize(SIZE, 6)))
    setup.train(engine, 3)
    wholes, counts, gather = [], Counter(), _AllGather.__call__

    def counted(*arguments, **options):
        counts["gathers"] += 1
        gathered = sum(weight.untyped_storage().size() > 0 for weight in wholes)
        counts["most"] = max(counts["most"], gathered)
        gather(*arguments, **options)

    for layer in setup.layers:
        layer.register_forward_pre_hook(lambda own, _: wholes.append(own.mlp.up_proj.weight))
    with mock.patch.object(_AllGather, "__call__", counted):
        engine.step(setup.loss)
    return counts, [weight.untyped_storage().size() for weight in wholes]


def test_a_batch_gathers_as_plain_training_does(new_ranks):
    for counts, sizes_after in new_ranks(2)(traffic_and_memory):
        assert counts == {"gathers": 1 + 6 + 6, "most": 1}
        assert sizes_after == [0] * 6


def between_steps():
    """Evaluating, freezing, checking and loading weights all work as in plain FSDP."""
    setup = mlp()
    setup.layers.pop()
    start = copy.deepcopy(setup.shard().model.state_dict())
    engine = setup.engine()
    method = engine.check(setup.loss).clipping_method
    outputs = []
    for step in range(6):
        setup.model[1].requires_grad_(step not in (2, 3))
        if step == 4:
            setup.model.load_state_dict(start)
        engine.step(setup.loss)
        with torch.no_grad():
            outputs.append(setup.model(setup.data))
    assert not mentions_outside_updates(engine.report())
    setup.loss(torch.arange(4)).sum().backward()
    setup.optimizer.step()
    return torch.stack(outputs), method, mentions_outside_updates(engine.report())


def test_the_model_is_plain_fsdp_between_steps(new_ranks):
    expected, _, _ = between_steps()
    for outputs, method, noticed_outside_update in new_ranks(2)(between_steps):
        assert relative_error(outputs, expected) < 1e-5
        assert method == "graph"
        assert noticed_outside_update


def test_the_example_learns_and_exports(tmp_path):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    example = Path(__file__).parents[2] / "examples" / "sharded_llama.py"
    command = [*launcher, example, "--out", tmp_path]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=240, check=True)
    # Guessing has a loss of 3.47.
    assert float(re.search(r"public texts: (\S+)", output.stdout)[1]) < 1
    assert shoal.report_ledger(tmp_path / "ledger.jsonl").steps == 30
    assert load_file(tmp_path / "model.safetensors")["lm_head.weight"].shape == (32, 32)


def gradient_that_grows():
    setup = mlp().shard()
    passes = iter(range(1000))

    def loss(indices):
        losses = setup.loss(indices)
        losses.register_hook(lambda gradient: gradient * (1, 100)[next(passes) % 2])
        return losses

    engine = setup.engine(plan(shoal.FixedSize(SIZE, 1), noise_multiplier=0), clip_norm=0.01)
    engine.step(loss)
    return torch.cat([whole(p.grad).flatten() for p in setup.model.parameters()]), next(passes)


def test_the_bound_holds_if_an_example_s_second_pass_differs(new_ranks):
    results = new_ranks(2)(gradient_that_grows)
    assert max(passes for _, passes in results) == 2
    assert float(results[0][0].norm()) == pytest.approx(0.01, rel=1e-5)


def made_on_the_meta_device():
    """Two of its layers are one unit."""
    real = mlp()
    with torch.device("meta"):
        setup = mlp()
    setup.data, setup.layers = real.data, [setup.layers[1:3], *setup.layers[3:]]
    setup.shard().model.to_empty(device="cpu")
    for own, value in zip(setup.model.parameters(), real.model.parameters(), strict=True):
        own.detach().copy_(distribute_tensor(value.detach(), own.device_mesh, own.placements))
    return setup.train(setup.engine(plan(SAMPLINGS["poisson"], steps=4), clipping_method="graph"))


def test_a_model_may_get_its_weights_after_it_is_sharded(new_ranks):
    expected, _, _ = trained(mlp)
    for weights in new_ranks(3)(made_on_the_meta_device):
        assert_same_update(mlp().weights(), weights, expected)
