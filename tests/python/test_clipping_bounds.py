"""No example adds more than the stated bound, for each kind of clipping and for hostile numbers."""

import math

import pytest
import torch
from torch import nn, randn

import shoal
from clipping_reference import (
    Net,
    clip_and_sum,
    full_batch_engine,
    loop_gradients,
    private_step,
    relative_error,
    squares,
    trainable,
)

EXCESS = 1 + 1e-5
METHODS = ["graph", "one_at_a_time"]


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def mlp():
    return nn.Sequential(nn.Linear(40, 30), nn.Tanh(), nn.Linear(30, 20))


def paired_loss(model, rows):
    """Each token holds an input and then the gradient that its output is to get."""
    inputs, gradients = rows.chunk(2, -1)
    return (model(inputs) * gradients).flatten(1).sum(1)


def contribution(model, row, loss=paired_loss, **options):
    """What `row` adds to a batch whose other example adds nothing."""
    step = private_step(model, loss, torch.stack([torch.zeros_like(row), row]), **options)
    assert step.method == options.get("clipping_method", "graph"), step.warnings
    return step


def cancelling(tokens, width, size, gap):
    inputs = size * randn(width) + gap * randn(2, width)
    gradients = randn(width) * torch.tensor([[1.0], [-1.0]])
    return torch.cat([inputs, gradients], 1).repeat_interleave(tokens // 2, 0)


def with_value(value, where):
    row = randn(2, 64)
    row[0, where] = value
    return row


def scaled(inputs, gradients):
    return torch.cat([inputs * randn(2, 32), gradients * randn(2, 32)], 1)


HOSTILE_ROWS = {
    "large": lambda: scaled(1e4, 1e4),
    "huge input": lambda: scaled(1e25, 1),
    "huge gradient": lambda: scaled(1, 1e30),
    "tiny times huge": lambda: scaled(1e-23, 1e25),
    "tiny times large": lambda: scaled(1e-22, 1e18),
    "tiny": lambda: scaled(1e-30, 1e-30),
    "cancelling": lambda: cancelling(2, 32, 1e3, 0.1),
    "cancelling exactly": lambda: cancelling(2, 32, 1e6, 0),
    "NaN": lambda: with_value(math.nan, 0),
    "infinite input": lambda: with_value(math.inf, 0),
    "infinite gradient": lambda: with_value(-math.inf, 40),
}


@pytest.mark.parametrize("clipping", ["flat", "per_layer", "automatic", "adaptive"])
@pytest.mark.parametrize("method", METHODS)
def test_no_example_moves_the_sum_by_more_than_the_bound(method, clipping):
    model = nn.Sequential(nn.Linear(32, 32, bias=False), nn.Linear(32, 32))
    data = randn(4, 2, 64)
    options = {"clip_norm": 1e-5, "clipping": clipping, "clipping_method": method}
    without = private_step(model, paired_loss, torch.cat([data, torch.zeros(1, 2, 64)]), **options)
    for name, row in HOSTILE_ROWS.items():
        step = private_step(model, paired_loss, torch.cat([data, row()[None]]), **options)
        assert step.method == method, name
        assert (step.sum - without.sum).norm() <= 1e-5 * EXCESS, name


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_an_example_that_is_not_finite_adds_exactly_nothing(value, method):
    model = nn.Sequential(nn.Conv1d(2, 2, 1), nn.LayerNorm(40), mlp())
    data = randn(5, 2, 40)
    expected = clip_and_sum(loop_gradients(model, squares, data[[0, 1, 3, 4]]), 0.1)
    data[2, 0, 0] = value
    step = private_step(model, squares, data, clip_norm=0.1, clipping_method=method)
    assert relative_error(step.sum, expected) < 1e-5
    assert step.norms.isnan().tolist() == [False, False, True, False, False]
    assert not private_step(model, squares, data[[2, 2]]).sum.any()


@pytest.mark.parametrize("tokens", [2, 64])
@pytest.mark.parametrize("gap", [1e-4, 1e-1, 30, 100, 200, 400, 1000])
def test_cancelling_tokens_get_their_true_norm(tokens, gap):
    model, row = nn.Linear(300, 300, bias=False), cancelling(tokens, 300, 1e3, gap)
    expected = loop_gradients(model, paired_loss, row[None])
    step = contribution(model, row, clip_norm=1e-3)
    assert step.norms[1] == pytest.approx(expected.norm(), rel=1e-4)
    assert 1e-3 * (1 - 1e-4) <= step.sum.norm() <= 1e-3 * EXCESS


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("value", [0.1, 0.7, 1.3])
@pytest.mark.parametrize("shape", [(5_000_000, 1, 1), (200_000, 12, 2), (1000, 1000, 100)])
def test_long_rows_of_equal_values_stay_within_the_bound(shape, value, method):
    inputs, outputs, tokens = shape
    model = nn.Linear(inputs, outputs, bias=False)
    row = torch.full((tokens, inputs), value)

    def loss(model, x):
        return (model(x) * value).sum((1, 2))

    step = contribution(model, row, loss, clip_norm=0.01, clipping_method=method)
    assert 0.01 / EXCESS <= step.sum.norm() <= 0.01 * EXCESS


@pytest.mark.parametrize(
    "model", [lambda: nn.Linear(32, 32), lambda: nn.Linear(32, 32, bias=False)]
)
@pytest.mark.parametrize("tokens", [1, 2, 64])
def test_bf16_autocast_keeps_the_bound(model, tokens):
    loss = torch.autocast("cpu", torch.bfloat16)(paired_loss)
    step = contribution(model(), randn(tokens, 64), loss, clip_norm=0.01)
    assert step.sum.norm() == pytest.approx(0.01, rel=1e-5)


def test_autocast_around_the_whole_step_keeps_the_bound():
    with torch.autocast("cpu", torch.bfloat16):
        step = contribution(nn.Linear(32, 32), randn(2, 64), clip_norm=0.01)
    assert step.sum.norm() == pytest.approx(0.01, rel=1e-5)


def test_a_bias_adds_its_tokens_before_the_norm():
    model = nn.Linear(1, 1)
    model.weight.requires_grad_(False)
    step = private_step(model, lambda m, x: 0.1 * m(x).sum((1, 2)), randn(3, 2, 1))
    assert step.norms.tolist() == pytest.approx([0.2] * 3)


def test_the_padding_row_gets_no_signal():
    model = nn.Embedding(3, 1, padding_idx=0)
    step = private_step(
        model, lambda m, ids: m(ids).sum((1, 2)), torch.tensor([[0, 1], [2, 2]]), clip_norm=9.0
    )
    assert step.norms.tolist() == [1, 2]
    assert step.sum.tolist() == [0, 1, 2]


def test_a_huge_embedding_takes_memory_by_the_token():
    # A gradient for each example would take 320 GB.
    model, ids = nn.Embedding(1_000_000, 5), torch.randperm(1_000_000)[:16_000, None]
    step = private_step(model, lambda m, ids: m(ids).sum((1, 2)), ids)
    assert step.method == "graph"
    expected = torch.zeros(1_000_000, 5).index_fill(0, ids[:, 0], 5**-0.5)
    assert relative_error(step.sum, expected.flatten()) < 1e-6


def test_an_idle_head_gets_noise_and_a_frozen_layer_stays():
    model = Net(lambda m, x: m.a(m.frozen(x)), a=mlp(), idle=mlp(), frozen=nn.Linear(40, 40))
    model.frozen.requires_grad_(False)
    before = {name: parameter.clone() for name, parameter in model.named_parameters()}
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    private_step(model, squares, randn(4, 40), noise=1.0, optimizer=optimizer)
    for name, parameter in model.named_parameters():
        assert parameter.equal(before[name]) == name.startswith("frozen"), name


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("clip_norm", "bounds"),
    [
        ({"0": 0.2, "2": 0.9}, [0.2, 0.9]),
        ({"": 0.9, "0": 0.2}, [0.2, 0.9]),
        (0.5, [0.125**0.5] * 2),
    ],
)
def test_per_layer_clipping_bounds_each_layer(clip_norm, bounds, method):
    model, data = mlp(), randn(6, 2, 40)
    layers = loop_gradients(model, squares, data).split([41 * 30, 31 * 20], 1)
    expected = torch.cat([clip_and_sum(*pair) for pair in zip(layers, bounds, strict=True)])
    options = {"clip_norm": clip_norm, "clipping": "per_layer", "clipping_method": method}
    assert relative_error(private_step(model, squares, data, **options).sum, expected) < 1e-5


