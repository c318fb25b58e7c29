import collections
import copy
import math
import pickle
import warnings
from functools import partial
from pathlib import Path

import numpy
import pytest
import torch
from safetensors.torch import load_file
from torch.optim import lr_scheduler

import shoal
from shoal import _state
from toy import SIZE, Toy, plan

# With every record in every batch and no noise, a resumed run must match an unbroken one.
REPEATABLE = partial(plan, shoal.Poisson(SIZE, SIZE), noise_multiplier=0)
OPTIMIZERS = [
    partial(torch.optim.SGD, lr=0.1, momentum=0.9),
    partial(torch.optim.AdamW, amsgrad=True),
    *(getattr(torch.optim, name) for name in ("Adafactor", "Adagrad", "ASGD", "NAdam", "RMSprop")),
]
SCHEDULERS = [
    partial(lr_scheduler.MultiStepLR, milestones=[2, 4, 4]),
    partial(lr_scheduler.OneCycleLR, max_lr=0.1, total_steps=7),
    partial(lr_scheduler.LambdaLR, lr_lambda=lambda step: 0.5**step),
]


@pytest.mark.parametrize(
    ("optimizer", "schedule"),
    [(o, SCHEDULERS[0]) for o in OPTIMIZERS] + [(OPTIMIZERS[1], s) for s in SCHEDULERS[1:]],
)
def test_a_resumed_run_ends_as_an_unbroken_one(tmp_path, optimizer, schedule):
    def run(stop, resume, ledger):
        toy = Toy(optimizer)
        scheduler = schedule(toy.optimizer)
        with toy.engine(REPEATABLE(), ledger=ledger, physical_batch_size=None) as engine:
            if resume:
                scheduler.load_state_dict(engine.load(tmp_path / "checkpoint"))
            while engine.steps_taken < stop:
                engine.step(toy.loss)
                scheduler.step()
            engine.save(tmp_path / "checkpoint", extra=scheduler.state_dict())
        return toy.weights()

    run(3, False, tmp_path / "ledger")
    torch.testing.assert_close(run(6, True, tmp_path / "ledger"), run(6, False, None))
    assert shoal.report_ledger(tmp_path / "ledger").steps == 6


def test_extra_comes_back_with_its_types(tmp_path):
    shared = torch.arange(6.0).view(2, 3)
    extra = {
        "z": [None, True, -3, 2**100, 0.1, 1.0, math.inf, math.nan, 1j, "é\n", b"\xff"],
        "tensors": (shared, shared.T, torch.tensor(True), torch.ones(0, 2, dtype=torch.bfloat16)),
        "keys": {1: "int", "1": "str", (1, 2): {"$tensor": "not one"}},
        "containers": [collections.Counter([2, 2]), collections.OrderedDict(b=1, a=2), {3}],
        "numpy": [numpy.random.RandomState(0).get_state(), numpy.float64(2), numpy.eye(2)[::-1]],
        "others": [torch.Size([2]), torch.half, torch.device("cpu"), Path("a/b")],
        "a": collections.deque([1], maxlen=3),
    }
    Toy().engine().save(tmp_path / "checkpoint", extra)
    loaded = Toy().engine().load(tmp_path / "checkpoint", assume_no_lost_steps=True)
    assert repr(loaded) == repr(extra)


def test_what_would_need_pickle_is_refused_by_its_place(tmp_path):
    engine = Toy().engine()
    for value in (len, shoal.Key(), torch.nn.Tanh(), numpy.array([None])):
        with pytest.raises(TypeError, match=r"extra\['run'\]\[1\] is a"):
            engine.save(tmp_path / "checkpoint", {"run": [0, value]})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("text", ['{"$tensor": "0"}', '{"$dtype": "load"}', '{"$set": 1}', "{"])
def test_damaged_values_are_a_file_error(text):
    with pytest.raises(shoal.FileError):
        _state.decode([], text)


def test_lost_steps_stay_charged_and_the_loader_follows(tmp_path):
    toy = Toy()
    with toy.engine(ledger=tmp_path / "ledger") as engine:
        engine.step(toy.loss)
        engine.save(tmp_path / "checkpoint")
        engine.step(toy.loss)
    with pytest.raises(shoal.PrivacyError, match="assume_no_lost_steps"):
        toy.engine().load(tmp_path / "checkpoint")

    engine = toy.engine(ledger=tmp_path / "ledger")
    steps = engine.steps(toy.batch_loss, toy.dataset)
    assert engine.load(tmp_path / "checkpoint") is None
    assert [result.step for result in steps] == [3, 4, 5, 6]
    assert engine.report().epsilon == engine.plan.epsilon


def test_another_optimizer_is_refused_and_nothing_changes(tmp_path):
    saved, toy = Toy(torch.optim.Adam), Toy()
    engine = saved.engine()
    engine.step(saved.loss)
    engine.save(tmp_path / "checkpoint")
    with pytest.raises(shoal.PrivacyError, match=r"Adam.*SGD"):
        toy.engine().load(tmp_path / "checkpoint", assume_no_lost_steps=True)
    assert torch.equal(toy.weights(), Toy().weights())


