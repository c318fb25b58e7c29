"""Examples whose rounding works against the clip bound, and what each of them really adds."""

import math

import torch
import torch.nn.functional as F
from torch import nn, randn

from clipping_reference import Net, full_batch_engine

BOUND = 1e-3


def constant(tokens, width):
    """All values round the same way. The levels sweep the gap between two bf16 numbers."""
    return [torch.full((tokens, 2 * width), 1 + level / 17) for level in range(16)]


def one_large_value(tokens, width):
    rows = [1e-3 * randn(tokens, 2 * width) for _ in range(16)]
    for row in rows:
        row[0, [0, width]] = 10 * randn(2)
    return rows


def cancelling(tokens, width):
    """The norm is a small difference of large terms, which one rounding of a factor can undo."""
    signs = torch.tensor([1.0, -1.0]).repeat(tokens)[:tokens, None]
    return [
        torch.cat(
            [
                100 * randn(width) + gap * randn(tokens, width),
                signs * (randn(width) + gap / 100 * randn(tokens, width)),
            ],
            1,
        )
        for gap in (0, 0.1, 0.5, 1, 3, 10, 20, 40, 100)
    ]


def extreme(tokens, width):
    scales = [
        (1e4, 1e4),
        (1e25, 1),
        (1, 1e30),
        (1e-23, 1e25),
        (1e-30, 1e-30),
        (math.nan, 1),
        (1, math.inf),
    ]
    return [torch.cat([a * randn(tokens, width), b * randn(tokens, width)], 1) for a, b in scales]


def ordinary(tokens, width):
    return list(randn(8, tokens, 2 * width))


FAMILIES = [constant, one_large_value, cancelling, extreme, ordinary]


def linear(width):
    return nn.Linear(width, width)


def tied(width):
    def forward(model, x):
        # The lookup's gradient nearly cancels the head's.
        looked_up = model.table((x[..., 0] > 0).long()).to(x.dtype)
        return F.linear(x, model.table.weight) - looked_up * x[..., :1]

    return Net(forward, table=nn.Embedding(width, width))


def convolution(width):
    return Net(lambda model, x: model.layer(x.mT).mT, layer=nn.Conv1d(width, width, 3, padding=1))


def on_rows_that_are_there(build):
    """The batch's other example then has no row at all."""

    def forward(model, x):
        places = x.ne(0).any(2).nonzero(as_tuple=True)
        found = model.inner(x[places][:, None])[:, 0]
        return torch.zeros_like(x, dtype=found.dtype).index_put(places, found)

    return lambda width: Net(forward, inner=build(width))


def sparse(width):
    def forward(model, x):
        with torch.autocast(x.device.type, enabled=False):
            return torch.sparse.mm(x.flatten(0, 1).to_sparse(), model.weight).view_as(x)

    return Net(forward, weight=randn(width, width))


def bags(width):
    def forward(model, x):
        words = (x[..., :4] > 0).long().flatten(0, 1)
        return model.bag(words, per_sample_weights=x[..., 4:8].flatten(0, 1)).view_as(x)

    return Net(forward, bag=nn.EmbeddingBag(9, width, mode="sum"))


def recurrent(width):
    return Net(lambda model, x: model.rnn(x)[0], rnn=nn.GRU(width, width, batch_first=True))


def penalised(width):
    def forward(model, x):
        # For constant examples, the penalty's gradient nearly cancels the layer's.
        return model.layer(x) - x[..., :1] * model.layer.weight.sum() / width

    return Net(forward, layer=nn.Linear(width, width, bias=False))


def narrow_convolution(width):
    layer = nn.Conv1d(width, width, 1, groups=4)
    return Net(lambda model, x: model.layer(x.mT).mT, layer=layer)


# With the number of tokens, which decides whether a gradient is formed or kept in factors.
LAYERS = [(linear, 1), (linear, 6), (linear, 200), (tied, 6), (tied, 200), (convolution, 6)]
LAYERS += [(on_rows_that_are_there(build), 6) for build in (linear, tied, convolution)]
LAYERS += [(layer, 6) for layer in (sparse, bags, recurrent, penalised, narrow_convolution)]
LAYERS += [(on_rows_that_are_there(linear), 600), (convolution, 200)]


def added_norms(layer, rows, bf16, device="cpu", **options):
    """The norm of what each row adds, in a batch whose other example adds nothing."""
    model = layer(rows[0].shape[1] // 2).to(device)
    # A power of two, so that the mean in `.grad` is the sum without another rounding.
    engine = full_batch_engine(
        model, 2, steps=len(rows), clip_norm=BOUND, clipping_method="graph", **options
    )
    norms = []
    for row in rows:
        data = torch.stack([torch.zeros_like(row), row]).to(device)

        def losses(indices, data=data):
            inputs, gradients = data[indices].chunk(2, -1)
            with torch.autocast(device, torch.bfloat16, enabled=bf16):
                return (model(inputs) * gradients).sum((1, 2))

        engine.step(losses)
        norms.append(2 * torch.cat([p.grad.flatten() for p in model.parameters()]).double().norm())
    return torch.stack(norms).cpu()


def assert_keeps_the_bound(layer, tokens, bf16, device="cpu", **options):
    torch.manual_seed(0)
    for family in FAMILIES:
        norms = added_norms(layer, family(tokens, 288), bf16, device, **options) / BOUND
        assert norms.max() <= 1 + 1e-5, (family.__name__, norms)
        if family is ordinary:
            assert norms.min() >= 0.99, norms
