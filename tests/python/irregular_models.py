"""Parts of models whose rows have any owners. A record is padded with rows of zeros, and the models
keep the others alone."""

import torch
import torch.nn.functional as F
from torch import nn, randn


def people(counts, *shape):
    data = randn(len(counts), max(counts), *shape)
    for person, count in enumerate(counts):
        data[person, count:] = 0
    return data


def flat(x):
    """The rows that are there, and whose each is."""
    is_there = x.flatten(2).ne(0).any(2) if x.dim() > 2 else x.ne(0)
    return x[is_there], is_there.nonzero()[:, 0]


def pooled(rows, owners, examples):
    return rows.new_zeros(examples, *rows.shape[1:]).index_add(0, owners, rows)


def on_rows(function):
    def forward(model, x):
        rows, owners = flat(x)
        return pooled(function(model, rows).tanh(), owners, len(x))

    return forward


def edges_among(owners):
    """Each node hears from itself and its next two neighbours in its own graph."""
    graph = owners.tolist()
    pairs = [(a, b) for a in range(len(graph)) for b in range(max(a - 2, 0), a + 1)]
    return torch.tensor([(a, b) for a, b in pairs if graph[a] == graph[b]]).long().view(-1, 2).T


def experts_by_mask(x, scores, experts):
    out = torch.zeros_like(x)
    weights, chosen = scores.softmax(-1).topk(2)
    for number, expert in enumerate(experts):
        rows, place = torch.where(chosen == number)
        out = out.index_add(0, rows, F.linear(x[rows], expert).tanh() * weights[rows, place, None])
    return out


def sorted_by_expert(x, scores):
    """The rows and their keys in that order, how many each expert has, and the way back."""
    keys, order = scores.argmax(-1).sort()
    counts = torch.histc(keys.float(), scores.shape[1], 0, scores.shape[1] - 1).long()
    return x[order], keys, counts, order


def put_back(rows, order):
    places = torch.empty_like(order)
    places[order] = torch.arange(len(order))
    return rows[places]


def experts_by_split(x, scores, experts):
    rows, _, counts, order = sorted_by_expert(x, scores)
    parts = rows.split(counts.tolist())
    found = torch.cat([F.linear(part, expert) for part, expert in zip(parts, experts, strict=True)])
    return put_back(found, order) * scores.softmax(-1).amax(-1, keepdim=True)


def grouped(rows, experts, ends):
    # grouped_mm has no kernel for doubles, which the loop uses.
    if rows.dtype != torch.float64:
        return F.grouped_mm(rows, experts.mT, offs=ends.int())
    chosen = torch.searchsorted(ends, torch.arange(len(rows)), right=True)
    return (experts[chosen] @ rows[..., None])[..., 0]


def experts_by_groups(x, scores, experts):
    rows, _, counts, order = sorted_by_expert(x, scores)
    found = grouped(rows, experts, counts.cumsum(0))
    return found[order.argsort()] * scores.softmax(-1).amax(-1, keepdim=True)


class Mixture(nn.Module):
    def __init__(self, route, width=8, experts=4):
        super().__init__()
        self.route = route
        self.first = nn.Linear(width, width)
        self.router = nn.Linear(width, experts)
        self.experts = nn.Parameter(randn(experts, width, width) / width**0.5)

    def forward(self, x):
        rows = self.first(x).flatten(0, -2)
        return x + self.route(rows, self.router(rows), self.experts).view_as(x)


def last_states(rnn, x):
    _, states = rnn(x)
    return torch.cat(states if isinstance(states, tuple) else [states]).transpose(0, 1)


def through_packing(rnn, x):
    lengths = x.ne(0).any(2).sum(1)
    padded = x if rnn.batch_first else x.transpose(0, 1)
    packed = nn.utils.rnn.pack_padded_sequence(
        padded, lengths, rnn.batch_first, enforce_sorted=False
    )
    rows, states = rnn(packed)
    outputs, _ = nn.utils.rnn.pad_packed_sequence(rows, batch_first=True)
    last = states[0] if isinstance(states, tuple) else states
    return torch.cat([outputs.sum(1), last[-1]], 1)
