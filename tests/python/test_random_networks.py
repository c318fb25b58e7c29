"""Random small networks against the loop. Their sizes often coincide, so that a layout taken from
sizes would go wrong, and they shuffle the examples in ways that only some rules may follow."""

import os
import random

import torch
import torch.nn.functional as F
from torch import arange, nn, randn
from torch.utils.checkpoint import checkpoint

from clipping_reference import Net, assert_equals_loop
from irregular_models import edges_among, experts_by_mask, experts_by_split

NETWORKS = int(os.environ.get("SHOAL_RANDOM_NETWORKS", "150"))


def in_place_on_view(h, w):
    h = h.clone()
    h[:, -1].mul_(2).add_(w[0])
    h.transpose(0, 2)[0].tanh_()
    return h


def attention(h, w):
    q = (h @ w)[:, None]
    return F.scaled_dot_product_attention(q, h[:, None], q, is_causal=True)[:, 0]


def through_rows(h, w):
    rows = h.transpose(0, 1).reshape(-1, h.shape[2])
    return F.linear(rows, w, w[0]).view(h.shape[1], len(h), -1).transpose(0, 1)


def two_views(h, w):
    first, second = (torch.cat([h, h.sin()]) @ w).chunk(2)
    return first * second


def reordered(h, w):
    order = h.detach()[:, 0, 0].argsort()
    return (h[order] @ w)[order.argsort()]


def rolled_rows(h, w):
    return (h.flatten(0, 1).roll(1, 0) @ w).roll(-1, 0).view_as(h)


def on_some_rows(h, w):
    places = (h.detach()[..., 0] > 0).nonzero(as_tuple=True)
    return h.index_put(places, F.layer_norm(h[places] @ w, w[0].shape, w[-1], eps=0.1))


def among_some_rows(h, w):
    places = (h.detach()[..., 0] > -1).nonzero(as_tuple=True)
    rows, (sources, targets) = h[places] @ w, edges_among(places[0])
    return h.index_put(places, rows.index_add(0, targets, rows[sources].sin()))


def by_experts(route):
    def layer(h, w):
        rows = h.flatten(0, 1)
        return route(rows, (rows @ w)[:, :2], [w, w.T]).view_as(h)

    return layer


def bagged(h, w):
    words = h.detach().argmax(2)
    return h + F.embedding_bag(words, w, mode="sum", per_sample_weights=h[..., 0])[:, None]


def through_sparse(h, w):
    return h + torch.sparse.mm(h.detach().relu().flatten(0, 1).to_sparse(), w).view_as(h)


def recurrent(h, w):
    start = h.new_zeros(1, len(h), len(w))
    weights = [torch.cat([w, w.T, -w]), w.repeat(3, 1)]
    return torch.gru(h, start, weights, False, 1, 0.0, True, False, True)[0]


class Halved(torch.autograd.Function):
    @staticmethod
    def forward(ctx, h):
        return h / 2

    @staticmethod
    def backward(ctx, gradient):
        return gradient / 2


def time(h):
    return arange(h.shape[1]) % h.shape[2]


# Each maps [batch, time, width] to the same shape, with one weight of [width, width].
LAYERS = [
    lambda h, w: h @ w,
    lambda h, w: F.linear(h, w, w[-1]),
    lambda h, w: (w @ h.mT).mT,
    lambda h, w: torch.einsum("bti,oi->bto", h, w),
    lambda h, w: h * w[0] - w[:, 0],
    lambda h, w: h + w.diagonal().exp(),
    lambda h, w: h + F.embedding(time(h), w),
    lambda h, w: h + w[time(h)].tanh(),
    lambda h, w: h * F.embedding(h.argmax(2), w),
    lambda h, w: h + w[0].expand(len(h), 1, -1).sin(),
    lambda h, w: h @ F.normalize(w),
    lambda h, w: F.layer_norm(h, w[0].shape, w[0], w[-1], eps=0.1),
    lambda h, w: F.group_norm(h.mT, 1, w[0], w[-1], eps=0.1).mT,
    lambda h, w: F.conv1d(h.mT, w[..., None], w[0]).mT,
    lambda h, w: F.conv1d(h.mT, w[:, None], padding=len(w), groups=len(w))[..., : h.shape[1]].mT,
    lambda h, w: F.conv_transpose1d(h.mT, w[..., None]).mT,
    lambda h, w: h.permute(2, 0, 1).softmax(0).permute(1, 2, 0),
    lambda h, w: h.transpose(0, 1).cumsum(0).transpose(0, 1),
    lambda h, w: h - h.mean(1, keepdim=True).detach() / 2,
    lambda h, w: h + h[arange(len(h)), h[..., 0].argmax(1)][:, None],
    lambda h, w: torch.stack([step @ w for step in h.unbind(1)], 1),
    lambda h, w: h.flatten().tanh().view_as(h),
    lambda h, w: (h @ h.mT).softmax(2) @ h,
    lambda h, w: (h.repeat(2, 1, 1) @ w)[len(h) :],
    lambda h, w: (h.repeat_interleave(2, 0) @ w)[1::2],
    in_place_on_view,
    attention,
    through_rows,
    two_views,
    reordered,
    rolled_rows,
    on_some_rows,
    among_some_rows,
    by_experts(experts_by_mask),
    by_experts(experts_by_split),
    bagged,
    through_sparse,
    recurrent,
    lambda h, w: Halved.apply(h @ w),
    lambda h, w: h * w.square().mean(),
    lambda h, w: torch.stack([row @ w for row in h]),
    lambda h, w: checkpoint(torch.matmul, h, w, use_reentrant=False),
    lambda h, w: (h.flip(0) @ w).flip(0),
]


def random_network(seed):
    choices = random.Random(seed)
    torch.manual_seed(seed)
    examples, length, width = (choices.choice([2, 3, 3, 4]) for _ in range(3))
    # Wide layers take the Gram path.
    width = choices.choice([width, width, 24])
    layers = [(choices.choice(LAYERS), choices.randrange(3)) for _ in range(choices.randint(1, 6))]

    def forward(m, h):
        h = h * m.scale
        for layer, weight in layers:
            h = layer(h, m.weights[weight]).tanh() + 0.5 * h
        return h

    weights = nn.ParameterList(randn(width, width) / width**0.5 for _ in range(3))
    model = Net(forward, scale=randn(width), weights=weights)
    return model.double(), randn(examples, length, width).double()


def test_random_networks_equal_the_loop():
    methods = []
    for seed in range(NETWORKS):
        try:
            methods.append(
                assert_equals_loop(*random_network(seed), method=None, tolerance=1e-8).method
            )
        except Exception as error:
            raise AssertionError(f"network {seed}") from error
    assert NETWORKS / 2 < methods.count("graph") < NETWORKS


def test_so_they_do_in_float32_where_the_kernels_run():
    for seed in range(NETWORKS, NETWORKS + NETWORKS // 2):
        model, data = random_network(seed)
        try:
            assert_equals_loop(model.float(), data.float(), method=None)
        except Exception as error:
            raise AssertionError(f"network {seed}") from error
