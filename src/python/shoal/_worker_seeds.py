"""Keeps the random draws of a loader's workers secret, like those of the loss function."""

from __future__ import annotations

import random
from collections.abc import Callable
from functools import partial
from typing import Any

from shoal._numpy import numpy
from shoal._training import seed_torch_secretly


def with_secret_draws(loader_options: dict[str, Any]) -> dict[str, Any]:
    """A DataLoader seeds its workers from torch's generator, which a script often seeds itself."""
    own_start = loader_options.get("worker_init_fn")
    return {**loader_options, "worker_init_fn": partial(_start_worker, own_start)}


def _start_worker(own_start: Callable[[int], None] | None, worker: int) -> None:
    # Before it, for a function that seeds generators of its own from torch's. After it, for one
    # that seeds the global ones from the worker's number.
    _seed_secretly()
    if own_start is not None:
        own_start(worker)
        _seed_secretly()


def _seed_secretly() -> None:
    seed_torch_secretly()
    random.seed()
    if numpy:
        numpy.random.seed()
