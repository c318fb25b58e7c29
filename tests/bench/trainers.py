"""One training step of a workload, by each contender. Each function returns that step."""

from functools import partial

import opacus.grad_sample
import opacus.optimizers
import torch
from opacus.utils.fast_gradient_clipping_utils import DPLossFastGradientClipping

import shoal
from workloads import pad

CLIP_NORM = 0.1


def sgd(model):
    return torch.optim.SGD([p for p in model.parameters() if p.requires_grad], lr=1e-4)


def logits_of(output):
    return getattr(output, "logits", output)


def padded_losses(work, batch):
    inputs, labels = batch
    return work.losses(work.model(**inputs).logits, labels)


def plain(work, noise):
    optimizer = sgd(work.model)

    def step():
        optimizer.zero_grad()
        if work.texts:
            losses = padded_losses(work, pad(work.texts))
        else:
            losses = work.losses(logits_of(work.model(work.inputs)), work.labels)
        losses.mean().backward()
        optimizer.step()

    return step


def with_shoal(work, noise):
    """Its step says whether it ran an experiment."""
    # The batch is the whole dataset, so every contender gets the same examples in every step.
    sampling = shoal.Poisson(len(work.inputs), len(work.inputs))
    plan = shoal.Plan(sampling, steps=100_000, noise_multiplier=noise, delta=1e-5)
    engine = shoal.Engine(
        work.model, sgd(work.model), plan, clip_norm=CLIP_NORM, clipping_method="graph"
    )
    checking = []

    def losses(batch):
        checking.append(engine.checking)
        if work.texts:
            return padded_losses(work, batch)
        return work.losses(logits_of(work.model(work.inputs[batch])), work.labels[batch])

    steps = engine.steps(losses, work.texts, pad) if work.texts else engine.steps(losses)

    def step():
        checking.clear()
        next(steps)
        return any(checking)

    return step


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
        logits = logits_of(model(work.inputs, **work.opacus_arguments))
        work.losses(logits, work.labels).mean().backward()
        optimizer.step()

    return step


def with_ghost_clipping(work, noise):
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
}
