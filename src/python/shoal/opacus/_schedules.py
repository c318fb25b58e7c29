"""Makes learning rates follow the real steps, and not a loop's iterations.

How many iterations a step takes depends on the secret batch, so it must not reach the weights.
"""

from __future__ import annotations

import copy
import gc
import weakref
from typing import Any

import torch
from torch.optim.lr_scheduler import LRScheduler

from shoal._errors import PrivacyError


class Schedules:
    def __init__(self, optimizer: torch.optim.Optimizer) -> None:
        self._optimizer = optimizer
        self._optimizers = weakref.WeakSet([optimizer])
        self._schedulers: list[LRScheduler] = []
        self._before: tuple[list[dict[str, Any]], list[dict[str, Any]]] = [], []
        self._in_this_step: list[dict[str, Any]] | None = None

    def also_watch(self, wrapper: torch.optim.Optimizer) -> None:
        self._optimizers.add(wrapper)

    def begin_epoch(self) -> None:
        """An optimizer keeps no list of its schedulers, but each leaves this mark on it."""
        self._schedulers, self._in_this_step = [], None
        if "initial_lr" in self._optimizer.param_groups[0]:
            # Or a scheduler would warn, in the first iteration, that it came before the optimizer.
            vars(self._optimizer)["_opt_called"] = True
            self._schedulers = [
                found
                for found in gc.get_objects()
                if issubclass(type(found), LRScheduler)
                and vars(found).get("optimizer") in self._optimizers
            ]

    def begin_iteration(self) -> None:
        if self._schedulers:
            self._before = [dict(vars(one)) for one in self._schedulers], self._settings()

    def undo_iteration(self) -> None:
        """For one that made no update: takes back what the schedulers did in it."""
        states, settings = self._before
        pairs = list(zip(self._schedulers, states, strict=False))
        if all(scheduler.last_epoch == state["last_epoch"] for scheduler, state in pairs):
            return
        for scheduler, state in pairs:
            vars(scheduler).update(state)
        for group, earlier in zip(self._optimizer.param_groups, settings, strict=True):
            group.update(earlier)

    def at_optimizer_step(self, updates: bool) -> None:
        settings, earlier = self._settings(), self._in_this_step
        self._in_this_step = None if updates else settings
        if earlier is not None and settings != earlier:
            raise PrivacyError(
                "The optimizer's settings, such as its learning rate, changed between two iterations "
                "of one step. The number of iterations depends on the secret batch, and would reach "
                "the model. Use one of torch's schedulers, or count only the iterations in which "
                "optimizer._check_skip_next_step(pop_next=False) is false."
            )

    def _settings(self) -> list[dict[str, Any]]:
        return [
            {name: copy.deepcopy(value) for name, value in group.items() if "param" not in name}
            for group in self._optimizer.param_groups
        ]
