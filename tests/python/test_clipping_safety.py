"""Planted faults that the checks must find, and honest models that they must let through."""

import itertools
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn
from torch.nn.utils import parametrizations

import shoal
from clipping_reference import Net, full_batch_engine, private_step, squares, take_step


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)
    np.random.seed(0)
    random.seed(0)


def two_layers(function):
    return Net(function, a=nn.Linear(4, 4), b=nn.Linear(4, 4))


def behind_zero_weight():
    return Net(lambda m, x: m.a(x) + m.w * x.mean(0), a=nn.Linear(4, 4), w=torch.zeros(4))


def contrastive(m, x):
    logits = m.a(x) @ m.b(x).T
    return F.cross_entropy(logits, torch.arange(len(x)), reduction="none")


def unmasked_padding(m, x):
    longest = int(x[:, 0].abs().max() * 100)
    return F.pad(m.a(x), (0, longest)).mean(1)


MIXING = {
    "mean": lambda m, x: m.b(m.a(x) - m.a(x).mean(0)) + m.a(x),
    "detached mean": lambda m, x: m.b(m.a(x) - m.a(x).mean(0).detach()),
    "mean before the first parameter": lambda m, x: m.a(x - x.mean(0)),
    "faint mean": lambda m, x: m.a(x + 0.01 * x.mean(0)),
    "maximum": lambda m, x: m.a(x / x.abs().max()),
    "running sum": lambda m, x: m.a(x.cumsum(0)),
    "neighbour": lambda m, x: m.a(x + x.roll(1, 0)),
    "mixup": lambda m, x: m.a(x + x[torch.randperm(len(x))]),
    "batch size": lambda m, x: m.a(x) / len(x),
    "place in the batch": lambda m, x: m.a(x + torch.arange(len(x))[:, None]),
    "functional batch norm": lambda m, x: F.batch_norm(m.a(x), None, None, training=True),
    "contrastive loss": contrastive,
    "padding without a mask": unmasked_padding,
    "with dropout": lambda m, x: m.b(F.dropout(m.a(x - x.mean(0)))),
    "with NumPy noise": lambda m, x: m.a(x - x.mean(0) + np.random.rand()),
    "under autocast": torch.autocast("cpu", torch.bfloat16)(lambda m, x: m.a(x - x.mean(0)).float()),
}  # fmt: skip


def assert_refused(model, match, data=None, loss=squares, **options):
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    data = randn(8, 4) if data is None else data
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    engine = full_batch_engine(model, len(data), optimizer=optimizer, noise=1.0, **options)
    with pytest.raises(shoal.PrivacyError, match=match) as refusal:
        take_step(engine, model, loss, data)
    torch.testing.assert_close(dict(model.state_dict()), before, rtol=0, atol=0)
    assert engine.report().epsilon < float("inf")
    return str(refusal.value)


@pytest.mark.parametrize("name", MIXING)
def test_mixing_is_refused(name):
    assert_refused(two_layers(MIXING[name]), "mixes examples")


def test_mixing_behind_a_zero_weight_is_refused():
    assert_refused(behind_zero_weight(), "mixes examples")


@pytest.mark.parametrize(
    "options", [{"clipping_method": "one_at_a_time"}, {"physical_batch_size": 2}]
)
def test_mixing_is_refused_however_the_batch_is_cut(options):
    assert_refused(two_layers(MIXING["maximum"]), "mixes examples", **options)


@pytest.mark.parametrize("short", list(itertools.combinations(range(4), 2)))
def test_padding_that_leaks_into_some_examples_is_refused(short):
    def forward(m, x):
        return m.a(x[:, : int(x.any(2).sum(1).max())])[:, -1]

    data = randn(4, 3, 4)
    data[list(short), 2:] = 0
    assert_refused(two_layers(forward), "mixes examples", data)


def test_a_nan_example_does_not_hide_mixing():
    data = randn(8, 4)
    data[3] = float("nan")
    assert_refused(two_layers(MIXING["mean before the first parameter"]), "mixes examples", data)


def test_batch_norm_is_refused_by_name_with_its_remedy():
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 4), nn.BatchNorm1d(4))
    assert_refused(model, "'1', '3'.*GroupNorm")
    assert private_step(model.eval(), squares, randn(8, 4)).method == "graph"


