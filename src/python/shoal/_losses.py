"""Losses with one value for each example."""

import torch
import torch.nn.functional as F
from torch import Tensor


def language_model_loss(
    logits: Tensor,
    labels: Tensor,
    *,
    attention_mask: Tensor | None = None,
    shift: bool = True,
    ignore_index: int = -100,
) -> Tensor:
    """Each example's mean cross-entropy over its own labelled tokens; 0 if it has none.

    The usual loss divides by the number of labels in the whole batch, which makes one example's
    gradient depend on the others.

    Args:
        logits: Of shape (examples, tokens, vocabulary).
        labels: Of shape (examples, tokens), with `ignore_index` where there is nothing to learn.
        attention_mask: Of the labels' shape, with 0 for padding, which then neither predicts nor
            is predicted. Padding on the left needs it: in the labels, that looks just like a
            masked prompt, whose last token does predict the first of the answer.
        shift: Whether position t predicts label t + 1, as in a causal model whose labels are its
            inputs. Use False for masked and sequence-to-sequence models.
        ignore_index: The label that counts for nothing.
    """
    if logits.dim() != 3 or labels.shape != logits.shape[:2]:
        raise ValueError(
            "logits must have the shape (examples, tokens, vocabulary) and labels (examples, "
            f"tokens), got {tuple(logits.shape)} and {tuple(labels.shape)}"
        )
    if attention_mask is not None:
        if attention_mask.shape != labels.shape:
            raise ValueError(
                f"attention_mask must have the labels' shape, {tuple(labels.shape)}, got "
                f"{tuple(attention_mask.shape)}. For a sequence-to-sequence model, leave it out."
            )
        unlearnable = attention_mask == 0
        if shift:
            unlearnable = unlearnable | F.pad(unlearnable[:, :-1], (1, 0))
        labels = labels.masked_fill(unlearnable, ignore_index)
    if shift:
        # Moving the labels spares a copy of the logits, which are far larger.
        labels = F.pad(labels[:, 1:], (0, 1), value=ignore_index)
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    losses = F.cross_entropy(
        logits.flatten(0, 1), labels.flatten(), ignore_index=ignore_index, reduction="none"
    )
    return losses.view(labels.shape).sum(1) / (labels != ignore_index).sum(1).clamp(min=1)
