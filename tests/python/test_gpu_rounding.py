"""The bound and the checks, under products in bf16 and TF32 and gradients that do not repeat."""

import pytest
import torch
from torch import nn, randn

import shoal
from clipping_reference import full_batch_engine, squares, take_step
from gpu_stand_ins import GpuRounding
from operator_counts import language_model


@pytest.fixture(autouse=True)
def device_backend(monkeypatch):
    monkeypatch.setenv("SHOAL_BACKEND", "device")
    torch.manual_seed(0)


def ten_convolutions():
    layers = [nn.Conv2d(3, 16, 3, padding=1)]
    for _ in range(9):
        layers += [nn.GroupNorm(4, 16), nn.ReLU(), nn.Conv2d(16, 16, 3, padding=1)]
    return nn.Sequential(*layers), randn(6, 3, 16, 16), squares


def llama(dtype):
    def loss(model, ids):
        return shoal.language_model_loss(model(ids).logits, ids)

    return language_model("llama", 6, 128, 200, 128).to(dtype), torch.randint(200, (4, 128)), loss


HONEST = {
    "CNN": ten_convolutions,
    "Llama in TF32": lambda: llama(torch.float32),
    "Llama in bf16": lambda: llama(torch.bfloat16),
}


@pytest.mark.parametrize("name", HONEST)
def test_honest_models_stay_on_the_graph(name):
    model, data, loss = HONEST[name]()
    engine = full_batch_engine(model, len(data), steps=2)
    with GpuRounding():
        for _ in range(2):
            step = take_step(engine, model, loss, data)
            assert step.method == "graph", step.warnings


UNSEEN_BY_PROVENANCE = {
    "the batch's size": lambda model, x: squares(model, x) / len(x),
    "a mean in NumPy": lambda model, x: squares(model, x - torch.tensor(x.numpy().mean(0))),
}


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("name", UNSEEN_BY_PROVENANCE)
def test_mixing_is_still_refused(name, autocast):
    model, data, _ = ten_convolutions()
    loss = torch.autocast("cpu", torch.bfloat16, enabled=autocast)(UNSEEN_BY_PROVENANCE[name])
    with GpuRounding(), pytest.raises(shoal.PrivacyError, match="mixes examples"):
        take_step(full_batch_engine(model, len(data)), model, loss, data)


def test_the_experiment_runs_no_more_than_half_a_batch_in_float32():
    model, data, sizes = nn.Linear(4, 4), randn(8, 4), {}

    def loss(model, x):
        with torch.autocast("cpu", torch.bfloat16):
            output = model(x)
        sizes.setdefault(output.dtype, set()).add(len(x))
        return output.float().square().sum(1)

    take_step(full_batch_engine(model, 8), model, loss, data)
    assert {dtype: max(seen) for dtype, seen in sizes.items()} == {
        torch.bfloat16: 8,
        torch.float32: 4,
    }


def test_cudnn_plans_attention_only_for_a_size_that_recurs():
    model, data, allowed = nn.Linear(4, 4), randn(400, 4), {}
    plan = shoal.Plan(shoal.Poisson(400, 40), steps=8, noise_multiplier=1.0, delta=1e-5)
    key = shoal.Key.insecure_from_seed(1)
    engine = shoal.Engine(model, None, plan, clip_norm=1.0, physical_batch_size=16, key=key)

    def losses(indices):
        if not engine.checking and len(indices) > 1:
            allowed.setdefault(torch.backends.cuda.cudnn_sdp_enabled(), set()).add(len(indices))
        return squares(model, data[indices])

    while not engine.done:
        engine.step(losses)
    assert allowed[True] == {16}
    assert len(allowed[False]) > 1
    assert torch.backends.cuda.cudnn_sdp_enabled()


def test_an_unknown_backend_is_named(monkeypatch):
    monkeypatch.setenv("SHOAL_BACKEND", "gpu")
    model = nn.Linear(4, 4)
    with pytest.raises(ValueError, match="SHOAL_BACKEND must be 'cpu' or 'device', got 'gpu'"):
        take_step(full_batch_engine(model, 2), model, squares, randn(2, 4))
