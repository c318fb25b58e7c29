"""Tiny tasks for a Trainer, and the same training by an engine."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import peft
import torch
import torch.nn.functional as F
import transformers as hf
from torch import nn

import shoal
import shoal.hf
from toy import seeded

RECORDS, STEPS, VOCABULARY = 24, 6, 20
SIZES = {"vocab_size": VOCABULARY, "hidden_size": 16, "intermediate_size": 24}
SIZES |= {"num_attention_heads": 2, "num_hidden_layers": 1}
BERT = {**SIZES, "hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}


@dataclass
class Task:
    model: nn.Module
    rows: object
    losses: Callable = shoal.language_model_loss

    @staticmethod
    def collate(rows):
        def padded(name, value):
            return nn.utils.rnn.pad_sequence(
                [torch.as_tensor(row[name]) for row in rows], True, value
            )

        ids = padded("input_ids", 0)
        is_class = isinstance(rows[0]["labels"], int)
        labels = (
            torch.tensor([row["labels"] for row in rows]) if is_class else padded("labels", -100)
        )
        return {"input_ids": ids, "attention_mask": (ids != 0).long(), "labels": labels}


def texts(labels_of):
    torch.manual_seed(0)
    ids = [torch.randint(2, VOCABULARY, (3 + place % 4,)) for place in range(RECORDS)]
    return [{"input_ids": text, "labels": labels_of(text)} for text in ids]


def causal():
    rows = texts(torch.clone)
    return Task(hf.LlamaForCausalLM(hf.LlamaConfig(use_cache=False, **SIZES)), rows)


def with_lora():
    task = causal()
    task.model = peft.get_peft_model(task.model, peft.LoraConfig(task_type="CAUSAL_LM", r=2))
    return task


def masked():
    rows = texts(lambda text: text.masked_fill(text < text.median(), -100))
    return Task(
        hf.BertForMaskedLM(hf.BertConfig(**BERT)),
        rows,
        partial(shoal.language_model_loss, shift=False),
    )


def translation():
    rows = texts(lambda text: text.flip(0)[1:])
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 24, "num_layers": 1, "num_heads": 2}
    config = hf.T5Config(vocab_size=VOCABULARY, dropout_rate=0, decoder_start_token_id=0, **sizes)
    return Task(
        hf.T5ForConditionalGeneration(config), rows, partial(shoal.language_model_loss, shift=False)
    )


def classification():
    rows = texts(lambda text: int(text[0] % 2))
    return Task(
        hf.BertForSequenceClassification(hf.BertConfig(**BERT)),
        rows,
        partial(F.cross_entropy, reduction="none"),
    )


TASKS = {task.__name__: task for task in (causal, with_lora, masked, translation, classification)}


def weights(model):
    return nn.utils.parameters_to_vector(model.parameters()).detach()


def privacy(**options):
    defaults = {"noise_multiplier": 0.5, "delta": 1e-5, "clip_norm": 1.0, "key": seeded()}
    return shoal.hf.Privacy(**defaults | {"clipping_method": "graph"} | options)


def arguments(directory, config=hf.TrainingArguments, **options):
    defaults = {
        "per_device_train_batch_size": 4,
        "gradient_accumulation_steps": 2,
        "num_train_epochs": 2,
        "optim": "sgd",
        "learning_rate": 0.1,
        "lr_scheduler_type": "constant",
        "save_strategy": "no",
        "report_to": [],
        "use_cpu": True,
        "disable_tqdm": True,
    }
    return config(str(directory), **defaults | options)


def trainer_for(task, directory, settings=None, kind=shoal.hf.Trainer, **options):
    parts = {
        "data_collator": task.collate,
        "train_dataset": task.rows,
        "eval_dataset": texts(torch.clone)[:4],
    }
    return kind(task.model, arguments(directory, **options), **parts, privacy=settings or privacy())


def by_engine(task, losses=None, on_step=lambda result: None, **options):
    model = task.model
    plan = shoal.Plan(
        shoal.Poisson(len(task.rows), 8), steps=STEPS, noise_multiplier=0.5, delta=1e-5
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    engine = shoal.Engine(model, optimizer, plan, clip_norm=1.0, key=seeded(), **options)

    def loss_fn(batch):
        return (losses or task.losses)(model(**batch).logits, batch["labels"])

    for result in engine.steps(loss_fn, task.rows, task.collate):
        on_step(result)
    return weights(model)
