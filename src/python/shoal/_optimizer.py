"""Answers the C++ engine's questions about a torch.optim optimizer."""

from __future__ import annotations

import inspect

import torch
from torch import Tensor

from shoal import _state
from shoal._errors import PrivacyError
from shoal._model import NamedTensors


class OptimizerView:
    """The members of C++'s shoal::Optimizer."""

    def __init__(self, optimizer: torch.optim.Optimizer) -> None:
        if not hasattr(optimizer, "param_groups"):
            raise TypeError(
                f"optimizer must be a torch.optim.Optimizer or None, got {type(optimizer).__name__}"
            )
        if isinstance(optimizer, torch.optim.SparseAdam):
            raise ValueError(
                "SparseAdam needs sparse gradients, but every weight gets noise. Use Adam."
            )
        self._optimizer = optimizer

    def parameters(self) -> list[Tensor]:
        return [tensor for group in self._optimizer.param_groups for tensor in group["params"]]

    def step(self) -> None:
        # Looked up on each call, because a scheduler replaces this method with one that counts.
        self._optimizer.step()

    def reevaluates_loss(self) -> bool:
        closure = inspect.signature(self._optimizer.step).parameters.get("closure")
        return closure is not None and closure.default is closure.empty

    def save_state(self) -> tuple[NamedTensors, str]:
        saved = {"class": type(self._optimizer).__name__, "state": self._optimizer.state_dict()}
        return _state.encode(saved, "the optimizer's state")

    def load_state(self, tensors: NamedTensors, json: str) -> None:
        ours = type(self._optimizer).__name__
        match _state.decode(tensors, json):
            case {"class": theirs, "state": dict(state)} if theirs == ours:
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
