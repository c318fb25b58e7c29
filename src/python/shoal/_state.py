"""Turns Python values into tensors and JSON, and back, without pickle: reading runs no code.

What JSON can hold is written as it is. Anything else is an object with one key, "$" and its kind.
"""

from __future__ import annotations

import json
import math
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Mapping
from pathlib import Path, PurePath
from typing import Any

import torch
from torch import Tensor

from shoal._errors import FileError
from shoal._model import NamedTensors
from shoal._numpy import numpy

# Subclasses come before their bases. Any other subclass is read back as its base.
_SEQUENCES: dict[str, Any] = {
    "$size": torch.Size,
    "$tuple": tuple,
    "$set": set,
    "$frozenset": frozenset,
}
_MAPPINGS: dict[str, Any] = {"$counter": Counter, "$ordered_dict": OrderedDict, "$dict": dict}
_DTYPES = {str(value): value for value in vars(torch).values() if type(value) is torch.dtype}
_FROM_TEXT: dict[str, Callable[[str], object]] = {
    "$int": lambda text: int(text, 16),
    "$float": float,
    "$complex": complex,
    "$bytes": bytes.fromhex,
    "$path": Path,
    "$device": torch.device,
    "$dtype": _DTYPES.__getitem__,
}


def encode(value: object, name: str) -> tuple[NamedTensors, str]:
    """`name` says what the value is, for the TypeError about a part that cannot be saved."""
    tensors: NamedTensors = []
    return tensors, json.dumps(_encode(value, name, tensors))


def _is_numpy_number(value: Any) -> bool:
    is_numpy = numpy is not None and isinstance(value, numpy.ndarray | numpy.generic)
    return is_numpy and value.dtype.kind in "biufc"


def _encode(value: object, where: str, tensors: NamedTensors) -> object:
    def each(items: Any) -> list[object]:
        return [_encode(item, f"{where}[{at}]", tensors) for at, item in enumerate(items)]

    def stored(tensor: Tensor) -> str:
        tensors.append((str(len(tensors)), tensor.detach()))
        return tensors[-1][0]

    match value:
        case Tensor() if value.layout == torch.strided:
            return {"$tensor": stored(value)}
        case _ if _is_numpy_number(value):
            kind = "$array" if isinstance(value, numpy.ndarray) else "$scalar"
            return {kind: stored(torch.from_numpy(numpy.array(value)))}
        case int() if not -(2**63) <= value < 2**63:
            return {"$int": hex(value)}
        case float() if not math.isfinite(value):
            return {"$float": str(value)}
        case None | int() | float() | str():
            return value
        case complex():
            return {"$complex": str(value)}
        case bytes():
            return {"$bytes": value.hex()}
        case PurePath():
            return {"$path": str(value)}
        case torch.device():
            return {"$device": str(value)}
        case torch.dtype():
            return {"$dtype": str(value)}
        case list():
            return each(value)
        case deque():
            return {"$deque": [each(value), value.maxlen]}
        case tuple() | set() | frozenset():
            return {_kind_of(value, _SEQUENCES): each(value)}
        case Mapping():
            items = {
                key: _encode(item, f"{where}[{key!r}]", tensors) for key, item in value.items()
            }
            kind = _kind_of(value, _MAPPINGS) if isinstance(value, dict) else "$dict"
            if kind == "$dict" and all(isinstance(k, str) and k[:1] != "$" for k in items):
                return items
            return {kind: list(zip(each(items), items.values(), strict=True))}
    raise TypeError(
        f"{where} is a {type(value).__name__}, which a checkpoint cannot hold, since loading must "
        "run no code. Use numbers, strings, dense tensors, arrays and containers of those, such as "
        "its state_dict()."
    )


def _kind_of(value: object, kinds: dict[str, Any]) -> str:
    return next(kind for kind, cls in kinds.items() if isinstance(value, cls))


def decode(tensors: NamedTensors, text: str) -> Any:
    """If the JSON does not mention every tensor, as from C++, gives {"json", "tensors"}."""
    unused = dict(tensors)

    def restore(entry: dict[str, Any]) -> object:
        if len(entry) != 1:
            return entry
        [(kind, content)] = entry.items()
        if kind == "$tensor":
            return unused.pop(content)
        if kind in ("$array", "$scalar"):
            array = unused.pop(content).numpy()
            return array if kind == "$array" else array[()]
        if kind == "$deque":
            return deque(*content)
        if kind in _MAPPINGS:
            return _MAPPINGS[kind](dict(content))
        if kind in _SEQUENCES:
            return _SEQUENCES[kind](content)
        return _FROM_TEXT[kind](content) if kind in _FROM_TEXT else entry

    try:
        value = json.loads(text, object_hook=restore)
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise FileError(f"The checkpoint's saved Python values are damaged: {error!r}") from error
    return {"json": value, "tensors": unused} if unused else value
