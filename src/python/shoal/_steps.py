"""The iterable that Engine.steps() returns."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

from torch import Tensor

from shoal._loading import BatchStream, Source, SteppingEngine
from shoal._training import StepResult


class Steps:
    """An engine's remaining steps. Each loop over it goes on from where the engine stands.

    With `epochs`, a loop ends once it has reached that many of the ends of the plan's epochs.
    """

    def __init__(
        self,
        engine: SteppingEngine,
        loss_fn: Callable[[Any], Tensor],
        source: Source | None,
        epochs: int | None,
        on_empty_loop: Callable[[], None],
    ) -> None:
        self._engine = engine
        self._loss_fn = loss_fn
        self._source = source
        self._epochs = epochs
        self._on_empty_loop = on_empty_loop
        self._stream: BatchStream | None = None
        # Set by a loop's first step, after which the engine's position no longer tells it.
        self._end: int | None = None

    def __len__(self) -> int:
        return 0 if self._engine.done else max(0, self._last_step() - self._engine.steps_taken)

    def __iter__(self) -> Steps:
        # A loop holds the only reference to its copy, so leaving it stops the workers.
        loop = copy.copy(self)
        loop._stream = None
        return loop

    def __next__(self) -> StepResult:
        # Taken out, so that no stream outlives the last step, or one that raised.
        stream, self._stream = self._stream, None
        if self._end is None:
            self._end = self._last_step()
            if self._engine.done:
                self._on_empty_loop()
        if len(self) == 0:
            raise StopIteration
        try:
            if self._source is None:
                return self._engine.step(self._loss_fn)
            if stream is None or not stream.is_current():
                stream = BatchStream(self._engine, self._source)
            result = stream.step(self._loss_fn)
        except StopIteration as error:
            # It would end the caller's loop as if the plan were complete.
            raise RuntimeError("The loss function or the dataset raised StopIteration") from error
        self._stream = stream
        return result

    def _last_step(self) -> int:
        plan = self._engine.plan
        if self._epochs is None:
            return plan.steps
        if self._end is not None:
            return self._end
        length = plan.steps_per_epoch
        return min(plan.steps, (self._engine.steps_taken // length + self._epochs) * length)
