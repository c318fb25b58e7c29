"""Convolutions of random shapes against the loop. Between them they take each of the CPU's methods."""

import math
import random

import pytest
import torch
from torch import nn

from clipping_reference import (
    Net,
    assert_equals_loop,
    clip_and_sum,
    loop_gradients,
    private_step,
    relative_error,
    squares,
)


def random_convolution(seed):
    choose = random.Random(seed).choice
    torch.manual_seed(seed)
    dims, groups = choose([1, 2, 2, 2, 3]), choose([1, 1, 1, 2, 19])
    channels = [1, 3] if groups == 19 else [1, 5, 16, 33, 70, 130]
    inputs, outputs = groups * choose(channels), groups * choose(channels)

    def each(*options):
        return [choose(options) for _ in range(dims)]

    kind = getattr(nn, f"Conv{choose(['', '', 'Transpose'])}{dims}d")
    layer = kind(
        inputs,
        outputs,
        each(1, 2, 3),
        each(1, 1, 2),
        each(0, 1),
        groups=groups,
        dilation=each(1, 2),
    )
    images = torch.randn(3, choose([1, 1, 2]), inputs, *each(5, 6, 9))
    if choose([False, True]):
        images = images.movedim(2, -1).contiguous().movedim(-1, 2)
    return Net(lambda m, x: m.layer(x.flatten(0, 1)), layer=layer), images


@pytest.mark.parametrize("seed", range(120))
def test_equals_the_loop(seed):
    assert_equals_loop(*random_convolution(seed))


@pytest.mark.parametrize("stride", [1, 2])
def test_wide_layers_on_small_images(stride):
    torch.manual_seed(0)
    assert_equals_loop(nn.Conv2d(160, 200, 3, stride, 1), torch.randn(3, 160, 12, 10))


def late_layers():
    """The gradients of its two convolutions outweigh their operands, so they are formed last."""
    torch.manual_seed(0)
    layers = [nn.Conv2d(16, 16, 3, padding=1), nn.Tanh(), nn.Conv2d(16, 32, 3, 2), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(288, 300))


@pytest.fixture(params=[1, 3])
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)


@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_more_images_than_are_padded_at_once(layout):
    assert_equals_loop(late_layers().to(memory_format=layout), torch.randn(130, 16, 8, 8))


@pytest.mark.parametrize("bad", [None, math.nan, 1e25])
def test_late_layers_with_bounds_of_their_own(bad):
    model, data = late_layers(), torch.randn(6, 16, 8, 8)
    weights = torch.tensor([1, 1, bad or 1, 1, 1, 1])
    gradients = (loop_gradients(model, squares, data) * weights[:, None]).nan_to_num(0)
    layers = gradients[gradients.any(1)].split([16 * 145, 32 * 145, 300 * 289], 1)
    bounds = {name: float(g.norm(dim=1).median()) for name, g in zip("024", layers, strict=True)}
    expected = torch.cat(list(map(clip_and_sum, layers, bounds.values())))

    def loss(model, indices):
        return squares(model, data[indices]) * weights[indices]

    step = private_step(model, loss, torch.arange(6), clip_norm=bounds, clipping="per_layer")
    assert step.method == "graph"
    assert relative_error(step.sum, expected) < 1e-5


def test_late_layers_count_towards_the_bound_beside_bf16_products():
    def loss(model, x):
        with torch.autocast("cpu", torch.bfloat16):
            return squares(model, x) * x.ne(0).flatten(1).any(1)

    model, data = late_layers(), torch.stack([torch.randn(16, 8, 8), torch.zeros(16, 8, 8)])
    assert 0.995e-3 < private_step(model, loss, data, clip_norm=1e-3).sum.norm() <= 1.00001e-3
