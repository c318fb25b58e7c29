from collections.abc import Callable, Sequence
from datetime import timedelta
from os import PathLike

import torch
from torch import Tensor
from torch.distributed import ProcessGroup

from shoal._privacy import Key, Plan, Report, Sampling, Shard

class BatchMemoryManager:
    def __init__(
        self,
        sampling: Sampling,
        *,
        physical_batch_size: int | None = None,
        key: Key | None = None,
        process_group: ProcessGroup | None = None,
        shard: Shard | None = None,
        timeout: float | timedelta | None = None,
    ) -> None: ...
    def physical_batches(self, step: int) -> list[Tensor]: ...
    def split(self, step: int, indices: Tensor | Sequence[int]) -> list[Tensor]: ...

class Mechanism:
    def __init__(
        self,
        plan: Plan,
        *,
        size: int,
        clip_norm: float,
        physical_batch_size: int | None = None,
        key: Key | None = None,
        ledger: str | PathLike[str] | None = None,
        process_group: ProcessGroup | None = None,
        shard: Shard | None = None,
        timeout: float | timedelta | None = None,
        dtype: torch.dtype = ...,
        device: torch.device | str = "cpu",
        purpose: str = "mechanism",
    ) -> None: ...
    def step(self, contributions: Callable[[Tensor], Tensor]) -> Tensor: ...
    @property
    def done(self) -> bool: ...
    @property
    def steps_taken(self) -> int: ...
    @property
    def plan(self) -> Plan: ...
    def report(self) -> Report: ...
    def close(self) -> None: ...
    def __enter__(self) -> Mechanism: ...
    def __exit__(self, *exception: object) -> None: ...
