"""The bound holds for what is really added, where products have operands in bf16 or TF32."""

import pytest

import shoal
from gpu_stand_ins import GpuRounding
from hostile_examples import LAYERS, assert_keeps_the_bound, constant, linear


@pytest.mark.parametrize(("layer", "tokens"), LAYERS)
@pytest.mark.parametrize("backend", ["cpu", "device"])
@pytest.mark.parametrize("bf16", [False, True])
def test_float32_and_bf16(bf16, backend, layer, tokens, monkeypatch):
    monkeypatch.setenv("SHOAL_BACKEND", backend)
    assert_keeps_the_bound(layer, tokens, bf16)


@pytest.mark.parametrize(("layer", "tokens"), LAYERS)
def test_tf32_that_no_setting_turns_off(layer, tokens, monkeypatch):
    monkeypatch.setenv("SHOAL_BACKEND", "device")
    with GpuRounding():
        assert_keeps_the_bound(layer, tokens, bf16=False)


@pytest.mark.parametrize("clipping", ["per_layer", "automatic", "adaptive"])
def test_each_kind_of_clipping(clipping, monkeypatch):
    monkeypatch.setenv("SHOAL_BACKEND", "device")
    adaptive = {"adaptive": shoal.AdaptiveClipping(rate=1e-12)} if clipping == "adaptive" else {}
    assert_keeps_the_bound(linear, 6, bf16=True, clipping=clipping, **adaptive)


def test_these_examples_break_a_bound_that_is_not_measured_again():
    excesses = []
    for row in constant(6, 288):
        inputs, gradients = row.bfloat16().double().chunk(2, -1)
        weight = (1 - 1e-3) / (gradients.T @ inputs).norm()
        excesses.append(((weight * gradients).bfloat16().double().T @ inputs).norm() - 1)
    assert max(excesses) > 1e-4
