"""A penalty on the weights in each loss, beside each kind of term, against the loop."""

import pytest
import torch
from torch import nn, randn
from torch.nn.utils import parametrizations

import test_any_owners
import test_clipping_rules
from clipping_reference import assert_equals_loop, private_step, squares


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def l2(model, x):
    return squares(model, x) + 0.01 * sum(p.square().sum() for p in model.parameters())


def l1_and_proximal_one_by_one(model, x):
    losses = squares(model, x)
    for parameter in model.parameters():
        losses = losses + 0.01 * parameter.abs().sum() + 0.02 * (parameter - 0.1).norm() ** 2
    return losses


def weighted_by_example(model, x):
    losses = squares(model, x)
    return losses * (1 + 0.1 * torch.stack([p.norm() for p in model.parameters()]).sum())


EVEN = ["linear, one token", "linear, Gram", "packed weight", "columns of a weight"]
EVEN += ["conv2d", "conv2d, Gram", "embedding, repeated ids", "tied head, Gram", "weight norm"]
RAGGED = ["people, Gram", "people with texts, tied head", "bags, sum", "sparse inputs, Linear"]
RAGGED += ["experts by groups, some with no row"]
CASES = {name: test_clipping_rules.CASES[name] for name in EVEN}
CASES |= {name: test_any_owners.CASES[name] for name in RAGGED}


@pytest.mark.parametrize("loss", [l2, l1_and_proximal_one_by_one, weighted_by_example])
@pytest.mark.parametrize("name", CASES)
def test_equals_the_loop(name, loss):
    assert assert_equals_loop(*CASES[name](), loss).warnings == []


def test_a_penalty_holds_no_gradient_for_each_example():
    """Those would be more than a replay may hold, and the batch would go one at a time."""
    step = private_step(nn.Linear(1024, 1024), l2, randn(300, 1024))
    assert (step.method, step.warnings) == ("graph", [])


def test_a_penalty_without_a_finite_gradient_adds_nothing():
    def loss(model, x):
        return squares(model, x) + (model.weight - model.weight.detach()).square().sum().sqrt()

    step = private_step(nn.Linear(40, 40), loss, randn(4, 40))
    assert step.norms.isnan().all()
    assert not step.sum.any()


def test_a_costly_replay_is_named_with_its_line_and_cost():
    layer = parametrizations.weight_norm(nn.Linear(256, 256))
    step = private_step(layer, squares, randn(512, 256))
    (warning,) = step.warnings
    assert step.method == "graph"
    assert "times as long as plain training" in warning
    assert "WeightNormInterfaceBackward0 (at clipping_reference.py:" in warning