@pytest.mark.parametrize("method", METHODS)
def test_automatic_clipping_normalises(method):
    model, data = mlp(), randn(6, 40)
    gradients = loop_gradients(model, squares, data)
    expected = (7 * gradients / (gradients.norm(dim=1, keepdim=True) + 0.01)).sum(0)
    options = {"clip_norm": 7.0, "clipping": "automatic", "clipping_method": method}
    assert relative_error(private_step(model, squares, data, **options).sum, expected) < 1e-5


@pytest.mark.parametrize(
    ("options", "sensitivity"),
    [
        ({"clip_norm": 3.0}, 3),
        ({"clip_norm": 3.0, "clipping": "automatic"}, 3),
        ({"clip_norm": 3.0, "clipping": "per_layer"}, 3),
        ({"clip_norm": {"0": 1.0, "1": 1.0}, "clipping": "per_layer"}, 2**0.5),
        ({"clipping": "adaptive", "adaptive": shoal.AdaptiveClipping(budget_share=0.75)}, 2),
    ],
)
def test_the_noise_follows_each_kinds_sensitivity(options, sensitivity):
    model = nn.Sequential(nn.Linear(300, 300), nn.Linear(300, 300))
    step = private_step(model, lambda m, x: 0 * squares(m, x), randn(4, 300), noise=2.0, **options)
    assert step.sum.std() == pytest.approx(2 * sensitivity, rel=0.01)


