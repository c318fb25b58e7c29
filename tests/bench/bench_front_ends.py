"""The time of each front end's step, over that of Engine's on the same model and dataset.

After each of a front end's steps, an engine takes one on a copy of the model. Steps with an
experiment are left out on both sides.
"""

import argparse
import copy
import logging
import statistics
import tempfile
import time
import warnings

import lightning
import torch
import transformers
from torch.utils.data import DataLoader, TensorDataset

import shoal
import shoal.hf
import shoal.lightning
import shoal.opacus
from all_workloads import build
from workloads import class_losses

PRIVACY = {"noise_multiplier": 1.0, "delta": 1e-5, "clip_norm": 0.1, "sampling": "shuffle"}


class Race:
    """Call it after each of the front end's `steps`."""

    def __init__(self, model, losses, dataset, batch_size, steps, collate=None):
        model = copy.deepcopy(model)
        plan = shoal.Plan(
            shoal.Shuffle(len(dataset), batch_size), steps=steps, noise_multiplier=1.0, delta=1e-5
        )
        self.engine = shoal.Engine(model, sgd(model), plan, clip_norm=0.1, clipping_method="graph")
        self.steps = self.engine.steps(lambda batch: losses(model, batch), dataset, collate)
        self.ratios, self.since = [], time.perf_counter()

    def __call__(self, *_, **__):
        start, done = time.perf_counter(), self.engine.steps_taken
        next(self.steps)
        end = time.perf_counter()
        if done.bit_count() > 1 and not self.engine.done:
            self.ratios.append((start - self.since) / (end - start))
        self.since = end


def sgd(model):
    return torch.optim.SGD(model.parameters(), lr=1e-4)


def classifier_losses(model, batch):
    return class_losses(model(batch[0]), batch[1])


def classification(name, steps):
    work = build(name)
    places = torch.arange(steps * len(work.inputs)) % len(work.inputs)
    dataset = torch.utils.data.Subset(TensorDataset(work.inputs, work.labels), places.tolist())
    race = Race(work.model, classifier_losses, dataset, len(work.inputs), steps)
    return work.model, DataLoader(dataset, len(work.inputs)), race


def with_opacus(name, steps, directory):
    model, loader, race = classification(name, steps)
    model, optimizer, loader = shoal.opacus.PrivacyEngine().make_private(
        module=model,
        optimizer=sgd(model),
        data_loader=loader,
        noise_multiplier=1.0,
        max_grad_norm=0.1,
        poisson_sampling=False,
    )
    for x, y in loader:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
        if not optimizer._check_skip_next_step(pop_next=False):
            race()
    return race


def with_lightning(name, steps, directory):
    model, loader, race = classification(name, steps)

    class Module(lightning.LightningModule):
        on_train_batch_end = race

        def training_step(self, batch):
            return classifier_losses(self.model, batch)

        def configure_optimizers(self):
            return sgd(self)

    module = Module()
    module.model = model
    quiet = {f"enable_{part}": False for part in ("progress_bar", "model_summary", "checkpointing")}
    privacy = shoal.lightning.Privacy(**PRIVACY)
    options = {"max_epochs": 1, "default_root_dir": directory, "logger": False, **quiet}
    shoal.lightning.Trainer(privacy=privacy, **options).fit(module, loader)
    return race


def with_hf(name, steps, directory):
    sizes = {"n_layer": 4, "n_embd": 256, "n_head": 4, "vocab_size": 8000}
    config = transformers.GPT2Config(bos_token_id=0, eos_token_id=0, use_cache=False, **sizes)
    model = transformers.GPT2LMHeadModel(config)
    rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(8000, (16 * steps, 64))]

    def losses(model, batch):
        return shoal.language_model_loss(model(batch["input_ids"]).logits, batch["labels"])

    race = Race(model, losses, rows, 16, steps, transformers.default_data_collator)
    listener = transformers.TrainerCallback()
    listener.on_step_end = race
    options = {"num_train_epochs": 1, "optim": "sgd", "save_strategy": "no", "report_to": []}
    arguments = transformers.TrainingArguments(
        directory, per_device_train_batch_size=16, disable_tqdm=True, use_cpu=True, **options
    )
    trainer = shoal.hf.Trainer(
        model,
        arguments,
        train_dataset=rows,
        callbacks=[listener],
        privacy=shoal.hf.Privacy(**PRIVACY),
    )
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()
    return race


RACES = [
    (with_opacus, "cnn"),
    (with_opacus, "encoder"),
    (with_lightning, "cnn"),
    (with_lightning, "encoder"),
    (with_hf, "GPT-2"),
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=40)
    steps = parser.parse_args().steps
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.set_num_threads(2)
    for front_end, name in RACES:
        with tempfile.TemporaryDirectory() as directory:
            low, median, high = statistics.quantiles(front_end(name, steps, directory).ratios)
        print(f"{front_end.__name__}, {name}: {median:.3f}x ({low:.2f}, {high:.2f})", flush=True)


if __name__ == "__main__":
    main()
