"""TrainingArguments(fsdp=...). shoal calls fully_shard itself, as accelerate would reduce for it."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from shoal._dtensors import distributed_like, is_dtensor
from shoal._errors import PrivacyError

_OPTIONS_OF_FSDP2 = {"full_shard", "shard_grad_op", "offload", "auto_wrap"}
_SMALLEST_UNIT = 10**8


@dataclass(frozen=True)
class FsdpSettings:
    config: dict[str, Any]
    # Older versions of transformers keep these apart from the config.
    options: frozenset[str]

    @staticmethod
    def of(arguments: Any) -> FsdpSettings | None:
        if not arguments.fsdp:
            return None
        listed = arguments.fsdp if isinstance(arguments.fsdp, list) else []
        options = frozenset(str(getattr(option, "value", option)) for option in listed)
        config = {key.removeprefix("fsdp_"): v for key, v in (arguments.fsdp_config or {}).items()}
        if int(config.get("version", 2)) != 2 or config.get("xla") or options - _OPTIONS_OF_FSDP2:
            raise PrivacyError(
                "fsdp and fsdp_config ask for the first FSDP or for XLA's, which would reduce "
                "gradients that are neither clipped nor noised. Use FSDP2, with fsdp='full_shard' "
                "and fsdp_config={'version': 2}."
            )
        return FsdpSettings(config, options)

    def is_on(self, name: str, default: bool = False) -> bool:
        return str(self.config.get(name, default)).lower() in ("true", "1", "yes", "full_shard")

    def hidden_from(self, arguments: Any) -> Any:
        arguments = copy.copy(arguments)
        arguments.fsdp, arguments.fsdp_plugin_args = [], None
        arguments.gradient_checkpointing |= self.is_on("activation_checkpointing")
        return arguments

    @property
    def saves_whole_weights(self) -> bool:
        return "FULL" in str(self.config.get("state_dict_type", "FULL_STATE_DICT"))

    def shard(self, model: nn.Module, arguments: Any) -> None:
        from torch.distributed import fsdp
        from torch.distributed.device_mesh import init_device_mesh

        if not dist.is_initialized():
            raise ValueError("fsdp needs several ranks. Launch with torchrun, or leave it out")
        reshards = self.is_on("reshard_after_forward", "shard_grad_op" not in self.options)
        options: dict[str, Any] = {
            "mesh": init_device_mesh(arguments.device.type, (dist.get_world_size(),)),
            "reshard_after_forward": None if reshards else False,
            "mp_policy": fsdp.MixedPrecisionPolicy(torch.bfloat16 if arguments.bf16 else None),
        }
        if self.is_on("cpu_offload", "offload" in self.options):
            options["offload_policy"] = fsdp.CPUOffloadPolicy(arguments.device.type != "cpu")
        for module in (*self._units_in(model), model):
            fsdp.fully_shard(module, **options)
        if hasattr(model, "generate"):
            fsdp.register_fsdp_forward_method(model, "generate")
        model.register_load_state_dict_pre_hook(_shard_whole_weights)

    def _units_in(self, model: nn.Module) -> list[nn.Module]:
        """Inner ones first."""
        policy = self.config.get("auto_wrap_policy", "TRANSFORMER_BASED_WRAP")
        inner = list(model.modules())[:0:-1]
        if policy == "NO_WRAP":
            return []
        if policy == "SIZE_BASED_WRAP":
            return list(_large(model, inner, self.config.get("min_num_params") or _SMALLEST_UNIT))
        named = self.config.get("transformer_layer_cls_to_wrap")
        if missing := set(named or []) - {type(module).__name__ for module in inner}:
            raise ValueError(
                f"transformer_layer_cls_to_wrap names {min(missing)!r}, but the model has no such "
                "layer. Name the class of its blocks, such as 'LlamaDecoderLayer'"
            )
        classes = named or getattr(model, "_no_split_modules", None) or []
        return list(_large(model, [m for m in inner if type(m).__name__ in classes], 1))


def _large(model: nn.Module, modules: list[nn.Module], size: int) -> Iterator[nn.Module]:
    """Those with that many values that no earlier one has. A tied weight is left to the model."""

    def uses_in(module: nn.Module) -> Counter[Tensor]:
        return Counter(value for _, value in module.named_parameters(remove_duplicate=False))

    everywhere = uses_in(model)
    taken: set[Tensor] = set()
    for module in modules:
        uses = uses_in(module)
        if (
            not isinstance(module, nn.ModuleList | nn.ModuleDict)
            and all(count == everywhere[value] for value, count in uses.items())
            and sum(value.numel() for value in uses if value not in taken) >= size
        ):
            taken.update(uses)
            yield module


def _shard_whole_weights(model: nn.Module, state: dict[str, Any], *_: object) -> None:
    """For load_best_model_at_end."""
    for name, own in model.state_dict().items():
        if is_dtensor(own) and name in state and not is_dtensor(state[name]):
            state[name] = distributed_like(own, state[name])


def whole_weights(model: nn.Module, keeps: bool) -> dict[str, Tensor]:
    """Collective. Only a rank that `keeps` them gets any, and of a model with adapters, no base."""
    has_adapters = hasattr(model, "peft_config")
    weights: dict[str, Any] = {}
    gathered = {}
    for name, value in model.state_dict(keep_vars=True).items():
        if has_adapters and is_dtensor(value) and not value.requires_grad:
            continue
        if id(value) not in gathered:
            whole = value.detach()
            if is_dtensor(value):
                whole = whole.to(value.device_mesh.device_type).full_tensor()
            gathered[id(value)] = whole.cpu() if keeps else None
        weights[name] = gathered[id(value)]
    return weights if keeps else {}


class LentOptimizer:
    """The trainer steps its optimizer itself, and lends it to the engine only for checkpoints."""

    def __init__(self) -> None:
        self._optimizer: Any = None

    @contextmanager
    def lending(self, optimizer: Any) -> Iterator[None]:
        self._optimizer = optimizer
        try:
            yield
        finally:
            self._optimizer = None

    @property
    def param_groups(self) -> Any:
        return [] if self._optimizer is None else self._optimizer.param_groups

    def step(self) -> None:
        pass

    def state_dict(self) -> Any:
        return {"state": {}} if self._optimizer is None else self._optimizer.state_dict()

    def load_state_dict(self, state: Any) -> None:
        self._optimizer.load_state_dict(state)