class Tracker(nn.Linear):
    def __init__(self, update):
        super().__init__(4, 4)
        self.update = update
        self.register_buffer("seen", torch.zeros(4))

    def forward(self, x):
        self.update(self, x)
        return super().forward(x)


UPDATES = {
    "in place": lambda m, x: m.seen.add_(x.mean(0)),
    "through .data": lambda m, x: m.seen.data.copy_(x.amax(0)),
    "replaced": lambda m, x: setattr(m, "seen", x[0]),
    "count": lambda m, x: m.seen.add_(len(x)),
}


@pytest.mark.parametrize("physical_batch_size", [1, 8])
@pytest.mark.parametrize("name", UPDATES)
def test_statistics_in_buffers_are_refused_and_wiped(name, physical_batch_size):
    model = Tracker(UPDATES[name])
    if name == "count" and physical_batch_size == 1:
        # Every call adds the same, but the total would be the size of the batch.
        private_step(model, squares, randn(8, 4), physical_batch_size=1)
        assert not model.seen.any()
    else:
        assert_refused(model, "buffers 'seen'", physical_batch_size=physical_batch_size)


def test_tracking_instance_norm_is_refused():
    model = nn.Sequential(nn.Conv1d(2, 2, 1), nn.InstanceNorm1d(2, track_running_stats=True))
    assert_refused(model, "1.running_mean.*track_running_stats", randn(8, 2, 5))


def test_tracking_that_starts_later_is_refused_in_that_step():
    model, data = Tracker(lambda m, x: None), randn(8, 4)
    engine = full_batch_engine(model, 8, steps=9, noise=1.0)
    for _ in range(3):
        take_step(engine, model, squares, data)
    model.update = UPDATES["in place"]
    with pytest.raises(shoal.PrivacyError, match="buffers 'seen'"):
        take_step(engine, model, squares, data)
    assert not model.seen.any()
    assert engine.report().epsilon < float("inf")


def test_each_cause_is_listed():
    model = nn.Sequential(two_layers(MIXING["maximum"]), Tracker(UPDATES["in place"]))
    message = assert_refused(model, "mixes examples")
    assert "buffers '1.seen'" in message


@pytest.mark.parametrize(
    ("update", "match"),
    [
        (lambda m, x: m.register_buffer("first", getattr(m, "first", x[0])), "buffers 'first'"),
        (lambda m, x: m.bias.data.copy_(x[0]), "parameters 'bias'"),
        (lambda m, x: m.bias.detach().add_(x[0]), "parameters 'bias'"),
    ],
)
def test_changes_that_cannot_be_undone_are_refused_for_good(update, match):
    model = Tracker(update)
    engine = full_batch_engine(model, 8)
    for _ in range(2):
        with pytest.raises(shoal.PrivacyError, match=match):
            take_step(engine, model, squares, randn(8, 4))
        model.update = lambda m, x: None


def test_spectral_norm_advances_once_a_step_however_often_it_is_called():
    def make():
        torch.manual_seed(0)
        layer = parametrizations.spectral_norm(nn.Linear(4, 4))
        layer.parametrizations.weight.original.data.normal_()
        return layer

    model, expected = make(), make()
    private_step(model, squares, randn(8, 4), physical_batch_size=3)
    expected(randn(1, 4))
    torch.testing.assert_close(model.state_dict(), expected.state_dict())


X = randn(8, 4)
WRONG_LOSSES = {
    "a scalar": lambda m, x: squares(m, x).mean(),
    "too few": lambda m, x: squares(m, x)[1:],
    "a matrix": lambda m, x: m(x),
    "a batch of its own": lambda m, x: squares(m, X),
    "the first records": lambda m, x: squares(m, X[: len(x)]),
    "its own random records": lambda m, x: squares(m, X[torch.randint(8, (len(x),))]),
    "its own shuffled records": lambda m, x: squares(m, X[np.random.permutation(8)[: len(x)]]),
}


@pytest.mark.parametrize("name", WRONG_LOSSES)
def test_one_loss_per_index_is_required(name):
    assert_refused(nn.Linear(4, 4), "one loss per given index", loss=WRONG_LOSSES[name])


