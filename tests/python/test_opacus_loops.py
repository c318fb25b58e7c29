"""What people put in a loop of their own works under shoal.opacus, or is refused with a remedy."""

import itertools

import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler

import shoal
from opacus_script import Script
from toy import SIZE, Toy, plan, seeded

SCHEDULERS = {
    "exponential": lambda optimizer: lr_scheduler.ExponentialLR(optimizer, 0.7),
    "one cycle": lambda optimizer: lr_scheduler.OneCycleLR(optimizer, 0.5, total_steps=8),
    "sequential": lambda optimizer: lr_scheduler.SequentialLR(
        optimizer, [lr_scheduler.LinearLR(optimizer), lr_scheduler.StepLR(optimizer, 2)], [3]
    ),
}


def trained_by_engine(make_scheduler=None):
    toy = Toy()
    scheduler = make_scheduler and make_scheduler(toy.optimizer)
    for _ in toy.engine(plan(shoal.Poisson(SIZE, 10), steps=8)).steps(toy.loss):
        if scheduler:
            scheduler.step()
    return toy.weights()


def assert_close(found, expected):
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


@pytest.mark.filterwarnings("error:.*lr_scheduler.step")
@pytest.mark.parametrize("on_original", [False, True])
@pytest.mark.parametrize("name", SCHEDULERS)
def test_a_scheduler_advances_once_for_each_real_step(name, on_original):
    script = Script(key=seeded())
    scheduler = SCHEDULERS[name](script.toy.optimizer if on_original else script.optimizer)
    with script.in_pieces(3) as loader:
        for batch in itertools.chain(loader, loader):
            script.step(batch)
            scheduler.step()
    assert scheduler.last_epoch == 8
    assert_close(script.toy.weights(), trained_by_engine(SCHEDULERS[name]))


def test_a_learning_rate_that_counts_iterations_is_refused_before_any_update():
    script = Script(key=seeded())
    with pytest.raises(shoal.PrivacyError, match="_check_skip_next_step"):
        for number, batch in enumerate(script.loader):
            script.optimizer.param_groups[0]["lr"] = 1 / (number + 1)
            script.step(batch)
    assert torch.equal(script.toy.weights(), Toy().weights())


def test_one_that_counts_real_steps_works_also_if_it_asks_early():
    script, steps = Script(key=seeded()), 0
    with script.in_pieces(3) as loader:
        for batch in itertools.chain(loader, loader):
            script.optimizer.param_groups[0]["lr"] = 0.5 * 0.7**steps
            steps += not script.optimizer._check_skip_next_step(pop_next=False)
            script.step(batch)
    assert_close(script.toy.weights(), trained_by_engine(SCHEDULERS["exponential"]))


def test_metrics_evaluation_and_break_change_nothing():
    script, total, correct = Script(key=seeded()), 0, 0
    next(iter(script.loader))
    for batch in script.loader:
        script.step(batch)
        break
    for _ in range(2):
        for x, y in script.loader:
            script.model.train()
            output = script.model(x)
            loss = script.criterion(output, y)
            total += loss.detach()
            correct += (output.argmax(1).numpy() == y.numpy()).sum()
            loss.backward()
            script.optimizer.step()
            script.optimizer.zero_grad()
            with torch.no_grad():
                script.model.eval()(script.toy.x).mean().item()
    assert total > 0 < correct
    assert_close(script.toy.weights(), trained_by_engine())


def test_stopping_after_a_number_of_iterations_gives_a_warning():
    script = Script(key=seeded())
    with (
        pytest.warns(shoal.PrivacyWarning, match="middle of a step"),
        script.in_pieces(1) as loader,
    ):
        for batch in itertools.islice(loader, 18):
            script.step(batch)


def test_a_pass_that_only_reads_sees_every_record_and_spends_nothing():
    script = Script()
    with torch.no_grad():
        assert sum(len(x) for x, _ in script.loader) == SIZE
    script.model.eval()
    assert len(torch.cat([x for x, _ in script.loader]).unique(dim=0)) == SIZE
    assert script.privacy.get_epsilon(1e-5) == 0


def test_an_error_in_the_loop_leaves_the_process_as_it_was():
    script = Script(key=seeded())
    with pytest.raises(ZeroDivisionError):
        for _ in script.loader:
            raise ZeroDivisionError
    assert not torch.overrides.has_torch_function([torch.ones(1)])
    assert len(torch.rand(9).unique()) == 9
    assert_close(script.train(2), trained_by_engine())


def scaled(script, x, y):
    torch.GradScaler("cpu").scale(script.criterion(script.model(x), y)).backward()


def twice(script, x, y):
    for _ in range(2):
        script.criterion(script.model(x), y).backward()


def accumulated(script, x, y):
    script.criterion(script.model(x), y).backward()


def saved_in_a_step(script, x, y):
    script.privacy.save_checkpoint(path="unused", module=script.model)


@pytest.mark.parametrize(
    ("body", "match"),
    [
        (scaled, "bfloat16"),
        (twice, "Add the losses up"),
        (accumulated, "BatchMemoryManager"),
        (saved_in_a_step, "between epochs"),
        (lambda script, x, y: None, "every batch is used"),
        (lambda script, x, y: script.optimizer.step(), "after loss.backward"),
        (lambda script, x, y: script.model(x).backward(torch.ones(len(x), 2)), "one number"),
    ],
)
def test_a_loop_that_cannot_be_private_is_refused(body, match):
    script = Script(key=seeded())
    with pytest.raises(shoal.PrivacyError, match=match):
        for x, y in script.loader:
            body(script, x, y)
    assert torch.equal(script.toy.weights(), Toy().weights())


def test_a_scaler_that_is_off_and_a_closure_work():
    script, scaler = Script(key=seeded()), torch.GradScaler("cpu", enabled=False)
    for x, y in script.loader:
        scaler.scale(script.criterion(script.model(x), y)).backward()
        scaler.step(script.optimizer)
    for x, y in script.loader:
        script.optimizer.step(lambda x=x, y=y: script.criterion(script.model(x), y).backward())
    assert_close(script.toy.weights(), trained_by_engine())


@pytest.mark.parametrize("options", [{"weight": torch.tensor([0.01, 30.0])}, {"ignore_index": 0}])
def test_a_divisor_that_depends_on_the_batch_keeps_the_bound(options):
    def update(label):
        toy = Toy(lambda parameters: torch.optim.SGD(parameters, lr=SIZE))
        toy.y[0] = label
        settings = {"noise_multiplier": 0.0, "criterion": nn.CrossEntropyLoss(**options)}
        script = Script(toy=toy, batch_size=SIZE, **settings)
        with pytest.warns(shoal.PrivacyWarning, match="its own count"):
            return script.train()

    assert 0 < (update(0) - update(1)).norm() <= 2 * 0.5
