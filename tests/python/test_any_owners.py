"""Rows with any owners against the loop: people, experts, graphs, bags and sparse inputs."""

import pytest
import torch
import torch.nn.functional as F
from torch import arange, nn, randn

from clipping_reference import Net, assert_equals_loop, full_batch_engine, squares, take_step
from irregular_models import (
    Mixture,
    edges_among,
    experts_by_groups,
    experts_by_mask,
    experts_by_split,
    flat,
    on_rows,
    people,
    pooled,
)

# As many rows as three for each, which must not pass for even.
COUNTS = [5, 1, 2, 4]


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def rows_through(*layers, shape, counts=COUNTS):
    return Net(on_rows(lambda m, rows: m.a(rows)), a=nn.Sequential(*layers)), people(counts, *shape)


def texts(counts, *shape, vocabulary=7):
    return (people(counts, *shape).abs() * vocabulary).ceil().long().clamp(max=vocabulary - 1)


def tied(m, rows):
    return F.linear(m.e(rows).tanh(), m.e.weight)


def by_pieces(join):
    def forward(m, x):
        rows, owners = flat(x)
        return join(m, m.a(rows).tanh().split(owners.bincount().tolist()))

    return Net(forward, a=nn.Linear(4, 4), b=nn.Linear(4, 3)), people(COUNTS, 4)


def put_in_padding(m, x):
    is_there = x.ne(0).any(2)
    padded = torch.zeros_like(x)
    padded[is_there] = m.a(x[is_there])
    return m.b(padded.cumsum(1))


def graphs(gather):
    def forward(m, x):
        h, owners = flat(x)
        edges = edges_among(owners)
        for layer in m.layers:
            h = gather(layer(h), edges).tanh()
        return m.head(pooled(h, owners, len(x)) / owners.bincount()[:, None])

    layers = nn.ModuleList([nn.Linear(4, 30), nn.Linear(30, 30)])
    return Net(forward, layers=layers, head=nn.Linear(30, 2)), people(COUNTS, 4)


def by_index_add(h, edges):
    return pooled(h[edges[0]] - h.index_select(0, edges[1]) / 2, edges[1], len(h))


def by_scatter(reduce):
    def gather(h, edges):
        sources, targets = edges[..., None].expand(-1, -1, h.shape[1])
        messages = h.gather(0, sources)
        return torch.zeros_like(h).scatter_reduce(0, targets, messages, reduce, include_self=False)

    return gather


def by_adjacency(layout):
    def gather(h, edges):
        ones = h.new_ones(edges.shape[1])
        matrix = torch.sparse_coo_tensor(edges, ones, (len(h), len(h)), check_invariants=False)
        return torch.sparse.mm(matrix.to_sparse(layout=layout), h)

    return gather


def sparse_inputs(product, layout=torch.sparse_coo):
    def forward(m, x):
        return product(m, x.to_sparse(layout=layout)).tanh()

    return Net(forward, a=nn.Linear(30, 5), w=randn(30, 5)), randn(4, 30).relu()


def bags(mode, weighted=False, **options):
    def forward(m, ids):
        entries, owners = flat(ids)
        ends = owners.bincount().cumsum(0)
        offsets = F.pad(ends if options.get("include_last_offset") else ends[:-1], (1, 0))
        return m.bag(entries, offsets, m.weights[entries].tanh() if weighted else None)

    bag = nn.EmbeddingBag(7, 3, mode=mode, **options)
    return Net(forward, bag=bag, weights=randn(7)), texts([9, 3, 2, 4])


def even_and_ragged(m, x):
    rows, owners = flat(x)
    return pooled(m.a(rows).tanh(), owners, len(x)) * m.a(x[:, 0])


