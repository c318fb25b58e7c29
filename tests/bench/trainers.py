"""One training step of a workload, by each contender. Each function returns that step."""

import time
from dataclasses import dataclass
from functools import partial

import opacus.grad_sample
import opacus.optimizers
import torch
from opacus.utils.fast_gradient_clipping_utils import DPLossFastGradientClipping
from torch.utils.data import default_collate

import shoal
from jax_trainer import with_jax_privacy
from workloads import pad

CLIP_NORM = 0.1


@dataclass
class StepNotes:
    # In making the batch and its losses, which is where shoal follows the records.
    forward_seconds: float = 0.0
    ran_experiment: bool = False


def sgd(model):
    return torch.optim.SGD([p for p in model.parameters() if p.requires_grad], lr=1e-4)


def logits_of(output):
    return getattr(output, "logits", output)


def padded_losses(work, batch):
    inputs, labels = batch
    return work.losses(work.model(**inputs).logits, labels)


def grouped_losses(work, batch):
    rows, labels = batch
    return work.losses(work.model(rows), labels)


def indexed_losses(work, indices):
    if work.call:
        return work.call(work.model, indices)
    return work.losses(logits_of(work.model(work.inputs[indices])), work.labels[indices])


def plain(work, noise):
    if work.is_compiled:
        # It stays eager, but its memory holds the compiler too, as that of a compiled run would.
        torch.compile(work.model)
    optimizer = sgd(work.model)

    def step():
        optimizer.zero_grad()
        start = time.perf_counter()
        if work.texts:
            losses = padded_losses(work, pad(work.texts))
        elif isinstance(work.inputs, shoal.Grouped):
            rows = [row for person in range(len(work.inputs)) for row in work.inputs[person]]
            losses = grouped_losses(work, default_collate(rows))
        else:
            losses = indexed_losses(work, torch.arange(len(work.inputs)))
        notes = StepNotes(time.perf_counter() - start)
        losses.mean().backward()
        optimizer.step()
        return notes

    return step


def with_shoal(work, noise):
    if work.is_compiled:
        work.model = torch.compile(work.model)
    # The batch is the whole dataset, so every contender gets the same examples in every step.
    sampling = shoal.Poisson(len(work.inputs), len(work.inputs))
    plan = shoal.Plan(sampling, steps=100_000, noise_multiplier=noise, delta=1e-5)
    engine = shoal.Engine(
        work.model, sgd(work.model), plan, clip_norm=CLIP_NORM, clipping_method="graph"
    )
    take_step = engine.step
    notes = StepNotes()

    def noted(loss_fn, indices):
        notes.ran_experiment |= engine.checking
        start = time.perf_counter()
        losses = loss_fn(indices)
        notes.forward_seconds += time.perf_counter() - start
        return losses

    # Here and not in the loss function, so as to include the collator.
    engine.step = lambda loss_fn: take_step(partial(noted, loss_fn))
    if work.texts:
        steps = engine.steps(partial(padded_losses, work), work.texts, pad)
    elif isinstance(work.inputs, shoal.Grouped):
        steps = engine.steps(partial(grouped_losses, work), work.inputs)
    else:
        steps = engine.steps(partial(indexed_losses, work))

    def step():
        nonlocal notes
        notes = StepNotes()
        next(steps)
        return notes

    return step


def steps_with_experiments(steps, padded):
    """Counted in a run of a tiny model. If `padded`, its texts have up to 512 tokens."""
    torch.manual_seed(0)
    lengths = (60 * (0.7 * torch.randn(5000)).exp()).clamp(1, 512) if padded else torch.ones(5000)
    texts = [torch.ones(int(length), dtype=torch.long) for length in lengths]
    model = torch.nn.Embedding(2, 1)
    sampling = shoal.FixedSize(len(texts), 8)
    plan = shoal.Plan(sampling, steps=steps, noise_multiplier=1.0, delta=1e-5)
    engine = shoal.Engine(model, None, plan, clip_norm=CLIP_NORM, clipping_method="graph")
    checked = set()

    def losses(batch):
        if engine.checking:
            checked.add(engine.steps_taken)
        inputs, _ = batch
        return (model(inputs["input_ids"])[..., 0] * inputs["attention_mask"]).sum(1)

    for _ in engine.steps(losses, texts, pad):
        pass
    return len(checked)


def losses_for_opacus(model, work):
    if work.call:
        return work.call(model, torch.arange(len(work.inputs)))
    return work.losses(logits_of(model(work.inputs, **work.opacus_arguments)), work.labels)


def opacus_options(work, noise):
    return {
        "noise_multiplier": noise,
        "max_grad_norm": CLIP_NORM,
        "expected_batch_size": len(work.inputs),
    }


def with_opacus(mode, work, noise):
    model = opacus.grad_sample.wrap_model(work.model, mode, batch_first=True, loss_reduction="mean")
    optimizer = opacus.optimizers.DPOptimizer(sgd(work.model), **opacus_options(work, noise))

    def step():
        optimizer.zero_grad()
        losses_for_opacus(model, work).mean().backward()
        optimizer.step()

    return step


def with_ghost_clipping(work, noise):
    if work.call:
        raise NotImplementedError("It takes only a criterion of outputs and labels")
    model = opacus.grad_sample.GradSampleModuleFastGradientClipping(
        work.model, max_grad_norm=CLIP_NORM
    )
    optimizer = opacus.optimizers.DPOptimizerFastGradientClipping(
        sgd(work.model), **opacus_options(work, noise)
    )
    losses = partial(work.losses)
    losses.reduction = "mean"
    criterion = DPLossFastGradientClipping(model, optimizer, losses)

    def step():
        optimizer.zero_grad()
        criterion(logits_of(model(work.inputs, **work.opacus_arguments)), work.labels).backward()
        optimizer.step()

    return step


TRAINERS = {
    "plain": plain,
    "shoal": with_shoal,
    "Opacus hooks": partial(with_opacus, "hooks"),
    "Opacus functorch": partial(with_opacus, "functorch"),
    "Opacus ew": partial(with_opacus, "ew"),
    "Opacus ghost": with_ghost_clipping,
    "JAX Privacy": partial(with_jax_privacy, CLIP_NORM),
}
