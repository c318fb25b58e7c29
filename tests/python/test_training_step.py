"""A loop that takes a step's calls one by one."""

import threading

import pytest
import torch
from torch import nn

import shoal
from toy import SIZE, Toy, plan


def step_by_hand(engine, loss_fn):
    with engine.begin_step() as step:
        for indices in step:
            step.answer(loss_fn(indices))
        return step.release()


@pytest.mark.parametrize("method", ["auto", "one_at_a_time"])
@pytest.mark.parametrize("clipping", ["flat", "adaptive"])
def test_it_is_bit_identical_to_engine_step_and_starts_no_thread(method, clipping):
    threads = threading.active_count()

    def train(take_step):
        toy, calls = Toy(torch.optim.Adam), []
        toy.model.insert(1, nn.Dropout(0.3))
        engine = toy.engine(plan(shoal.Poisson(SIZE, 7)), clipping_method=method, clipping=clipping)

        def loss_fn(indices):
            assert threading.active_count() == threads
            calls.append((indices.tolist(), engine.checking))
            return toy.loss(indices)

        norms = [take_step(engine, loss_fn).unprotected.norms.tolist() for _ in range(6)]
        return calls, norms, toy.weights().tolist()

    by_hand = train(step_by_hand)
    assert by_hand == train(shoal.Engine.step)
    assert {checking for _, checking in by_hand[0]} == {False, True}


def test_code_between_calls_draws_real_random_numbers():
    toy = Toy()
    engine = toy.engine()
    with engine.begin_step() as step:
        for indices in step:
            assert (torch.rand(8).std() == 0) == engine.checking
            step.answer(toy.loss(indices))
            assert torch.rand(8).std() > 0


def test_leaving_the_block_early_releases_nothing_and_wipes_the_buffers():
    toy = Toy()
    toy.model.register_buffer("seen", torch.zeros(5))
    engine = toy.engine(plan(steps=1))
    with engine.begin_step() as step:
        toy.model.seen += toy.x[step.next_call()].sum(0)
    assert engine.steps_taken == 0
    assert not toy.model.seen.any()
    with pytest.raises(RuntimeError, match="released or abandoned"):
        step.release()
    step_by_hand(engine, toy.loss)
    assert torch.equal(toy.weights(), Toy().trained(plan(steps=1)))


def test_mixing_is_refused_and_ends_the_step():
    toy = Toy()
    engine = toy.engine()
    with pytest.raises(shoal.PrivacyError, match="mixes examples"):
        step_by_hand(engine, lambda i: toy.batch_loss((toy.x[i] - toy.x[i].mean(0), toy.y[i])))
    assert engine.steps_taken == 0


def test_an_open_step_keeps_others_out_until_the_engine_closes(tmp_path):
    toy = Toy()
    with toy.engine(ledger=tmp_path / "ledger") as engine:
        step = engine.begin_step()
        step.next_call()
        with pytest.raises(RuntimeError, match="in progress"):
            engine.save(tmp_path / "checkpoint")
    assert torch.rand(8).std() > 0
    with pytest.raises(RuntimeError, match="released or abandoned"):
        step.next_call()
