"""One training step of a workload, by each contender. Each function returns that step."""

from functools import partial

import opacus.grad_sample
import opacus.optimizers
import torch
from opacus.utils.fast_gradient_clipping_utils import DPLossFastGradientClipping

import shoal

CLIP_NORM = 0.1


def sgd(model):
    return torch.optim.SGD([p for p in model.parameters() if p.requires_grad], lr=1e-4)


def logits_of(output):
    return getattr(output, "logits", output)


def plain(work, noise):
    optimizer = sgd(work.model)

    def step():
        optimizer.zero_grad()
        work.losses(logits_of(work.model(work.inputs)), work.labels).mean().backward()
        optimizer.step()

    return step


def with_shoal(work, noise):
    # The batch is the whole dataset, so every contender gets the same examples in every step.
    sampling = shoal.Poisson(len(work.inputs), len(work.inputs))
    plan = shoal.Plan(sampling, steps=100_000, noise_multiplier=noise, delta=1e-5)
    engine = shoal.Engine(
        work.model, sgd(work.model), plan, clip_norm=CLIP_NORM, clipping_method="graph"
    )

    def losses(indices):
        return work.losses(logits_of(work.model(work.inputs[indices])), work.labels[indices])

    return partial(engine.step, losses)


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
