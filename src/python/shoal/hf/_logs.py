"""Keeps exact figures of the training data out of a trainer's logs."""

from __future__ import annotations

from typing import Any

_PUBLIC = {"epoch", "learning_rate", "train_runtime", "train_samples_per_second"}
_PUBLIC |= {"train_steps_per_second"}
_LOSSES = {"loss", "train_loss"}


def keep_public(logs: dict[str, Any], has_private_loss: bool, evaluation: str | None) -> None:
    """Works in place. `evaluation` is the prefix of an evaluation that is being logged."""
    allowed = _PUBLIC | _LOSSES if has_private_loss else _PUBLIC
    for name in list(logs):
        # TRL's eval_num_tokens counts the training tokens.
        is_evaluated = evaluation is not None and name.startswith((evaluation, "eval_"))
        if name not in allowed and (not is_evaluated or name.endswith("num_tokens")):
            del logs[name]
