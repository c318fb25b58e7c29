import pytest
import torch

from clipping_reference import assert_equals_loop, private_step, relative_error
from stock_models import STOCK_MODELS


def build(name):
    torch.manual_seed(0)
    return STOCK_MODELS[name]()


@pytest.mark.parametrize("name", STOCK_MODELS)
def test_equals_the_loop(name):
    model, data, loss = build(name)
    assert_equals_loop(model.eval(), data, loss)


@pytest.mark.parametrize("name", STOCK_MODELS)
def test_dropout_and_dynamic_padding_pass_the_checks(name):
    model, data, loss = build(name)
    step = private_step(model.train(), loss, data)
    assert step.method == "graph", step.warnings


@pytest.mark.parametrize("name", ["GPT-2", "T5"])
def test_activation_checkpointing_changes_nothing(name):
    model, data, loss = build(name)
    model.config.use_cache = False
    torch.manual_seed(1)
    expected = private_step(model.train(), loss, data)
    model.gradient_checkpointing_enable({"use_reentrant": False})
    torch.manual_seed(1)
    step = private_step(model, loss, data)
    assert step.method == "graph", step.warnings
    assert relative_error(step.sum, expected.sum) < 1e-5


@pytest.mark.parametrize("name", ["Llama, tied", "ResNet-18, GroupNorm", "ViT"])
def test_bf16_autocast_stays_on_the_graph_and_near_float32(name):
    model, data, loss = build(name)
    expected = private_step(model.eval(), loss, data)
    step = private_step(model, torch.autocast("cpu", torch.bfloat16)(loss), data)
    assert step.method == "graph", step.warnings
    assert 1e-4 < relative_error(step.sum, expected.sum) < 0.3
