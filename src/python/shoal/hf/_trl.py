"""TRL computes a language model's head in a fused kernel, which has no rule for fast clipping."""

from __future__ import annotations

import inspect
import sys
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch.nn.functional as F
from torch import Tensor

_PARAMETERS = (
    "ctx hidden weight bias targets temperature chunk_size final_logit_softcapping logit_scale "
    "outputs support_ids score_ids"
)
_OUTPUTS = {"log_probs", "entropy", "is_top1"}


def plain_language_model_head() -> AbstractContextManager[object]:
    """Puts torch's operators in its place. A kernel of another version stays, and is only slow."""
    module = sys.modules.get("trl.trainer.utils")
    fused = getattr(module, "_ChunkedLogProbFunction", None)
    if fused is None or not hasattr(module, "_use_triton") or not _is_known(fused):
        return nullcontext()

    def apply(*arguments: Any) -> Any:
        *head, outputs, support_ids, score_ids = arguments
        is_plain = _OUTPUTS.issuperset(outputs) and support_ids is None and score_ids is None
        return _scores(*head) if is_plain else fused.apply(*arguments)

    # With Triton, TRL would drop the padding, and leave no dimension of examples.
    replacement = SimpleNamespace(apply=apply)
    return mock.patch.multiple(
        module, _ChunkedLogProbFunction=replacement, _use_triton=lambda _: False
    )


@cache
def _is_known(fused: Any) -> bool:
    return " ".join(inspect.signature(fused.forward).parameters) == _PARAMETERS


def _scores(
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    targets: Tensor,
    temperature: float,
    chunk_size: int,
    cap: float | None,
    scale: float,
) -> tuple[Tensor | None, ...]:
    logits = F.linear(hidden, weight, bias).float()
    if (scale, cap, temperature) != (1, None, 1):
        logits = logits * scale
        logits = (logits if cap is None else (logits / cap).tanh() * cap) / temperature
    log_probabilities = logits.log_softmax(1)
    chosen = -F.nll_loss(log_probabilities, targets, reduction="none")
    values = log_probabilities.detach()
    return chosen, -(values.exp() * values).sum(1), None, None, values.argmax(1) == targets, None
