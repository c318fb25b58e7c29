import math

import pytest
import torch

import shoal
from toy import SIZE, Toy, plan

KINDS = ["flat", "per_layer", "automatic", "adaptive"]
EXACT = {"noise_multiplier": 0}


def engine_of(toy, run, upper=0.7, share=0.2, **options):
    return toy.engine(
        run, private_loss=shoal.PrivateLoss(upper=upper, budget_share=share), **options
    )


@pytest.mark.parametrize("method", ["graph", "one_at_a_time"])
@pytest.mark.parametrize("kind", KINDS)
def test_without_noise_it_is_the_clamped_sum_over_the_plans_batch_size(kind, method):
    toy, without = Toy(), Toy()
    run = plan(shoal.Poisson(SIZE, 10), **EXACT)
    engine = engine_of(toy, run, upper=0.2, clipping=kind, clipping_method=method)
    for _ in range(run.steps):
        losses = toy.loss(torch.arange(SIZE)).detach().double() - 0.6
        result = engine.step(lambda idx: toy.loss(idx) - 0.6)
        expected = losses[result.unprotected.indices].clamp(0, 0.2).sum() / 10
        assert result.loss == pytest.approx(expected.item(), abs=1e-6)
    torch.testing.assert_close(toy.weights(), without.trained(run, clipping=kind))


@pytest.mark.parametrize("odd", [math.nan, math.inf, -math.inf, 1e30])
def test_a_loss_that_is_not_finite_counts_as_the_bound(odd):
    toy = Toy()
    added = torch.zeros(SIZE).index_fill(0, torch.tensor([3]), odd)
    expected = toy.loss(torch.arange(SIZE)).detach().index_fill(0, torch.tensor([3]), 5).mean()
    engine = engine_of(toy, plan(shoal.Poisson(SIZE, SIZE), **EXACT), upper=5)
    assert engine.step(lambda idx: toy.loss(idx) + added[idx]).loss == pytest.approx(
        expected.item()
    )


@pytest.mark.parametrize("kind", KINDS)
def test_the_noise_on_the_loss_and_on_the_gradient_shares_one_budget(kind):
    """1/σ² is the sum over the released parts of (what one record can add / the noise)²."""
    sigma, upper, share, steps = 2.0, 3.0, 0.3, 1000
    vote_share = 0.4 if kind == "adaptive" else 0
    weight = torch.zeros(50, requires_grad=True)
    engine = shoal.Engine(
        [("weight", weight)],
        None,
        plan(shoal.Poisson(1, 1), steps=steps, noise_multiplier=sigma),
        clip_norm=0.5,
        clipping=kind,
        adaptive=shoal.AdaptiveClipping(budget_share=0.4, rate=0.01),
        private_loss=shoal.PrivateLoss(upper=upper, budget_share=share),
        key=shoal.Key.insecure_from_seed(1),
    )
    losses, gradients = [], []
    for _ in range(steps):
        bound = engine.clip_norm
        losses.append(engine.step(lambda idx: (0 * weight.sum() + 1).expand(1)).loss)
        gradients.append(weight.grad / bound)
    spread, mean = torch.std_mean(torch.tensor(losses))
    assert spread == pytest.approx(sigma * upper / math.sqrt(share), rel=0.07)
    assert abs(mean - 1) < 4 * spread / math.sqrt(steps)
    expected = sigma / math.sqrt(1 - share - vote_share)
    assert torch.stack(gradients).std() == pytest.approx(expected, rel=0.01)


def losses_of_a_run():
    toy = Toy()
    return [result.loss for result in engine_of(toy, plan()).steps(toy.loss)]


def test_two_ranks_release_the_loss_of_one(two_ranks):
    first, second = two_ranks(losses_of_a_run)
    assert first == second == pytest.approx(losses_of_a_run(), abs=1e-4)


def test_a_loss_whose_value_mixes_outside_torch_goes_one_at_a_time():
    def losses(idx):
        own = toy.loss(idx)
        return own + own.detach().numpy().sum()  # The gradients do not show it.

    toy = Toy()
    assert toy.engine().check(losses).clipping_method == "graph"
    engine = engine_of(toy, plan(shoal.Poisson(SIZE, SIZE), **EXACT), upper=100)
    expected = 2 * toy.loss(torch.arange(SIZE)).mean().item()
    with pytest.warns(shoal.PrivacyWarning, match="private_loss"):
        assert engine.step(losses).loss == pytest.approx(expected)


def test_there_is_no_loss_unless_it_is_paid_for():
    toy = Toy()
    assert toy.engine().step(toy.loss).loss is None


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"upper": 0}, "upper"),
        ({"upper": math.inf}, "upper"),
        ({"upper": math.nan}, "upper"),
        ({"share": 0}, "budget_share"),
        ({"share": 1}, "budget_share"),
        ({"share": 0.96, "clipping": "adaptive"}, "leave some for the gradient"),
    ],
)
def test_bad_settings_are_named(settings, named):
    with pytest.raises(ValueError, match=named):
        engine_of(Toy(), plan(), **settings)
