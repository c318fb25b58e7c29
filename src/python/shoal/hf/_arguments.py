"""Refuses the training arguments under which the reported epsilon would not hold."""

from __future__ import annotations

import copy
from typing import Any

from shoal._errors import PrivacyError

_JOINS = "joins several records in one sequence, so that they affect each other. Turn it off"
_ORDERS = "picks batches by itself, but epsilon holds only if shoal draws them. Leave it out"
_REDUCES = "would reduce gradients that are neither clipped nor noised. To shard, use fsdp"
# By argument: the values that are fine, and what is wrong with any other.
_RULES: dict[str, tuple[tuple[object, ...], str]] = {
    "packing": ((False,), _JOINS),
    "padding_free": ((False,), _JOINS),
    "group_by_length": ((False,), _ORDERS),
    "train_sampling_strategy": (("random",), _ORDERS),
    "deepspeed": (("",), _REDUCES),
    "parallelism_config": ((), _REDUCES),
    "fp16": ((False,), "scales the losses, which clipping would undo. Use bf16"),
    "use_liger_kernel": ((False,), "hides the operators that shoal must follow. Turn it off"),
    "auto_find_batch_size": ((False,), "would change the batch size behind the plan. Turn it off"),
    "include_num_input_tokens_seen": (("no", False), "would log an exact count. Turn it off"),
    "save_on_each_node": ((False,), "would leave the run's state on one node only. Turn it off"),
}
_DEFAULT_MAX_GRAD_NORM = 1.0


def refuse_unsafe(arguments: Any) -> None:
    for name, (fine, fault) in _RULES.items():
        value = getattr(arguments, name, None)
        if value is not None and value not in fine:
            raise PrivacyError(f"{name}={value!r} {fault}.")
    if "lomo" in str(arguments.optim).lower() or "layerwise" in str(arguments.optim).lower():
        raise PrivacyError(
            f"optim={arguments.optim} updates the weights during the backward pass, before any "
            "clipping. Choose another optimizer."
        )
    if arguments.n_gpu > 1:
        raise PrivacyError(
            f"One process would use {arguments.n_gpu} GPUs through DataParallel. Launch with "
            "torchrun, or choose one GPU with CUDA_VISIBLE_DEVICES."
        )


def adjusted(arguments: Any) -> Any:
    arguments = copy.copy(arguments)
    # Each example is divided by its own tokens, so there is nothing to average over ranks.
    arguments.average_tokens_across_devices = False
    # It would scale a gradient that is mostly noise, and so act as a tiny learning rate.
    if arguments.max_grad_norm == _DEFAULT_MAX_GRAD_NORM:
        arguments.max_grad_norm = 0.0
    return arguments
