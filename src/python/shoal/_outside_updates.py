"""Tells engines of the optimizer steps that they do not take themselves."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from shoal._sharded_model import ShardedModel
from shoal._training import NativeEngine


class OptimizerWatch:
    """Listens to all of torch's optimizers, for as long as it lives."""

    def __init__(
        self, engine: NativeEngine, busy: threading.Lock, sharded: ShardedModel | None
    ) -> None:
        self._engine = engine
        self._busy = busy
        self._sharded = sharded
        self._public_blocks = 0
        _watches().add(self)

    @contextmanager
    def public_updates(self) -> Iterator[None]:
        self._public_blocks += 1
        try:
            yield
        finally:
            self._public_blocks -= 1
            if self._sharded:
                self._sharded.refresh()
            self._engine.declare_public_updates()

    def before_step(self, optimizer: torch.optim.Optimizer) -> None:
        if not (self._public_blocks or self._busy.locked()):
            tensors = [tensor for group in optimizer.param_groups for tensor in group["params"]]
            if self._sharded:
                self._sharded.refresh()
                tensors = [self._sharded.stand_in(tensor) for tensor in tensors]
            self._engine.notice_update(tensors)


@cache
def _watches() -> weakref.WeakSet[OptimizerWatch]:
    # One hook that stays: the collector could remove an engine's own while torch walks its hooks.
    register_optimizer_step_pre_hook(_before_step)
    return weakref.WeakSet()


def _before_step(optimizer: torch.optim.Optimizer, *_: object) -> None:
    if not torch.compiler.is_compiling():
        for watch in list(_watches()):
            watch.before_step(optimizer)
