"""What users do to a model after they have made its engine."""

import copy
import json
import warnings

import pytest
import torch
from torch import nn

import shoal
from clipping_reference import (
    clip_and_sum,
    full_batch_engine,
    loop_gradients,
    relative_error,
    squares,
    take_step,
)
from toy import Toy, plan


@pytest.mark.parametrize("method", ["graph", "one_at_a_time"])
def test_freezing_and_unfreezing_between_steps_equals_the_loop(method):
    toy = Toy()
    model, data = toy.model, toy.x[:6]
    model[0].requires_grad_(False)
    engine = full_batch_engine(model, 6, steps=4, clip_norm=0.3, clipping_method=method)
    for first, last in [(False, True), (True, True), (True, False), (False, True)]:
        model[0].requires_grad_(first), model[2].requires_grad_(last)
        expected = clip_and_sum(loop_gradients(model, squares, data), 0.3)
        assert relative_error(take_step(engine, model, squares, data).sum, expected) < 1e-5
        assert [model[i].weight.grad is not None for i in (0, 2)] == [first, last]


def test_an_unfrozen_layer_gets_the_noise_of_the_new_bound():
    model = nn.Sequential(nn.Linear(100, 100), nn.Linear(100, 100))
    model[0].requires_grad_(False)
    bounds = {"clip_norm": {"0": 4.0, "1": 3.0}, "clipping": "per_layer"}
    engine = full_batch_engine(model, 2, steps=2, noise=1.0, **bounds)
    for deviation in (3.0, 5.0):
        step = take_step(engine, model, lambda m, x: 0 * squares(m, x), torch.ones(2, 100))
        assert step.sum.std() == pytest.approx(deviation, rel=0.04)
        model.requires_grad_(True)


def test_an_adaptive_bound_survives_freezing():
    toy = Toy()
    engine = toy.engine(clipping="adaptive", clip_norm=1e-3)
    for _ in range(4):
        engine.step(toy.loss)
    reached = engine.clip_norm
    toy.model[0].requires_grad_(False)
    engine.check(toy.loss)
    assert engine.clip_norm == reached != 1e-3


def test_freezing_by_the_loss_function_is_refused_until_it_is_undone():
    toy = Toy()
    engine = toy.engine()

    def loss(indices):
        toy.model[0].bias.requires_grad_(False)
        return toy.loss(indices)

    engine.step(loss)
    for _ in range(2):
        with pytest.raises(shoal.PrivacyError, match=r"'0\.bias' was frozen by the loss function"):
            engine.step(toy.loss)
    toy.model[0].bias.requires_grad_(True)
    assert engine.step(toy.loss).step == 2


def test_a_small_checkpoint_keeps_what_was_trained_and_then_frozen(tmp_path):
    toy = Toy()
    with toy.engine(ledger=tmp_path / "ledger") as engine:
        engine.step(toy.loss)
        toy.model[0].requires_grad_(False)
        engine.save(tmp_path / "checkpoint", trainable_only=True)
    for _ in range(2):
        resumed = Toy()
        resumed.model[0].requires_grad_(False)
        with resumed.engine(ledger=tmp_path / "ledger") as engine:
            engine.load(tmp_path / "checkpoint")
            engine.save(tmp_path / "checkpoint", trainable_only=True)
        assert torch.equal(resumed.weights(), toy.weights())


def freeze_another_layer_on_each_rank():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
    engine = full_batch_engine(model, 8)
    model[engine.rank].requires_grad_(False)
    with pytest.raises(shoal.PrivacyError, match="which of its parameters are frozen"):
        take_step(engine, model, squares, torch.ones(8, 4))
    return engine.steps_taken


def test_ranks_must_freeze_alike(two_ranks):
    assert two_ranks(freeze_another_layer_on_each_rank) == [0, 0]


@pytest.mark.parametrize(
    ("change", "name"),
    [
        (lambda m: m.load_state_dict(copy.deepcopy(m.state_dict()), assign=True), "0.weight"),
        (lambda m: m.__setitem__(2, nn.Linear(7, 2)), "2.weight"),
        (lambda m: m.append(nn.Sequential(nn.Linear(2, 2))), "3.0.weight"),
    ],
)
def test_parameters_that_the_engine_does_not_hold_are_refused_by_name(change, name):
    toy = Toy()
    engine = toy.engine()
    engine.step(toy.loss)
    spent = engine.report().epsilon
    change(toy.model)
    with pytest.raises(shoal.PrivacyError, match=f"'{name}' and . more came into the model"):
        engine.step(toy.loss)
    assert engine.report().epsilon == spent


