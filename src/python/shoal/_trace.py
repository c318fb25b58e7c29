"""Records which records a DataLoader puts in which step, for audit_trace()."""

from __future__ import annotations

import copy
import json
import operator
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shoal._privacy import Shard

if TYPE_CHECKING:
    from torch.utils.data import DataLoader


class _Log:
    def __init__(self, path: Path, rank: int, to_global: Callable[[int], int]) -> None:
        path.touch(mode=0o600, exist_ok=False)
        self.path = path.absolute()
        self.rank = rank
        self.to_global = to_global
        self.steps = 0

    def write(self, indices: list[int]) -> None:
        records = [operator.index(self.to_global(index)) for index in indices]
        with self.path.open("a", encoding="utf-8") as file:
            print(
                json.dumps({"step": self.steps, "rank": self.rank, "indices": records}), file=file
            )
        self.steps += 1


class _Tap:
    """Stands in for a sampler, and reports each batch that is drawn from it."""

    def __init__(self, sampler: Any, log: _Log) -> None:
        self._sampler = sampler
        self.on_draw: Callable[[list[int]], None] = log.write

    def __iter__(self) -> Iterator[Any]:
        for drawn in self._sampler:
            batch = drawn.tolist() if hasattr(drawn, "tolist") else drawn
            self.on_draw(list(batch) if isinstance(batch, Iterable) else [batch])
            yield drawn

    def __len__(self) -> int:
        return len(self._sampler)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_sampler"), name)


class _RecordedLoader:
    def __init__(self, loader: DataLoader[Any], log: _Log) -> None:
        source = "sampler" if loader.batch_sampler is None else "batch_sampler"
        self._log = log
        self._tap = _Tap(getattr(loader, source), log)
        self._loader = copy.copy(loader)
        # A DataLoader refuses to have its sampler assigned.
        vars(self._loader).update({source: self._tap, "_iterator": None})

    def __iter__(self) -> Iterator[Any]:
        # Workers draw ahead of the training, so a batch is logged only when it is handed out.
        drawn: deque[list[int]] = deque()
        self._tap.on_draw = drawn.append
        for batch in self._loader:
            self._log.write(drawn.popleft())
            yield batch
        self._tap.on_draw = self._log.write

    def __len__(self) -> int:
        return len(self._loader)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)


def record_trace(
    loader: DataLoader[Any],
    path: str | os.PathLike[str],
    *,
    rank: int | None = None,
    to_global: Callable[[int], int] = operator.index,
) -> Any:
    """A loader like the given one that logs each batch as one step, in JSON Lines.

    The log is secret: whoever has it gets no amplification from sampling.

    Args:
        loader: The loader of logical batches, before anything cuts them into physical ones.
        path: A new file. '{rank}' in it is replaced, so that each rank has its own.
        rank: By default that of torch.distributed, or of the launcher.
        to_global: Maps the loader's indices to the whole dataset's, if ranks hold parts of it.
    """
    from torch.utils.data import IterableDataset  # Auditing alone must not import torch.

    if isinstance(loader.dataset, IterableDataset):
        raise ValueError(
            "an IterableDataset has no indices to record; log its records' ids yourself"
        )
    if not getattr(loader, "in_order", True):
        raise ValueError(
            "a loader with in_order=False hides which batch a step gets; set it to True"
        )
    name = os.fspath(path)
    if rank is None:
        placement = Shard(0)
        if placement.world_size > 1 and "{rank}" not in name:
            raise ValueError(f"each rank needs a log of its own; put {{rank}} in the path {name!r}")
        rank = placement.rank
    return _RecordedLoader(loader, _Log(Path(name.replace("{rank}", str(rank))), rank, to_global))
