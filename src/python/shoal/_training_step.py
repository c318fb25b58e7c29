"""A step for a loop that calls the loss function itself, and notes on the errors of its calls."""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

from torch import Tensor

from shoal._errors import DistributedError, FileError, PrivacyError, PrivacyWarning
from shoal._plain_torch import PlainTorch
from shoal._signals import HeldSignals
from shoal._training import NativeStep, StepResult

_CHECK = (
    "This was raised while shoal checked that the examples do not affect each other. The check "
    "called the loss function {examples}with torch's random draws held constant, and with "
    "engine.checking true."
)
_ONE_EXAMPLE = (
    "The function must work on a batch of one: squeeze() drops its axis, and so does indexing a "
    "NumPy array with a tensor of one index, where array[indices.numpy()] keeps it."
)
_BATCH_NORM = (
    "BatchNorm in training mode cannot take one example, and shoal makes such calls. If its module "
    "sees no data, as a GAN's generator does not, call eval() on that module for the engine's "
    "steps, and train() for its own. Otherwise use shoal.replace_batch_norm."
)


class CallNotes:
    """Tells of the last call on an error that leaves the block, as a check's calls are unusual."""

    def __init__(self, checking: Callable[[], bool]) -> None:
        self._checking = checking
        self._in_check = False
        self._of_one_example = False

    def begin_call(self, indices: Tensor | None) -> None:
        self._in_check = indices is not None and self._checking()
        self._of_one_example = indices is not None and indices.numel() == 1

    def watched(self, loss_fn: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
        def losses(indices: Tensor) -> Tensor:
            self.begin_call(indices)
            return loss_fn(indices)

        return losses

    def __enter__(self) -> CallNotes:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        ours = (PrivacyError, PrivacyWarning, DistributedError, FileError)
        if not isinstance(error, Exception) or isinstance(error, ours):
            return
        if self._in_check:
            examples = "on one example, " if self._of_one_example else ""
            _add_note(error, _CHECK.format(examples=examples))
        if not self._of_one_example:
            return
        if isinstance(error, ValueError) and "more than 1 value per channel" in str(error):
            _add_note(error, _BATCH_NORM)
        elif self._in_check:
            _add_note(error, _ONE_EXAMPLE)


def _add_note(error: Exception, note: str) -> None:
    # What add_note() does, which Python 3.10 lacks.
    notes = vars(error).setdefault("__notes__", [])
    if note not in notes:
        notes.append(note)
    if sys.version_info < (3, 11):  # Its tracebacks leave notes out.
        logging.getLogger("shoal").warning(note)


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
        self,
        native: NativeStep,
        exclusive: Callable[[str], AbstractContextManager[object]],
        notes: CallNotes,
    ) -> None:
        self._native = native
        self._exclusive = exclusive
        self._notes = notes
        self._plain_torch = PlainTorch()

    def next_call(self) -> Tensor | None:
        """The indices whose losses the step wants next, or None once it has them all.

        Until `answer`, compute only those losses: for a check, random draws are made constant.
        """
        with self._exclusive("next_call"):
            indices = self._native.next_call()
        self._notes.begin_call(indices)
        if indices is not None:
            self._plain_torch.__enter__()
        return indices

    def __iter__(self) -> Iterator[Tensor]:
        while (indices := self.next_call()) is not None:
            yield indices

    def answer(self, losses: Tensor) -> None:
        """Takes one loss for each index of that call, with its graph, which this uses up."""
        with self._exclusive("answer"), self._plain_torch:
            self._native.answer(losses)

    @property
    def is_answered(self) -> bool:
        """Whether the step has all its losses. Unlike `next_call`, this begins no call."""
        return self._native.is_answered

    def release(self) -> StepResult:
        """Once every call is answered: adds the noise and steps the optimizer, on every rank."""
        with HeldSignals() as signals, self._exclusive("release"):
            signals.hold()
            return self._native.release()

    def abandon(self) -> None:
        """Releases nothing, and the next step retries the same draw. The other ranks raise."""
        with self._exclusive("abandon"), self._plain_torch:
            self._native.abandon()

    def __enter__(self) -> TrainingStep:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.abandon()
        self._notes.__exit__(kind, error, traceback)