def test_adaptive_clipping_finds_the_quantile():
    model, data = nn.Linear(1, 1, bias=False), torch.arange(1.0, 101)[:, None]
    adaptive = shoal.AdaptiveClipping(target_quantile=0.8, rate=0.5)
    engine = full_batch_engine(model, 100, steps=60, clipping="adaptive", adaptive=adaptive)
    engine.step(lambda indices: model(data[indices])[:, 0])
    assert engine.clip_norm == pytest.approx(math.exp(-0.5 * (0.01 - 0.8)), rel=1e-5)
    while not engine.done:
        engine.step(lambda indices: model(data[indices])[:, 0])
    assert 79 <= engine.clip_norm <= 82


def test_the_adaptive_count_and_the_sum_together_spend_the_plans_multiplier():
    model, data = nn.Linear(20, 1), randn(50, 20)
    adaptive = shoal.AdaptiveClipping(rate=1e-3, budget_share=0.3)
    options = {"steps": 1000, "noise": 2.0, "clipping": "adaptive", "adaptive": adaptive}
    engine = full_batch_engine(model, 50, **options)
    counts, sums = [], []
    while not engine.done:
        bound = engine.clip_norm
        engine.step(lambda indices: 0 * model(data[indices])[:, 0])
        counts.append(50 * math.log(engine.clip_norm / bound) / 1e-3)
        sums.append(50 * trainable(model)[0].grad / bound)
    count_deviation, sum_deviation = torch.tensor(counts).std(), torch.cat(sums).std()
    assert (2 * count_deviation) ** -2 == pytest.approx(0.3 / 4, rel=0.15)
    assert sum_deviation**-2 == pytest.approx(0.7 / 4, rel=0.04)


@pytest.mark.parametrize(
    ("options", "match"),
    [
        *[({"clip_norm": value}, "finite and above 0") for value in (0, -1, math.nan, math.inf)],
        ({"clip_norm": {"0": 1, "2": math.nan}, "clipping": "per_layer"}, "finite and above 0"),
        ({"clip_norm": {"0": 1}, "clipping": "per_layer"}, r"no bound for parameter '2\.weight'"),
        ({"clip_norm": {"": 1, "head": 1}, "clipping": "per_layer"}, "names 'head'"),
        ({"clip_norm": {"0": 1, "2": 1}}, "per_layer"),
        ({"clipping": "ghost"}, "'flat', 'per_layer'"),
        (
            {"clipping": "adaptive", "adaptive": shoal.AdaptiveClipping(budget_share=1)},
            "budget_share",
        ),
    ],
)
def test_bad_bounds_are_named(options, match):
    with pytest.raises(ValueError, match=match):
        full_batch_engine(mlp(), 4, **options)


@pytest.mark.parametrize("layout", ["padded", "ragged"])
def test_a_user_with_many_rows_is_clipped_once(layout):
    model, rows = mlp(), randn(4, 5, 40)
    rows[1, 2:] = rows[3, 1:] = 0

    def loss(model, users):
        real = users.any(2)
        if layout == "padded":
            return (model(users).square().sum(2) * real).sum(1) / real.sum(1)
        per_row = model(users[real]).square().sum(1)
        return per_row.new_zeros(len(users)).index_add(0, real.nonzero()[:, 0], per_row) / real.sum(
            1
        )

    step = private_step(model, loss, rows)
    assert step.method == "graph"
    assert relative_error(step.sum, clip_and_sum(loop_gradients(model, loss, rows), 1)) < 1e-5
