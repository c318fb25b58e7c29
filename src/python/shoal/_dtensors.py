"""Handles DTensors without importing them, which takes a second."""

from __future__ import annotations

import sys
from typing import Any

from torch import Tensor


def is_dtensor(value: object) -> bool:
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(value, module.DTensor)


def local_part(tensor: Any) -> Tensor:
    part: Tensor = tensor.detach().to_local() if is_dtensor(tensor) else tensor
    return part


def distributed_like(parameter: Any, whole: Tensor) -> Tensor:
    """Sharded as `parameter` is if it has that shape, and otherwise replicated. Not collective."""
    from torch.distributed.tensor import distribute_tensor

    placements = parameter.placements if whole.shape == parameter.shape else None
    return distribute_tensor(whole, parameter.device_mesh, placements, src_data_rank=None)
