import pytest
import torch

import shoal
from toy import Toy


def by_hand(engine, loss_fn):
    with engine.begin_step() as step:
        for indices in step:
            step.answer(loss_fn(indices))
        step.release()


def in_a_loop(engine, loss_fn):
    next(engine.steps(loss_fn, range(engine.plan.sampling.dataset_size)))


def notes_of(raised):
    return " ".join(getattr(raised.value, "__notes__", []))


every_way_to_call = pytest.mark.parametrize(
    "run", [shoal.Engine.step, shoal.Engine.check, by_hand, in_a_loop]
)


@every_way_to_call
def test_an_array_that_loses_its_axis_is_explained(run):
    toy = Toy()
    array = toy.x.numpy()
    with pytest.raises(IndexError) as raised:
        run(toy.engine(), lambda idx: toy.model(torch.from_numpy(array[idx])).sum(1))
    assert "on one example" in notes_of(raised)
    assert "array[indices.numpy()]" in notes_of(raised)


@every_way_to_call
def test_an_error_from_constant_draws_is_explained(run):
    toy = Toy()

    def loss(indices):
        first, second = torch.rand(2).tolist()
        return toy.loss(indices) * (1 / (first - second))

    with pytest.raises(ZeroDivisionError) as raised:
        run(toy.engine(), loss)
    assert "held constant" in notes_of(raised)
    assert "one example" not in notes_of(raised)


@every_way_to_call
def test_an_error_outside_a_check_has_no_note(run):
    toy = Toy()
    engine = toy.engine()
    with pytest.raises(KeyError) as raised:
        run(engine, lambda idx: toy.loss(idx) if engine.checking else {}["missing"])
    assert notes_of(raised) == ""


def test_an_error_in_a_checks_backward_pass_is_explained():
    toy = Toy()
    toy.model[0].register_full_backward_pre_hook(lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError) as raised:
        toy.engine().step(toy.loss)
    assert "engine.checking" in notes_of(raised)


def test_an_error_that_is_raised_again_has_its_note_once():
    class Failure(Exception):
        pass

    engine, failure = Toy().engine(), Failure()

    def loss(indices):
        raise failure

    for _ in range(2):
        with pytest.raises(Failure):
            engine.step(loss)
    assert len(failure.__notes__) == 1