def test_detached_losses_are_an_error():
    with pytest.raises(ValueError, match="no gradient"):
        private_step(nn.Linear(4, 4), lambda m, x: squares(m, x).detach(), X)


@pytest.mark.parametrize(("start", "found"), [(3, 4), (9, 11)])
def test_mixing_that_only_the_experiment_sees_voids_the_steps_before_it(start, found):
    model = two_layers(lambda m, x: m.a(x - m.strength * len(x)))
    engine = full_batch_engine(model, 8, steps=12, noise=1.0)
    for step in range(found):
        model.strength = float(step >= start)
        take_step(engine, model, squares, X)
    assert engine.report().epsilon < float("inf")
    with pytest.raises(shoal.PrivacyError, match="mixes examples"):
        take_step(engine, model, squares, X)
    assert engine.report().epsilon == float("inf")


def test_a_router_that_starts_at_zero_never_reaches_the_graph_path():
    def forward(m, x):
        order = m.router(x)[:, 0].argsort(stable=True)
        return m.a(x[order])[order.argsort()]

    model = Net(forward, router=nn.Linear(4, 1), a=nn.Linear(4, 4))
    nn.init.zeros_(model.router.weight)
    engine = full_batch_engine(model, 8, steps=9)
    for _ in range(3):
        expected = take_step(engine, model, squares, X)
    nn.init.normal_(model.router.weight)
    step = take_step(engine, model, squares, X)  # Not a step with a scheduled check.
    assert step.method == "one_at_a_time"
    torch.testing.assert_close(step.sum, expected.sum, rtol=1e-4, atol=1e-5)


HONEST = {
    "dropout": lambda m, x: m.b(F.dropout(m.a(x))),
    "alpha dropout": lambda m, x: m.b(F.alpha_dropout(m.a(x), training=True)),
    "stochastic depth": lambda m, x: m.a(x) + m.b(x) * (0.8 + torch.rand(len(x), 1)).floor(),
    "sampled latent": lambda m, x: m.a(x) + m.b(x).exp() * torch.randn_like(x),
    "Gumbel softmax": lambda m, x: F.gumbel_softmax(m.a(x)),
    "random time step": lambda m, x: m.a(x + torch.randint(1, 9, (len(x), 1))),
    "one Python draw": lambda m, x: m.a(x * random.random()),
    "squeezed": lambda m, x: m.a(x).sum(1, keepdim=True).squeeze(),
}


@pytest.mark.parametrize("name", HONEST)
def test_honest_randomness_stays_on_the_graph(name):
    step = private_step(two_layers(HONEST[name]), squares, X)
    assert (step.method, step.warnings) == ("graph", [])


@pytest.mark.parametrize(
    "draw",
    [np.random.rand, lambda n: np.random.default_rng(random.Random().getrandbits(32)).random(n)],
)
def test_randomness_that_the_check_cannot_still_means_one_at_a_time(draw):
    model = two_layers(lambda m, x: m.a(x + 5 * torch.tensor(draw(len(x))).float()[:, None]))
    step = private_step(model, squares, X)
    assert step.method == "one_at_a_time"
    assert "inconclusive" in step.warnings[0]


def test_a_relu_that_rounding_tips_is_not_mixing():
    # One unit sits at the kink, and lands on another side in a batch than alone.
    def forward(m, x):
        h = m.a(x)
        nudge = 1e-9 if len(x) == 1 else -1e-9
        return torch.cat([h, (h[:, :1] - h[:, :1].detach() + nudge).relu() * 0.05], 1)

    step = private_step(two_layers(forward), squares, X)
    assert (step.method, step.warnings) == ("graph", [])


def test_the_graph_method_refuses_to_fall_back():
    model = two_layers(lambda m, x: m.a(x.flip(0)).flip(0))
    assert_refused(model, "FlipBackward0.*'auto'", clipping_method="graph")


def test_checks_are_marked_and_rare():
    model, calls = nn.Linear(4, 4), []
    engine = full_batch_engine(model, 8, steps=600)

    def loss(indices):
        calls.append(engine.checking)
        return squares(model, X[indices])

    while not engine.done:
        engine.step(loss)
    assert calls.count(False) == 600
    assert 0 < len(calls) - 600 <= 50
