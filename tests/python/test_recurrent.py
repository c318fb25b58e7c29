"""shoal's own recurrent layers against LibTorch's, in a loop in double."""

import pytest
import torch
from torch import nn, randn
from torch.utils.checkpoint import checkpoint

from clipping_reference import Net, assert_equals_loop, full_batch_engine, private_step, squares
from irregular_models import last_states, on_rows, people, through_packing

KINDS = {
    "LSTM": nn.LSTM,
    "GRU": nn.GRU,
    "tanh": nn.RNN,
    "ReLU": lambda *sizes, **options: nn.RNN(*sizes, nonlinearity="relu", **options),
}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def outputs(rnn, x):
    return rnn(x)[0] if rnn.batch_first else rnn(x.transpose(0, 1))[0].transpose(0, 1)


def from_trained_states(m, x):
    start = m.start.expand(-1, len(x), -1).contiguous()
    return m.rnn(x, (start, start.sin()) if isinstance(m.rnn, nn.LSTM) else start)[0][:, -1]


# fmt: off
USES = {
    "all outputs": (lambda m, x: outputs(m.rnn, x), {}),
    "last states, stacked": (lambda m, x: last_states(m.rnn, x), {"num_layers": 2, "batch_first": True}),
    "both ways, no bias": (lambda m, x: outputs(m.rnn, x), {"num_layers": 2, "bidirectional": True, "bias": False}),
    "trained first states": (from_trained_states, {"batch_first": True}),
    "packed": (lambda m, x: through_packing(m.rnn, x), {}),
    "packed, both ways": (lambda m, x: through_packing(m.rnn, x), {"num_layers": 2, "bidirectional": True, "batch_first": True}),
    "checkpointed": (lambda m, x: checkpoint(outputs, m.rnn, x, use_reentrant=False), {}),
}
# fmt: on


@pytest.mark.parametrize("width", [4, 37])
@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("kind", KINDS)
def test_equals_the_loop(kind, use, width):
    forward, options = USES[use]
    model = Net(forward, rnn=KINDS[kind](4, width, **options), start=randn(1, 1, width))
    assert assert_equals_loop(model, people([2, 4, 1, 4], 4)).warnings == []


def test_people_with_several_sequences():
    model = Net(on_rows(lambda m, rows: outputs(m.rnn, rows)), rnn=nn.LSTM(4, 20))
    assert_equals_loop(model, people([3, 1, 2], 5, 4))


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize(
    ("options", "dtype"), [({"proj_size": 3}, torch.float32), ({}, torch.float64)]
)
def test_what_the_own_layers_lack_runs_by_step_on_the_graph(options, dtype):
    model = Net(lambda m, x: through_packing(m.rnn, x), rnn=nn.LSTM(4, 5, **options))
    assert_equals_loop(model.to(dtype), people([2, 4, 1], 4).to(dtype))


@pytest.mark.parametrize("kind", KINDS)
def test_saturated_gates_and_nan_are_as_in_torch(kind):
    rnn, x, seen = KINDS[kind](4, 21), randn(3, 5, 4), []
    x[0], x[1, 2] = 1e4 * x[0], torch.nan
    engine = full_batch_engine(rnn, 3)

    def losses(indices):
        found = outputs(rnn, x[indices])
        seen.append((indices, found.detach().clone()))
        return found.sum((1, 2))

    engine.step(losses)
    indices, found = seen[-1]
    expected = outputs(rnn.double(), x[indices].double()).float()
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-3, equal_nan=True)


def test_dropout_between_layers_drops():
    def step(rate):
        torch.manual_seed(0)
        model = Net(lambda m, x: outputs(m.rnn, x), rnn=nn.GRU(4, 8, 2, dropout=rate))
        return model, private_step(model, squares, randn(6, 5, 4))

    model, dropped = step(1.0)
    assert (dropped.method, dropped.warnings) == ("graph", [])
    assert not model.rnn.weight_ih_l0.grad.any()
    assert step(0.0)[0].rnn.weight_ih_l0.grad.any()


def with_input_gradient(second_order):
    def forward(m, x):
        x = x.clone().requires_grad_()
        found = outputs(m.rnn, x)
        (slope,) = torch.autograd.grad(found.sum(), x, retain_graph=True, create_graph=second_order)
        return found * slope

    return Net(forward, rnn=nn.LSTM(4, 4))


@pytest.mark.parametrize("second_order", [False, True])
def test_a_gradient_inside_the_loss_function_is_right(second_order):
    assert_equals_loop(with_input_gradient(second_order), randn(4, 3, 4), method=None)
