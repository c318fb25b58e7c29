"""The autograd nodes of operators that only CUDA has, against shoal's rules and checks."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn

import shoal
from clipping_reference import (
    Net,
    assert_equals_loop,
    full_batch_engine,
    private_step,
    squares,
    take_step,
)
from gpu_stand_ins import aten, cuda_operators

EXAMPLES, WIDTH = 5, 4


@pytest.fixture(autouse=True)
def as_on_a_gpu(monkeypatch):
    monkeypatch.setenv("SHOAL_BACKEND", "device")
    torch.manual_seed(0)
    with cuda_operators():
        yield


def by_cells(model, x):
    cell = model.cell
    hx = cx = x.new_zeros(len(x), WIDTH)
    for token in x.unbind(1):
        gates = F.linear(token, cell.weight_ih), F.linear(hx, cell.weight_hh)
        if isinstance(cell, nn.LSTMCell):
            hx, cx, _ = aten._thnn_fused_lstm_cell(*gates, cx, cell.bias_ih, cell.bias_hh)
        else:
            hx, _ = aten._thnn_fused_gru_cell(*gates, hx, cell.bias_ih, cell.bias_hh)
    return hx


def by_grid(model, x):
    image = model.a(x)[:, None]
    return aten.cudnn_grid_sampler(image, image.tanh().view(len(x), 3, 2, 2))


def by_ctc(lengths):
    def forward(model, x):
        targets = (x[:, :2, 0] > 0).int() + 1
        sizes = lengths([3] * len(x)), lengths([2] * len(x))
        scores = model.a(x).transpose(0, 1).log_softmax(2)
        return aten._cudnn_ctc_loss(scores, targets, *sizes, 0, True, False)[0]

    return forward


def by_attention(kind, dropout=0.0):
    def forward(model, x):
        heads = model.a(x).unflatten(2, (2, 2)).transpose(1, 2)
        operator = getattr(aten, f"_scaled_dot_product_{kind}_attention")
        bias = [] if kind == "flash" else [None, True]
        return operator(heads, heads.sin(), heads.cos(), *bias, dropout)[0]

    return forward


def by_rms_norm(model, x):
    return aten._fused_rms_norm(model.a(x), [WIDTH], model.a.bias, 1e-5)[0]


def after_linear(forward):
    return lambda: Net(forward, a=nn.Linear(WIDTH, WIDTH))


ATTENTIONS = ["flash", "efficient", "cudnn"]
MODELS = {
    "ThnnFusedLstmCellBackward0": lambda: Net(by_cells, cell=nn.LSTMCell(WIDTH, WIDTH)),
    "ThnnFusedGruCellBackward0": lambda: Net(by_cells, cell=nn.GRUCell(WIDTH, WIDTH)),
    "CudnnGridSamplerBackward0": after_linear(by_grid),
    "CudnnCtcLossBackward0": after_linear(by_ctc(list)),
    "CudnnCtcLossBackward1": after_linear(by_ctc(torch.tensor)),
    "FusedRmsNormBackward0": after_linear(by_rms_norm),
    **{
        f"ScaledDotProduct{kind.title()}AttentionBackward0": after_linear(by_attention(kind))
        for kind in ATTENTIONS
    },
}


def node_names(node):
    below = (node_names(child) for child, _ in node.next_functions if child)
    return {node.name()}.union(*below)


@pytest.mark.parametrize("name", MODELS)
def test_the_graph_method_equals_the_loop(name):
    model, data = MODELS[name](), randn(EXAMPLES, 3, WIDTH)
    assert name in node_names(model(data).grad_fn)
    assert_equals_loop(model, data, require="traced")


@pytest.mark.parametrize("name", MODELS)
def test_mixing_before_the_operator_is_refused(name):
    with pytest.raises(shoal.PrivacyError, match="mixes examples"):
        private_step(
            MODELS[name](), lambda m, x: squares(m, x + x.roll(1, 0)), randn(EXAMPLES, 3, WIDTH)
        )


@pytest.mark.parametrize("make", [after_linear(by_attention(kind, 0.5)) for kind in ATTENTIONS])
def test_fused_dropout_is_on_in_training_and_off_in_the_experiment(make):
    model, data = make(), randn(EXAMPLES, 3, WIDTH)
    engine = full_batch_engine(model, EXAMPLES, steps=2)
    first, second = (take_step(engine, model, squares, data) for _ in range(2))
    assert (first.method, second.method) == ("graph", "graph"), first.warnings
    assert not first.norms.allclose(second.norms)
