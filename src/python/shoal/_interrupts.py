"""Lets Ctrl-C in only where it leaves the run whole."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar

Result = TypeVar("Result")


class HeldInterrupts:
    """Holds SIGINT's handler back until the block ends, or until a call of `interruptible`.

    Python runs a handler at its next line, which after a signal during the C++ part of a step is
    inside the optimizer: that would leave a charged step half applied. A second Ctrl-C is not held.
    """

    def __init__(self) -> None:
        self._handler: Any = None
        self._holding = True
        self._pending = False

    def __enter__(self) -> HeldInterrupts:
        handler = signal.getsignal(signal.SIGINT)
        if callable(handler) and threading.current_thread() is threading.main_thread():
            self._handler = handler
            signal.signal(signal.SIGINT, self._on_signal)
        return self

    def __exit__(self, *exception: object) -> None:
        if signal.getsignal(signal.SIGINT) == self._on_signal:
            signal.signal(signal.SIGINT, self._handler)
        self._deliver()

    def interruptible(self, function: Callable[..., Result], *arguments: object) -> Result:
        self._holding = False
        try:
            self._deliver()
            return function(*arguments)
        finally:
            self._holding = True

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        repeated, self._pending = self._pending, True
        if repeated or not self._holding:
            self._deliver(frame)

    def _deliver(self, frame: FrameType | None = None) -> None:
        if self._pending:
            self._pending = False
            self._handler(signal.SIGINT, frame)
