"""Keeps signal handlers from running in the middle of an optimizer's update."""

from __future__ import annotations

import signal
import sys
import threading
from types import FrameType
from typing import Any

from shoal._training import python_signal_handlers, swap_python_signal_handler


class HeldSignals:
    """From `hold()` to the end of the block, Python's signal handlers wait. Then they run.

    Python runs a handler at its next line, which may be inside the optimizer: an exception there
    would leave a charged step half applied. A second Ctrl-C does not wait.
    """

    def __init__(self) -> None:
        self._handlers: dict[int, Any] = {}
        self._pending: list[int] = []
        self._holding = False

    def __enter__(self) -> HeldSignals:
        return self

    def hold(self) -> None:
        if threading.current_thread() is not threading.main_thread():
            return  # Handlers run on the main thread only.
        self._holding = True
        self._handlers = python_signal_handlers()
        for number, handler in self._handlers.items():
            swap_python_signal_handler(number, handler, self._on_signal)

    def __exit__(self, *exception: object) -> None:
        try:
            for number, handler in self._handlers.items():
                swap_python_signal_handler(number, self._on_signal, handler)
        finally:
            self._holding = False
            self._deliver()

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if not self._holding:
            self._handlers[number](number, frame)
        elif number not in self._pending:
            self._pending.append(number)
        elif number == signal.SIGINT:
            self._pending.remove(number)
            self._handlers[number](number, frame)

    def _deliver(self) -> None:
        if self._pending:
            number = self._pending.pop(0)
            try:
                self._handlers[number](number, sys._getframe())
            finally:
                self._deliver()