# fmt: off
CASES = {
    "people, gradients": lambda: rows_through(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 2), shape=[4]),
    "people, Gram": lambda: rows_through(nn.Linear(40, 30), nn.LayerNorm(30), nn.PReLU(), nn.Linear(30, 50), shape=[40]),
    "people, one with very many rows": lambda: rows_through(nn.Linear(20, 24), nn.Tanh(), nn.Linear(24, 20), shape=[20], counts=[60] + [1, 2] * 8),
    "people with sequences": lambda: rows_through(nn.TransformerEncoderLayer(24, 2, 40, 0.0, batch_first=True), shape=[3, 24]),
    "people with images": lambda: rows_through(nn.Conv2d(2, 4, 3, padding=1), nn.GroupNorm(2, 4), nn.Conv2d(4, 4, 2, groups=4), shape=[2, 5, 5]),
    "people with images, instance norm": lambda: rows_through(nn.Conv2d(2, 3, 2), nn.InstanceNorm2d(3, affine=True), shape=[2, 4, 4]),
    "people with images, Gram": lambda: rows_through(nn.Conv2d(48, 64, 3), shape=[48, 4, 4]),
    "people with texts": lambda: (Net(on_rows(lambda m, rows: m.e(rows)), e=nn.Embedding(7, 4, padding_idx=2)), texts(COUNTS, 3)),
    "people with texts, tied head": lambda: (Net(on_rows(tied), e=nn.Embedding(60, 30)), texts(COUNTS, 3)),
    "people, a weight for each head": lambda: (Net(on_rows(lambda m, rows: torch.einsum("bhi,hio->bho", rows, m.w)), w=randn(2, 20, 30) / 4), people(COUNTS, 2, 20)),
    "people, one layer on even rows too": lambda: (Net(even_and_ragged, a=nn.Linear(30, 30)), people(COUNTS, 30)),
    "people, split and stacked": lambda: by_pieces(lambda m, parts: m.b(torch.stack([part.mean(0) for part in parts]))),
    "people, a layer for each": lambda: by_pieces(lambda m, parts: torch.stack([m.b(part).square().sum() for part in parts])),
    "people, padded again": lambda: by_pieces(lambda m, parts: m.b(nn.utils.rnn.pad_sequence(parts, batch_first=True).sum(1))),
    "people, put back by a mask": lambda: (Net(put_in_padding, a=nn.Linear(4, 4), b=nn.Linear(4, 2)), people(COUNTS, 4)),
    "a loop over examples": lambda: (Net(lambda m, x: torch.stack([m.a(row) for row in x]), a=nn.Linear(4, 4)), randn(4, 4, 4)),
    "examples reversed": lambda: (Net(lambda m, x: m.a(x[arange(len(x)).flip(0)])[arange(len(x)).flip(0)], a=nn.Linear(4, 4)), randn(4, 4, 4)),
    "experts by masks": lambda: (Mixture(experts_by_mask), randn(4, 4, 8)),
    "experts by masks, some with one row or none": lambda: (Mixture(experts_by_mask, 32, 16), randn(3, 2, 32)),
    "experts by splits": lambda: (Mixture(experts_by_split, 32), randn(4, 4, 32)),
    "experts by groups": lambda: (Mixture(experts_by_groups), randn(4, 4, 8)),
    "experts by groups, some with no row": lambda: (Mixture(experts_by_groups, 32, 16), randn(3, 3, 32)),
    "graphs by index_add": lambda: graphs(by_index_add),
    "graphs by scattered means": lambda: graphs(by_scatter("mean")),
    "graphs by scattered maxima": lambda: graphs(by_scatter("amax")),
    "graphs by a COO matrix": lambda: graphs(by_adjacency(torch.sparse_coo)),
    "graphs by a CSR matrix": lambda: graphs(by_adjacency(torch.sparse_csr)),
    "sparse inputs, Linear": lambda: sparse_inputs(lambda m, x: m.a(x)),
    "sparse inputs, sparse.mm": lambda: sparse_inputs(lambda m, x: torch.sparse.mm(x, m.w)),
    "sparse inputs, CSR": lambda: sparse_inputs(lambda m, x: x @ m.w, torch.sparse_csr),
    "bags, sum": lambda: bags("sum"),
    "bags, mean with padding": lambda: bags("mean", padding_idx=6, include_last_offset=True),
    "bags, max": lambda: bags("max"),
    "bags, trained weights": lambda: bags("sum", weighted=True),
    "bags of one length": lambda: (nn.EmbeddingBag(7, 3, padding_idx=0, sparse=True), texts([5, 1, 2, 4])),
    "bags of a few words of many": lambda: (nn.EmbeddingBag(3000, 3), torch.randint(4, (4, 6)) * 700),
    "several bags for each": lambda: (Net(lambda m, ids: m.bag(ids.flatten(0, 1)).view(len(ids), -1), bag=nn.EmbeddingBag(7, 3)), torch.randint(7, (4, 2, 3))),
}
# fmt: on


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("name", CASES)
def test_equals_the_loop(name):
    assert assert_equals_loop(*CASES[name]()).warnings == []


@pytest.mark.parametrize(
    "name", ["people, Gram", "people with images, Gram", "graphs by index_add", "experts by masks"]
)
def test_float64_is_exact_to_rounding(name):
    model, data = CASES[name]()
    assert_equals_loop(model.double(), data.double(), tolerance=1e-10)


@pytest.mark.parametrize(
    "name",
    ["people, Gram", "people with images, Gram", "sparse inputs, Linear", "experts by masks"],
)
def test_an_example_that_is_not_finite_adds_nothing(name):
    model, data = CASES[name]()
    expected = take_step(full_batch_engine(model, 3), model, squares, data[1:]).sum
    data[0].view(-1)[0] = torch.nan
    step = take_step(full_batch_engine(model, 4), model, squares, data)
    assert step.method == "graph"
    assert step.norms.isnan().tolist() == [True, False, False, False]
    torch.testing.assert_close(step.sum, expected, rtol=1e-4, atol=1e-6)
