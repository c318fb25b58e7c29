import gc
import math
import os
import random
import signal
import threading
import weakref

import numpy
import pytest
import torch
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef

import shoal
from toy import SIZE, Toy, plan, seeded


def example_gradients(toy, indices):
    parameters = list(toy.model.parameters())
    gradients = (torch.autograd.grad(toy.loss(index[None]).sum(), parameters) for index in indices)
    return torch.stack([nn.utils.parameters_to_vector(parts) for parts in gradients]).double()


@pytest.mark.parametrize("method", ["graph", "one_at_a_time"])
def test_without_noise_a_step_is_the_clipped_mean(method):
    toy, reference = Toy(), Toy()
    engine = toy.engine(plan(noise_multiplier=0), clipping_method=method)
    result = engine.step(toy.loss)

    seen = result.unprotected
    gradients = example_gradients(reference, seen.indices)
    norms = gradients.norm(dim=1)
    update = (gradients * (0.5 / norms).clamp(max=1)[:, None]).sum(0) / 10
    torch.testing.assert_close(toy.weights(), reference.weights() - 0.5 * update.float())
    torch.testing.assert_close(seen.norms.double(), norms, rtol=1e-5, atol=0)
    assert seen.loss == pytest.approx(reference.loss(seen.indices).mean().item())
    assert (result.step, seen.batch_size, seen.local_batch_size) == (1, 10, 10)
    assert (engine.clipping_method, engine.report().epsilon) == (method, math.inf)


def test_a_run_spends_its_plan_and_no_more():
    toy = Toy()
    engine = toy.engine(key=None)
    while not engine.done:
        engine.step(toy.loss)
    with pytest.raises(shoal.PrivacyError):
        engine.step(toy.loss)
    report = engine.report()
    assert (report.steps, report.epsilon, report.secure) == (6, engine.plan.epsilon, True)


def test_per_layer_bounds_come_as_a_dict():
    toy = Toy(lambda parameters: None)
    bounds = {"0": 0.003, "2": 0.004}
    run = plan(shoal.FixedSize(SIZE, 1), noise_multiplier=0)
    engine = toy.engine(run, clipping="per_layer", clip_norm=bounds)
    engine.step(toy.loss)
    assert engine.clip_norm == pytest.approx(0.005)
    for name, bound in bounds.items():
        gradients = [parameter.grad for parameter in toy.model.get_submodule(name).parameters()]
        assert nn.utils.get_total_norm(gradients).item() == pytest.approx(bound, rel=1e-4)


def test_adaptive_clipping_takes_its_settings():
    toy = Toy()
    adaptive = shoal.AdaptiveClipping(target_quantile=0.75, rate=2)
    engine = toy.engine(
        plan(noise_multiplier=0), clipping="adaptive", clip_norm=100, adaptive=adaptive
    )
    engine.step(toy.loss)
    assert engine.clip_norm == pytest.approx(100 * math.exp(-2 * 0.25), rel=1e-4)


def test_with_no_optimizer_the_gradient_is_left_for_the_caller():
    toy = Toy()
    engine = shoal.Engine(
        dict(toy.model.named_parameters()), None, plan(), clip_norm=0.5, key=seeded()
    )
    for _ in engine.steps(toy.loss):
        toy.optimizer.step()
        toy.optimizer.zero_grad(set_to_none=False)
    torch.testing.assert_close(toy.weights(), Toy().trained())


@pytest.mark.filterwarnings("error::UserWarning:torch")
def test_a_scheduler_counts_logical_steps():
    toy = Toy(lambda parameters: torch.optim.AdamW(parameters, lr=0.1))
    engine = toy.engine()
    scheduler = torch.optim.lr_scheduler.LambdaLR(toy.optimizer, lambda step: float(step < 2))
    moved = []
    while not engine.done:
        before = toy.weights()
        engine.step(toy.loss)
        scheduler.step()
        moved.append(not torch.equal(toy.weights(), before))
    assert moved == [True, True, False, False, False, False]


class MineError(Exception):
    pass


@pytest.mark.parametrize("in_backward", [False, True])
def test_the_users_exception_passes_through_and_the_draw_is_retried(in_backward):
    toy = Toy()
    engine, error = toy.engine(), MineError("mine")

    def fail(_):
        raise error

    def fail_in_backward(indices):
        losses = toy.loss(indices)
        losses.register_hook(fail)
        return losses * 1

    with pytest.raises(MineError) as caught:
        engine.step(fail_in_backward if in_backward else fail)
    assert caught.value is error
    assert caught.traceback[-1].name == "fail"
    assert (engine.steps_taken, engine.checking) == (0, False)
    list(engine.steps(toy.loss))
    assert torch.equal(toy.weights(), Toy().trained())