@pytest.mark.parametrize(
    "change",
    [
        lambda m: m.load_state_dict(copy.deepcopy(m.state_dict())),
        lambda m: m.__setitem__(1, nn.ReLU()),
        lambda m: m.append(nn.Linear(2, 2).requires_grad_(False)),
    ],
)
def test_changes_that_leave_the_trained_parameters_in_place_pass(change):
    toy = Toy()
    engine = toy.engine()
    change(toy.model)
    assert len(list(engine.steps(toy.loss))) == 6


@pytest.mark.parametrize("method", ["graph", "one_at_a_time"])
def test_losses_of_a_copy_are_refused(method):
    toy = Toy()
    engine = toy.engine(clipping_method=method)
    original, toy.model = toy.model, copy.deepcopy(toy.model)
    with pytest.raises(shoal.PrivacyError, match=r"such as '0\.weight'.*not a copy"):
        engine.step(toy.loss)
    assert engine.report().epsilon == 0
    teacher, toy.model = toy.model, original
    engine.step(lambda idx: (original(toy.x[idx]) - teacher(toy.x[idx])).square().sum(1))


def test_scaled_losses_are_refused_unless_the_scaler_is_off():
    toy = Toy()
    engine = toy.engine()
    with pytest.raises(shoal.PrivacyError, match=r"GradScaler.*bfloat16"):
        engine.step(lambda idx: torch.GradScaler("cpu").scale(toy.loss(idx)))
    engine.step(lambda idx: torch.GradScaler("cpu", enabled=False).scale(toy.loss(idx)))
    assert engine.step(lambda idx: toy.loss(idx) * torch.tensor(65536.0)).step == 2


def plain_update(toy, optimizer=None, set_to_none=True):
    optimizer = optimizer or toy.optimizer
    optimizer.zero_grad(set_to_none)
    toy.loss(torch.arange(8)).mean().backward()
    optimizer.step()
    optimizer.zero_grad()


def mentions_outside_updates(report):
    return any("trained between the steps" in warning for warning in report.warnings)


@pytest.mark.parametrize(
    "update",
    [
        plain_update,
        lambda toy: plain_update(toy, set_to_none=False),
        lambda toy: plain_update(toy, torch.optim.Adam(toy.model[2].parameters())),
    ],
)
def test_an_update_outside_the_engine_warns_at_once_and_stays_on_record(update, tmp_path):
    toy, ledger = Toy(), tmp_path / "ledger"
    with toy.engine(ledger=ledger) as engine:
        engine.step(toy.loss)
        with pytest.warns(shoal.PrivacyWarning, match="outside the engine.*public_updates"):
            update(toy)
        assert mentions_outside_updates(shoal.report_ledger(ledger))
        engine.step(toy.loss)
        engine.save(tmp_path / "checkpoint")
    assert json.loads(engine.report().to_json())["epsilon"] == engine.plan.report(2).epsilon
    with Toy().engine() as resumed:
        resumed.load(tmp_path / "checkpoint", assume_no_lost_steps=True)
        assert mentions_outside_updates(resumed.report())


def test_updates_that_epsilon_covers_give_no_warning():
    toy = Toy()
    own, hosted = toy.engine(), shoal.Engine(toy.model, None, plan(), clip_norm=1)
    with warnings.catch_warnings():
        warnings.simplefilter("error", shoal.PrivacyWarning)
        for _ in range(2):
            own.step(toy.loss)
            toy.optimizer.zero_grad(set_to_none=False)
            toy.optimizer.step()
            own.step(toy.loss)
            with own.public_updates(), hosted.public_updates():
                plain_update(toy)
            hosted.step(toy.loss)
            nn.utils.clip_grad_norm_(toy.model.parameters(), 0.1)
            toy.optimizer.step()
            plain_update(Toy())
    assert not mentions_outside_updates(own.report())
    assert not mentions_outside_updates(hosted.report())


def update_outside_on_rank_one(ledger):
    toy = Toy(lambda parameters: torch.optim.SGD(parameters, lr=0))
    with toy.engine(ledger=ledger) as engine:
        if engine.rank == 1:
            plain_update(toy)
        engine.step(toy.loss)
    return mentions_outside_updates(engine.report())


def test_any_rank_brings_outside_updates_into_the_ledger(two_ranks, tmp_path):
    assert two_ranks(update_outside_on_rank_one, tmp_path / "ledger") == [True, True]
    assert mentions_outside_updates(shoal.report_ledger(tmp_path / "ledger"))
