"""Drives an engine's steps from a loop that the user owns.

The loader yields each call that the engine wants, backward() answers it, and step() releases.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from shoal._engine import Engine
from shoal._errors import PrivacyError, warn
from shoal._example_losses import ExampleLosses
from shoal._front_ends import loading_options
from shoal._loading import BatchStream
from shoal._nested import map_leaves
from shoal._signals import HeldSignals
from shoal._training import Unfollowed
from shoal._training_step import TrainingStep
from shoal.opacus._schedules import Schedules

_BACKWARD = (Tensor.backward, torch.autograd.backward)


class _BatchUnused(PrivacyError):
    pass


class _Iteration(ExampleLosses):
    """Lasts from the loader's yield to the optimizer's step, and takes backward() over."""

    def __init__(self, step: TrainingStep, examples: int, loss_reduction: str) -> None:
        super().__init__(range(examples))
        self._step, self._loss_reduction = step, loss_reduction
        self.is_answered = False

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        arguments: Sequence[Any] = (),
        options: dict[str, Any] | None = None,
    ) -> Any:
        if function in _BACKWARD:
            return self._backward(arguments[0], options or {})
        if self.is_answered or self._rows == 0:
            return function(*arguments, **options or {})
        return super().__torch_function__(function, types, arguments, options)

    def _backward(self, loss: Any, options: dict[str, Any]) -> None:
        if self.is_answered:
            raise PrivacyError(
                "backward() was called twice before optimizer.step(), but an example is clipped "
                "once. Add the losses up, and call it once. For larger batches, raise the loader's "
                "batch_size and use BatchMemoryManager."
            )
        loss = loss[0] if isinstance(loss, Sequence) and len(loss) == 1 else loss
        given = [
            name for name, value in options.items() if value is not None and value is not False
        ]
        if set(given) - {"retain_graph"} or not isinstance(loss, Tensor) or loss.numel() != 1:
            raise PrivacyError(
                "backward() must be called on one number, the batch's loss, with no argument. To "
                "weight examples, multiply their losses before you take the mean."
            )
        if self._rows > 0:
            losses = self.of(loss)
            self._step.answer(losses if self._loss_reduction == "mean" else losses / self._rows)
        self.is_answered = True
        self.forget()


class Loop:
    def __init__(
        self,
        engine: Engine,
        module: nn.Module,
        optimizer: torch.optim.Optimizer,
        loader: DataLoader[Any],
        loss_reduction: str,
        steps_per_epoch: int,
    ) -> None:
        self.engine, self.optimizer, self.loader = engine, optimizer, loader
        self.steps_per_epoch = steps_per_epoch
        self.expected_batch_size = engine.plan.sampling.dataset_size // steps_per_epoch
        self.schedules = Schedules(optimizer)
        self.has_updated = False
        self._module, self._loss_reduction = module, loss_reduction
        self._source = engine._source(
            loader.dataset, loader.collate_fn, loader.num_workers, loading_options(loader)
        )
        self._epoch: Callable[[], Generator[Any, None, None] | None] = lambda: None
        self._step: TrainingStep | None = None
        self._iteration: _Iteration | None = None
        self._watching = ExitStack()
        self._seems_last = False
        self._foretold: bool | None = None
        self._warned: set[str] = set()
        self._forgone = 0

    def epoch(self, physical_batch_size: int | None) -> Any:
        self.leave()
        # Such a pass cannot train, as when a script measures its accuracy on the training data.
        if not torch.is_grad_enabled() or (self.engine.done and not self._module.training):
            return iter(self.loader)
        epoch = self._batches(physical_batch_size)
        # Weak, so that `break` ends it.
        self._epoch = weakref.ref(epoch)
        return epoch

    def leave(self) -> None:
        """Abandons the open step, if there is one. The next takes the same batch."""
        if (epoch := self._epoch()) is not None:
            epoch.close()

    def _batches(self, physical_batch_size: int | None) -> Generator[Any, None, None]:
        self.engine.set_physical_batch_size(physical_batch_size)
        self.schedules.begin_epoch()
        stream = None
        for number in range(self.steps_per_epoch):
            if self.engine.done:
                # A resumed run has fewer steps left than its script counts on.
                if self._forgone < self.engine.report().lost_steps:
                    self._forgone += self.steps_per_epoch - number
                    return
                raise PrivacyError(
                    f"The {self.engine.plan.steps} steps that make_private_with_epsilon planned are "
                    "used up, and another would exceed target_epsilon. Give it more epochs, or use "
                    "make_private."
                )
            if stream is None or not stream.is_current():
                stream = BatchStream(self.engine, self._source)
            try:
                with self.engine.begin_step() as self._step:
                    yield from self._iterations(self._step, stream)
            except GeneratorExit:
                if number > 0 and self.is_in_step:
                    warn(_LEFT_IN_A_STEP)
                raise
            except _BatchUnused:
                if number > 0 or self._module.training:
                    raise
            finally:
                self._watching.close()
                self._step = self._iteration = None
            if not self.has_updated:
                # Only now is it clear that this pass only reads.
                yield from self.loader
                return

    def _iterations(self, step: TrainingStep, stream: BatchStream) -> Generator[Any, None, None]:
        batches = stream.begin_step()
        self.has_updated = False
        while True:
            self.schedules.begin_iteration()
            indices = step.next_call()
            if indices is None:
                batch, self._seems_last = self._empty_batch(), True
            else:
                with Unfollowed():
                    self._seems_last = (
                        int(indices[-1]) == batches[-1][-1] and not self.engine.checking
                    )
                batch = stream.batch(indices)
            iteration = _Iteration(
                step, 0 if indices is None else len(indices), self._loss_reduction
            )
            self._iteration = self._watching.enter_context(iteration)
            yield batch
            self._watching.close()
            if self.has_updated:
                stream.end_step()
                return
            if not iteration.is_answered or step.is_answered:
                raise _BatchUnused(
                    "The loop went on to another batch without loss.backward() and optimizer.step(), "
                    "on the optimizer that make_private returned. Epsilon holds only if every batch "
                    "is used. To accumulate gradients, use BatchMemoryManager. To only read the data, "
                    "loop under torch.no_grad()."
                )
            self.schedules.undo_iteration()

    def _empty_batch(self) -> Any:
        """As in Opacus, a rank that draws no example still goes round its loop."""

        def emptied(leaf: Any) -> Any:
            has_rows = isinstance(leaf, Sequence) or len(getattr(leaf, "shape", ())) > 0
            return leaf[:0] if has_rows else leaf

        return map_leaves(self.loader.collate_fn([self.loader.dataset[0]]), emptied)

    @property
    def is_in_step(self) -> bool:
        return self._step is not None and not self.has_updated

    def will_update(self) -> bool:
        if self._step is None or self._iteration is None or self.has_updated:
            return self.has_updated
        if self._iteration.is_answered:
            return self._step.is_answered
        self._foretold = self._seems_last
        return self._seems_last

    def step(self) -> None:
        step, iteration = self._step, self._iteration
        is_due = (
            self.is_in_step and step and iteration and (iteration.is_answered or step.is_answered)
        )
        if step is None or iteration is None or not is_due:
            raise PrivacyError(
                "optimizer.step() must come once for each batch, after loss.backward(), in a loop "
                "over the loader that make_private returned."
            )
        self._watching.close()
        updates = step.is_answered
        self.schedules.at_optimizer_step(updates)
        self._warn_once(iteration, updates)
        if updates:
            self._update(step)

    def _update(self, step: TrainingStep) -> None:
        # The engine divides by the plan's batch size, and Opacus by the average or not at all.
        divisor = self.expected_batch_size if self._loss_reduction == "mean" else 1
        factor = self.engine.plan.sampling.batch_size / divisor
        with HeldSignals() as signals:
            signals.hold()
            step.release()
            self.has_updated = True
            for parameter in self._module.parameters() if factor != 1 else ():
                if parameter.grad is not None:
                    parameter.grad.mul_(factor)
            self.optimizer.step()

    def _warn_once(self, iteration: _Iteration, updates: bool) -> None:
        foretold, self._foretold = self._foretold, None
        for message, applies in (
            (_VARYING_DIVISOR, iteration.met_varying_divisor),
            (_WRONGLY_FORETOLD, foretold not in (None, updates)),
        ):
            if applies and message not in self._warned:
                self._warned.add(message)
                warn(message)


_VARYING_DIVISOR = (
    "The loss is divided by a number that depends on the batch, such as its class weights or its "
    "count of labels, which would let examples affect each other. So each example's loss is divided "
    "by its own count instead, and keeps its class weights. The gradients differ from Opacus's."
)
_LEFT_IN_A_STEP = (
    "The loop was left in the middle of a step, which is abandoned. If you stopped after a number of "
    "iterations, the number of updates now depends on the secret batches, and epsilon does not cover "
    "that. Count only iterations in which optimizer._check_skip_next_step(pop_next=False) is false."
)
_WRONGLY_FORETOLD = (
    "_check_skip_next_step was called before loss.backward(), and its answer was wrong, as a check "
    "then needed more iterations. Call it after loss.backward(), where it is always right."
)
