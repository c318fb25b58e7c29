"""Answers the C++ engine's questions about a Python model, which it never wraps or changes."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterable, Mapping
from typing import TypeAlias, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from shoal._dtensors import is_dtensor
from shoal._errors import PrivacyError
from shoal._lines import current_line, is_in_gradient_scaler
from shoal._nested import leaves
from shoal._numpy import numpy
from shoal._sharded_model import ShardedModel

NamedTensors: TypeAlias = list[tuple[str, Tensor]]
Model: TypeAlias = nn.Module | Mapping[str, Tensor] | Iterable[tuple[str, Tensor]]
Result = TypeVar("Result")

_REDUCES = "would reduce gradients that are neither clipped nor noised."
_USE_FSDP2 = "To shard the model, use torch.distributed.fsdp.fully_shard (FSDP2) instead."
# By their classes' names, since importing them takes seconds.
_REDUCING_WRAPPERS = {
    "DistributedDataParallel": "shoal sums over the ranks itself: drop the wrapper, or use its "
    "`.module`, both here and in the loss function.",
    "FullyShardedDataParallel": _USE_FSDP2,
    "DeepSpeedEngine": _USE_FSDP2,
}


class ModelView:
    """The members of C++'s shoal::Model."""

    def __init__(self, model: Model, sharded: ShardedModel | None = None) -> None:
        self._persistent_only = False
        layers: list[tuple[str, nn.Module]] = []
        if isinstance(model, nn.Module):
            # torch.compile's wrapper would put its own prefix on every name in a checkpoint.
            module: nn.Module = getattr(model, "_orig_mod", model)
            layers = list(module.named_modules(remove_duplicate=False))
            model = module.named_parameters(remove_duplicate=False)
        self._parameters = _named_tensors(model)
        self._known = {id(parameter) for _, parameter in self._parameters}
        self._watch(layers)
        if sharded is not None:
            self._known.update(map(id, sharded.tensors()))
            self._parameters = [(name, sharded.stand_in(value)) for name, value in self._parameters]
        _refuse_distributed_parameters(self._parameters)

    def _watch(self, layers: list[tuple[str, nn.Module]]) -> None:
        _refuse_reducing_wrappers(layers)
        self._layers = layers
        self._children = self._children_now()
        self._with_extra_state = [
            (prefix, layer)
            for prefix, layer in self._layers
            if type(layer).get_extra_state is not nn.Module.get_extra_state
        ]

    def _children_now(self) -> list[int]:
        return [id(child) for _, layer in self._layers for child in layer._modules.values()]

    def parameters(self) -> NamedTensors:
        return self._parameters

    def buffers(self) -> NamedTensors:
        # Several times faster than named_buffers(), which matters as this runs in every step.
        return [
            (f"{prefix}.{name}" if prefix else name, buffer)
            for prefix, layer in self._layers
            for name, buffer in layer._buffers.items()
            if buffer is not None
            and not (self._persistent_only and name in layer._non_persistent_buffers_set)
        ]

    def new_parameters(self) -> list[str]:
        if self._children != self._children_now():
            self._watch(list(self._layers[0][1].named_modules(remove_duplicate=False)))
        return [name for name, parameter in self._unknown_parameters() if parameter.requires_grad]

    def _unknown_parameters(self) -> NamedTensors:
        return [
            (f"{prefix}.{name}" if prefix else name, parameter)
            for prefix, layer in self._layers
            for name, parameter in layer._parameters.items()
            if parameter is not None and id(parameter) not in self._known
        ]

    def other_state(self) -> NamedTensors:
        """Parameters that the model has made since the engine was, and its layers' extra state."""
        state = self._unknown_parameters()
        for prefix, layer in self._with_extra_state:
            name = f"{prefix}._extra_state" if prefix else "_extra_state"
            state += [
                (name, leaf) for leaf in leaves(layer.get_extra_state()) if isinstance(leaf, Tensor)
            ]
        return state

    def is_cache(self, name: str) -> bool:
        prefix, _, own_name = name.rpartition(".")
        return own_name in dict(self._layers)[prefix]._non_persistent_buffers_set

    def current_line(self) -> str:
        return current_line()

    def is_in_gradient_scaler(self) -> bool:
        return is_in_gradient_scaler()

    def as_in_state_dict(self, work: Callable[[], Result]) -> Result:
        """Hides from `work` the buffers that state_dict() leaves out, as a checkpoint does."""
        try:
            self._persistent_only = True
            return work()
        finally:
            self._persistent_only = False

    def batch_coupled_layers(self) -> list[str]:
        return [
            name or type(layer).__name__
            for name, layer in self._layers
            if isinstance(layer, _BatchNorm) and (layer.training or layer.running_mean is None)
        ]

    def save_host_state(self) -> Callable[[], None]:
        python_state = random.getstate()
        numpy_state = numpy and numpy.random.get_state(legacy=False)

        def restore() -> None:
            random.setstate(python_state)
            if numpy:
                numpy.random.set_state(numpy_state)

        return restore

    def seed_host_state(self, seed: list[int]) -> None:
        # From the same words, the two would give the same numbers.
        half = len(seed) // 2
        random.seed(sum(word << 32 * place for place, word in enumerate(seed[:half])))
        if numpy:
            numpy.random.seed(seed[half:])


def view_of(model: Model | ModelView) -> ModelView:
    return model if isinstance(model, ModelView) else ModelView(model)


def _refuse_reducing_wrappers(layers: list[tuple[str, nn.Module]]) -> None:
    for name, layer in layers:
        if wrappers := _REDUCING_WRAPPERS.keys() & {cls.__name__ for cls in type(layer).__mro__}:
            raise PrivacyError(
                f"{f'The layer {name!r}' if name else 'The model'} is wrapped in {min(wrappers)}, "
                f"which {_REDUCES} {_REDUCING_WRAPPERS[min(wrappers)]}"
            )


def _refuse_distributed_parameters(parameters: NamedTensors) -> None:
    for name, parameter in parameters:
        if hasattr(parameter, "ds_id"):
            raise PrivacyError(
                f"The parameter {name!r} is partitioned by DeepSpeed, which {_REDUCES} {_USE_FSDP2}"
            )
        if is_dtensor(parameter):
            raise PrivacyError(
                f"The parameter {name!r} is a DTensor. Tensor parallelism is not supported, as its "
                "ranks would have to share each example: use torch.distributed.fsdp.fully_shard "
                "alone. If you do, only shoal.Engine takes the model, and it needs the outermost "
                "sharded module itself, not its parameters."
            )


def _named_tensors(model: object) -> NamedTensors:
    items = model.items() if isinstance(model, Mapping) else model
    named = []
    for item in items if isinstance(items, Iterable) else [items]:
        match item:
            case (str(name), Tensor() as parameter):
                if torch.nn.parameter.is_lazy(parameter):
                    raise ValueError(
                        f"The parameter {name!r} has no shape yet. Run the model once on made-up "
                        "input first."
                    )
                named.append((name, parameter))
            case _:
                raise TypeError(
                    "model must be a torch.nn.Module or its named_parameters(), "
                    f"got {type(model).__name__}"
                )
    return named
