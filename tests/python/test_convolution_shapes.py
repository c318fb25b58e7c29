"""Convolutions of random shapes against the loop. Between them they take each of the CPU's methods."""

import random

import pytest
import torch
from torch import nn

from clipping_reference import Net, assert_equals_loop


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
