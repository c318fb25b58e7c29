"""What shoal.hf, shoal.lightning and shoal.opacus have in common."""

from __future__ import annotations

import contextlib
import math
import os
import tempfile
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from torch.utils import data

from shoal._engine import Engine
from shoal._errors import PrivacyError
from shoal._grouped import Grouped
from shoal._privacy import BallsInBins, Correlated, FixedSize, Key, Plan, Poisson, Shuffle
from shoal._training import AdaptiveClipping, PrivateLoss, StepResult

LEDGER_NAME = "privacy_ledger.jsonl"
_SAMPLINGS: dict[str, Any] = {
    "poisson": Poisson,
    "fixed_size": FixedSize,
    "shuffle": Shuffle,
    "balls_in_bins": BallsInBins,
}


@dataclass(frozen=True, kw_only=True)
class Privacy:
    """What a trainer cannot tell from its own arguments. Give `epsilon` or `noise_multiplier`.

    `sampling` is "poisson", "fixed_size", "shuffle" or "balls_in_bins". By default, `ledger` is
    privacy_ledger.jsonl in the trainer's directory, and `unit` is "person" for a Grouped dataset
    and otherwise "record". The rest are the arguments of Plan and Engine with these names.
    """

    delta: float
    clip_norm: float | Mapping[str, float]
    epsilon: float | None = None
    noise_multiplier: float | None = None
    sampling: str = "poisson"
    adjacency: str | None = None
    accountant: str = "pld"
    noise: str | Correlated = "independent"
    noise_schedule: Sequence[float] | None = None
    unit: str | None = None
    clipping: str = "flat"
    clipping_method: str = "auto"
    adaptive: AdaptiveClipping | None = None
    private_loss: PrivateLoss | None = None
    require: str = "tested"
    ledger: str | os.PathLike[str] | None = None
    key: Key | None = None
    timeout: float | None = None

    def __post_init__(self) -> None:
        if (self.epsilon is None) == (self.noise_multiplier is None):
            raise ValueError("Privacy needs exactly one of epsilon and noise_multiplier")
        if self.sampling not in _SAMPLINGS:
            raise ValueError(
                f"sampling must be one of {', '.join(_SAMPLINGS)}, got {self.sampling!r}"
            )


class TrainerRun:
    """The private side of a trainer that steps the optimizer itself.

    The trainer's loader gives tickets in place of batches, `accumulation` of them for each step. At
    a step's last ticket, `step` leaves the noisy gradient in `.grad`.
    """

    def __init__(
        self,
        privacy: Privacy,
        loader: data.DataLoader[Any],
        per_rank: int,
        accumulation: int,
        ranks: int,
    ) -> None:
        require_plain_order(loader)
        self.privacy, self.loader = privacy, loader
        self.records = len(loader.dataset)  # type: ignore[arg-type]
        self._per_rank, self._accumulation = per_rank, accumulation
        drops = {"drop_last": loader.drop_last} if privacy.sampling == "shuffle" else {}
        batch_size = min(per_rank * accumulation * ranks, self.records)
        self._sampling = _SAMPLINGS[privacy.sampling](self.records, batch_size, **drops)
        rounded = math.floor if loader.drop_last else math.ceil
        self.steps_per_epoch = rounded(self.records / batch_size)
        self.engine: Engine | None = None
        self.is_stepping = False
        self._saved_at_close: tuple[Tensor | None, int] | None = None
        self._steps: Any = None

    def tickets(self) -> data.DataLoader[Any]:
        count: Any = range(self.steps_per_epoch * self._accumulation)
        return data.DataLoader(count, collate_fn=Ticket)

    def start(
        self, model: nn.Module, steps: int, directory: str, loss_fn: Any, optimizer: Any = None
    ) -> Engine:
        privacy = self.privacy
        default_unit = "person" if isinstance(self.loader.dataset, Grouped) else "record"
        plan = Plan(
            self._sampling,
            steps=steps,
            unit=privacy.unit or default_unit,
            **_fields(privacy, "delta epsilon adjacency accountant"),
            **_fields(privacy, "noise noise_multiplier noise_schedule"),
        )
        if privacy.ledger is None:
            Path(directory).mkdir(parents=True, exist_ok=True)
        self.engine = Engine(
            model,
            optimizer,
            plan,
            physical_batch_size=self._per_rank,
            ledger=privacy.ledger or Path(directory, LEDGER_NAME),
            **_fields(privacy, "clip_norm clipping clipping_method adaptive private_loss require"),
            **_fields(privacy, "key timeout"),
        )
        loader = self.loader
        self._steps = self.engine.steps(
            loss_fn,
            loader.dataset,
            loader.collate_fn,
            loader.num_workers,
            **loading_options(loader),
        )
        return self.engine

    def step(self) -> StepResult | None:
        """None once the plan is used up, as it is early where a crash has cost steps."""
        assert self.engine is not None
        self.is_stepping = True
        try:
            return None if self.engine.done else next(self._steps)
        finally:
            self.is_stepping = False

    def positions_of_rows(self) -> list[int]:
        """For each row of the batch in this call of the loss function, the place of its record."""
        return list(self._steps._source.collator.last_positions)

    def epsilon(self) -> float:
        """An upper bound so far that is quick to get, and exact at the end."""
        assert self.engine is not None
        return self.engine.plan.epsilon_for_progress(self.engine.steps_taken)

    def saved(self) -> tuple[Tensor | None, int]:
        """saved_run() and the steps taken, also after close()."""
        assert self.engine is not None
        return self._saved_at_close or (saved_run(self.engine), self.engine.steps_taken)

    def close(self) -> None:
        self._steps = None
        if self.engine is None:
            return
        try:
            # The error that has ended the run may also prevent this, and is the one to show.
            with contextlib.suppress(PrivacyError, OSError):
                self._saved_at_close = self.saved()
        finally:
            self.engine.close()


