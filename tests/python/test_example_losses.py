"""A loss that a script has reduced comes apart into the losses that its examples have alone."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn

import shoal
from clipping_reference import assert_equals_loop, private_step
from shoal._example_losses import ExampleLosses

EXAMPLES, TOKENS, CLASSES = 5, 3, 4
WEIGHTS = torch.tensor([0.5, 1.0, 2.0, 4.0])


def labels_of(x):
    return x.argmax(-1).masked_fill(x[..., 0] > 0.7, -100)


def masked_mean(out, x):
    mask = x[..., 0] > -0.5
    return (out.square().sum(2) * mask).sum() / mask.sum().clamp(min=1)


def accumulated(out, x):
    loss = F.l1_loss(out, x)
    loss += 0.5 * out.square().mean()
    loss *= 3
    return (1 - loss).neg().float().reshape(1)


def ctc(out, x):
    lengths = 1 + (x[:, 0, 0] > 0).long()
    scores = out.transpose(0, 1).log_softmax(2)
    return F.ctc_loss(scores, x[:, :2, 1:].argmax(2) + 1, torch.full_like(lengths, TOKENS), lengths)


REGULAR = {
    "cross-entropy": lambda out, x: nn.CrossEntropyLoss()(out[:, 0], x[:, 0].argmax(1)),
    "soft labels": lambda out, x: F.cross_entropy(out[:, 0], x[:, 0].softmax(1)),
    "smoothed labels": lambda out, x: F.cross_entropy(out.mT, x.argmax(2), label_smoothing=0.1),
    "flat tokens": lambda out, x: F.cross_entropy(out.flatten(0, 1), x.argmax(2).flatten()),
    "time first": lambda out, x: F.mse_loss(
        out.transpose(0, 1).flatten(0, 1), x.transpose(0, 1).flatten(0, 1)
    ),
    "ignored labels": lambda out, x: F.cross_entropy(
        out.mT, labels_of(x).index_fill(1, torch.tensor(0), 1)
    ),
    "binary": lambda out, x: nn.BCEWithLogitsLoss()(out, x.sigmoid()),
    "batchmean": lambda out, x: F.kl_div(out.log_softmax(2), x.softmax(2), reduction="batchmean"),
    "sum over the size": lambda out, x: F.mse_loss(out, x, reduction="sum") / len(x),
    "torch.mean": lambda out, x: torch.mean((out - x) ** 2),
    "a vector's mean": lambda out, x: out.square().sum((1, 2)).mean(0),
    "masked mean": masked_mean,
    "arithmetic": accumulated,
    "CTC": ctc,
}
RAGGED = {
    "picked tokens": lambda out, x: out[x[..., 0] >= x[:, :1, 0]].square().mean(),
    "a loop": lambda out, x: torch.stack(
        [F.mse_loss(*pair) for pair in zip(out, x, strict=True)]
    ).mean(),
}
MIXING = {
    "a root": lambda out, x: F.mse_loss(out, x).sqrt(),
    "a product": lambda out, x: F.mse_loss(out, x) * out.mean(),
    "a quotient": lambda out, x: (out * x).sum() / out.square().sum(),
    "changed in place": lambda out, x: F.mse_loss(out, x).square_(),
    "a plain sum": lambda out, x: out.square().sum(),
    "a constant divisor": lambda out, x: out.square().sum() / 64,
    "a maximum": lambda out, x: out.max(),
}


def split(reduced):
    def losses(model, x):
        if x.dtype == torch.float64:  # The reference's loop.
            return reduced(model(x), x).reshape(1)
        with ExampleLosses(range(len(x))) as mode:
            loss = reduced(model(x), x)
        torch.testing.assert_close(loss, reduced(model(x), x), equal_nan=True)
        return mode.of(loss)

    return losses


@pytest.fixture
def model_and_data():
    torch.manual_seed(0)
    return nn.Linear(CLASSES, CLASSES), randn(EXAMPLES, TOKENS, CLASSES)


@pytest.mark.parametrize("name", [*REGULAR, *RAGGED])
def test_each_example_gets_the_loss_that_it_has_alone(name, model_and_data):
    assert_equals_loop(*model_and_data, split({**REGULAR, **RAGGED}[name]))


def test_a_penalty_on_the_weights_counts_for_each_example(model_and_data):
    model, data = model_and_data

    def losses(model, x):
        return split(lambda out, x: F.mse_loss(out, x) + model.weight.square().sum())(model, x)

    assert_equals_loop(model, data, losses)


def test_class_weights_stay_though_they_would_cancel_for_one_example(model_and_data):
    model, data = model_and_data
    labels = data[:, 0].argmax(1)

    def norms(weights):
        loss = split(lambda out, x: F.cross_entropy(out[:, 0], x[:, 0].argmax(1), weights))
        return private_step(model, loss, data).norms

    torch.testing.assert_close(norms(WEIGHTS), norms(None) * WEIGHTS[labels], rtol=1e-5, atol=0)


@pytest.mark.parametrize("name", MIXING)
def test_a_loss_that_does_not_come_apart_is_refused(name, model_and_data):
    model, data = model_and_data
    with pytest.raises(shoal.PrivacyError, match="mixes examples"):
        private_step(model, split(MIXING[name]), data)
