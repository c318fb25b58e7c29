"""Loads the batches that an engine is about to ask for, through a DataLoader."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, Protocol

from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset, default_collate

from shoal._collation import Collate, Collator, WorkerBatch
from shoal._errors import PrivacyError
from shoal._grouped import Grouped, mean_for_each_person
from shoal._packed_samples import PackedSamples
from shoal._privacy import Plan
from shoal._training import StepResult, Unfollowed

_CHOOSES_BATCHES = {"batch_size", "batch_sampler", "drop_last", "in_order", "sampler", "shuffle"}


class SteppingEngine(Protocol):
    """What loading and stepping need of an Engine."""

    # How often its physical batches have changed, as on loading a checkpoint.
    _redraws: int

    @property
    def plan(self) -> Plan: ...
    @property
    def steps_taken(self) -> int: ...
    @property
    def done(self) -> bool: ...
    @property
    def checking(self) -> bool: ...
    def physical_batches(self, step: int) -> list[Tensor]: ...
    def step(self, loss_fn: Callable[[Tensor], Tensor]) -> StepResult: ...


class Source:
    """A dataset that fits a plan, and how to load it."""

    def __init__(
        self,
        dataset: Any,
        dataset_size: int,
        collate_fn: Collate | None,
        num_workers: int,
        loader_options: dict[str, Any],
    ) -> None:
        if isinstance(dataset, DataLoader):
            raise PrivacyError(
                "A DataLoader has a sampler of its own, but epsilon holds only for the plan's "
                "sampling. Pass its dataset, collate_fn and num_workers instead."
            )
        if own := sorted(_CHOOSES_BATCHES.intersection(loader_options)):
            raise PrivacyError(
                f"{', '.join(own)} would give the loader a sampler of its own, but epsilon holds "
                "only for the plan's sampling. Choose that in the plan."
            )
        indexed = hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")
        if isinstance(dataset, IterableDataset) or not indexed:
            raise PrivacyError(
                "An iterable dataset chooses its own order, but the plan's sampling must draw "
                f"records by index. Give {type(dataset).__name__} a __getitem__ and a __len__."
            )
        if len(dataset) != dataset_size:
            raise PrivacyError(
                f"The dataset's length is {len(dataset)}, but the plan's dataset_size is "
                f"{dataset_size}. Plan for len(dataset), and give every rank the whole dataset."
            )
        self.dataset = dataset
        self.row_counts = dataset.row_counts if isinstance(dataset, Grouped) else None
        self.collator = Collator(
            collate_fn or default_collate, is_grouped=self.row_counts is not None
        )
        self.loader = partial(
            DataLoader,
            dataset,
            collate_fn=partial(_load_in_worker, self.collator) if num_workers else _Loaded,
            num_workers=num_workers,
            **loader_options,
        )

    def for_each_record(self, losses: Tensor, indices: Tensor) -> Tensor:
        """Of what the loss function returned for the batch of these indices."""
        if self.row_counts is None:
            return losses
        with Unfollowed():
            counts = [self.row_counts[index] for index in indices.tolist()]
        return mean_for_each_person(losses, counts)


@dataclass
class _Loaded:
    """The samples of one physical batch, and the batch that a worker made of them, if one did."""

    samples: Sequence[Any] | PackedSamples
    made: WorkerBatch | None = None

    def pin_memory(self) -> _Loaded:
        from torch.utils.data._utils.pin_memory import pin_memory

        return _Loaded(
            self.samples, self.made and replace(self.made, batch=pin_memory(self.made.batch))
        )


def _load_in_worker(collator: Collator, samples: list[Any]) -> _Loaded:
    return _Loaded(PackedSamples(samples), collator.collate_in_worker(samples))


class BatchStream:
    """Serves an engine's calls of the loss function, from its current step on.

    The checks and the one-at-a-time path ask for parts of a physical batch. Those are collated
    from the samples already fetched, so that a random augmentation stays the same.
    """

    def __init__(self, engine: SteppingEngine, source: Source) -> None:
        self._engine = engine
        self._source = source
        self._position = (engine._redraws, engine.steps_taken)
        shares = (
            [indices.tolist() for indices in engine.physical_batches(step)]
            for step in range(engine.steps_taken, engine.plan.steps)
        )
        self._shares, ahead = itertools.tee(shares)
        self._loader = iter(source.loader(batch_sampler=itertools.chain.from_iterable(ahead)))
        self._waiting: deque[list[int]] = deque()
        self._indices: list[int] = []
        self._rows: dict[int, int] = {}
        self._loaded = _Loaded([])

    def is_current(self) -> bool:
        """False if the engine has stepped by other means, or now has other batches."""
        return not self._waiting and self._position == (
            self._engine._redraws,
            self._engine.steps_taken,
        )

    def step(self, loss_fn: Callable[[Any], Tensor]) -> StepResult:
        def losses(indices: Tensor) -> Tensor:
            return self._source.for_each_record(loss_fn(self.batch(indices)), indices)

        self.begin_step()
        # Fetching inside the step lets every rank know if the dataset raises on one.
        result = self._engine.step(losses)
        self.end_step()
        return result

    def begin_step(self) -> list[list[int]]:
        """Returns the step's physical batches."""
        self._waiting = deque(next(self._shares))
        return list(self._waiting)

    def end_step(self) -> None:
        self._hold([], _Loaded([]))
        self._position = (self._position[0], self._position[1] + 1)

    def batch(self, drawn: Tensor) -> Any:
        """Inside the engine's call for these indices."""
        # Fetching record i is taken to read no other record.
        with Unfollowed():
            indices = drawn.tolist()
            if not all(index in self._rows for index in indices):
                if self._waiting and set(self._waiting[0]).issuperset(indices):
                    self._hold(self._waiting.popleft(), next(self._loader))
                else:
                    self._hold(indices, _Loaded([self._source.dataset[i] for i in indices]))
            loaded, made = self._loaded, None
            # A check must repeat what collate_fn does, with constant draws.
            if indices == self._indices and not self._engine.checking:
                made, loaded.made = loaded.made, None  # The loss function may change it in place.
            samples = [] if made else [loaded.samples[self._rows[index]] for index in indices]
        collator = self._source.collator
        return collator.adopt(made) if made else collator.collate(samples)

    def _hold(self, indices: list[int], loaded: _Loaded) -> None:
        self._indices, self._loaded = indices, loaded
        self._rows = {index: row for row, index in enumerate(indices)}


def on_fetched_batches(
    loss_fn: Callable[[Any], Tensor], source: Source
) -> Callable[[Tensor], Tensor]:
    """A function of indices that fetches each sample once, and loads nothing ahead."""
    fetch = cache(source.dataset.__getitem__)

    def losses(indices: Tensor) -> Tensor:
        with Unfollowed():
            samples = [fetch(index) for index in indices.tolist()]
        return source.for_each_record(loss_fn(source.collator.collate(samples)), indices)

    return losses
