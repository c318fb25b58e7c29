"""The engine as Python users see it. Everything that bears on privacy happens in C++."""

from __future__ import annotations

import operator
import os
import threading
import weakref
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from datetime import timedelta
from typing import TYPE_CHECKING, Any, NoReturn

import torch
from torch import Tensor
from torch.utils.data import Dataset

from shoal import _state
from shoal._dtensors import is_dtensor
from shoal._errors import warn
from shoal._loading import Source, on_fetched_batches
from shoal._model import Model, ModelView
from shoal._optimizer import OptimizerView
from shoal._outside_updates import OptimizerWatch
from shoal._plain_torch import PlainTorch
from shoal._privacy import Key, Plan, Report
from shoal._shard_files import ShardFiles
from shoal._sharded_model import ShardedModel, is_sharded
from shoal._signals import HeldSignals
from shoal._steps import Steps
from shoal._training import (
    AdaptiveClipping,
    CheckResult,
    NativeEngine,
    NativeStep,
    PrivateLoss,
    StepResult,
)
from shoal._training_step import CallNotes, TrainingStep
from shoal._worker_seeds import with_secret_draws

if TYPE_CHECKING:
    from shoal._privacy import Shard


class Engine:
    """Trains a model with DP-SGD, as `plan` says.

    On several ranks, each must call the constructor, `step` and the methods for checkpoints.

    Args:
        model: A module, or its named parameters. It is never wrapped or changed. A module may be
            sharded with torch.distributed.fsdp.fully_shard.
        optimizer: Any torch.optim optimizer that does not evaluate the loss itself. With None, a
            step leaves the noisy gradient in `.grad`, for a host framework to apply.
        plan: The sampling, the noise and the number of steps.
        clip_norm: The bound on one example's gradient. For "per_layer", it may be a bound for each
            name, which stands for a parameter or for all the parameters below a module.
        physical_batch_size: The most examples in one call of the loss function. It changes speed
            and memory, never the update or epsilon. By default, this rank's whole share.
        clipping: "flat", "per_layer", "automatic" or "adaptive".
        clipping_method: "auto", "graph" or "one_at_a_time". All give the same result.
        key: By default a fresh one. Rank 0's is used.
        ledger: The file in which each step is recorded before it runs. Resuming needs it.
        process_group: By default torch.distributed's, if there is one.
        shard: With a shard, each rank takes the drawn records that it owns.
        timeout: The longest wait for another rank, in seconds. By default ten minutes.
        adaptive: The settings of "adaptive" clipping.
        require: With "traced", a step in which data goes where it cannot be traced is refused.
        private_loss: Gives each step's result a `loss` that may be published.
    """

    __module__ = "shoal"

    def __init__(
        self,
        model: Model,
        optimizer: torch.optim.Optimizer | None,
        plan: Plan,
        *,
        clip_norm: float | Mapping[str, float],
        physical_batch_size: int | None = None,
        clipping: str = "flat",
        clipping_method: str = "auto",
        key: Key | None = None,
        ledger: str | os.PathLike[str] | None = None,
        process_group: torch.distributed.ProcessGroup | None = None,
        shard: Shard | None = None,
        timeout: float | timedelta | None = None,
        adaptive: AdaptiveClipping | None = None,
        require: str = "tested",
        private_loss: PrivateLoss | None = None,
    ) -> None:
        self._plan = plan
        self._is_seeded = key is not None and not key.secure
        self._sharded = ShardedModel(model, process_group) if is_sharded(model) else None
        self._model = ModelView(model, self._sharded)
        shard_files = ShardFiles()
        self._optimizer = None
        if optimizer is not None:
            self._optimizer = OptimizerView(optimizer, self._sharded, shard_files)
        self._busy = threading.Lock()
        self._redraws = 0
        self._stop_requested = False
        # Where the run began or resumed, until a loop has found nothing left to do there.
        self._began_at: int | None = 0
        # The collector cannot see into C++, so a model that holds its engine would never be freed
        # if these references were strong.
        self._native = NativeEngine(
            weakref.proxy(self._model),
            self._optimizer and weakref.proxy(self._optimizer),
            self._sharded and weakref.proxy(self._sharded),
            shard_files,
            plan,
            clip_norm=dict(clip_norm) if isinstance(clip_norm, Mapping) else clip_norm,
            physical_batch_size=physical_batch_size,
            clipping=clipping,
            clipping_method=clipping_method,
            key=key,
            ledger=ledger,
            process_group=process_group,
            shard=shard,
            timeout=timeout,
            adaptive=adaptive,
            require=require,
            private_loss=private_loss,
        )
        self._follow_native_plan()
        self._optimizer_watch = OptimizerWatch(self._native, self._busy, self._sharded)
        # Python need not destroy objects at exit, and the ledger gives unused steps back on close.
        weakref.finalize(self, self._native.close)

    def step(self, loss_fn: Callable[[Tensor], Tensor]) -> StepResult:
        """Draws a batch, clips each example's gradient, adds noise and steps the optimizer.

        `loss_fn` maps an int64 tensor of dataset indices, never empty, to one loss for each. If it
        raises, no weight has changed and the next call retries the same draw. Ctrl-C does the
        same, or waits until the update is whole. A step past the plan's end raises PrivacyError.
        """
        with HeldSignals() as signals, self._exclusive("step"), self._begin_step() as step:
            with self._call_notes() as notes, PlainTorch():
                step.answer_all(notes.watched(loss_fn))
            signals.hold()
            return step.release()

    def begin_step(self) -> TrainingStep:
        """The same step, for a loop that calls the loss function itself."""
        with self._exclusive("begin_step"):
            return TrainingStep(self._begin_step(), self._exclusive, self._call_notes())

    def check(
        self,
        loss_fn: Callable[[Any], Tensor],
        dataset: Dataset[Any] | None = None,
        collate_fn: Callable[[list[Any]], Any] | None = None,
    ) -> CheckResult:
        """A dry run on one physical batch: it raises what a step would refuse.

        It charges and releases nothing, and leaves the model as it was. With `dataset`, `loss_fn`
        gets batches, as in `steps`. One rank may call it alone, unless the model is sharded.
        """
        if dataset is not None:
            source = self._source(dataset, collate_fn, 0, {})
            loss_fn = on_fetched_batches(loss_fn, source)
        elif collate_fn is not None:
            raise ValueError("collate_fn needs a dataset")
        with self._exclusive("check"), self._call_notes() as notes, PlainTorch():
            self._refresh()
            return self._native.check(notes.watched(loss_fn))

    def steps(
        self,
        loss_fn: Callable[[Any], Tensor],
        dataset: Dataset[Any] | None = None,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        num_workers: int = 0,
        *,
        epochs: int | None = None,
        **loader_options: Any,
    ) -> Steps:
        """The remaining steps: iterating takes one for each result, and len() counts them.

        The loop may be left and entered again. Without `dataset`, `loss_fn` gets indices, as in
        `step`. With one, it gets the batches that `collate_fn` makes of its samples, loaded ahead
        by a DataLoader with `num_workers` and `loader_options`, such as `pin_memory`.

        With a `Grouped` dataset, the batches hold people's rows, and `loss_fn` returns one loss for
        each row.

        With `epochs=1`, a loop stops at the end of the plan's current epoch, also after resuming
        in the middle of one. A loop that finds the plan used up gives a PrivacyWarning.
        """
        if epochs is not None and operator.index(epochs) < 1:
            raise ValueError(f"epochs must be at least 1, got {epochs}")
        source = None
        if dataset is not None:
            source = self._source(dataset, collate_fn, num_workers, loader_options)
        elif collate_fn is not None or num_workers or loader_options:
            raise ValueError("collate_fn, num_workers and the loader's options need a dataset")
        return Steps(self, loss_fn, source, epochs, self._warn_of_empty_loop)

    def report(self) -> Report:
        """The guarantee of the steps so far, and what it rests on."""
        return self._native.report()

    def request_stop(self) -> None:
        """Makes `done` true, after the same step on all ranks. Safe in a signal handler."""
        self._stop_requested = True
        self._native.request_stop()

    def public_updates(self) -> AbstractContextManager[None]:
        """A block in which you train the model yourself, on public data only.

        Anywhere else, an optimizer that steps on your own gradients gives a PrivacyWarning, and
        the report and the ledger say that epsilon does not cover it.
        """
        return self._optimizer_watch.public_updates()

    def save(
        self, path: str | os.PathLike[str], extra: object = None, *, trainable_only: bool = False
    ) -> None:
        """Writes a checkpoint from rank 0, atomically. It holds no secret.

        `extra` is whatever else the run needs, such as a scheduler's state_dict(): numbers,
        strings, tensors, arrays and containers of those. `trainable_only` leaves frozen
        parameters out, as suits an adapter on a large model. For a sharded model, `path` is a
        directory that all ranks share, and each writes its own shards there.
        """
        tensors, json = _encode_extra(extra)
        with self._exclusive("save"):
            self._refresh()
            self._model.as_in_state_dict(
                lambda: self._native.save(path, tensors, json, trainable_only)
            )

    def save_without_weights(self, path: str | os.PathLike[str]) -> None:
        """For a framework that saves the weights itself. The other ranks need not call this."""
        with self._exclusive("save_without_weights"):
            self._native.save_without_weights(path)

    def load(self, path: str | os.PathLike[str], *, assume_no_lost_steps: bool = False) -> Any:
        """Resumes from a checkpoint, and returns its `extra`, with tensors on the CPU.

        Steps that were taken after it was saved stay charged. Only the ledger knows of them, so an
        engine without one must be told `assume_no_lost_steps`, which the report then states.
        Raises FileError if the file is unreadable, and PrivacyError if it does not fit this run.
        """
        return self._resume("load", lambda: self._native.load(path, assume_no_lost_steps))

    def start_or_resume(
        self,
        path: str | os.PathLike[str],
        extra: object = None,
        *,
        trainable_only: bool = False,
        assume_no_lost_steps: bool = False,
    ) -> Any:
        """Loads the checkpoint at `path` if there is one, and otherwise saves one there.

        A crash before your first `save` then cannot start a second run. Returns the checkpoint's
        `extra`, which at the start is a copy of the one given.
        """
        tensors, json = _encode_extra(extra)
        return self._resume(
            "start_or_resume",
            lambda: self._native.start_or_resume(
                path, tensors, json, trainable_only, assume_no_lost_steps
            ),
        )

    def close(self) -> None:
        """Ends the run and lets go of the ledger, as a `with` block does. report() still works."""
        with self._exclusive("close"):
            self._native.close()

    def __enter__(self) -> Engine:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "An engine cannot be pickled or copied: two copies would repeat each other's noise and "
            "spend the budget twice. Use engine.save(path), and load it into a new engine."
        )

    def physical_batches(self, step: int) -> list[Tensor]:
        """For a loader of your own: this rank's indices, call by call, once steps_taken is `step`.

        The loss function may also be asked for part of a batch. This spends nothing, and holds
        until the next `load`. The indices are as secret as the data.
        """
        return self._native.physical_batches(step)

    def set_physical_batch_size(self, size: int | None) -> None:
        """From the next step on. It changes speed and memory, never the update or epsilon."""
        with self._exclusive("set_physical_batch_size"):
            self._native.set_physical_batch_size(size)
            self._redraws += 1

    @property
    def done(self) -> bool:
        """Whether the plan is used up, or the ranks have agreed to stop."""
        return self._native.done

    @property
    def steps_taken(self) -> int:
        """The steps spent, including any that were lost in a crash or skipped on resuming."""
        return self._native.steps_taken

    @property
    def checking(self) -> bool:
        """Whether the loss function is now being called for a check, rather than for training."""
        return self._native.checking

    @property
    def clipping_method(self) -> str:
        """As last used: "graph" or "one_at_a_time"."""
        return self._native.clipping_method

    @property
    def clip_norm(self) -> float:
        """The bound on the whole gradient. Only adaptive clipping changes it."""
        return self._native.clip_norm

    @property
    def plan(self) -> Plan:
        """The plan that runs, with the noise multiplier of rank 0 or of the loaded checkpoint."""
        return self._plan

    @property
    def rank(self) -> int:
        """This process's place in its group."""
        return self._native.rank

    @property
    def world_size(self) -> int:
        """The number of ranks that share each batch."""
        return self._native.world_size

    def _refresh(self) -> None:
        if self._sharded:
            # An evaluation leaves the outermost unit gathered, with weights that may soon be old.
            self._sharded.end_pass()
            self._sharded.refresh()

    def _begin_step(self) -> NativeStep:
        self._refresh()
        return self._native.begin_step()

    def _resume(self, method: str, load: Callable[[], tuple[list[tuple[str, Tensor]], str]]) -> Any:
        with self._exclusive(method):
            self._redraws += 1
            self._refresh()
            try:
                extra = self._model.as_in_state_dict(load)
                if self._sharded:
                    self._sharded.pass_gradients_on()
            finally:
                self._follow_native_plan()
            self._began_at = self.steps_taken
        return _state.decode(*extra)

    def _source(
        self,
        dataset: Dataset[Any],
        collate_fn: Callable[[list[Any]], Any] | None,
        num_workers: int,
        loader_options: dict[str, Any],
    ) -> Source:
        if num_workers and not self._is_seeded:
            loader_options = with_secret_draws(loader_options)
        size = self._plan.sampling.dataset_size
        return Source(dataset, size, collate_fn, num_workers, loader_options)

    def _follow_native_plan(self) -> None:
        if self._native.plan != self._plan:
            self._plan = self._native.plan

    def _call_notes(self) -> CallNotes:
        return CallNotes(lambda: self.checking)

    def _warn_of_empty_loop(self) -> None:
        began_at, self._began_at = self._began_at, None
        if self._stop_requested or self.steps_taken < self._plan.steps:
            return
        if began_at != self.steps_taken:
            warn(
                f"This loop takes no step, as the plan's {self._plan.steps} steps are used up. A "
                "loop over engine.steps(...) runs to the end of the plan. For one epoch at a time, "
                "loop over engine.steps(..., epochs=1) inside `while not engine.done`."
            )

    def _exclusive(self, method: str) -> AbstractContextManager[object]:
        """C++ runs without the GIL, so nothing else keeps a thread or a signal handler out.

        It gives the lock itself, which no signal can come between taking and guarding.
        """
        if self._busy.locked():
            raise RuntimeError(
                f"{method}() was called in the middle of another call on this engine. From a "
                "loss function, a signal handler or another thread, use request_stop()."
            )
        return self._busy


def _encode_extra(extra: object) -> tuple[list[tuple[str, Tensor]], str]:
    tensors, json = _state.encode(extra, "extra")
    if any(is_dtensor(tensor) for _, tensor in tensors):
        raise TypeError("extra holds a DTensor, of which rank 0 has only a part. Use full_tensor()")
    return tensors, json
