"""A step for a loop that calls the loss function itself."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

from torch import Tensor

from shoal._signals import HeldSignals
from shoal._training import NativeStep, StepResult


class TrainingStep:
    """What `Engine.begin_step()` returns. This loop is `engine.step(loss_fn)`:

        with engine.begin_step() as step:
            for indices in step:
                step.answer(loss_fn(indices))
            result = step.release()

    The calls are for training batches, single examples and checks. How many there are depends on
    the secret batch, so let nothing else, such as a scheduler, advance with them.

    Leaving the block without `release()` abandons the step. Use it on the thread that began it. A
    method that is called out of turn, or after the step has ended, raises RuntimeError.
    """

    __module__ = "shoal"

    def __init__(
        self, native: NativeStep, exclusive: Callable[[str], AbstractContextManager[object]]
    ) -> None:
        self._native = native
        self._exclusive = exclusive

    def next_call(self) -> Tensor | None:
        """The indices whose losses the step wants next, or None once it has them all.

        Until `answer`, compute only those losses: for a check, random draws are made constant.
        """
        with self._exclusive("next_call"):
            return self._native.next_call()

    def __iter__(self) -> Iterator[Tensor]:
        while (indices := self.next_call()) is not None:
            yield indices

    def answer(self, losses: Tensor) -> None:
        """Takes one loss for each index of that call, with its graph, which this uses up."""
        with self._exclusive("answer"):
            self._native.answer(losses)

    def release(self) -> StepResult:
        """Once every call is answered: adds the noise and steps the optimizer, on every rank."""
        with HeldSignals() as signals, self._exclusive("release"):
            signals.hold()
            return self._native.release()

    def abandon(self) -> None:
        """Releases nothing, and the next step retries the same draw. The other ranks raise."""
        with self._exclusive("abandon"):
            self._native.abandon()

    def __enter__(self) -> TrainingStep:
        return self

    def __exit__(self, *exception: object) -> None:
        self.abandon()
