"""Every use of FSDP2's internals. A unit is the parameters of one call of fully_shard."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NoReturn, TypeAlias
from unittest import mock

import torch
from torch import Tensor, nn
from torch.distributed.fsdp import FSDPModule
from torch.distributed.utils import _apply_to_tensors
from torch.utils._pytree import tree_map_only

from shoal._errors import PrivacyError
from shoal._training import call_unseen, observe_backward

# Gets the tensor to fill, and this rank's part of it.
Gather: TypeAlias = Callable[[Tensor, Tensor], None]


class Member:
    """A parameter of a unit."""

    def __init__(self, native: Any) -> None:
        self._native = native
        self.handle: Tensor = native.sharded_param
        self.whole: Tensor = native._unsharded_param
        self.dim: int = native.fsdp_placement.dim

    def local(self) -> Tensor:
        return _local_of(self.handle)

    def local_gradient(self) -> Tensor | None:
        return None if self.handle.grad is None else _local_of(self.handle.grad)

    def set_gradient(self, local: Tensor | None) -> None:
        self.handle.grad = None if local is None else self._native.to_sharded_dtensor(local)


def _local_of(tensor: Any) -> Tensor:
    local: Tensor = tensor._local_tensor
    return local


class _AllGather:
    """What set_custom_all_gather takes."""

    def __init__(self, gather: Gather) -> None:
        self._gather = gather

    def allocate(self, size: Sequence[int], *, dtype: torch.dtype, device: torch.device) -> Tensor:
        return torch.empty(size, dtype=dtype, device=device)

    def __call__(self, output_tensor: Tensor, input_tensor: Tensor, **_: object) -> None:
        self._gather(output_tensor, input_tensor)


class Unit:
    def __init__(self, name: str, native: Any) -> None:
        self._native = native
        _refuse_other_parallelism(name, native)
        self.group = native.mesh_info.shard_process_group
        self.replicas = getattr(native.mesh_info, "replicate_process_group", None)
        # The whole tensors come to be in the first gather, which need not bring any values.
        self.forget_pass()
        with mock.patch.object(native, "_all_gather_comm", _AllGather(lambda *_: None)):
            self.gather_now()
        self.forget_pass()
        self.members = [Member(parameter) for parameter in native.fsdp_params]

    def gather_now(self) -> None:
        self._native.unshard()
        self._native.wait_for_unshard()

    def forget_pass(self) -> None:
        native = self._native
        if pending := native._all_gather_result:
            native._wait_all_gather_streams_on_event(pending.all_gather_event)
        native._all_gather_result = None
        native._post_forward_indices.clear()
        native._training_state = type(native._training_state).IDLE
        native._to_sharded()

    def take_over(self, gather: Gather, undo: ExitStack) -> None:
        native = self._native
        undo.callback(self._free_all)
        replacements = {
            "_all_gather_comm": _AllGather(gather),
            "reduce_grads": False,
            "unshard": partial(_unseen, native.unshard),
            "wait_for_unshard": partial(_unseen, native.wait_for_unshard),
            "_register_post_backward_hook": self._watch_inputs,
        }
        _replace(native, replacements, undo)

    def _free_all(self) -> None:
        """A gather that was cut short may have left some in their modules."""
        for parameter in self._native.fsdp_params:
            parameter.to_sharded()

    def _watch_inputs(self, args: Any, kwargs: Any) -> Any:
        """Autograd runs later nodes first, so it reaches these views once the unit is done."""

        def watched(tensor: Tensor) -> Tensor:
            if tensor.requires_grad and tensor.layout == torch.strided:
                tensor = tensor.view_as(tensor)
                observe_backward(tensor, self._after_backward, first=True)
            return tensor

        inputs = (args, kwargs)
        return tree_map_only(Tensor, watched, inputs) if torch.is_grad_enabled() else inputs

    def _after_backward(self) -> None:
        if self._native._training_state.name == "PRE_BACKWARD":
            self._native.post_backward()


class ShardedModules:
    """The modules of a model that fully_shard was applied to."""

    def __init__(self, model: nn.Module) -> None:
        names = {
            module._get_fsdp_state(): name or type(module).__name__
            for name, module in model.named_modules()
            if isinstance(module, FSDPModule)
        }
        self._states: list[Any] = list(names)
        # Outer ones first, as a forward pass would.
        for state in self._states:
            state._lazy_init()
        self.units = [
            Unit(name, native) for state, name in names.items() for native in _units_of(state)
        ]

    def take_over(self, gather: Callable[[int, Tensor, Tensor], None], undo: ExitStack) -> None:
        """FSDP's hooks could change gradients for all that shoal knows, so observers stand in."""
        for number, unit in enumerate(self.units):
            unit.take_over(partial(gather, number), undo)
        for state in self._states:
            _replace(state, {"_register_pre_backward_hook": partial(_watch_outputs, state)}, undo)

    def forget_pass(self) -> None:
        for unit in self.units:
            unit.forget_pass()
        for state in self._states:
            state._training_state = type(state._training_state).IDLE
            state._modules_to_run_forward.clear()
            state._state_ctx.iter_forward_root = None
            state._state_ctx.post_backward_final_callback_queued = False
            state._comm_ctx.post_forward_order.clear()
            if kept := state._comm_ctx.all_gather_state:
                state._comm_ctx.all_gather_copy_in_stream.wait_event(kept.event)
                state._comm_ctx.all_gather_stream.wait_event(kept.event)
                state._comm_ctx.all_gather_state = None


def _units_of(state: Any) -> list[Any]:
    # Earlier versions of torch have at most one.
    if hasattr(state, "_fsdp_param_groups"):
        return list(state._fsdp_param_groups)
    return [state._fsdp_param_group] if state._fsdp_param_group else []


def _replace(target: object, replacements: dict[str, Any], undo: ExitStack) -> None:
    own = vars(target)
    for name, replacement in replacements.items():
        if name in own:
            undo.callback(own.__setitem__, name, own[name])
        else:
            undo.callback(own.pop, name, None)
        own[name] = replacement


def _unseen(function: Callable[..., None], *arguments: object, **options: object) -> None:
    call_unseen(partial(function, *arguments, **options))


def _watch_outputs(state: Any, output: Any) -> Any:
    def watch(tensor: Tensor) -> Tensor:
        if tensor.grad_fn is not None:
            observe_backward(tensor, partial(state._pre_backward, None), first=False)
        return tensor

    _apply_to_tensors(watch, output)
    return output


def _refuse_other_parallelism(name: str, native: Any) -> None:
    def refuse(fault: str, remedy: str) -> NoReturn:
        raise PrivacyError(f"The module {name!r} {fault}, which shoal does not support. {remedy}.")

    if not hasattr(native.mesh_info, "shard_process_group"):
        refuse("is wrapped in replicate()", "Drop that, as shoal sums over the ranks itself")
    if native.post_forward_mesh_info not in (None, native.mesh_info):
        refuse(
            "has a number of ranks as reshard_after_forward",
            "Pass True or False, or a mesh that replicates as well as shards",
        )
    for parameter in native.fsdp_params:
        if parameter.is_dtensor:
            refuse("uses tensor parallelism beneath fully_shard", "Use fully_shard alone")
        if hasattr(parameter._sharded_local_tensor, "fsdp_pre_all_gather"):
            refuse(
                f"gathers parameters of the type {type(parameter._sharded_local_tensor).__name__}",
                "Shard plain tensors, or pass those as ignored_params",
            )
