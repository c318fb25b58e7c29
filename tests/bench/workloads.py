"""The models that bench_models.py trains, on made-up data. Opacus can run each."""

from collections.abc import Callable, Sized
from dataclasses import dataclass, field
from functools import partial

import peft
import torch
import torch.nn.functional as F
import transformers
from torch import nn

import shoal
from transformers_in_torch import Block
from wide_resnet import wide_resnet


def class_losses(logits, labels):
    return F.cross_entropy(logits, labels, reduction="none")


@dataclass
class Scale:
    """How many times the usual batch, and the usual length of a sequence."""

    batches: float = 1
    lengths: float = 1

    def batch(self, usual):
        return round(usual * self.batches)

    def length(self, usual):
        return round(usual * self.lengths)


@dataclass
class Workload:
    model: nn.Module
    # One for each example. It may also be a Grouped dataset of rows and their labels.
    inputs: Sized
    labels: torch.Tensor | None = None
    losses: Callable = class_losses
    # The usual workaround: Opacus needs the positions repeated for each example.
    opacus_arguments: dict = field(default_factory=dict)
    # If given, `inputs` and `labels` are what `pad` makes of these, which the timed step repeats.
    texts: list | None = None
    # If given, it makes the losses from the model and the indices.
    call: Callable | None = None
    # For shoal alone.
    is_compiled: bool = False


def pad(texts):
    ids = nn.utils.rnn.pad_sequence(texts, batch_first=True)
    return {"input_ids": ids, "attention_mask": (ids != 0).long()}, ids.masked_fill(ids == 0, -100)


def classification(model, inputs):
    return Workload(model, inputs, torch.randint(10, (len(inputs),)))


def mlp(scale):
    layers = [nn.Linear(784, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.ReLU()]
    return classification(
        nn.Sequential(*layers, nn.Linear(1024, 10)), torch.rand(scale.batch(256), 784)
    )


def cnn(scale, layout=torch.contiguous_format):
    model = nn.Sequential(
        *(nn.Conv2d(1, 16, 8, stride=2, padding=2), nn.Tanh(), nn.MaxPool2d(2, stride=1)),
        *(nn.Conv2d(16, 32, 4, stride=2), nn.Tanh(), nn.MaxPool2d(2, stride=1)),
        *(nn.Flatten(), nn.Linear(512, 32), nn.Tanh(), nn.Linear(32, 10)),
    )
    return classification(model.to(memory_format=layout), torch.rand(scale.batch(512), 1, 28, 28))


def three_convolutions(scale):
    layers = []
    for inputs, outputs in [(3, 32), (32, 64), (64, 128)]:
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.GroupNorm(8, outputs), nn.ReLU()]
        layers += [nn.AvgPool2d(2)]
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(2048, 10))
    return classification(model, torch.randn(scale.batch(128), 3, 32, 32))


class Encoder(nn.Module):
    def __init__(self, layers=4, width=256, tokens=64, vocabulary=8000):
        super().__init__()
        self.words = nn.Embedding(vocabulary, width)
        self.positions = nn.Embedding(tokens, width)
        self.blocks = nn.Sequential(*(Block(width, 4) for _ in range(layers)))
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, 10)

    def forward(self, ids):
        positions = torch.arange(ids.shape[1]).repeat(len(ids), 1)
        x = self.blocks(self.words(ids) + self.positions(positions))
        return self.head(self.norm(x).mean(1))


def encoder(scale):
    ids = torch.randint(8000, (scale.batch(32), scale.length(64)))
    return classification(Encoder(tokens=ids.shape[1]), ids)


def gpt2(scale, lora=False):
    """distilgpt2's architecture, with random weights."""
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=6, use_cache=False))
    if lora:
        options = {"target_modules": ["c_attn"], "fan_in_fan_out": True, "init_lora_weights": False}
        model = peft.get_peft_model(model, peft.LoraConfig(r=8, **options))
    ids = torch.randint(50257, (scale.batch(8), scale.length(128)))
    positions = {"position_ids": torch.arange(ids.shape[1]).repeat(len(ids), 1)}
    return Workload(model, ids, ids, shoal.language_model_loss, positions)


def padded_gpt2(scale):
    """Small, so that following the collator and the mask is not lost in the arithmetic."""
    tokens = {"vocab_size": 8000, "bos_token_id": 1, "eos_token_id": 1}
    config = transformers.GPT2Config(n_layer=4, n_embd=256, n_head=4, use_cache=False, **tokens)
    lengths = torch.randint(scale.length(16), scale.length(65), (scale.batch(32),))
    texts = [torch.randint(1, 8000, (length,)) for length in lengths.tolist()]
    inputs, labels = pad(texts)
    ids = inputs.pop("input_ids")
    inputs["position_ids"] = torch.arange(ids.shape[1]).repeat(len(ids), 1)
    model = transformers.GPT2LMHeadModel(config)
    return Workload(model, ids, labels, shoal.language_model_loss, inputs, texts)


def small_llama(scale, autocast):
    """In bf16: by autocast, or with weights of that type."""
    sizes = {"hidden_size": 512, "intermediate_size": 1408, "num_attention_heads": 8}
    config = transformers.LlamaConfig(
        vocab_size=8000, num_hidden_layers=4, use_cache=False, **sizes
    )
    model = transformers.LlamaForCausalLM(config)
    if autocast:
        model.forward = torch.autocast("cpu", torch.bfloat16)(model.forward)
    ids = torch.randint(8000, (scale.batch(16), scale.length(128)))
    return Workload(model if autocast else model.bfloat16(), ids, ids, shoal.language_model_loss)


COMMON_WORKLOADS = {
    "mlp": mlp,
    "cnn": cnn,
    "cnn-channels-last": partial(cnn, layout=torch.channels_last),
    "three-convolutions": three_convolutions,
    "wrn": lambda scale: classification(wide_resnet(), torch.randn(scale.batch(32), 3, 32, 32)),
    "encoder": encoder,
    "distilgpt2": gpt2,
    "distilgpt2-lora": partial(gpt2, lora=True),
    "padded-gpt2": padded_gpt2,
    "llama-autocast": partial(small_llama, autocast=True),
    "llama-bf16": partial(small_llama, autocast=False),
}
