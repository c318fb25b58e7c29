"""Walks through dicts, lists and tuples, such as samples and batches."""

from __future__ import annotations

import copy
from collections.abc import Callable, MutableMapping
from typing import Any

_SCALARS = frozenset([bool, int, float, str])


def map_leaves(value: Any, function: Callable[[Any], Any]) -> Any:
    """A copy of the containers, as some collators pop entries. A list of numbers is one leaf."""
    if isinstance(value, MutableMapping):
        mapped = copy.copy(value)
        for key, item in value.items():
            mapped[key] = map_leaves(item, function)
        return mapped
    if type(value) in (list, tuple):
        if value and _SCALARS.issuperset(map(type, value)):
            return function(copy.copy(value))
        return type(value)(map_leaves(item, function) for item in value)
    if isinstance(value, tuple) and hasattr(value, "_make"):
        return value._make(map_leaves(item, function) for item in value)
    return function(value)


def leaves(value: Any) -> list[Any]:
    found: list[Any] = []

    def keep(leaf: Any) -> Any:
        found.append(leaf)
        return leaf

    map_leaves(value, keep)
    return found
