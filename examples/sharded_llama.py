"""Trains a Llama that FSDP2 shards over the ranks, with resuming and an export of its weights.

    torchrun --standalone --nproc-per-node 2 examples/sharded_llama.py --out llama-run

The model is small and its records are made up, so that this runs in seconds on CPUs. Each record
counts upwards from a random token, which the model learns. Run it again to resume.
"""

import argparse
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.fsdp import fully_shard
from transformers import LlamaConfig, LlamaForCausalLM

import shoal

VOCABULARY, TOKENS, RECORDS = 32, 12, 20_000
STEPS_BETWEEN_SAVES = 10


def counting_from(starts: torch.Tensor) -> torch.Tensor:
    return (starts[:, None] + torch.arange(TOKENS)) % VOCABULARY


def sharded_model(layers: int, width: int) -> LlamaForCausalLM:
    config = LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=width,
        intermediate_size=3 * width,
        num_hidden_layers=layers,
        num_attention_heads=4,
        use_cache=False,
    )
    model = LlamaForCausalLM(config)
    for layer in model.model.layers:
        fully_shard(layer)
    return fully_shard(model)


def train(options: argparse.Namespace, device: torch.device) -> None:
    torch.manual_seed(0)
    records = counting_from(torch.randint(VOCABULARY, (RECORDS,)))
    model = sharded_model(options.layers, options.width)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)

    def losses(texts: torch.Tensor) -> torch.Tensor:
        texts = texts.to(device)
        return shoal.language_model_loss(model(input_ids=texts).logits, texts)

    plan = shoal.Plan(shoal.Poisson(RECORDS, 256), steps=options.steps, epsilon=3.0, delta=1e-5)
    ledger, checkpoint = options.out / "ledger.jsonl", options.out / "checkpoint"
    with shoal.Engine(
        model, optimizer, plan, clip_norm=1.0, physical_batch_size=128, ledger=ledger
    ) as engine:
        engine.start_or_resume(checkpoint)
        for result in engine.steps(lambda indices: losses(records[indices])):
            if result.step % STEPS_BETWEEN_SAVES == 0 or engine.done:
                engine.save(checkpoint)

    # A forward pass is a collective, so every rank makes it.
    with torch.no_grad():
        public_loss = losses(counting_from(torch.arange(VOCABULARY))).mean()
    if engine.rank == 0:
        print(f"Loss on public texts: {public_loss:.3f}\n{engine.report()}")
        if not (weights := options.out / "model.safetensors").exists():
            shoal.export_weights(checkpoint, weights)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="a directory that all ranks share")
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--layers", type=int, default=2)
    parser.add_argument("--width", type=int, default=32)
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)

    device = torch.device("cpu")
    dist.init_process_group("cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo")
    if torch.cuda.is_available():
        device = torch.device("cuda", dist.get_node_local_rank())
        torch.cuda.set_device(device)
    try:
        train(options, device)
    finally:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
