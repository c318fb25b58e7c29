"""Grouped: one record for each person."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import default_collate

import shoal
from clipping_reference import clip_and_sum, full_batch_engine, relative_error

OWNERS = [3, 1, 3, 7, 1, 3, 9, 5, 5, 3, 8, 8, 8, 2, 2, 4]
MOST_ROWS = 3


@pytest.fixture
def rows():
    torch.manual_seed(0)
    return [
        {"x": torch.randn(5), "y": place % 2, "person": owner, "place": place}
        for place, owner in enumerate(OWNERS)
    ]


def row_losses(model, batch):
    return F.cross_entropy(model(batch["x"]), batch["y"], reduction="none")


def own_collate(samples):
    return default_collate(samples)


def network():
    return nn.Sequential(nn.Linear(5, 6), nn.Tanh(), nn.Linear(6, 2))


def gradient_of_each_person(model, rows):
    gradients = []
    for person in dict.fromkeys(OWNERS):
        own = [row for row in rows if row["person"] == person][:MOST_ROWS]
        parts = torch.autograd.grad(
            row_losses(model, default_collate(own)).mean(), model.parameters()
        )
        gradients.append(torch.cat([part.flatten() for part in parts]).double())
    return torch.stack(gradients)


@pytest.mark.parametrize("method", ["graph", "one_at_a_time"])
@pytest.mark.parametrize(
    ("collate", "workers"), [(None, 0), (None, 1), (own_collate, 0), (own_collate, 1)]
)
def test_each_person_is_averaged_and_clipped_once(rows, collate, workers, method):
    model, people = network(), shoal.Grouped(rows, by="person", max_rows=MOST_ROWS)
    expected = gradient_of_each_person(model, rows)
    bound = float(expected.norm(dim=1).median())
    engine = full_batch_engine(model, len(people), clip_norm=bound, clipping_method=method)
    seen = set()

    def losses(batch):
        places = batch["place"].tolist()
        seen.update(places)
        assert engine.checking or len(set(places)) == len(places)
        return row_losses(model, batch)

    [result] = engine.steps(losses, people, collate, workers)
    found = torch.cat([p.grad.flatten() for p in model.parameters()]) * len(people)
    assert relative_error(found, clip_and_sum(expected, bound)) < 1e-5
    assert seen == set(range(len(OWNERS))) - {9}
    figures = result.unprotected
    torch.testing.assert_close(
        figures.norms, expected.norm(dim=1)[figures.indices], rtol=1e-5, atol=0
    )


def test_a_persons_rows_may_mix_but_not_those_of_two(rows):
    model, people = network(), shoal.Grouped(rows, by="person", max_rows=MOST_ROWS)

    def centred(batch):
        return row_losses(model, {**batch, "x": batch["x"] - batch["x"].mean(0)})

    engine = full_batch_engine(model, len(people), require="traced")
    assert engine.check(lambda batch: row_losses(model, batch), people).clipping_method == "graph"
    with pytest.raises(shoal.PrivacyError, match="mixes examples"):
        next(engine.steps(centred, people))
    with pytest.raises(shoal.PrivacyError, match="one loss for each row"):
        engine = full_batch_engine(model, len(people))
        next(engine.steps(lambda batch: row_losses(model, batch).mean(), people))


def places(people):
    return [[row["place"] for row in people[index]] for index in range(len(people))]


@pytest.mark.parametrize(
    "by",
    [
        OWNERS,
        torch.tensor(OWNERS),
        np.array(OWNERS),
        [f"patient {owner}" for owner in OWNERS],
        lambda row: torch.tensor(row["person"]),
        lambda row: (row["person"] // 3, torch.tensor(row["person"] % 3)),
    ],
)
def test_every_way_to_name_people_gives_the_same_groups(rows, by):
    expected = [[0, 2], [1, 4], [3], [6], [7, 8], [10, 11], [13, 14], [15]]
    assert places(shoal.Grouped(rows, by, max_rows=2)) == expected


def test_the_rows_that_a_person_keeps_do_not_depend_on_others(rows):
    everyone = places(shoal.Grouped(rows, "person", max_rows=2))
    for absent in set(OWNERS):
        rest = places(shoal.Grouped([row for row in rows if row["person"] != absent], "person", 2))
        assert rest == [own for own in everyone if OWNERS[own[0]] != absent]


@pytest.mark.parametrize(
    ("options", "match"),
    [
        ({"by": "patient"}, "column 'patient'"),
        ({"by": OWNERS[1:]}, "one id for each of the 16 rows, got 15"),
        ({"by": [float("nan")] * 16}, "missing"),
        ({"by": [None] * 16}, "missing"),
        ({"by": lambda row: object()}, "is a object"),
        ({"by": OWNERS, "max_rows": 0}, "at least 1, or None, got 0"),
    ],
)
def test_bad_arguments_are_named(rows, options, match):
    with pytest.raises(ValueError, match=match):
        shoal.Grouped(rows, **options)
