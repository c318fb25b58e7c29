"""Answers the C++ engine's questions about a model that fully_shard has sharded."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from typing import TypeGuard

import torch.distributed as dist
from torch import Tensor, nn

from shoal._errors import PrivacyError


def is_sharded(model: object) -> TypeGuard[nn.Module]:
    # By name, since importing FSDP takes a second.
    return isinstance(model, nn.Module) and any(
        cls.__name__ == "FSDPModule" for layer in model.modules() for cls in type(layer).__mro__
    )


class ShardedModel:
    """The members of C++'s Sharding. That sees a plain tensor in place of each DTensor."""

    def __init__(self, model: nn.Module, process_group: dist.ProcessGroup | None) -> None:
        from shoal._fsdp_units import ShardedModules

        self._modules = ShardedModules(model)
        units = self._modules.units
        self.group = units[0].group if units else None
        self.replicas = units[0].replicas if units else None
        if len({(_ranks_of(unit.group), _ranks_of(unit.replicas)) for unit in units}) > 1:
            raise PrivacyError(
                "The model's modules are sharded over different meshes, as in expert parallelism, "
                "which shoal does not support. Give every call of fully_shard the same mesh."
            )
        _require_whole_mesh(self.group, self.replicas, process_group or dist.group.WORLD)
        self._members = [member for unit in units for member in unit.members]
        self._shards = {id(member.handle): member.local().detach() for member in self._members}
        self._undo = ExitStack()
        self.refresh()

    def describe(self) -> list[tuple[Tensor, Tensor, Tensor, int, int]]:
        return [
            (self.stand_in(member.handle), member.whole, member.handle, member.dim, number)
            for number, unit in enumerate(self._modules.units)
            for member in unit.members
        ]

    def stand_in(self, parameter: Tensor) -> Tensor:
        return self._shards.get(id(parameter), parameter)

    def tensors(self) -> list[Tensor]:
        """All that FSDP may put into a module in a parameter's place."""
        return [tensor for member in self._members for tensor in (member.handle, member.whole)]

    def refresh(self) -> None:
        """Has the stand-ins follow whatever the user has done to the parameters."""
        self._follow_freezing()
        for member in self._members:
            shard = self.stand_in(member.handle)
            if shard.data_ptr() != member.local().data_ptr():
                shard.data = member.local()
            shard.grad = member.local_gradient()

    def _follow_freezing(self) -> None:
        for member in self._members:
            for tensor in (self.stand_in(member.handle), member.whole):
                tensor.requires_grad = member.handle.requires_grad

    def take_over(self, gather: Callable[[int, Tensor, Tensor], None]) -> None:
        self._undo.callback(self._follow_freezing)
        self._modules.take_over(gather, self._undo)
        self._undo.callback(self.end_pass)
        for member in self._members:
            member.set_gradient(None)

    def hand_back(self) -> None:
        self._undo.close()

    def gather_now(self, unit: int) -> None:
        self._modules.units[unit].gather_now()

    def end_pass(self) -> None:
        self._modules.forget_pass()

    def pass_gradients_on(self) -> None:
        for member in self._members:
            member.set_gradient(self.stand_in(member.handle).grad)


def _ranks_of(group: dist.ProcessGroup | None) -> tuple[int, ...]:
    return (dist.get_rank(),) if group is None else tuple(dist.get_process_group_ranks(group))


def _require_whole_mesh(
    group: dist.ProcessGroup | None,
    replicas: dist.ProcessGroup | None,
    world: dist.ProcessGroup | None,
) -> None:
    size = len(_ranks_of(group)) * len(_ranks_of(replicas))
    ranks = _ranks_of(world)
    is_inside = {*_ranks_of(group), *_ranks_of(replicas)} <= set(ranks)
    if group is not None and (size != len(ranks) or not is_inside):
        raise PrivacyError(
            f"The model is sharded over a mesh of {size} ranks, which are not the {len(ranks)} "
            "ranks of the engine's process group, so their sums would not meet. Give fully_shard "
            "a mesh of all the ranks. One with two dimensions replicates along the first."
        )
