"""The optimizer that make_private returns."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor

from shoal._errors import PrivacyError
from shoal.opacus._left_out import refuse_name
from shoal.opacus._loop import Loop

__getattr__ = refuse_name


class DPOptimizer(torch.optim.Optimizer):
    """Steps the original optimizer, once the loop has given the engine all that a step needs."""

    # It shares all its state with the original, so the base class has nothing to set up.
    def __init__(self, loop: Loop, **by_hand: object) -> None:
        if not isinstance(loop, Loop):
            raise TypeError("Use the optimizer that PrivacyEngine.make_private returns.")
        self.loop = loop
        self.original_optimizer = loop.optimizer
        loop.schedules.also_watch(self)

    def __getattr__(self, name: str) -> Any:
        if name in ("loop", "original_optimizer"):
            raise AttributeError(name)
        if name in (
            "grad_samples",
            "attach_step_hook",
            "signal_skip_step",
            "pre_step",
            "virtual_step",
        ):
            raise AttributeError(
                f"shoal.opacus has no {name}. Use BatchMemoryManager to cut batches, and "
                "optimizer.register_step_pre_hook to see the noisy gradient."
            )
        return getattr(self.original_optimizer, name)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure and closure()
        self.loop.step()
        return loss

    def _check_skip_next_step(self, pop_next: bool = True) -> bool:
        """Whether this iteration's step() will leave the weights as they are."""
        return not self.loop.will_update()

    @property
    def _is_last_step_skipped(self) -> bool:
        return not self.loop.has_updated

    def zero_grad(self, set_to_none: bool = True) -> None:
        self.original_optimizer.zero_grad(set_to_none)

    def state_dict(self) -> dict[str, Any]:
        return self.original_optimizer.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.original_optimizer.load_state_dict(state_dict)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        self.original_optimizer.add_param_group(param_group)

    @property
    def params(self) -> list[Tensor]:
        return [p for group in self.param_groups for p in group["params"] if p.requires_grad]

    @property
    def expected_batch_size(self) -> float:
        """Of one rank."""
        return self.loop.expected_batch_size / self.loop.engine.world_size

    @property
    def noise_multiplier(self) -> float:
        return self.loop.engine.plan.noise_multiplier

    @noise_multiplier.setter
    def noise_multiplier(self, value: float) -> NoReturn:
        raise PrivacyError(
            "The noise is fixed by make_private. For a schedule, use shoal.Engine with shoal.Plan(noise_schedule=...)."
        )

    @property
    def max_grad_norm(self) -> float:
        return self.loop.engine.clip_norm

    @max_grad_norm.setter
    def max_grad_norm(self, value: float) -> NoReturn:
        raise PrivacyError(
            "max_grad_norm is fixed by make_private. To have it move, use clipping='adaptive'."
        )
