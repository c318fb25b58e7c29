"""Code that hides its operators from the graph: custom functions, checkpoints and torch.compile."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn
from torch.utils import checkpoint

import shoal
from clipping_reference import (
    Net,
    assert_equals_loop,
    full_batch_engine,
    private_step,
    squares,
    take_step,
)
from irregular_models import on_rows, people


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def function(forward, backward):
    """All have one name, so that no verdict can rest on it."""

    class Custom(torch.autograd.Function):
        @staticmethod
        def forward(ctx, *inputs):
            ctx.save_for_backward(*inputs)
            return forward(*inputs)

        @staticmethod
        def backward(ctx, *gradients):
            return backward(*gradients, *ctx.saved_tensors)

    return Custom.apply


cube = function(lambda x: x**3, lambda g, x: 3 * x**2 * g)
CODES = torch.randint(-8, 8, (4, 4), dtype=torch.int8, generator=torch.Generator().manual_seed(0))

# fmt: off
HONEST = {
    "elementwise": cube,
    "reversed gradient": function(torch.clone, lambda g, x: -g),
    "straight through": function(torch.round, lambda g, x: g),
    "quantised weight": function(lambda x: x @ CODES.to(x) / 8, lambda g, x: g @ CODES.to(g).T / 8),
    "a sum, whose gradient is a view": lambda h: function(lambda x: x.sum(1), lambda g, x: g[:, None].expand_as(x))(h).sum(1),
    "time-major": lambda h: cube(h.transpose(0, 1)).transpose(0, 1),
    "two in and two out": lambda h: torch.cat(function(lambda a, b: (a * b, a + b), lambda g, k, a, b: (g * b + k, g * a + k))(h, h.sin()), 1),
    "on flat tokens": lambda h: function(lambda x: x.view(-1, 4, 4).sum(1), lambda g, x: g.repeat_interleave(4, 0))(h.flatten(0, 1)),
    "inside a checkpoint": lambda h: checkpoint.checkpoint(lambda x: cube(x.tanh()), h, use_reentrant=False),
}
# fmt: on


def around(middle):
    return Net(lambda m, x: middle(m.a(x)), a=nn.Linear(4, 4))


@pytest.mark.parametrize("name", HONEST)
def test_a_function_that_keeps_examples_apart_earns_the_graph(name):
    assert assert_equals_loop(around(HONEST[name]), randn(4, 4, 4)).warnings == []


def test_so_does_one_on_rows_with_any_owners():
    model = Net(on_rows(lambda m, rows: cube(m.a(rows))), a=nn.Linear(4, 4))
    assert_equals_loop(model, people([3, 1, 2], 4))


# The experiment sees nothing in any of these, as the others' share is zero.
UNPROVEN = {
    "meet in mean at test_custom_functions.py": lambda g, x: g + 0 * g.mean(0),
    "meet in amax at test_custom_functions.py": lambda g, x: g * (1 + 0 * x.amax(0)),
    "leave torch by numpy()": lambda g, x: torch.from_numpy(g.numpy().copy()),
    "was not seen to come from": lambda g, x: torch.zeros_like(g).map_(g, lambda _, value: value),
}


@pytest.mark.parametrize("cause", UNPROVEN)
def test_a_backward_pass_without_evidence_goes_one_at_a_time(cause):
    model = around(function(torch.clone, UNPROVEN[cause]))
    (warning,) = assert_equals_loop(model, randn(4, 4, 4), method="one_at_a_time").warnings
    assert "CustomBackward has no clipping rule" in warning
    assert cause in warning


def test_mixing_that_starts_between_experiments_is_never_added():
    mixes = False
    model = around(function(torch.clone, lambda g, x: g + g.roll(1, 0) if mixes else 2 * g))
    data, engine = randn(4, 4), full_batch_engine(model, 4, steps=9)
    for _ in range(3):
        assert take_step(engine, model, squares, data).method == "graph"
    mixes = True
    with pytest.raises(shoal.PrivacyError, match="mixes examples"):
        take_step(engine, model, squares, data)


def test_a_function_that_takes_a_parameter_is_named():
    gain = function(torch.mul, lambda g, x, w: (g * w, (g * x).sum(0)))
    model = Net(lambda m, x: gain(m.a(x), m.w), a=nn.Linear(4, 4), w=randn(4))
    (warning,) = assert_equals_loop(model, randn(4, 4), method="one_at_a_time").warnings
    assert "takes a parameter (at test_custom_functions.py:" in warning


def test_a_function_that_trains_parameters_by_itself_loses_no_gradient():
    def forward(m, x):
        def again(gradient, h):
            h = h.detach().requires_grad_()
            with torch.enable_grad():
                m.b(h).backward(gradient)
            return h.grad

        return function(m.b, again)(m.a(x)) if m.hides else m.b(m.a(x))

    model, data = Net(forward, a=nn.Linear(4, 4), b=nn.Linear(4, 4)), randn(4, 4)
    model.hides = False
    expected = private_step(model, squares, data)
    model.hides = True
    step = private_step(model, squares, data)
    assert step.method == "one_at_a_time"
    torch.testing.assert_close(step.sum, expected.sum, rtol=1e-4, atol=1e-6)


def library_operator(name, kernel):
    operator = torch.library.custom_op(
        f"tests::{name}", kernel, mutates_args=(), schema="(Tensor x) -> Tensor"
    )
    operator.register_autograd(lambda ctx, gradient: 2 * gradient)
    return operator


OPERATORS = {
    "graph": [lambda x: x @ (2 * torch.eye(4, dtype=x.dtype))],
    "one_at_a_time": [
        lambda x: 2 * x + 0 * x.mean(0),
        lambda x: x + torch.from_numpy(x.detach().numpy()),
        lambda x: torch.empty_like(x).map_(x.detach(), lambda _, value: 2 * value),
        lambda x: torch.zeros_like(x).map_(x.detach(), lambda _, value: 2 * value),
    ],
}


@pytest.mark.parametrize("method", OPERATORS)
def test_a_library_operator_in_python_is_followed_as_far_as_it_can_be_seen(method):
    for number, kernel in enumerate(OPERATORS[method]):
        model = around(library_operator(f"{method}_{number}", kernel))
        assert_equals_loop(model, randn(4, 4), method=method, require="traced")


def checkpointed(m, x):
    def twice(h):
        return m.run(m.b, m.b(h).tanh())

    return m.run(twice, F.gelu(m.a(x)))


def test_reentrant_checkpoints_are_on_the_graph_and_torch_is_left_as_it_was():
    model, data = Net(checkpointed, a=nn.Linear(4, 4), b=nn.Linear(4, 4)), randn(4, 4)
    model.run = lambda part, h: part(h)
    expected = private_step(model, squares, data)
    model.run = lambda part, h: checkpoint.checkpoint(part, h, use_reentrant=True)
    step = private_step(model, squares, data)
    assert (step.method, step.warnings) == ("graph", [])
    torch.testing.assert_close(step.sum, expected.sum, rtol=1e-5, atol=1e-7)
    assert model.run(model.b, model.a(data)).grad_fn.name() == "CheckpointFunctionBackward"


@pytest.mark.parametrize("own_loop", [False, True])
def test_a_compiled_model_runs_eagerly_in_a_step_and_compiled_after_it(own_loop):
    graphs = []
    model, data = nn.Sequential(nn.Linear(4, 4), nn.Tanh()), randn(4, 4)
    expected = private_step(model, squares, data).sum
    compiled = torch.compile(model, backend=lambda graph, _: graphs.append(graph) or graph)
    engine = full_batch_engine(compiled, 4)
    if own_loop:
        with engine.begin_step() as step:
            for indices in step:
                step.answer(squares(compiled, data[indices]))
            step.release()
    else:
        engine.step(lambda indices: squares(compiled, data[indices]))
    assert (engine.clipping_method, graphs) == ("graph", [])
    torch.testing.assert_close(4 * model[0].bias.grad.double(), expected[-4:])
    compiled(data)
    assert len(graphs) == 1
