"""Cuts each step's batch into pieces that fit in memory."""

from __future__ import annotations

from shoal.opacus.data_loader import DPDataLoader
from shoal.opacus.optimizers import DPOptimizer


def wrap_data_loader(
    *, data_loader: DPDataLoader, max_batch_size: int, optimizer: DPOptimizer
) -> DPDataLoader:
    if (
        not isinstance(data_loader, DPDataLoader)
        or getattr(optimizer, "loop", None) is not data_loader.loop
    ):
        raise TypeError(
            "data_loader and optimizer must be those that one call of make_private returned"
        )
    if max_batch_size < 1:
        raise ValueError(f"max_physical_batch_size must be at least 1, got {max_batch_size}")
    return DPDataLoader(data_loader.loop, max_batch_size)


class BatchMemoryManager:
    """Gives a loader whose batches have at most this many examples. The updates stay the same."""

    def __init__(
        self, *, data_loader: DPDataLoader, max_physical_batch_size: int, optimizer: DPOptimizer
    ) -> None:
        self._loader = wrap_data_loader(
            data_loader=data_loader, max_batch_size=max_physical_batch_size, optimizer=optimizer
        )

    def __enter__(self) -> DPDataLoader:
        return self._loader

    def __exit__(self, *exception: object) -> None:
        self._loader.loop.leave()
