"""The iterable that Engine.steps() returns."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch import Tensor

from shoal._loading import BatchStream, Source, SteppingEngine
from shoal._training import StepResult


class Steps:
    """An engine's remaining steps. Each loop over it goes on from where the engine stands."""

    def __init__(
        self, engine: SteppingEngine, loss_fn: Callable[[Any], Tensor], source: Source | None
    ) -> None:
        self._engine = engine
        self._loss_fn = loss_fn
        self._source = source
        self._stream: BatchStream | None = None

    def __len__(self) -> int:
        return 0 if self._engine.done else self._engine.plan.steps - self._engine.steps_taken

    def __iter__(self) -> Steps:
        # A loop holds the only reference to its copy, so leaving it stops the workers.
        return Steps(self._engine, self._loss_fn, self._source)

    def __next__(self) -> StepResult:
        # Taken out, so that no stream outlives the last step, or one that raised.
        stream, self._stream = self._stream, None
        if self._engine.done:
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
