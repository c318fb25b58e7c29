"""Counts what a step asks of a device. The counts are the same on the CPU as they would be on a GPU,
but for a few fused operators, such as dropout, that plain training gets there too."""

import os
import weakref
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from unittest import mock

import torch
import transformers
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import shoal

aten = torch.ops.aten
PRODUCTS = {aten.mm, aten.bmm, aten.addmm, aten.addmm_, aten.baddbmm, aten.baddbmm_}
ATTENTION = aten._scaled_dot_product_flash_attention_for_cpu
ATTENTION_BACKWARD = aten._scaled_dot_product_flash_attention_for_cpu_backward
SLOW_IN_BF16 = {
    family.default for family in (aten.mm, aten.bmm, aten.addmm, ATTENTION, ATTENTION_BACKWARD)
}
# The host needs their results, or the sizes of those.
WAITING = {aten._local_scalar_dense, aten.equal, aten.nonzero, aten.masked_select}


@dataclass
class Counts:
    operators: Counter = field(default_factory=Counter)
    # Those of the operators that are not views.
    launches: int = 0
    waits: int = 0
    # Multiplications in matrix products and attention, by the operands' bytes.
    multiplications: Counter = field(default_factory=Counter)
    peak_bytes: int = 0

    @property
    def narrow_share(self):
        return self.multiplications[2] / self.multiplications.total()


class QuickProducts(TorchDispatchMode):
    """Computes bf16 products in float32, which most processors do many times faster."""

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        options = options or {}
        if operator not in SLOW_IN_BF16 or arguments[0].dtype != torch.bfloat16:
            return operator(*arguments, **options)
        arguments, options = tree_map_only(torch.Tensor, torch.Tensor.float, (arguments, options))
        result = operator(*arguments, **options)
        if operator is ATTENTION.default:
            return result[0].bfloat16(), result[1]
        return tree_map_only(torch.Tensor, torch.Tensor.bfloat16, result)


class Counting(TorchDispatchMode):
    """`held` are tensors that exist already, and count towards the peak of memory."""

    def __init__(self, held=()):
        super().__init__()
        self.counts = Counts()
        self.storages = {}
        self.bytes = 0
        self.hold(held)

    def hold(self, tensors):
        for tensor in tensors:
            storage = tensor.untyped_storage()
            if id(storage) not in self.storages:
                self.storages[id(storage)] = storage.nbytes()
                self.bytes += storage.nbytes()
                weakref.finalize(storage, self.release, id(storage))
        self.counts.peak_bytes = max(self.counts.peak_bytes, self.bytes)

    def release(self, storage):
        self.bytes -= self.storages.pop(storage)

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        options = options or {}
        result = operator(*arguments, **options)
        counts, family = self.counts, operator.overloadpacket
        tensors = [value for value in arguments if isinstance(value, torch.Tensor)]
        counts.operators[family] += 1
        counts.launches += not operator.is_view
        # shoal brings values to the host with such a copy, on the CPU too.
        is_fetch = family is aten._to_copy and options.get("device") is not None
        is_fetch = is_fetch and tensors[0].dtype == result.dtype == torch.float64
        counts.waits += family in WAITING or is_fetch
        if family in PRODUCTS:
            left, right = tensors[-2:]
            counts.multiplications[left.itemsize] += left.numel() * right.shape[-1]
        elif family in (ATTENTION, ATTENTION_BACKWARD):
            query, key = tensors[:2] if family is ATTENTION else tensors[1:3]
            products = 2 if family is ATTENTION else 5
            counts.multiplications[query.itemsize] += products * query.numel() * key.shape[-2]
        self.hold(value for value in tree_leaves(result) if isinstance(value, torch.Tensor))
        return result


@contextmanager
def device_backend():
    with mock.patch.dict(os.environ, SHOAL_BACKEND="device"):
        yield


def language_model(kind, layers, width, vocabulary, tokens):
    """With a tied head, and without dropout, whose CPU form takes attention apart."""
    common = {"vocab_size": vocabulary, "bos_token_id": 1, "eos_token_id": 1, "use_cache": False}
    heads = max(width // 64, 2)
    if kind == "gpt2":
        rates = {"attn_pdrop": 0, "embd_pdrop": 0, "resid_pdrop": 0}
        sizes = {"n_layer": layers, "n_embd": width, "n_head": heads, "n_positions": tokens}
        return transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, **rates, **common))
    config = transformers.LlamaConfig(
        num_hidden_layers=layers,
        hidden_size=width,
        intermediate_size=width * 11 // 4,
        num_attention_heads=heads,
        max_position_embeddings=tokens,
        tie_word_embeddings=True,
        **common,
    )
    return transformers.LlamaForCausalLM(config)


@dataclass
class Comparison:
    plain: Counts
    # The step that runs the first experiment, and one that runs none.
    first: Counts
    steady: Counts


def compare_steps(model, ids, precision):
    """`precision` is "autocast" or "weights". All of `ids` are one physical batch."""
    model = model.bfloat16() if precision == "weights" else model
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)

    def losses(indices):
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "autocast"):
            return shoal.language_model_loss(model(ids[indices]).logits, ids[indices])

    with QuickProducts(), Counting(model.parameters()) as plain:
        losses(torch.arange(len(ids))).mean().backward()
        optimizer.step()
    optimizer.zero_grad()

    sampling = shoal.Poisson(len(ids), len(ids))
    plan = shoal.Plan(sampling, steps=100, noise_multiplier=1.0, delta=1e-5)
    with device_backend(), QuickProducts():
        engine = shoal.Engine(model, optimizer, plan, clip_norm=0.1, clipping_method="graph")
        with Counting(model.parameters()) as first:
            engine.step(losses)
        for _ in range(2):
            engine.step(losses)
        with Counting(model.parameters()) as steady:
            engine.step(losses)
    return Comparison(plain.counts, first.counts, steady.counts)
