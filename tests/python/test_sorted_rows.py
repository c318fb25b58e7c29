"""Rows that are sorted across a batch stay their records', unless their places have a say."""

import pytest
import torch
import torch.nn.functional as F
from torch import arange, nn, randn

import shoal
from clipping_reference import Net, private_step, squares
from irregular_models import Mixture, flat, grouped, people, put_back, sorted_by_expert
from provenance_reference import NO_ONE_RECORD, along, following, own, owners_of


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def in_sorted_order(function):
    def route(x, scores, experts):
        rows, keys, counts, order = sorted_by_expert(x, scores)
        return put_back(function(rows, keys, counts, experts), order)

    return route


def with_capacity(rows, keys, counts, experts):
    parts = rows.split(counts.tolist())
    kept = [F.linear(part[:3], expert) for part, expert in zip(parts, experts, strict=True)]
    return torch.cat(
        [F.pad(k, (0, 0, 0, len(p) - len(k))) for k, p in zip(kept, parts, strict=True)]
    )


def by_equal_shares(rows, keys, counts, experts):
    return grouped(rows, experts, arange(1, len(experts) + 1) * len(rows) // len(experts))


def with_balance_loss(x, scores, experts):
    load = F.one_hot(scores.argmax(-1), len(experts)).float().mean(0)
    return x @ experts[0] + (load * scores.softmax(-1).mean(0)).sum()


def by_rank(x, scores, experts):
    return x @ experts[0] * scores.argmax(-1).argsort(stable=True).argsort()[:, None]


def never_put_back(x, scores, experts):
    return sorted_by_expert(x, scores)[0] @ experts[0]


MIXING = {
    "a capacity": in_sorted_order(with_capacity),
    "equal shares": in_sorted_order(by_equal_shares),
    "a weight for each place": in_sorted_order(
        lambda rows, *rest: rows * arange(len(rows))[:, None]
    ),
    "the first half": in_sorted_order(
        lambda rows, *rest: torch.cat([rows[: len(rows) // 2 + 1] * 2, rows[len(rows) // 2 + 1 :]])
    ),
    "an expert's load": in_sorted_order(lambda rows, keys, counts, _: rows / counts[keys, None]),
    "a balance loss": with_balance_loss,
    "a rank": by_rank,
    "never put back": never_put_back,
}


@pytest.mark.parametrize("name", MIXING)
def test_provenance_names_the_mixing_and_it_is_refused(name):
    with pytest.raises(shoal.PrivacyError, match=r"(?s)mixes examples.*(sorted_rows|models)\.py:"):
        private_step(Mixture(MIXING[name]), squares, randn(6, 4, 8))


def test_a_sort_that_is_undone_leaves_no_trace():
    keys, values = torch.tensor([2, 0, 1, 0]), randn(4, 3)
    with following(4):
        own(keys, along(0, 1, range(4)))
        own(values, along(0, 2, range(4)))
        order = keys.argsort()
        assert owners_of(put_back(values[order], order))[:, 0].tolist() == [0, 1, 2, 3]
        assert owners_of(values[order][:, 0]).tolist() == [NO_ONE_RECORD] * 4
        assert owners_of(values[values[:, 0].argsort()][:, 0]).tolist() == [NO_ONE_RECORD] * 4


def bags_that_overlap(m, x):
    entries, owners = flat(x)
    return m.bag(entries, F.pad(owners.bincount().cumsum(0)[:-1] - 1, (1, 0)))


def an_edge_between_graphs(m, x):
    rows, owners = flat(x)
    nodes = arange(len(rows))
    edges = torch.stack([nodes, nodes.roll(1)])
    matrix = torch.sparse_coo_tensor(edges, torch.ones(len(rows)), check_invariants=False)
    return torch.zeros(len(x), 4).index_add(0, owners, torch.sparse.mm(matrix, m.a(rows)))


def values_changed_after_assembly(m, x):
    values = x.flatten().clone()
    places = torch.ones_like(x).nonzero().T
    matrix = torch.sparse_coo_tensor(places, values, x.shape, check_invariants=False)
    values /= values.abs().sum()
    return torch.sparse.mm(matrix, m.a.weight)


@pytest.mark.parametrize(
    ("forward", "data"),
    [
        (bags_that_overlap, lambda: (people([3, 2, 4, 2]).abs() * 2).ceil().long()),
        (an_edge_between_graphs, lambda: people([3, 2, 4, 2], 4)),
        (values_changed_after_assembly, lambda: randn(5, 4)),
    ],
)
def test_mixing_through_bags_and_sparse_matrices_is_named_and_refused(forward, data):
    model = Net(forward, a=nn.Linear(4, 4), bag=nn.EmbeddingBag(20, 4))
    with pytest.raises(shoal.PrivacyError, match=r"(?s)mixes examples.*sorted_rows\.py:"):
        private_step(model, squares, data())
