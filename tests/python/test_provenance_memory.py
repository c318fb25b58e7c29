"""Random programs of views and partial writes, against the examples that change each element."""

import os
import random

import pytest
import torch

from provenance_reference import (
    NO_ONE_RECORD,
    along,
    changed,
    following,
    may_hold,
    own,
    owners_of,
)

EXAMPLES = 3


def random_view(x, choices):
    for _ in range(choices.randrange(4)):
        dim = choices.randrange(x.dim())
        size = x.shape[dim]
        start = choices.randrange(size)
        match choices.randrange(7):
            case 0:
                x = x.transpose(dim, choices.randrange(x.dim()))
            case 1 | 2:
                part = slice(start, choices.randint(start + 1, size), choices.randint(1, 3))
                x = x[(slice(None),) * dim + (part,)]
            case 3 if x.dim() > 1:
                x = x.select(dim, start)
            case 4 if x.is_contiguous():
                x = x.view(choices.choice([n for n in (1, 2, 3, 4, 6) if x.numel() % n == 0]), -1)
            case 5 if x.dim() > 1:
                x = x.diagonal()
            case 6 if x.dim() < 4:
                x = x.unsqueeze(dim)
    return x


def cut_alike(*tensors):
    rank = max(x.dim() for x in tensors)
    tensors = [x[(None,) * (rank - x.dim())] for x in tensors]
    common = tuple(slice(min(sizes)) for sizes in zip(*(x.shape for x in tensors), strict=True))
    return [x[common] for x in tensors]


def take_step(pool, choices):
    first, second = (random_view(choices.choice(pool), choices) for _ in range(2))
    target, source = cut_alike(first, second)
    source = source.clone()
    dim = choices.randrange(target.dim())
    size = target.shape[dim]
    generator = torch.Generator().manual_seed(choices.randrange(1000))
    order = torch.randperm(size, generator=generator)
    places = torch.randint(size, target.shape, generator=generator)
    match choices.randrange(16):
        case 0 | 1:
            target.copy_(source)
        case 2:
            target.add_(source.narrow(dim, 0, 1))
        case 3:
            first.fill_(7)
        case 4:
            torch.add(source, 1, out=target)
        case 5:
            pool.append(choices.choice([torch.cat, torch.stack])([target, source], dim))
        case 6:
            pool.append(target.index_select(dim, order))
        case 7:
            pool.append(target.gather(dim, places))
        case 8:
            target.scatter_add_(dim, places, source)
        case 9:
            target[(slice(None),) * dim + (order[:2],)] = source.narrow(dim, 0, min(size, 2))
        case 10:
            pool.append(target.unfold(dim, min(size, 2), 1).sum(-1, dtype=torch.int32))
        case 11:
            # Windows that overlap.
            target.unfold(dim, min(size, 2), 1).fill_(source[(0,) * source.dim()])
        case 12 if first.stride(-1) == second.stride(-1) == 1:
            narrow = choices.choice([torch.int8, torch.int16])
            target, source = cut_alike(first.view(narrow)[..., 1:], second.view(narrow))
            target.copy_(source.clone())
        case 13 if first.numel() % 2 == 0:
            pool.append((first.flatten().clone().view(torch.int64) // 3).view(torch.int32))
        case 14:
            pool.append(torch.zeros_like(first))
        case _:
            pool.append(first * 3)


def run_program(seed, shape, steps, perturbed=None):
    choices = random.Random(seed)
    generator = torch.Generator().manual_seed(seed)
    pool, owners = [], []
    for _ in range(2):
        dim = choices.randrange(len(shape))
        rows = torch.arange(shape[dim])
        positions = choices.choice([rows % EXAMPLES, rows * EXAMPLES // shape[dim]])
        owners.append(along(dim, len(shape), positions))
        values, others = torch.randint(2**30, (2, *shape), generator=generator, dtype=torch.int32)
        pool.append(
            values.clone() if perturbed is None else others.where(owners[-1] == perturbed, values)
        )
    pool.append(torch.zeros(shape, dtype=torch.int32))
    if perturbed is not None:
        for _ in range(steps):
            take_step(pool, choices)
        return pool, None
    with following(EXAMPLES):
        for tensor, positions in zip(pool, owners, strict=False):
            own(tensor, positions)
        for _ in range(steps):
            take_step(pool, choices)
        return pool, [owners_of(tensor) for tensor in pool]


def check_program(seed, shape, steps, misplace=lambda tags: tags):
    """How many elements change with one example alone, and how many of them are tagged as mixed."""
    pool, tags = run_program(seed, shape, steps)
    sources = [0] * len(pool)
    for example in range(EXAMPLES):
        for i, other in enumerate(run_program(seed, shape, steps, example)[0]):
            moved = changed(pool[i], other)
            assert (may_hold(misplace(tags[i]), example) | ~moved).all(), f"program {seed}"
            sources[i] += moved
    single = torch.cat([tag[count == 1] for tag, count in zip(tags, sources, strict=True)])
    return len(single), int((single == NO_ONE_RECORD).sum())


@pytest.mark.parametrize("shape", [(12,), (3, 3), (6, 4), (3, 3, 3), (3, 6, 4)], ids=str)
def test_small_programs(shape):
    counts = [
        check_program(seed, shape, steps=8)
        for seed in range(int(os.environ.get("SHOAL_SEEDS", "1")) * 40)
    ]
    single, coarse = map(sum, zip(*counts, strict=True))
    # Calling everything mixed would be sound too.
    assert coarse < single / 10


@pytest.mark.parametrize("shape", [(3, 30_000), (6, 100, 120)], ids=str)
def test_programs_with_too_many_elements_for_a_tag_each(shape):
    for seed in range(8):
        check_program(seed, shape, steps=5)


@pytest.mark.parametrize("columns", [slice(0, 1), slice(5, 9), slice(1, None, 2)], ids=str)
def test_columns_of_large_rows_stay_with_their_examples(columns):
    rows = along(0, 2, range(EXAMPLES))
    with following(EXAMPLES):
        x = torch.zeros(EXAMPLES, 100_000)
        x[:, columns] = own(torch.rand(EXAMPLES, 1), rows)
        kept = owners_of(x)
        x[:, columns] = own(torch.rand(EXAMPLES, 1), rows.flip(0))
        swapped = owners_of(x)
    assert (kept[:, columns] == rows).all()
    assert may_hold(swapped[:, columns], rows.flip(0)).all()


def test_tags_too_many_for_a_whole_tensor_are_joined():
    # They vary along the first and last dimension, which span more than 2^24 elements.
    owners = torch.tensor([[[0, 1]], [[1, 1]]])
    with following(2):
        x = own(torch.zeros(2, 2**22 + 1, 2, dtype=torch.int8), owners)
        tags = owners_of(x[:, -1:])
    assert may_hold(tags, owners).all()
    assert tags[1].tolist() == [[1, 1]]


def test_a_wrong_tag_is_noticed():
    with pytest.raises(AssertionError, match="program 0"):
        check_program(0, (3, 3), steps=8, misplace=lambda tags: tags.flip(0, -1))
