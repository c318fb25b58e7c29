"""Swaps BatchNorm, which mixes the examples of a batch, for GroupNorm, which does not."""

from __future__ import annotations

import math

from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from shoal._errors import warn

# What is left of a group that has so few values, once it has mean 0 and variance 1.
_DAMAGE = {1: "erases its input", 2: "keeps only the sign of their difference"}


class GroupNormAct(nn.GroupNorm):
    """Stands in for timm's BatchNormAct2d, which also holds a dropout and an activation."""

    drop: nn.Module
    act: nn.Module

    def forward(self, input: Tensor) -> Tensor:
        return self.act(self.drop(super().forward(input)))


def replace_batch_norm(model: nn.Module, *, num_groups: int = 32) -> nn.Module:
    """Replaces every BatchNorm layer of `model` by a GroupNorm, in place, and returns the model.

    A new layer keeps the old one's weight and bias, as the same parameters under the same names.
    It takes as many groups, up to `num_groups`, as divide its channels and leave two in each. One
    that replaces a BatchNorm1d takes a single group, since its input may have no other dimension
    to average over. The model computes something else afterwards, and needs training.

    A group of one or two values loses the input. That gives a PrivacyWarning: at once for a
    BatchNorm1d, and for other layers at their first call, which shows the size of their input.
    """
    if num_groups < 1:
        raise ValueError(f"num_groups must be at least 1, got {num_groups}")
    layers = [
        (name, layer)
        for name, layer in model.named_modules(remove_duplicate=False)
        if isinstance(layer, _BatchNorm)
    ]
    # All are made before any is put in, so that an error leaves the model as it was.
    replacements = {layer: _group_norm_for(name, layer, num_groups) for name, layer in layers}
    for layer, name in {layer: name for name, layer in reversed(layers)}.items():
        _warn_of_small_groups(name, layer, replacements[layer])
    for name, layer in layers:
        if not name:
            return replacements[layer]
        model.set_submodule(name, replacements[layer])
    return model


def _group_norm_for(name: str, layer: _BatchNorm, num_groups: int) -> nn.GroupNorm:
    channels = layer.num_features
    if channels == 0:
        raise ValueError(f"The layer {name!r} has no size yet. Run the model once first.")
    most = 1 if isinstance(layer, nn.BatchNorm1d) else max(1, min(num_groups, channels // 2))
    groups = max(count for count in range(1, most + 1) if channels % count == 0)

    replacement: nn.GroupNorm
    if {child for child, _ in layer.named_children()} == {"drop", "act"}:
        replacement = GroupNormAct(groups, channels, layer.eps, layer.affine)
        replacement.drop, replacement.act = layer.get_submodule("drop"), layer.get_submodule("act")
    elif type(layer).forward in (_BatchNorm.forward, nn.SyncBatchNorm.forward):
        replacement = nn.GroupNorm(groups, channels, layer.eps, layer.affine)
    else:
        raise TypeError(
            f"The layer {name!r} is a {type(layer).__name__}, whose forward() may do more than "
            "normalise. Replace it by hand first."
        )
    replacement.weight, replacement.bias = layer.weight, layer.bias
    replacement.training = layer.training
    return replacement


def _warn_of_small_groups(name: str, layer: _BatchNorm, replacement: nn.GroupNorm) -> None:
    channels = replacement.num_channels // replacement.num_groups
    if channels not in _DAMAGE:
        return
    if isinstance(layer, nn.BatchNorm1d):
        warn(_small_group_message(name, replacement, channels, "On input without a length, the"))
    else:
        _FirstCallWatch(name, replacement)


def _small_group_message(name: str, norm: nn.GroupNorm, values: int, opening: str = "The") -> str:
    remedy = (
        "Give replace_batch_norm a smaller num_groups, or put nn.Identity() in that layer's place."
        if norm.num_groups > 1
        else "Put nn.Identity() in that layer's place. If it scaled the model's input, do that "
        "beforehand, with public figures or those of shoal.private_moments."
    )
    return (
        f"{opening} GroupNorm that replaces the layer {name!r} normalises groups of {values} "
        f"value{'s' * (values > 1)}, and so {_DAMAGE[values]}. {remedy}"
    )


class _FirstCallWatch:
    """A hook that removes itself, so that a model that has run holds nothing of shoal's."""

    def __init__(self, name: str, norm: nn.GroupNorm) -> None:
        self._name = name
        self._handle = norm.register_forward_hook(self)

    def __call__(self, norm: nn.GroupNorm, inputs: object, output: Tensor) -> None:
        self._handle.remove()
        values = math.prod(output.shape[1:]) // norm.num_groups
        if values in _DAMAGE:
            warn(_small_group_message(self._name, norm, values))
