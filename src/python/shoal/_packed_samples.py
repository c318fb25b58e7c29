"""Carries a batch's separate samples from a DataLoader's worker to the training process."""

from __future__ import annotations

import io
import pickle
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


class PackedSamples:
    """Samples whose tensors lie end to end, in one tensor for each type.

    Sent as they are, each tensor would take a shared-memory file of its own, and a slice would
    bring along all that it was cut from. Most batches never need their samples, so each is
    unpacked on request.
    """

    def __init__(self, samples: Sequence[Any]) -> None:
        parts: dict[torch.dtype, list[Tensor]] = {}
        sizes: dict[torch.dtype, int] = {}

        class Packer(pickle.Pickler):
            def persistent_id(self, value: Any) -> tuple[Any, ...] | None:
                if type(value) is not Tensor or value.layout != torch.strided:
                    return None
                start = sizes.get(value.dtype, 0)
                sizes[value.dtype] = start + value.numel()
                parts.setdefault(value.dtype, []).append(value.reshape(-1))
                return value.dtype, start, sizes[value.dtype], tuple(value.shape)

        self._pickles = []
        for sample in samples:
            Packer(file := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(sample)
            self._pickles.append(file.getvalue())
        self._values = {dtype: torch.cat(tensors).detach() for dtype, tensors in parts.items()}

    def __getitem__(self, row: int) -> Any:
        values = self._values

        class Unpacker(pickle.Unpickler):
            def persistent_load(self, place: Any) -> Tensor:
                dtype, start, end, shape = place
                return values[dtype][start:end].view(shape).clone()

        return Unpacker(io.BytesIO(self._pickles[row])).load()
