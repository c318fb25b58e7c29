"""Fine-tunes pretrained distilgpt2 privately with LoRA, under Hugging Face's Trainer.

    python examples/hf_trainer.py notes.txt adapters

Each line of the file is one record. The output folder gets the adapters and their privacy report.
It needs peft, and runs under torchrun too.
"""

import argparse
from pathlib import Path

import peft
import transformers

import shoal.hf
from text_records import read_records


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("text", type=Path)
    parser.add_argument("output")
    parser.add_argument("--encoding", default="utf-8-sig")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a hub name or a folder")
    parser.add_argument("--epsilon", type=float, default=3.0)
    parser.add_argument("--epochs", type=float, default=3)
    options = parser.parse_args()

    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    tokenizer.pad_token = tokenizer.eos_token
    lines = read_records(options.text, options.encoding)
    records = [tokenizer(line, truncation=True, max_length=64) for line in lines]
    model = transformers.AutoModelForCausalLM.from_pretrained(options.model)
    adapters = peft.LoraConfig(r=8, lora_alpha=16, task_type="CAUSAL_LM", fan_in_fan_out=True)

    trainer = shoal.hf.Trainer(
        peft.get_peft_model(model, adapters),
        transformers.TrainingArguments(
            options.output,
            per_device_train_batch_size=16,
            gradient_accumulation_steps=8,
            num_train_epochs=options.epochs,
            learning_rate=3e-3,
            logging_steps=5,
            report_to=[],
        ),
        data_collator=transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False),
        train_dataset=records,
        privacy=shoal.hf.Privacy(
            epsilon=options.epsilon,
            delta=min(1e-5, 0.1 / max(len(records), 1)),
            clip_norm=1.0,
            unit="line",
            private_loss=shoal.PrivateLoss(upper=8),
        ),
    )
    trainer.train()
    trainer.save_model()
    if trainer.is_world_process_zero():
        print(trainer.privacy_report())


if __name__ == "__main__":
    main()
