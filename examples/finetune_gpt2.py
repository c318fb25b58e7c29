"""Fine-tunes a pretrained language model privately on a text file, in full or with LoRA.

    python examples/finetune_gpt2.py notes.txt --lora

Each line of the file is one record, and the guarantee protects one line. A person with several
lines has a weaker one. The held-out lines are not trained on, but their perplexity is an exact
figure, which the guarantee does not cover.
"""

import argparse
import math
import random
import sys
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

import shoal
from progress import run_with_bar
from text_records import read_records

NO_LABEL = -100


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("text", type=Path, help="a text file with one record on each line")
    parser.add_argument("--encoding", default="utf-8-sig")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a hub name or a folder")
    parser.add_argument("--lora", action="store_true", help="train low-rank adapters only")
    parser.add_argument("--epsilon", type=float, default=3.0)
    parser.add_argument("--delta", type=float, help="by default 1e-5, or less for a large file")
    parser.add_argument("--epochs", type=float, default=3)
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--physical-batch-size", type=int, default=16)
    parser.add_argument("--learning-rate", type=float, help="by default 3e-4, or 3e-3 with LoRA")
    parser.add_argument("--tokens", type=int, default=64, help="a longer record is cut")
    parser.add_argument("--held-out", type=float, default=0.1, help="the share not trained on")
    parser.add_argument("--output", type=Path, help="a folder for the model or its adapters")
    return parser.parse_args()


def pad(records: list[Tensor]) -> Tensor:
    return pad_sequence(records, batch_first=True, padding_value=NO_LABEL)


def record_losses(model: Any, labels: Tensor) -> Tensor:
    labels = labels.to(model.device)
    output = model(labels.clamp(min=0), attention_mask=labels != NO_LABEL, use_cache=False)
    return shoal.language_model_loss(output.logits, labels)


@torch.no_grad()
def perplexity(model: Any, records: list[Tensor], batch_size: int) -> float:
    model.eval()
    starts = range(0, len(records), batch_size)
    losses = torch.cat([record_losses(model, pad(records[i : i + batch_size])) for i in starts])
    predicted = torch.tensor([len(record) - 1 for record in records])
    return math.exp(float(losses.cpu() @ predicted.float() / predicted.sum()))


def main() -> None:
    options = parse_arguments()
    lines = read_records(options.text, options.encoding)
    random.Random(0).shuffle(lines)
    held_out_size = math.ceil(len(lines) * options.held_out)
    size = len(lines) - held_out_size
    if held_out_size < 1 or size < options.batch_size:
        sys.exit(
            f"{options.text} needs a held-out line and {options.batch_size} more to train on. "
            "Use a longer file, or change --batch-size or --held-out."
        )
    plan = shoal.Plan(
        shoal.Poisson(size, options.batch_size),
        epochs=options.epochs,
        epsilon=options.epsilon,
        delta=min(1e-5, 0.1 / size) if options.delta is None else options.delta,
        unit="line",
    )

    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    encoded = tokenizer(lines, truncation=True, max_length=options.tokens - 1)["input_ids"]
    records = [torch.tensor([tokenizer.eos_token_id, *ids]) for ids in encoded]
    training, held_out = records[:size], records[size:]

    model = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    if options.lora:
        config = peft.LoraConfig(r=8, lora_alpha=16, task_type="CAUSAL_LM", fan_in_fan_out=True)
        model = peft.get_peft_model(model, config)
    model.to("cuda" if torch.cuda.is_available() else "cpu")
    before = perplexity(model, held_out, options.physical_batch_size)

    rate = options.learning_rate or (3e-3 if options.lora else 3e-4)
    optimizer = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], lr=rate)
    engine = shoal.Engine(
        model.train(),
        optimizer,
        plan,
        clip_norm=1.0,
        physical_batch_size=options.physical_batch_size,
        private_loss=shoal.PrivateLoss(upper=8),
    )
    steps = engine.steps(lambda indices: record_losses(model, pad([training[i] for i in indices])))
    run_with_bar(engine, steps)

    after = perplexity(model, held_out, options.physical_batch_size)
    if options.output:
        model.save_pretrained(options.output)
    print(f"Held-out perplexity: {before:.2f} before, {after:.2f} after\n")
    print(engine.report())


if __name__ == "__main__":
    try:
        main()
    except (ValueError, shoal.PrivacyError) as refusal:
        sys.exit(str(refusal))
