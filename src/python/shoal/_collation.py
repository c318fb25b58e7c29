"""Collates samples so that provenance knows whose values the batch holds."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.utils.data import default_collate

from shoal import _training
from shoal._lines import current_line
from shoal._nested import leaves, map_leaves

Collate = Callable[[list[Any]], Any]
# An array that broadcasts to a tensor, of positions in the batch: its shape and its values.
Owners = tuple[list[int], list[int]]

_NOT_TENSORS = "samples or batches that hold something other than tensors"


def _is_opaque(leaf: object) -> bool:
    return leaf is not None and not isinstance(leaf, Tensor)


def _size_of(leaf: Any) -> int:
    if hasattr(leaf, "shape"):
        return math.prod(leaf.shape)
    return len(leaf) if isinstance(leaf, Sequence) else 1


def _collate_followed(
    collate_fn: Collate, rows: list[Any], positions: list[int]
) -> tuple[Any, list[int]]:
    """Also gives the records' sizes. Records must be being followed."""
    sizes = [0] * (positions[-1] + 1)
    has_opaque = False

    def owned(leaf: Any) -> Any:
        nonlocal has_opaque
        sizes[position] += _size_of(leaf)
        has_opaque = has_opaque or _is_opaque(leaf)
        if isinstance(leaf, Tensor):
            # The dataset's own memory must not carry this call's tags into the next.
            with _training.Unfollowed():
                leaf = leaf.clone()
            _training.set_owners(leaf, ([], [position]))
        return leaf

    own_samples = []
    for position, row in zip(positions, rows, strict=True):  # noqa: B007 - owned() reads it
        own_samples.append(map_leaves(row, owned))
    if has_opaque:
        _training.note_values_left(_NOT_TENSORS)
    return collate_fn(own_samples), sizes


@dataclass
class WorkerBatch:
    """A batch from a loader's worker, and what was seen while it was made there."""

    batch: Any
    # For each row, the position of its record.
    positions: list[int]
    # For each of its tensors. None for default_collate, which only stacks.
    owners: list[Owners] | None = None
    exits: Sequence[str] = ()
    sizes: Sequence[int] = ()


class Collator:
    """Makes the batch for a call of the loss function. If `is_grouped`, a sample is a list of rows."""

    def __init__(self, collate_fn: Collate, is_grouped: bool) -> None:
        self._collate_fn = collate_fn
        self._is_grouped = is_grouped
        # The places in a batch of tensors whose first dimension has been seen to be no batch's.
        self._without_rows: set[int] = set()
        self.last_positions: list[int] = []

    def _rows_of(self, samples: list[Any]) -> tuple[list[Any], list[int]]:
        """Also gives, for each row, the position of its record."""
        if not self._is_grouped:
            return samples, list(range(len(samples)))
        positions = [position for position, rows in enumerate(samples) for _ in rows]
        return [row for rows in samples for row in rows], positions

    def collate(self, samples: list[Any]) -> Any:
        """Inside that call."""
        rows, positions = self._rows_of(samples)
        if self._collate_fn is default_collate:
            with _training.Unfollowed():
                batch = default_collate(rows)
        else:
            batch, sizes = _collate_followed(self._collate_fn, rows, positions)
            _training.note_sizes(sizes)
        return self._with_rows_owned(batch, positions)

    def collate_in_worker(self, samples: list[Any]) -> WorkerBatch | None:
        """None if samples were mixed. The training process then collates them, and names the cause."""
        rows, positions = self._rows_of(samples)
        if self._collate_fn is default_collate:
            return WorkerBatch(default_collate(rows), positions)
        following = _training.Following(len(samples), current_line)
        with following:
            batch, sizes = _collate_followed(self._collate_fn, rows, positions)
            owners = [
                _training.owners_of(leaf) for leaf in leaves(batch) if isinstance(leaf, Tensor)
            ]
        if following.found_mixing or any(_training.NO_ONE_RECORD in values for _, values in owners):
            return None
        return WorkerBatch(batch, positions, owners, sorted(following.exits), sizes)

    def adopt(self, made: WorkerBatch) -> Any:
        if made.owners is not None:
            tensors = [leaf for leaf in leaves(made.batch) if isinstance(leaf, Tensor)]
            for tensor, owners in zip(tensors, made.owners, strict=True):
                _training.set_owners(tensor, owners)
        for place in made.exits:
            _training.note_values_left(place)
        _training.note_sizes(made.sizes)
        return self._with_rows_owned(made.batch, made.positions)

    def _with_rows_owned(self, batch: Any, positions: list[int]) -> Any:
        """A tensor that was made from lists or sizes is taken to have the batch's rows."""
        self.last_positions = positions
        place = 0

        def owned(leaf: Any) -> Any:
            nonlocal place
            place += 1
            if _is_opaque(leaf):
                _training.note_values_left(_NOT_TENSORS)
            if not isinstance(leaf, Tensor) or {*_training.owners_of(leaf)[1]} != {
                _training.PUBLIC
            }:
                return leaf
            if leaf.dim() == 0 or len(leaf) != len(positions):
                self._without_rows.add(place)
            if place in self._without_rows:
                _training.note_values_left("a tensor from collate_fn whose records are unknown")
                return leaf
            if self._collate_fn is not default_collate:
                leaf = leaf.clone()  # It may be one that the collator keeps.
            _training.set_owners(leaf, ([len(positions)] + [1] * (leaf.dim() - 1), positions))
            return leaf

        return map_leaves(batch, owned)
