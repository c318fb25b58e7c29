"""The models that bench_models.py trains, on made-up data. Each is built so that Opacus can run it."""

from collections.abc import Callable
from dataclasses import dataclass, field

import peft
import torch
import torch.nn.functional as F
import transformers
from torch import nn

import shoal


def class_losses(logits, labels):
    return F.cross_entropy(logits, labels, reduction="none")


@dataclass
class Workload:
    model: nn.Module
    inputs: torch.Tensor
    labels: torch.Tensor
    losses: Callable = class_losses
    # The usual workaround: Opacus needs the positions repeated for each example.
    opacus_arguments: dict = field(default_factory=dict)
    # If given, `inputs` and `labels` are what `pad` makes of these, which the timed step repeats.
    texts: list | None = None


def pad(texts):
    ids = nn.utils.rnn.pad_sequence(texts, batch_first=True)
    return {"input_ids": ids, "attention_mask": (ids != 0).long()}, ids.masked_fill(ids == 0, -100)


def classification(model, inputs):
    return Workload(model, inputs, torch.randint(10, (len(inputs),)))


def mlp():
    layers = [nn.Linear(784, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.ReLU()]
    return classification(nn.Sequential(*layers, nn.Linear(1024, 10)), torch.rand(256, 784))


def cnn():
    model = nn.Sequential(
        *(nn.Conv2d(1, 16, 8, stride=2, padding=2), nn.Tanh(), nn.MaxPool2d(2, stride=1)),
        *(nn.Conv2d(16, 32, 4, stride=2), nn.Tanh(), nn.MaxPool2d(2, stride=1)),
        *(nn.Flatten(), nn.Linear(512, 32), nn.Tanh(), nn.Linear(32, 10)),
    )
    return classification(model, torch.rand(512, 1, 28, 28))


class EncoderBlock(nn.Module):
    def __init__(self, width, heads=4):
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x):
        qkv = self.qkv(self.norm(x)).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.out(F.scaled_dot_product_attention(*qkv).transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class Encoder(nn.Module):
    def __init__(self, layers=4, width=256, tokens=64, vocabulary=8000):
        super().__init__()
        self.words = nn.Embedding(vocabulary, width)
        self.positions = nn.Embedding(tokens, width)
        self.blocks = nn.Sequential(*(EncoderBlock(width) for _ in range(layers)))
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, 10)

    def forward(self, ids):
        positions = torch.arange(ids.shape[1]).repeat(len(ids), 1)
        x = self.blocks(self.words(ids) + self.positions(positions))
        return self.head(self.norm(x).mean(1))


def encoder():
    return classification(Encoder(), torch.randint(8000, (32, 64)))


class WideBlock(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.first_norm = nn.GroupNorm(16, inputs)
        self.first = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.second_norm = nn.GroupNorm(16, outputs)
        self.second = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.skip = None if inputs == outputs else nn.Conv2d(inputs, outputs, 1, stride, bias=False)

    def forward(self, x):
        h = F.relu(self.first_norm(x))
        return self.second(F.relu(self.second_norm(self.first(h)))) + (
            x if self.skip is None else self.skip(h)
        )


def wide_resnet():
    layers = [nn.Conv2d(3, 16, 3, padding=1, bias=False)]
    for inputs, outputs, stride in [(16, 64, 1), (64, 128, 2), (128, 256, 2)]:
        layers += [WideBlock(inputs, outputs, stride), WideBlock(outputs, outputs, 1)]
    layers += [nn.GroupNorm(16, 256), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return classification(nn.Sequential(*layers, nn.Linear(256, 10)), torch.randn(32, 3, 32, 32))


def gpt2(layers=6, batch_size=8, lora=False):
    """With 6 layers this is distilgpt2's architecture. Its weights are random."""
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=layers, use_cache=False))
    if lora:
        options = {"target_modules": ["c_attn"], "fan_in_fan_out": True, "init_lora_weights": False}
        model = peft.get_peft_model(model, peft.LoraConfig(r=8, **options))
    ids = torch.randint(50257, (batch_size, 128))
    positions = {"position_ids": torch.arange(128).repeat(batch_size, 1)}
    return Workload(model, ids, ids, shoal.language_model_loss, positions)


def padded_gpt2():
    """Small, so that following the collator and the mask is not lost in the arithmetic."""
    tokens = {"vocab_size": 8000, "bos_token_id": 1, "eos_token_id": 1}
    config = transformers.GPT2Config(n_layer=4, n_embd=256, n_head=4, use_cache=False, **tokens)
    texts = [torch.randint(1, 8000, (length,)) for length in torch.randint(16, 65, (32,)).tolist()]
    inputs, labels = pad(texts)
    ids = inputs.pop("input_ids")
    inputs["position_ids"] = torch.arange(ids.shape[1]).repeat(len(ids), 1)
    model = transformers.GPT2LMHeadModel(config)
    return Workload(model, ids, labels, shoal.language_model_loss, inputs, texts)


WORKLOADS = {
    "mlp": mlp,
    "cnn": cnn,
    "encoder": encoder,
    "wrn": wide_resnet,
    "distilgpt2": gpt2,
    "distilgpt2-lora": lambda: gpt2(lora=True),
    "padded-gpt2": padded_gpt2,
}
GPU_WORKLOADS = {"gpt2": lambda: gpt2(layers=12, batch_size=64)}
