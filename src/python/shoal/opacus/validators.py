"""Finds and replaces the layers that cannot be private.

These are few, since shoal clips any layer. The engine checks the rest of the model as it runs.
"""

from __future__ import annotations

import copy

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.instancenorm import _InstanceNorm

from shoal._batch_norm import replace_batch_norm


class UnsupportedModuleError(ValueError):
    """A layer that lets examples affect each other, or keeps statistics of them."""


def _fault_of(layer: nn.Module) -> str | None:
    if isinstance(layer, _BatchNorm) and (layer.training or layer.running_mean is None):
        return "normalises over the batch"
    if isinstance(layer, _InstanceNorm) and layer.track_running_stats and layer.training:
        return "keeps statistics of the data"
    return None


class ModuleValidator:
    @classmethod
    def validate(cls, module: nn.Module, *, strict: bool = False) -> list[UnsupportedModuleError]:
        """With `strict`, it raises them instead."""
        errors = [
            UnsupportedModuleError(f"The layer {name!r} {fault}. Use ModuleValidator.fix.")
            for name, layer in module.named_modules()
            if (fault := _fault_of(layer))
        ]
        if strict and errors:
            raise UnsupportedModuleError(errors)
        return errors

    @classmethod
    def is_valid(cls, module: nn.Module) -> bool:
        return not cls.validate(module)

    @classmethod
    def fix(
        cls, module: nn.Module, *, num_groups: int | None = None, replace_bn_with_in: bool = False
    ) -> nn.Module:
        """A copy in which shoal.replace_batch_norm has been at work, and no statistics are kept."""
        if replace_bn_with_in:
            raise ValueError(
                "replace_bn_with_in is left out. Put nn.InstanceNorm2d in the model yourself."
            )
        fixed = replace_batch_norm(copy.deepcopy(module), num_groups=num_groups or 32)
        for layer in fixed.modules():
            if isinstance(layer, _InstanceNorm):
                layer.track_running_stats = False
                layer.running_mean = layer.running_var = layer.num_batches_tracked = None
        return fixed

    @classmethod
    def fix_and_validate(cls, module: nn.Module, **options: int) -> nn.Module:
        fixed = cls.fix(module, **options)  # type: ignore[arg-type]
        cls.validate(fixed, strict=True)
        return fixed