def test_ctrl_c_in_the_loss_function_stops_before_the_step():
    toy = Toy()
    engine, before = toy.engine(), toy.weights()
    with pytest.raises(KeyboardInterrupt):
        engine.step(lambda indices: signal.raise_signal(signal.SIGINT) or toy.loss(indices))
    assert engine.steps_taken == 0
    assert torch.equal(toy.weights(), before)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_ctrl_c_after_the_release_lets_the_update_finish():
    toy = Toy()
    engine = toy.engine(plan(steps=1))
    toy.optimizer.register_step_pre_hook(lambda *_: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        engine.step(toy.loss)
    assert torch.equal(toy.weights(), Toy().trained(plan(steps=1)))


def test_a_signal_handler_can_request_a_stop():
    toy = Toy()
    engine = toy.engine()
    previous = signal.signal(signal.SIGTERM, lambda *_: engine.request_stop())
    try:
        for result in engine.steps(toy.loss):
            if result.step == 2:
                os.kill(os.getpid(), signal.SIGTERM)
    finally:
        signal.signal(signal.SIGTERM, previous)
    assert (engine.done, engine.steps_taken) == (True, 2)


def test_it_runs_on_another_thread_but_not_inside_itself():
    toy = Toy()
    thread = threading.Thread(target=toy.trained)
    thread.start()
    thread.join()
    assert torch.equal(toy.weights(), Toy().trained())
    engine = toy.engine()
    with pytest.raises(RuntimeError, match="request_stop"):
        engine.step(lambda _: engine.step(toy.loss))


def test_a_step_draws_from_its_key_and_leaves_the_random_generators_as_they_were():
    def draw():
        return random.random(), numpy.random.rand(), torch.rand((), dtype=torch.double).item()

    def seed():
        random.seed(1), numpy.random.seed(1), torch.manual_seed(1)

    toy = Toy()
    engine, draws = toy.engine(key=None), {False: [], True: []}
    for _ in range(2):
        seed()
        engine.step(lambda indices: draws[engine.checking].append(draw()) or toy.loss(indices))
        with pytest.raises(ZeroDivisionError):
            engine.step(lambda _: draw()[0] / 0)
        following = draw()
        seed()
        assert following == draw()
    assert draws[True]
    assert len({number for three in [*draws[False], following] for number in three}) == 3 * 7


def test_batch_norm_is_refused_by_name_unless_it_is_frozen():
    toy = Toy()
    toy.model.add_module("culprit", nn.BatchNorm1d(2))
    with pytest.raises(shoal.PrivacyError, match="culprit"):
        toy.trained()
    toy.model.culprit.eval()
    assert not torch.equal(toy.weights(), toy.trained())


def test_what_cannot_be_used_is_named():
    toy = Toy()
    with pytest.raises(TypeError, match="named_parameters"):
        shoal.Engine(toy.model.parameters(), None, plan(), clip_norm=1)
    with pytest.raises(ValueError, match="no shape"):
        shoal.Engine(nn.LazyLinear(2), None, plan(), clip_norm=1)
    with pytest.raises(shoal.PrivacyError, match="L-BFGS"):
        Toy(torch.optim.LBFGS).engine()
    with pytest.raises(ValueError, match="SparseAdam"):
        Toy(torch.optim.SparseAdam).engine()
    with pytest.raises(ValueError, match="clip_norm"):
        toy.engine(clip_norm=math.nan)
    with pytest.raises(ValueError, match="ghost"):
        toy.engine(clipping="ghost")
    with pytest.raises(TypeError, match=r"one entry for each index.*float"):
        toy.engine().step(lambda indices: toy.loss(indices).mean().item())


def test_a_model_that_holds_its_engine_is_collected_and_frees_the_ledger(tmp_path):
    toy = Toy()
    toy.model.engine = toy.engine(plan(steps=1000), ledger=tmp_path / "ledger")
    toy.model.engine.step(toy.loss)
    model = weakref.ref(toy.model)
    del toy
    gc.collect()
    assert model() is None
    assert shoal.report_ledger(tmp_path / "ledger").steps == 1


def test_a_mechanism_releases_the_clipped_mean(tmp_path):
    rows = torch.tensor([[3.0, 4.0], [0.3, 0.0]], dtype=torch.float64)
    run = plan(shoal.Poisson(2, 2), steps=1, noise_multiplier=0)
    ledger = tmp_path / "ledger"
    with shoal.Mechanism(run, size=2, clip_norm=1, dtype=rows.dtype, ledger=ledger) as mechanism:
        mean = mechanism.step(lambda indices: rows[indices])
    assert mean.tolist() == pytest.approx([0.45, 0.4], rel=1e-5)
    assert mechanism.done
    assert shoal.audit_ledger(ledger).steps == 1


def test_the_batch_memory_manager_cuts_only_the_drawn_batch():
    sampling = shoal.FixedSize(SIZE, 10)
    manager = shoal.BatchMemoryManager(sampling, physical_batch_size=4, key=seeded())
    drawn = next(iter(shoal.Sampler(sampling, key=seeded())))
    assert sorted(torch.cat(manager.physical_batches(0)).tolist()) == sorted(drawn)
    assert len(manager.split(0, drawn)) == 3
    for wrong in (drawn[1:], []):
        with pytest.raises(shoal.PrivacyError, match="rank 0"):
            manager.split(0, wrong)


@pytest.mark.parametrize(("width", "is_kept"), [(30, True), (3000, False)])
def test_a_large_sum_is_given_up_during_the_forward_pass(width, is_kept):
    model, data = torch.nn.Linear(width, width), torch.rand(4, width)
    plan = shoal.Plan(shoal.Poisson(4, 4), steps=2, noise_multiplier=1.0, delta=1e-5)
    engine = shoal.Engine(model, None, plan, clip_norm=1.0)
    engine.step(lambda indices: model(data[indices]).sum(1))
    last_sum = StorageWeakRef(model.weight.grad.untyped_storage())
    alive = set()
    engine.step(lambda indices: alive.add(not last_sum.expired()) or model(data[indices]).sum(1))
    assert alive == {is_kept}
