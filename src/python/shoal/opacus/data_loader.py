"""The loader that make_private returns."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from shoal.opacus._loop import Loop


class DPDataLoader:
    """One pass over it is an epoch of private steps. Each step may take several iterations."""

    def __init__(self, loop: Loop, physical_batch_size: int | None = None) -> None:
        if not isinstance(loop, Loop):
            raise TypeError(
                "Use the loader that PrivacyEngine.make_private returns, or shoal.Sampler."
            )
        self.loop = loop
        self._physical_batch_size = physical_batch_size

    def __iter__(self) -> Iterator[Any]:
        return self.loop.epoch(self._physical_batch_size)

    def __len__(self) -> int:
        """The steps of an epoch, times the pieces of an average batch. It leaves the checks out."""
        engine = self.loop.engine
        share = engine.plan.sampling.batch_size / engine.world_size
        return self.loop.steps_per_epoch * math.ceil(share / (self._physical_batch_size or share))

    @property
    def sample_rate(self) -> float:
        sampling = self.loop.engine.plan.sampling
        return sampling.batch_size / sampling.dataset_size

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "loop":
            raise AttributeError(name)
        # Such as `dataset`, and a sampler on which a script calls set_epoch(), to no effect.
        return getattr(self.loop.loader, name)
