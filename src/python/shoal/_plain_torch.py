"""Has torch run a model in the way that shoal can follow and clip, while a step makes its calls."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from typing import Any

import torch
from torch.utils import checkpoint


def _checkpoint_on_the_graph(function: Callable[..., Any], keep_draws: bool, *args: Any) -> Any:
    # Without such an argument, a reentrant checkpoint gives no gradient, and warns of that.
    if not any(isinstance(arg, torch.Tensor) and arg.requires_grad for arg in args):
        own: Any = checkpoint.CheckpointFunction
        return super(own, own).apply(function, keep_draws, *args)
    return checkpoint.checkpoint(
        function, *args, use_reentrant=False, preserve_rng_state=keep_draws
    )


@cache
def _caller_outside_compiled_code() -> Callable[..., Any]:
    """torch refuses to change its stance inside a compiled function, which a loop may be."""
    disable: Callable[..., Callable[..., Any]] = torch.compiler.disable
    return disable(lambda function, *arguments: function(*arguments))


def _switch(undo: ExitStack) -> None:
    setattr(checkpoint.CheckpointFunction, "apply", staticmethod(_checkpoint_on_the_graph))  # noqa: B010
    undo.callback(delattr, checkpoint.CheckpointFunction, "apply")
    # Nothing can have been compiled without it, and it takes a second to import.
    if "torch._dynamo" in sys.modules:
        call = _caller_outside_compiled_code()
        stance = call(torch.compiler.set_stance, "force_eager")
        undo.callback(call, stance.__exit__, None, None, None)


class PlainTorch:
    """Within it, compiled code runs eagerly, and reentrant checkpoints are not reentrant.

    Either would hide its operators in one node of the graph. Both switches hold for the whole
    process, so they are undone when the last of several threads leaves.
    """

    _lock = threading.RLock()
    _users = 0
    _undo = ExitStack()

    def __init__(self) -> None:
        self._is_entered = False

    def __enter__(self) -> None:
        with self._lock:
            if not self._is_entered:
                if PlainTorch._users == 0:
                    _switch(self._undo)
                PlainTorch._users += 1
                self._is_entered = True

    def __exit__(self, *exception: object) -> None:
        if not self._is_entered:
            return
        with self._lock:
            self._is_entered = False
            PlainTorch._users -= 1
            if PlainTorch._users == 0:
                self._undo.close()

    # A step may be dropped in the middle of a call.
    __del__ = __exit__
