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


# With the number of tokens, which decides whether a gradient is formed or kept in factors.
LAYERS = [(linear, 1), (linear, 6), (linear, 200), (tied, 6), (tied, 200), (convolution, 6)]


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