def test_the_weights_can_be_read_without_shoal(tmp_path):
    toy = Toy()
    toy.model.register_buffer("kept", torch.ones(1))
    toy.model.register_buffer("cache", torch.ones(1), persistent=False)
    toy.model[0].requires_grad_(False)
    engine = toy.engine()
    engine.step(toy.loss)
    engine.save(tmp_path / "all")
    engine.save(tmp_path / "trainable", trainable_only=True)

    def weights(name):
        return {k: v for k, v in load_file(tmp_path / name).items() if not k.startswith("shoal")}

    torch.testing.assert_close(weights("all"), dict(toy.model.state_dict()))
    assert {"2.weight", "0.weight"} & set(weights("trainable")) == {"2.weight"}


def test_unusable_paths_are_file_errors(tmp_path):
    engine = Toy().engine()
    with pytest.raises(shoal.FileError, match="nowhere"):
        engine.save(tmp_path / "nowhere" / "checkpoint")
    with pytest.raises(OSError, match="missing"):
        engine.load(tmp_path / "missing\udcff", assume_no_lost_steps=True)


def resume_on_two_ranks(directory):
    toy = Toy(torch.optim.Adam)
    with toy.engine(REPEATABLE(), ledger=directory / "ledger") as engine:
        extra = engine.load(directory / "checkpoint")
        list(engine.steps(toy.loss))
    return extra, toy.weights()


def test_a_run_resumes_on_another_world_size(tmp_path, two_ranks):
    toy = Toy(torch.optim.Adam)
    with toy.engine(REPEATABLE(), ledger=tmp_path / "ledger") as engine:
        engine.step(toy.loss)
        engine.save(tmp_path / "checkpoint", {1: torch.ones(2)})
    expected = ({1: torch.ones(2)}, Toy(torch.optim.Adam).trained(REPEATABLE()))
    torch.testing.assert_close(two_ranks(resume_on_two_ranks, tmp_path), [expected] * 2)


def test_lost_steps_give_a_warning_and_add_up(tmp_path):
    toy = Toy()
    for lost in (0, 1, 2):
        with toy.engine(ledger=tmp_path / "ledger") as engine:
            with warnings.catch_warnings(record=True, action="always") as caught:
                engine.start_or_resume(tmp_path / "checkpoint")
            assert any("lost to the model" in str(one.message) for one in caught) == (lost > 0)
            assert engine.report().lost_steps == lost
            engine.step(toy.loss)
            engine.save(tmp_path / "checkpoint")
            engine.step(toy.loss)
    assert shoal.report_ledger(tmp_path / "ledger").total_epsilon is None


def test_a_link_to_a_missing_checkpoint_starts_no_new_run(tmp_path):
    (tmp_path / "checkpoint").symlink_to(tmp_path / "unmounted" / "checkpoint")
    with pytest.raises(shoal.FileError):
        Toy().engine().start_or_resume(tmp_path / "checkpoint")


def test_a_run_keeps_the_noise_that_another_processor_calibrated(tmp_path):
    there, here = plan(noise_multiplier=math.e), plan(noise_multiplier=math.e * (1 + 1e-10))
    with Toy().engine(there, ledger=tmp_path / "ledger") as engine:
        engine.save(tmp_path / "checkpoint")
    with Toy().engine(here, ledger=tmp_path / "ledger") as engine:
        engine.load(tmp_path / "checkpoint")
        assert engine.plan.noise_multiplier == engine.report().noise_multiplier == math.e
    other = Toy().engine(plan(noise_multiplier=math.e * 1.001), ledger=tmp_path / "ledger")
    with pytest.raises(shoal.PrivacyError, match="noise_multiplier"):
        other.load(tmp_path / "checkpoint")


def train_with_noise_that_differs_in_rounding():
    toy = Toy()
    rank = torch.distributed.get_rank()
    engine = toy.engine(plan(noise_multiplier=math.e * (1 + 1e-10 * rank)))
    engine.step(toy.loss)
    return engine.plan.noise_multiplier


def test_all_ranks_take_the_noise_of_the_first(two_ranks):
    assert two_ranks(train_with_noise_that_differs_in_rounding) == [math.e] * 2


def test_half_an_update_is_not_saved(tmp_path):
    def fail(*_):
        raise MemoryError

    toy = Toy()
    engine = toy.engine(ledger=tmp_path / "ledger")
    engine.save(tmp_path / "checkpoint")
    saved = (tmp_path / "checkpoint").read_bytes()
    with toy.optimizer.register_step_post_hook(fail), pytest.raises(MemoryError):
        engine.step(toy.loss)
    with pytest.raises(shoal.PrivacyError, match="cut short"):
        engine.save(tmp_path / "checkpoint")
    assert (tmp_path / "checkpoint").read_bytes() == saved
    engine.load(tmp_path / "checkpoint")
    engine.save(tmp_path / "checkpoint")


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickle.dumps])
def test_an_engine_is_saved_and_not_copied(duplicate):
    with pytest.raises(TypeError, match=r"engine\.save"):
        duplicate(Toy().engine())


def test_settings_and_results_can_be_pickled():
    toy = Toy()
    private_loss = shoal.PrivateLoss(upper=3, budget_share=0.2)
    engine = toy.engine(private_loss=private_loss)
    result = engine.step(toy.loss)
    values = [
        private_loss,
        shoal.AdaptiveClipping(target_quantile=0.7, rate=0.1, budget_share=0.3),
        engine.check(toy.loss),
        result.unprotected,
        shoal.check_replicas(toy.model),
    ]
    for value in values:
        for twin in (pickle.loads(pickle.dumps(value)), copy.deepcopy(value)):
            for name in (name for name in dir(value) if not name.startswith("_")):
                assert repr(getattr(twin, name)) == repr(getattr(value, name))
    assert copy.copy(result).loss == result.loss
