"""What the independence cases are made of, and the register that they enter."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pad_sequence

import shoal

N, BATCH, WIDTH, CLASSES, VOCABULARY, LENGTH = 256, 16, 8, 4, 32, 12
CASES = {}


@dataclass
class Setup:
    model: nn.Module  # The training loop keeps the step's number in `model.step`.
    data: dict  # Tensors with one row for each record.
    loss: Callable  # (model, batch) -> one loss for each example
    collate: Callable | None = None  # With it, the run goes through engine.steps(dataset=...).
    fetch: Callable | None = None  # (data, index) -> sample, as Dataset.__getitem__
    workers: int = 0
    loop: bool = True  # False if chance or rounding rules out a comparison with the loop.
    lr: float = 0.0
    steps: int = 40
    batch: int = BATCH
    entry: str = (
        "module"  # Or "named_parameters", "federated", "opacus", or "retry" after a first refusal.
    )
    options: dict = field(default_factory=dict)

    def __len__(self):
        return len(next(iter(self.data.values())))

    def __getitem__(self, index):
        return self.sample(self.data, index)

    def sample(self, data, index):
        if self.fetch:
            return self.fetch(data, index)
        return {name: rows[index] for name, rows in data.items()}


def case(expected):
    def register(build):
        CASES[build.__name__] = (build, expected)
        return build

    return register


def table(outliers=0):
    x = torch.randn(N, WIDTH)
    x[:outliers] = 50 * x[:outliers].abs()
    return {"x": x, "y": torch.randint(CLASSES, (N,))}


def images(size=8):
    return {"x": torch.randn(N, 3, size, size), "y": torch.randint(CLASSES, (N,))}


def texts(lengths=None):
    """Zero is the padding, on the right."""
    lengths = torch.randint(3, LENGTH + 1, (N,)) if lengths is None else lengths
    ids = torch.randint(1, VOCABULARY, (N, int(lengths.max())))
    return {
        "ids": ids * (torch.arange(ids.shape[1]) < lengths[:, None]),
        "y": torch.randint(CLASSES, (N,)),
    }


def one_long_text():
    lengths = torch.full((N,), 6)
    lengths[0] = 24
    return texts(lengths)


def unpadded(data, index):
    return {"ids": data["ids"][index][data["ids"][index] != 0], "y": data["y"][index]}


def pad_to_longest(samples, side="right"):
    ids = pad_sequence([s["ids"] for s in samples], batch_first=True, padding_side=side)
    return {"ids": ids, "y": torch.stack([s["y"] for s in samples])}


def mlp(*middle, inputs=WIDTH):
    return nn.Sequential(
        nn.Flatten(), nn.Linear(inputs, WIDTH), *middle, nn.Tanh(), nn.Linear(WIDTH, CLASSES)
    )


def bag():
    return nn.ModuleDict(
        {"emb": nn.Embedding(VOCABULARY, WIDTH), "head": nn.Linear(WIDTH, CLASSES)}
    )


def masked_mean(h, ids):
    return (h * (ids != 0)[..., None]).sum(1) / (ids != 0).sum(1, keepdim=True)


def ce(logits, y):
    return F.cross_entropy(logits, y, reduction="none")


def classify(model, batch):
    return ce(model(batch["x"]), batch["y"])


def mixup(batch, lam=0.6):
    x, y = batch["x"], F.one_hot(batch["y"], CLASSES).to(batch["x"].dtype)
    return {"x": lam * x + (1 - lam) * x.roll(1, 0), "y": lam * y + (1 - lam) * y.roll(1, 0)}


def sometimes_mixed(coin):
    return Setup(mlp(), table(), lambda m, b: classify(m, mixup(b) if coin(m) else b))


class Layer(nn.Module):
    """A layer from a function of (self, h), with the given buffers."""

    def __init__(self, function, **buffers):
        super().__init__()
        self.function = function
        for name, value in buffers.items():
            self.register_buffer(name, value)

    def forward(self, h):
        return self.function(self, h)


def straight_through(h, rounded):
    return h + (rounded - h).detach()


def tiny(family, head, **config):
    import transformers

    settings = {
        "vocab_size": VOCABULARY,
        "hidden_size": 16,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
    }
    if family in ("Llama", "Mixtral"):
        settings |= {"intermediate_size": 32, "num_key_value_heads": 1}
    transformers.logging.set_verbosity_error()
    return getattr(transformers, family + head)(
        getattr(transformers, family + "Config")(**settings | config)
    )


def next_token(model, batch):
    ids = batch["ids"]
    logits = model(input_ids=ids, attention_mask=(ids != 0).long()).logits
    return shoal.language_model_loss(logits, ids.masked_fill(ids == 0, -100))
