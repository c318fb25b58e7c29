"""Opacus's wrapper for several ranks."""

from __future__ import annotations

from typing import Any

from torch import nn


class DifferentiallyPrivateDistributedDataParallel(nn.Module):
    """It only holds the model. The engine gives every rank the same weights, and sums over them."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.module = model

    def forward(self, *arguments: Any, **options: Any) -> Any:
        return self.module(*arguments, **options)