class Ticket(dict[str, Any]):
    """Stands for a batch in a trainer's loop."""

    def __init__(self, numbers: object = None) -> None:
        super().__init__()

    def __missing__(self, key: object) -> NoReturn:
        raise PrivacyError(
            f"This hook asks the training batch for {key!r}, but shoal draws the batches, and keeps "
            "them out of the trainer's loop. Move the work into the loss or the collate function."
        )


def _fields(privacy: Privacy, names: str) -> dict[str, Any]:
    return {name: getattr(privacy, name) for name in names.split()}


def require_plain_order(loader: object) -> None:
    """shoal draws the batches itself, so it must not drop a sampler that does more than shuffle."""
    if not isinstance(loader, data.DataLoader):
        raise TypeError(
            f"The training data must come in one DataLoader, got {type(loader).__name__}"
        )
    if isinstance(loader.dataset, data.IterableDataset):
        raise PrivacyError(
            "An iterable dataset chooses its own order, but epsilon holds only if shoal draws the "
            "records by index. Use a dataset with a __getitem__ and a __len__."
        )
    sampler = loader.sampler
    is_plain = type(sampler) in (data.SequentialSampler, data.DistributedSampler) or (
        type(sampler) is data.RandomSampler
        and not sampler.replacement
        and len(sampler) == len(loader.dataset)  # type: ignore[arg-type]
    )
    if not is_plain or loader.batch_size is None:
        own = sampler if not is_plain else loader.batch_sampler
        raise PrivacyError(
            f"The loader chooses its batches with {type(own).__name__}, but epsilon holds only if "
            "shoal draws them. Give the loader a batch_size and no sampler. To use part of a "
            "dataset, pass a Subset, and to balance classes, weight the losses."
        )


def loading_options(loader: data.DataLoader[Any]) -> dict[str, Any]:
    """Beside its dataset, collate_fn and num_workers."""
    names = ["pin_memory"] if loader.pin_memory and torch.accelerator.is_available() else []
    if loader.num_workers:
        names += ["timeout", "worker_init_fn", "multiprocessing_context", "prefetch_factor"]
    return {name: getattr(loader, name) for name in names}


def saved_run(engine: Engine) -> Tensor | None:
    """The bytes of a checkpoint without weights, to go inside another. None beyond rank 0."""
    if engine.rank != 0:
        return None
    with tempfile.TemporaryDirectory() as directory:
        engine.save_without_weights(path := Path(directory, "run"))
        return torch.frombuffer(bytearray(path.read_bytes()), dtype=torch.uint8)


def resume_run(engine: Engine, saved: Tensor, assume_no_lost_steps: bool = False) -> None:
    with tempfile.TemporaryDirectory() as directory:
        (path := Path(directory, "run")).write_bytes(bytes(saved.tolist()))
        engine.load(path, assume_no_lost_steps=assume_no_lost_steps)


def advance(schedulers: Iterable[Any], steps: int) -> None:
    """Over steps that a crash has cost, so that a schedule ends with the plan."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Detected call of `lr_scheduler.step")
        for scheduler in schedulers:
            for _ in range(0 if hasattr(scheduler, "patience") else steps):
                scheduler.step()
