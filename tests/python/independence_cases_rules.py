"""Operators along each dimension, where every size coincides."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import nn

from independence_setups import CASES, Setup, ce

# For h of shape [4, 4, 4, 4] and parameters p: the dimensions that it works along, and the operation.
OPERATIONS = {
    "softmax": ((2,), lambda h, p: h.softmax(-2)),
    "sum": ((1, 3), lambda h, p: h * h.sum((1, -1))[:, None, :, None]),
    "var": ((0,), lambda h, p: h * h.var(0, correction=0)),
    "norm": ((1,), lambda h, p: h / h.norm(dim=1, keepdim=True)),
    "logsumexp": ((2,), lambda h, p: h - h.logsumexp(2).unsqueeze(2)),
    "max": ((1,), lambda h, p: h + h.max(1).values.unsqueeze(1)),
    "median": ((3,), lambda h, p: h + h.median(3, keepdim=True).values),
    "cumsum": ((1,), lambda h, p: h.cumsum(1)),
    "sort": ((2,), lambda h, p: h.sort(2).values),
    "flip": ((0, 2), lambda h, p: h.flip(0, 2)),
    "roll": ((1,), lambda h, p: h.roll(1, 1)),
    "roll_flat": ((0, 1, 2, 3), lambda h, p: h.roll(1)),
    "gather": ((1,), lambda h, p: h.gather(1, h.detach().argsort(1))),
    "scatter_add": ((2,), lambda h, p: h.scatter_add(2, torch.zeros_like(h).long(), h)),
    "index": ((1,), lambda h, p: h[:, torch.arange(h.shape[1]).flip(0)]),
    "index_apart": (
        (0, 2),
        lambda h, p: h + h[torch.tensor([0]), :, torch.tensor([0])][:, :, None],
    ),
    "index_select": ((2,), lambda h, p: h + h.index_select(2, torch.tensor([0]))),
    "select": ((1,), lambda h, p: h * h[:, -1].unsqueeze(1)),
    "shift_by_cat": ((2,), lambda h, p: torch.cat([h[:, :, 1:], h[:, :, :1]], 2)),
    "shift_by_pad": ((1,), lambda h, p: h + F.pad(h, (0, 0, 0, 0, 1, -1))),
    "shift_in_place": ((1,), lambda h, p: (g := h.clone(), g[:, 1:].add_(h[:, :-1]))[0]),
    "stack_unbind": ((3,), lambda h, p: torch.stack(h.unbind(3)[::-1], 3)),
    "repeat": ((), lambda h, p: h.repeat(1, 2, 1, 1).unflatten(1, (2, -1)).prod(1)),
    "interleave": ((), lambda h, p: h.repeat_interleave(2, 1).unflatten(1, (-1, 2)).prod(2)),
    "repeat_read_as_interleave": (
        (1,),
        lambda h, p: h.repeat(1, 2, 1, 1).unflatten(1, (-1, 2)).prod(2),
    ),
    "view_for_transpose": ((0, 1), lambda h, p: h.transpose(0, 1).reshape(h.shape)),
    "diagonal": ((1, 2), lambda h, p: h + h.diagonal(0, 1, 2).sum(-1)[:, None, None]),
    "unfold": ((2,), lambda h, p: F.pad(h, (0, 0, 1, 0)).unfold(2, 2, 1).sum(-1)),
    "fft": ((1,), lambda h, p: torch.fft.fft(h, dim=1).real),
    "linear": ((3,), lambda h, p: F.linear(h, p.matrix, p.vector)),
    "matrix_on_the_left": ((2,), lambda h, p: p.matrix @ h),
    "einsum": ((1,), lambda h, p: torch.einsum("abcd,be->aecd", h, p.matrix)),
    "batched_parameter": ((1, 3), lambda h, p: h @ p.cube),
    "matrix_vector": ((3,), lambda h, p: h * (h @ p.vector)[..., None]),
    "gram": ((2, 3), lambda h, p: h @ h.mT @ h / 16),
    "broadcast_vector": ((3,), lambda h, p: torch.addcmul(p.vector, h, p.vector)),
    "broadcast_middle": ((1,), lambda h, p: torch.lerp(h, h.sin(), p.vector[:, None, None])),
    "where": ((2, 3), lambda h, p: torch.where(h > 0, h, p.matrix)),
    "prelu": ((1,), lambda h, p: F.prelu(h, p.vector)),
    "lookup": ((), lambda h, p: h * F.embedding((h > 0).long(), p.matrix, padding_idx=0).sum(-1)),
    "layer_norm": ((2, 3), lambda h, p: F.layer_norm(h, (4, 4), p.matrix, p.matrix.T)),
    "rms_norm": ((3,), lambda h, p: F.rms_norm(h, (4,), p.vector)),
    "group_norm": ((1, 2, 3), lambda h, p: F.group_norm(h, 2, p.vector, p.vector)),
    "instance_norm": ((1, 2, 3), lambda h, p: F.instance_norm(h, weight=p.vector, bias=p.vector)),
    "batch_norm": ((0, 2, 3), lambda h, p: F.batch_norm(h, None, None, training=True)),
    "convolution": (
        (1, 2, 3),
        lambda h, p: F.conv2d(h, p.cube[..., None], p.vector, padding="same"),
    ),
    "transposed_convolution": (
        (1, 2, 3),
        lambda h, p: F.conv_transpose2d(h, p.matrix[..., None, None]),
    ),
    "pool": ((2, 3), lambda h, p: F.avg_pool2d(h, 3, 1, 1)),
    "pool_3d": ((1, 2, 3), lambda h, p: F.max_pool3d(h, 3, 1, 1)),
    "resample": ((2, 3), lambda h, p: h + F.interpolate(h, (1, 1), mode="bilinear")),
    "pixel_shuffle": ((1, 2, 3), lambda h, p: F.pixel_shuffle(h, 2).reshape(h.shape)),
    "attention": ((2, 3), lambda h, p: F.scaled_dot_product_attention(h, h.sin(), h.cos())),
    "cross_entropy": ((1,), lambda h, p: h * ce(h, h.detach().argmin(1))[:, None]),
}


def rule_probe(operation, place):
    """The examples lie in dimension `place`. Only step 3 uses the operation, so no experiment is due."""
    shapes = {"gain": (4, 4, 4), "cube": (4, 4, 4), "matrix": (4, 4), "vector": (4,)}
    model = nn.ParameterDict({name: torch.randn(shape) for name, shape in shapes.items()})

    def loss(m, b):
        h = (b["x"] * m.gain).movedim(0, place)
        h = operation(h, m) if m.step == 3 else h
        return (h.movedim(place, 0).sin() * b["x"]).flatten(1).sum(1)

    return Setup(model, {"x": torch.randn(4, 4, 4, 4)}, loss, steps=5, batch=4)


for name, (dims, operation) in OPERATIONS.items():
    for place in range(4):
        CASES[f"rule_{name}_{place}"] = (
            partial(rule_probe, operation, place),
            "refused" if place in dims else "exact",
        )
