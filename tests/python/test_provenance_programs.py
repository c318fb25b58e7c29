"""Random programs through the engine, some of which mix their examples."""

import pickle
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import shoal
from clipping_reference import (
    Net,
    clip_and_sum,
    full_batch_engine,
    loop_gradients,
    private_step,
    squares,
    take_step,
)

STEPS, SIZE = 5, 4


def written_in_part(h, w):
    out = torch.zeros_like(h)
    out[:, 1:] = h[:, :-1] @ w
    return out


def picked_by_value(h, w):
    out = h.clone()
    mask = h[..., 0] > 0
    out[mask] = h[mask] @ w
    return out


# Of h, which is [examples, SIZE, SIZE], and a weight.
HONEST = [
    lambda h, w: h @ w,
    lambda h, w: torch.max(h, h @ w),
    lambda h, w: torch.where(h > 0, h, h @ w),
    lambda h, w: F.layer_norm(h, [SIZE], w[0], w[1]),
    lambda h, w: F.group_norm(h, 2, w[0], w[1]),
    lambda h, w: F.conv1d(h, w[..., None]),
    lambda h, w: F.interpolate(F.max_pool1d(h, 2), SIZE),
    lambda h, w: F.scaled_dot_product_attention(*[(h @ w)[:, None]] * 3)[:, 0],
    lambda h, w: h.transpose(0, 1).cumsum(0).transpose(0, 1),
    lambda h, w: (h.flatten(0, 1) @ w).softmax(1).view_as(h),
    lambda h, w: h.gather(2, h.argsort(2)),
    lambda h, w: h.scatter_add(1, h.argsort(1), h),
    lambda h, w: F.embedding(h.argmax(2), w),
    lambda h, w: h + h[torch.arange(len(h)), h[..., 0].argmax(1)][:, None],
    lambda h, w: torch.cat([h[:, 2:], F.pad(h[:, :1], (0, 0, 1, 0))], 1),
    lambda h, w: h - h.mean(1, keepdim=True).detach(),
    written_in_part,
    picked_by_value,
]


def first_row_shared(h):
    out = h.clone()
    out[:, 0] = h[0, 0]
    return out


MIXING = [
    lambda h: h.roll(1, 0),
    lambda h: h.mean(0).expand_as(h),
    lambda h: h.cumsum(0),
    lambda h: h / h.abs().max(),
    lambda h: h.flatten().roll(1).view_as(h),
    lambda h: h.reshape(SIZE, SIZE, -1).permute(2, 0, 1),
    lambda h: h[h[:, 0, 0].argsort()],
    lambda h: ((h.flatten(1) @ h.flatten(1).T) @ h.flatten(1)).view_as(h),
    lambda h: h * torch.bincount(h.argmax(2).flatten(), minlength=SIZE),
    lambda h: F.batch_norm(h, None, None, training=True),
    lambda h: h.masked_scatter(h > 0, torch.arange(1000.0).to(h).sin()),
    first_row_shared,
]
DISGUISES = [
    lambda mix, h: mix(h),
    lambda mix, h: mix(h).detach(),
    lambda mix, h: torch.no_grad()(mix)(h),
    lambda mix, h: (mix(h) > 0.1).to(h),
]


def random_program(seed, mixes):
    choices = random.Random(seed)
    torch.manual_seed(seed)
    layers = [(choices.choice(HONEST), choices.randrange(2)) for _ in range(choices.randint(1, 4))]
    mix, disguise = MIXING[seed % len(MIXING)], choices.choice(DISGUISES)
    place, late = choices.randrange(len(layers)), choices.randrange(1, STEPS)
    when = choices.choice(
        [
            lambda step: True,
            lambda step: step == late,
            # A coin that falls alike for the engine and the loop.
            lambda step: torch.rand((), generator=torch.Generator().manual_seed(seed + step)) < 0.4,
        ]
    )

    def forward(m, h):
        h = h * m.scale
        for number, (layer, weight) in enumerate(layers):
            h = layer(h, m.weights[weight]).tanh() + 0.5 * h
            if mixes and number == place and when(m.step):
                h = h + disguise(mix, h)
        return h

    weights = nn.ParameterList(torch.randn(SIZE, SIZE) / 2 for _ in range(2))
    model = Net(forward, scale=torch.randn(SIZE), weights=weights).double()
    model.step = 0
    return model, torch.randn(choices.choice([3, SIZE, SIZE]), SIZE, SIZE).double()


def released(model, data, bound):
    """The sums up to a refusal, each with the run's level of independence by then."""
    engine = full_batch_engine(model, len(data), steps=STEPS, clip_norm=bound)
    sums = []
    for step in range(STEPS):
        model.step = step
        try:
            total = take_step(engine, model, squares, data).sum
        except shoal.PrivacyError:
            break
        sums.append((total, engine.report().independence))
    return sums


def check_program(model, data):
    bound = float(loop_gradients(model, squares, data).norm(dim=1).median())
    sums = released(model, data, bound)
    for step, (total, level) in enumerate(sums):
        model.step = step
        if level == "traced":
            expected = clip_and_sum(loop_gradients(model, squares, data), bound)
            assert (total - expected).norm() <= 1e-8 * bound, f"step {step}"
    data[1] *= -30
    for (total, level), (other, other_level) in zip(
        sums, released(model, data, bound), strict=False
    ):
        if level == other_level == "traced":
            assert (total - other).norm() <= 2 * bound * (1 + 1e-9)
    return [level for _, level in sums]


@pytest.mark.parametrize("seed", range(24))
def test_honest_program_is_traced_to_its_end(seed):
    assert check_program(*random_program(seed, mixes=False)) == ["traced"] * STEPS


@pytest.mark.parametrize("seed", range(48))
def test_what_a_mixing_program_releases_as_traced_equals_the_loop(seed):
    check_program(*random_program(seed, mixes=True))


# Each lets the batch decide a value outside the dispatcher, or a size.
SIDE_DOORS = {
    "numpy": lambda x: torch.tensor(x.numpy()).mean(0),
    "dlpack": lambda x: torch.from_dlpack(x).mean(0),
    "pickle": lambda x: pickle.loads(pickle.dumps(x)).mean(0),
    "split": lambda x: torch.ones(9).tensor_split(x.argmax(1))[0].sum(),
    "one_hot": lambda x: F.one_hot(x.argmax(1)).to(x).mean(1, keepdim=True),
}


@pytest.mark.parametrize("door", SIDE_DOORS)
def test_mixing_through_a_side_door_is_not_released_as_traced(door):
    def forward(m, x):
        return (x + SIDE_DOORS[door](x) if m.step == 3 else x) @ m.weight

    torch.manual_seed(0)
    model = Net(forward, weight=torch.randn(SIZE, SIZE)).double()
    model.step = 0
    assert len(check_program(model, torch.eye(SIZE).double() + 0.1)) >= 3


@pytest.mark.parametrize(
    "read",
    [
        lambda x: torch.tensor(np.from_dlpack(x)),
        lambda x: torch.zeros_like(x).map_(x, lambda _, value: value),
    ],
    ids=["dlpack", "map"],
)
def test_mixing_by_reading_memory_directly_is_left_to_the_experiment(read):
    model = Net(lambda m, x: (x + read(x).mean(0)) @ m.weight, weight=torch.eye(SIZE))
    with pytest.raises(shoal.PrivacyError, match="mixes examples"):
        private_step(model, squares, torch.eye(SIZE))
