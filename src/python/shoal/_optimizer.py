"""Answers the C++ engine's questions about a torch.optim optimizer."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from shoal import _state
from shoal._dtensors import distributed_like, is_dtensor
from shoal._errors import PrivacyError
from shoal._model import NamedTensors
from shoal._nested import map_leaves
from shoal._shard_files import ShardFiles
from shoal._sharded_model import ShardedModel

_STORED_UNDER = "shoal/optimizer/"


class OptimizerView:
    """The members of C++'s shoal::Optimizer."""

    def __init__(
        self,
        optimizer: torch.optim.Optimizer,
        sharded: ShardedModel | None,
        shard_files: ShardFiles,
    ) -> None:
        if not hasattr(optimizer, "param_groups"):
            raise TypeError(
                f"optimizer must be a torch.optim.Optimizer or None, got {type(optimizer).__name__}"
            )
        if isinstance(optimizer, torch.optim.SparseAdam):
            raise ValueError(
                "SparseAdam needs sparse gradients, but every weight gets noise. Use Adam."
            )
        self._optimizer = optimizer
        self._sharded = sharded
        self._shard_files = shard_files

    def parameters(self) -> list[Tensor]:
        own = self._own_parameters()
        return list(map(self._sharded.stand_in, own)) if self._sharded else own

    def _own_parameters(self) -> list[Tensor]:
        return [tensor for group in self._optimizer.param_groups for tensor in group["params"]]

    def step(self) -> None:
        # Looked up on each call, because a scheduler replaces this method with one that counts.
        self._optimizer.step()

    def reevaluates_loss(self) -> bool:
        closure = inspect.signature(self._optimizer.step).parameters.get("closure")
        return closure is not None and closure.default is closure.empty

    def save_state(self) -> tuple[NamedTensors, str]:
        state = self._optimizer.state_dict()
        if self._sharded:
            state = self._with_each(state, _whole_unless_like)
        saved = {"class": type(self._optimizer).__name__, "state": state}
        return _state.encode(saved, "the optimizer's state")

    def load_state(self, tensors: NamedTensors, json: str) -> None:
        ours = type(self._optimizer).__name__
        outlines = {
            name.removeprefix(_STORED_UNDER): outline
            for name, outline in self._shard_files.take_outlines(_STORED_UNDER).items()
        }
        match _state.decode([*tensors, *outlines.items()], json):
            case {"class": theirs, "state": dict(state)} if theirs == ours:
                if outlines or self._sharded:
                    state = self._sharded_as_now(state, outlines)
                self._optimizer.load_state_dict(state)
                return
            case {"class": str(theirs)}:
                found = f"the optimizer {theirs}"
            case None:
                found = "no optimizer"
            case _:
                found = "a C++ optimizer"
        raise PrivacyError(
            f"The checkpoint was saved with {found}, but this engine has {ours}. Resume with the "
            "optimizer that the run began with."
        )

    def _with_each(self, state: Any, change: Callable[[Tensor, Any], Any]) -> Any:
        """`change` gets each parameter, with each value that the state_dict has for it."""
        parameters = self._own_parameters()
        entries = {
            position: map_leaves(entry, partial(change, parameters[position]))
            for position, entry in state["state"].items()
        }
        return {**state, "state": entries}

    def _sharded_as_now(self, state: Any, outlines: dict[str, Tensor]) -> Any:
        names = {id(outline): _STORED_UNDER + name for name, outline in outlines.items()}
        to_read: NamedTensors = []

        def fitted(parameter: Tensor, value: Any) -> Any:
            if id(value) in names:
                to_read.append((names[id(value)], torch.empty_like(parameter, dtype=value.dtype)))
                return to_read[-1][1]
            is_whole = isinstance(value, Tensor) and value.dim() > 0 and not is_dtensor(value)
            return (
                distributed_like(parameter, value) if is_whole and is_dtensor(parameter) else value
            )

        state = self._with_each(state, fitted)
        self._shard_files.read(to_read)
        return state


def _whole_unless_like(parameter: Tensor, value: Any) -> Any:
    """Only what has a parameter's shape goes into shards. The rest is small, as row sums are."""
    return value.full_tensor() if is_dtensor(value) and value.shape != parameter.shape else value
