"""Dropout's masks, and the draws of a loader's workers."""

import random

import numpy
import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

import shoal
from toy import plan, seeded


def gradient_of_one_step(weight, losses, examples=8):
    run = plan(shoal.Poisson(examples, examples), noise_multiplier=0)
    engine = shoal.Engine([("weight", weight)], None, run, clip_norm=1e9, key=seeded())
    engine.step(lambda idx: losses(idx, engine.checking))
    return weight.grad.clone()


def mask_of(shape, rate=0.3, dtype=torch.float32):
    weight, masks = torch.ones(1, requires_grad=True), []

    def losses(idx, checking):
        dropped = F.dropout(torch.ones(len(idx), *shape, dtype=dtype), rate)
        if not checking:
            masks.append(dropped != 0)
        return dropped.flatten(1).sum(1) * weight

    gradient_of_one_step(weight, losses)
    return masks[-1]


def test_longer_padding_leaves_the_masks_of_the_real_tokens_alone():
    assert torch.equal(mask_of((9, 12))[:, :5, :7], mask_of((5, 7)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
def test_a_mask_has_its_rate_and_no_pattern(dtype):
    kept = mask_of((100, 125), dtype=dtype).double()
    error = 4 / kept.numel() ** 0.5
    assert kept.mean() == pytest.approx(0.7, abs=error * 0.46)
    centred = (kept - 0.7) / 0.21**0.5
    for dim in range(3):
        assert abs((centred * centred.roll(1, dim)).mean()) < error
    square = centred[:, :, :100].triu(1)
    assert abs((square * centred[:, :, :100].mT).mean()) < error


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing_draws_the_same_mask_again(reentrant):
    x, weight = torch.randn(8, 30), torch.ones(30, requires_grad=True)

    def layer(hidden):
        return F.dropout(hidden, 0.5).square()

    def recomputed(idx, _):
        return checkpoint(layer, x[idx] * weight, use_reentrant=reentrant).sum(1)

    def kept(idx, _):
        return layer(x[idx] * weight).sum(1)

    examples = 1 if reentrant else 8
    torch.testing.assert_close(
        gradient_of_one_step(weight, recomputed, examples),
        gradient_of_one_step(weight, kept, examples),
    )


class Draws(torch.utils.data.Dataset):
    def __len__(self):
        return 1

    def __getitem__(self, index):
        return torch.tensor([torch.rand(()), random.random(), numpy.random.rand()])


def seed_by_number(worker):
    random.seed(worker)
    numpy.random.seed(worker)


@pytest.mark.parametrize("start", [None, seed_by_number])
def test_torchs_seed_gives_the_workers_draws_away_only_under_a_seeded_key(start):
    def draws(key):
        torch.manual_seed(42)
        weight = torch.zeros(3, requires_grad=True)
        run = plan(shoal.Poisson(1, 1), steps=1, noise_multiplier=0)
        engine = shoal.Engine([("weight", weight)], None, run, clip_norm=9, key=key)
        list(engine.steps(lambda x: x @ weight, Draws(), num_workers=1, worker_init_fn=start))
        return weight.grad

    assert torch.equal(draws(seeded()), draws(seeded()))
    assert (draws(None) != draws(None)).all()
