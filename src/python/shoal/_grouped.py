"""A dataset whose records are people, each with several rows."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import Dataset, IterableDataset

from shoal._errors import PrivacyError


class Grouped(Dataset[list[Any]]):
    """Makes one record of each person's rows, so that epsilon protects people.

    Plan for `len(grouped)` records, and give this to `engine.steps`. The loss function then gets
    the drawn people's rows in one batch, and returns one loss for each row. shoal averages them for
    each person, and clips once.

    Args:
        dataset: The rows, with a length and an index.
        by: Whose each row is: a sequence with one id for each row, the name of a column, or a
            function of a row.
        max_rows: A person keeps their first rows, up to this many. It bounds time and memory, and
            does not change epsilon. None keeps all.
    """

    __module__ = "shoal"

    def __init__(
        self,
        dataset: Any,
        by: Iterable[Any] | str | Callable[[Any], Any],
        max_rows: int | None = None,
    ) -> None:
        if isinstance(dataset, IterableDataset) or not hasattr(dataset, "__len__"):
            raise TypeError(
                f"dataset must have a length and an index, got {type(dataset).__name__}"
            )
        if max_rows is not None and operator.index(max_rows) < 1:
            raise ValueError(f"max_rows must be at least 1, or None, got {max_rows}")
        ids = [_as_id(value) for value in _values_of(dataset, by)]
        if len(ids) != len(dataset):
            raise ValueError(
                f"by must have one id for each of the {len(dataset)} rows, got {len(ids)}"
            )
        places: dict[Hashable, list[int]] = {}
        for place, person in enumerate(ids):
            places.setdefault(person, []).append(place)
        self.dataset = dataset
        self._places = [own[:max_rows] for own in places.values()]
        self.row_counts = [len(own) for own in self._places]

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: int) -> list[Any]:
        return [self.dataset[place] for place in self._places[index]]


def _values_of(dataset: Any, by: Any) -> Iterable[Any]:
    if not isinstance(by, str) and not callable(by):
        return by
    if isinstance(by, str) and by in getattr(dataset, "column_names", ()):
        return dataset[by]
    rows = (dataset[place] for place in range(len(dataset)))
    if callable(by):
        return map(by, rows)
    try:
        return [row[by] for row in rows]
    except (KeyError, TypeError, IndexError):
        raise ValueError(
            f"by names the column {by!r}, which not every row has. Pass a function or a sequence."
        ) from None


def _as_id(value: Any) -> Hashable:
    # Tensors hash by identity, which would make a person of every row.
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return tuple(map(_as_id, value))
    if (
        value is None
        or type(value).__hash__ in (None, object.__hash__)
        or (value == value) is not True
    ):
        raise ValueError(
            "Every row needs an id that equals those of the same person's other rows, such as a "
            f"number or a string, but one is missing or is a {type(value).__name__}. Drop such "
            "rows, or give them an id."
        )
    return value


def mean_for_each_person(losses: Tensor, row_counts: list[int]) -> Tensor:
    if not isinstance(losses, Tensor) or losses.dim() > 1 or losses.numel() != sum(row_counts):
        raise PrivacyError(
            "With a Grouped dataset, the loss function must return one loss for each row of its "
            'batch, in a one-dimensional tensor. Use reduction="none": shoal averages each '
            "person's rows itself."
        )
    counts = torch.tensor(row_counts)
    people = torch.repeat_interleave(counts).to(losses.device, non_blocking=True)
    rows = losses.reshape(-1).to(torch.promote_types(losses.dtype, torch.float32))
    sums = rows.new_zeros(len(counts)).index_add(0, people, rows)
    return sums / counts.to(losses.device, non_blocking=True)
