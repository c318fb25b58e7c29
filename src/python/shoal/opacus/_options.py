"""Turns the arguments of make_private into those of a plan and an engine."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler

from shoal._errors import PrivacyError
from shoal._front_ends import require_plain_order
from shoal._grouped import Grouped
from shoal._privacy import Key, Poisson, Shuffle
from shoal._training import AdaptiveClipping

_ADAPTIVE = (
    "target_unclipped_quantile",
    "clipbound_learning_rate",
    "min_clipbound",
    "max_clipbound",
    "unclipped_num_std",
)
# They choose how Opacus finds each example's gradient, which shoal does in its own way.
_WITHOUT_EFFECT = ("batch_first", "use_ghost_clipping", "force_functorch", "strict")
_ENGINE_OPTIONS = ("clipping_method", "key", "require", "timeout")


def sampling_of(loader: DataLoader[Any], poisson: bool) -> tuple[Poisson | Shuffle, int]:
    """Also gives the steps of an epoch."""
    require_plain_order(loader)
    if isinstance(loader.dataset, Grouped):
        raise PrivacyError(
            "shoal.opacus takes no Grouped dataset. Use engine.steps, shoal.hf or shoal.lightning."
        )
    records = len(loader.dataset)  # type: ignore[arg-type]
    if len(loader) == 0:
        raise ValueError("The loader has no batch. Lower its batch_size, or turn drop_last off.")
    if poisson:
        return Poisson(records, records // len(loader)), len(loader)
    # With such a sampler, the loader's batch is one rank's.
    ranks = loader.sampler.num_replicas if isinstance(loader.sampler, DistributedSampler) else 1
    batch_size = min((loader.batch_size or 1) * ranks, records)
    steps = records // batch_size if loader.drop_last else -(-records // batch_size)
    return Shuffle(records, batch_size, loader.drop_last), steps


def engine_options(
    module: nn.Module,
    optimizer: torch.optim.Optimizer,
    noise_multiplier: float,
    max_grad_norm: float | Sequence[float],
    clipping: str,
    others: dict[str, Any],
) -> dict[str, Any]:
    known = (*_WITHOUT_EFFECT, *_ENGINE_OPTIONS, *(_ADAPTIVE if clipping == "adaptive" else ()))
    if unknown := sorted(set(others).difference(known)):
        raise TypeError(
            f"make_private has no use for {', '.join(unknown)} with clipping={clipping!r}. Beyond "
            f"Opacus's own arguments it takes noise, {', '.join(_ENGINE_OPTIONS)}. shoal.Engine has more."
        )
    options = {name: others[name] for name in _ENGINE_OPTIONS if name in others}
    names = _trained_names(module, optimizer)
    options |= {"clipping": clipping, "clip_norm": max_grad_norm}
    if clipping == "per_layer":
        if not isinstance(max_grad_norm, Sequence) or len(max_grad_norm) != len(names):
            raise ValueError(
                f"With clipping='per_layer', max_grad_norm must be a list of {len(names)} bounds, "
                f"one for each trainable parameter, got {max_grad_norm}"
            )
        options["clip_norm"] = dict(zip(names, max_grad_norm, strict=True))
    elif isinstance(max_grad_norm, Sequence):
        raise ValueError("A list as max_grad_norm needs clipping='per_layer'")
    if clipping == "adaptive":
        options["adaptive"] = _adaptive(noise_multiplier, others)
    return options


def key_of(generator: torch.Generator) -> Key:
    """A generator's seed can be guessed, so the report calls the run insecure."""
    return Key.insecure_from_seed(generator.initial_seed())


def _trained_names(module: nn.Module, optimizer: torch.optim.Optimizer) -> list[str]:
    """In the optimizer's order."""
    names = {id(p): name for name, p in module.named_parameters() if p.requires_grad}
    trained = [p for group in optimizer.param_groups for p in group["params"] if p.requires_grad]
    if any(id(p) not in names for p in trained):
        raise ValueError(
            "The optimizer has parameters that the module does not. Make it after ModuleValidator.fix."
        )
    ordered = [names.pop(id(p)) for p in trained]
    if names:
        raise ValueError(
            f"The parameter {min(names.values())!r} is trainable, but not in the optimizer, so it "
            "would use up part of max_grad_norm. Call requires_grad_(False) on it."
        )
    return ordered


def _adaptive(noise_multiplier: float, given: dict[str, Any]) -> AdaptiveClipping:
    if missing := [name for name in _ADAPTIVE if name not in given]:
        raise TypeError(f"clipping='adaptive' also needs {', '.join(missing)}")
    quantile, rate, least, most, deviation = (given[name] for name in _ADAPTIVE)
    if noise_multiplier > 0 and not deviation > noise_multiplier / 2:
        raise ValueError(
            f"unclipped_num_std must be above half the noise multiplier, {noise_multiplier / 2:g}, "
            f"got {deviation}. The count alone would use up the budget."
        )
    # One example moves the centred count by a half.
    share = {"budget_share": (noise_multiplier / (2 * deviation)) ** 2} if noise_multiplier else {}
    return AdaptiveClipping(
        target_quantile=quantile, rate=rate, min_clip_norm=least, max_clip_norm=most, **share
    )
