import pytest
import torch
from torch import nn, randn

import shoal
from clipping_reference import Net, assert_equals_loop, private_step, squares


def scaled_sine(name):
    """A model with a custom function of that name: sin(x) * weight."""

    def forward(ctx, x, weight):
        ctx.save_for_backward(x, weight)
        return x.sin() * weight

    def backward(ctx, gradient):
        x, weight = ctx.saved_tensors
        return gradient * x.cos() * weight, (gradient * x.sin()).sum_to_size(weight.shape)

    members = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    function = type(name, (torch.autograd.Function,), members)
    torch.manual_seed(0)

    def run(m, x):
        return function.apply(m.a(x).transpose(0, 1), m.w).transpose(0, 1)

    return Net(run, a=nn.Linear(4, 4), w=randn(4)), randn(4, 4, 4)


def input_dims(ctx, dim):
    return [dim, None]


def row_gradients(ctx, input, gradient, dim):
    return (gradient * ctx.saved_tensors[0].sin()).movedim(dim, 0).sum(1)


def test_a_rule_puts_a_custom_function_on_the_graph():
    assert_equals_loop(*scaled_sine("Sine"), method="one_at_a_time")
    shoal.register_rule("SineBackward", input_dims=input_dims, row_gradients=row_gradients)
    assert_equals_loop(*scaled_sine("Sine"), method="graph")


@pytest.mark.parametrize(
    "fault",
    [
        {"input_dims": lambda ctx, dim: [0, None]},
        {"row_gradients": lambda ctx, input, gradient, dim: row_gradients(ctx, input, gradient, 0)},
        {"row_gradients": lambda *arguments: row_gradients(*arguments) / 2},
    ],
)
def test_a_wrong_rule_is_found_and_not_used(fault):
    rule = {"input_dims": input_dims, "row_gradients": row_gradients, **fault}
    shoal.register_rule("WrongBackward", **rule)
    step = assert_equals_loop(*scaled_sine("Wrong"), method="one_at_a_time")
    assert "registered rule" in step.warnings[0]


@pytest.mark.parametrize(
    ("fault", "error", "match"),
    [
        ({"input_dims": lambda ctx, dim: [dim]}, ValueError, "each of its 2 tensor inputs"),
        ({"row_gradients": lambda *_: torch.zeros(4)}, ValueError, "for each row"),
        ({"row_gradients": lambda *_: 1 / 0}, ZeroDivisionError, "division"),
    ],
)
def test_a_broken_rule_raises(fault, error, match):
    rule = {"input_dims": input_dims, "row_gradients": row_gradients, **fault}
    shoal.register_rule("BrokenBackward", **rule)
    model, data = scaled_sine("Broken")
    with pytest.raises(error, match=match):
        private_step(model, squares, data)


def test_built_in_rules_cannot_be_replaced():
    with pytest.raises(ValueError, match="built-in"):
        shoal.register_rule("AddmmBackward0", input_dims=input_dims)
