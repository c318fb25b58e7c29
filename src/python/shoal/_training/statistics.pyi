from collections.abc import Callable, Mapping
from datetime import timedelta
from os import PathLike

from numpy.typing import ArrayLike
from torch import Tensor
from torch.distributed import ProcessGroup

from shoal._privacy import Key, Report, Shard

class Moments:
    def __init__(self) -> None: ...
    def add(self, values: Tensor | ArrayLike, mask: Tensor | ArrayLike | None = None) -> None: ...
    def merge(self, other: Moments) -> None: ...
    def reduce(self, process_group: ProcessGroup | None = None) -> Moments: ...
    @property
    def count(self) -> int: ...
    def sum(self) -> Tensor: ...
    def mean(self) -> Tensor: ...
    def variance(self, *, correction: int = 0) -> Tensor: ...
    def stddev(self, *, correction: int = 0) -> Tensor: ...

def evaluate(
    metrics: Callable[[Tensor], Mapping[str, Tensor]],
    dataset_size: int,
    *,
    batch_size: int = 256,
    process_group: ProcessGroup | None = None,
    shard: Shard | None = None,
) -> dict[str, Moments]: ...
def padded_batches(shard: Shard, batch_size: int) -> tuple[Tensor, Tensor]: ...
def gather_rows(
    values: Tensor | ArrayLike,
    indices: Tensor | ArrayLike,
    mask: Tensor | ArrayLike | None = None,
    *,
    process_group: ProcessGroup | None = None,
) -> Tensor: ...

class PrivateMoments:
    @property
    def mean(self) -> Tensor: ...
    @property
    def stddev(self) -> Tensor: ...
    @property
    def report(self) -> Report: ...

def private_moments(
    data: Tensor | ArrayLike | Callable[[Tensor], Tensor],
    *,
    lower: Tensor | ArrayLike,
    upper: Tensor | ArrayLike,
    delta: float,
    epsilon: float | None = None,
    noise_multiplier: float | None = None,
    adjacency: str = "add_remove",
    unit: str = "record",
    dataset_size: int | None = None,
    features: int | None = None,
    physical_batch_size: int = 1024,
    key: Key | None = None,
    ledger: str | PathLike[str] | None = None,
    process_group: ProcessGroup | None = None,
    shard: Shard | None = None,
    timeout: float | timedelta | None = None,
) -> PrivateMoments: ...
