"""Recovers each example's loss from a loss that a script has reduced over its batch.

No guarantee rests on this. The engine checks the result as it checks any other losses, so a loss
that does not come apart is refused there, for mixing examples.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from shoal import _training

_REDUCTIONS = {"sum", "mean"}
_KEEP_THE_VALUE = {"to", "float", "double", "type", "type_as", "cpu", "cuda", "clone", "contiguous"}
_KEEP_THE_VALUE |= {"as_tensor", "squeeze", "unsqueeze", "view", "reshape"}
_ARITHMETIC = {"add", "sub", "__rsub__", "neg", "mul", "div", "true_divide", "clamp", "clamp_min"}
_ARITHMETIC |= {f"{name}_" for name in _ARITHMETIC}


class ExampleLosses(TorchFunctionMode):
    """While it is entered, inside one of an engine's calls, it follows numbers that sum up a batch.

    With each such number it keeps a *spread*: one value for each row, whose mean is that number.
    Where the number divides by a count, as of labels, each row is divided by its own count instead.
    `positions` has, for each row, the place of its example in the call. They rise from 0.
    """

    def __init__(self, positions: Sequence[int]) -> None:
        super().__init__()
        self._positions, self._rows = positions, len(positions)
        # By id: the number, which this keeps alive, its count of changes, and its spread.
        self._spreads: dict[int, tuple[Tensor, int, Tensor]] = {}
        self.met_varying_divisor = False

    def of(self, loss: Tensor) -> Tensor:
        """One loss for each row. Call it outside the mode."""
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            return loss
        return self._spread_of(loss).expand(self._rows)

    def forget(self) -> None:
        """Lets go of the graphs."""
        self._spreads.clear()

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        arguments: Sequence[Any] = (),
        options: dict[str, Any] | None = None,
    ) -> Any:
        options = options or {}
        name = getattr(function, "__name__", "")
        if "reduction" in options and getattr(F, name, None) is function:
            return self._loss(function, arguments, options)
        if not arguments or name not in _FOLLOWED:
            return function(*arguments, **options)
        known = self._known(arguments[0])
        # Before the call, which may work in place.
        spread = self._arithmetic(name, arguments, options) if name in _ARITHMETIC else None
        result = function(*arguments, **options)
        if not isinstance(result, Tensor) or result.numel() != 1:
            return result
        if name not in _ARITHMETIC:
            spread = known
        if name in _REDUCTIONS and known is None and result.dim() == 0:
            spread = self._reduced(arguments[0], name)
        return self._keep(result, spread)

    def _keep(self, number: Tensor, spread: Tensor | None) -> Tensor:
        if spread is not None and not number.is_inference():
            self._spreads[id(number)] = number, number._version, spread
        return number

    def _known(self, value: object) -> Tensor | None:
        number, version, spread = self._spreads.get(id(value), (None, 0, None))
        return spread if number is not None and number._version == version else None

    def _spread_of(self, number: Tensor) -> Tensor:
        """A number that is no sum over examples counts in full for each."""
        spread = self._known(number)
        spread = self._reduced(number, "sum") if spread is None else spread
        return number.reshape(()) if spread is None else spread

    def _arithmetic(
        self, name: str, arguments: Sequence[Any], options: dict[str, Any]
    ) -> Tensor | None:
        tensors = [value for value in arguments if isinstance(value, Tensor)]
        if "out" in options or any(tensor.numel() != 1 for tensor in tensors):
            return None
        name = name if name == "__rsub__" else name.removesuffix("_")
        first, *rest = arguments
        known = [self._known(value) for value in arguments]
        if name in ("add", "sub", "__rsub__"):
            if all(spread is None for spread in known) and not any(
                t.requires_grad for t in tensors
            ):
                return None
            spreads = [self._spread_of(v) if isinstance(v, Tensor) else v for v in arguments]
            return getattr(torch, name.strip("_"))(*spreads, **options).expand(self._rows)
        others = [value.reshape(()) if isinstance(value, Tensor) else value for value in rest]
        match known:
            case [Tensor() as spread, *more] if all(other is None for other in more):
                # Only a count may be clamped, to keep it from zero.
                is_linear = not name.startswith("clamp") or not first.requires_grad
                return getattr(spread, name)(*others, **options) if is_linear else None
            case [None, Tensor() as spread] if name == "mul":
                return spread * (first.reshape(()) if isinstance(first, Tensor) else first)
            case [Tensor() as spread, Tensor() as count] if (
                "div" in name and not rest[0].requires_grad
            ):
                self.met_varying_divisor = True
                return _divided(spread, count)
        return None

    def _loss(
        self, function: Callable[..., Tensor], arguments: Sequence[Any], options: dict[str, Any]
    ) -> Tensor:
        reduction = options["reduction"]
        legacy = {name: options[name] for name in ("size_average", "reduce") if name in options}
        if any(value is not None for value in legacy.values()):
            reduction = F._Reduction.legacy_get_string(*legacy.values())  # type: ignore[attr-defined]
        if reduction not in ("mean", "sum", "batchmean"):
            return function(*arguments, **options)
        losses = function(*arguments, **{**options, **dict.fromkeys(legacy), "reduction": "none"})
        if reduction == "sum":
            return self._keep(losses.sum(), self._reduced(losses, "sum"))
        if reduction == "batchmean" and losses.dim() > 1:
            losses = losses.flatten(1).sum(1)
        elif function is F.ctc_loss:
            losses = losses / torch.as_tensor(arguments[3], device=losses.device).clamp(min=1)
        elif function in (F.cross_entropy, F.nll_loss) and not arguments[1].is_floating_point():
            return self._mean_over_labels(losses, arguments[1], options)
        return self._keep(losses.mean(), self._reduced(losses, "mean"))

    def _mean_over_labels(self, losses: Tensor, labels: Tensor, options: dict[str, Any]) -> Tensor:
        counted, weights = labels != options["ignore_index"], options["weight"]
        self.met_varying_divisor |= weights is not None or options["ignore_index"] != -100
        divisor = counted if weights is None else weights[labels * counted] * counted
        number = (losses.sum(dtype=_wide(losses)) / divisor.sum()).to(losses.dtype)
        sums = self._summing(losses)
        return self._keep(number, sums and _divided(sums(losses), sums(counted)))

    def _reduced(self, values: Tensor, reduction: str) -> Tensor | None:
        sums = self._summing(values)
        if sums is None:
            return None
        if reduction == "sum":
            return sums(values) * self._rows
        return _divided(sums(values), sums(values.new_ones(()).expand(values.shape)))

    def _summing(self, values: Tensor) -> Callable[[Tensor], Tensor] | None:
        """Sums a tensor of this shape by rows. None if `values` do not seem to have rows."""
        if values.layout != torch.strided or values.is_complex() or values.numel() == 0:
            return None
        shape, owners = _training.owners_of(values)
        distinct = set(owners)
        if _training.NO_ONE_RECORD in distinct or distinct == {_training.PUBLIC}:
            # Provenance has lost the trail, so the engine will test what the shape suggests.
            is_mixed = _training.NO_ONE_RECORD in distinct
            is_of_rows = values.shape == (self._rows,) and values.requires_grad and self._rows > 1
            if not (
                is_of_rows or (is_mixed and values.dim() > 0 and len(values) % self._rows == 0)
            ):
                return None
            layout: tuple[int, int] | None = 1, values.numel() // self._rows
        else:
            layout = _regular_layout(values.shape, shape, owners, self._positions)
        if layout is not None:
            regular = (layout[0], self._rows, layout[1])
            return lambda tensor: tensor.reshape(regular).sum((0, 2), dtype=_wide(values))

        # Only the examples can be told apart, so each one's rows get equal shares.
        def sums(tensor: Tensor) -> Tensor:
            places = torch.tensor(owners, device=tensor.device).clamp(min=0).view(shape)
            places, flat = places.expand(tensor.shape).flatten(), tensor.flatten().to(_wide(values))
            rows = torch.tensor(self._positions)
            totals = flat.new_zeros(self._positions[-1] + 1).index_add(0, places, flat)
            return (totals / rows.bincount().to(flat.device))[rows.to(flat.device)]

        return sums


_FOLLOWED = _REDUCTIONS | _KEEP_THE_VALUE | _ARITHMETIC


def _wide(values: Tensor) -> torch.dtype:
    return torch.promote_types(values.dtype, torch.float32)


def _divided(sums: Tensor, counts: Tensor) -> Tensor:
    return sums / counts.masked_fill(counts == 0, 1)


def _regular_layout(
    sizes: torch.Size, shape: list[int], owners: list[int], positions: Sequence[int]
) -> tuple[int, int] | None:
    """(outer, inner), if the values are [outer, rows, inner]. `owners` has `shape`, which
    broadcasts to `sizes`."""
    rows = len(positions)
    if positions[-1] == 0:
        return None if sizes.numel() % rows else (1, sizes.numel() // rows)
    run = next((place for place, owner in enumerate(owners) if owner != 0), 0) // positions.count(0)
    if run == 0 or len(owners) % (run * rows) != 0:
        return None
    period = list(itertools.chain.from_iterable([owner] * run for owner in positions))
    if owners != period * (len(owners) // len(period)):
        return None
    # The run reaches into the last dimension along which the owners change.
    inner = 1
    for size, extent in zip(reversed(sizes), reversed(shape), strict=True):
        if run < extent:
            inner *= run
            break
        inner, run = inner * size, run // extent
    outer, rest = divmod(sizes.numel(), inner * rows)
    return None if rest else (outer, inner)
