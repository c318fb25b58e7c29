"""shoal.hf against Engine."""

import json
import math
import os
from functools import partial
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
import transformers as hf

import shoal
import shoal.hf
from hf_setups import (
    RECORDS,
    STEPS,
    TASKS,
    arguments,
    by_engine,
    causal,
    privacy,
    trainer_for,
    weights,
)


def assert_close(found, expected):
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", TASKS)
def test_it_gives_the_engines_weights(name, tmp_path):
    trainer = trainer_for(TASKS[name](), tmp_path)
    trainer.train()
    assert_close(weights(trainer.model), by_engine(TASKS[name]()))
    assert (weights(trainer.model) - weights(TASKS[name]().model)).abs().max() > 1e-2
    report = trainer.privacy_report()
    assert (report.steps, report.batch_size, report.dataset_size) == (STEPS, 8, RECORDS)


@pytest.mark.parametrize(
    "options", [{"gradient_checkpointing": True}, {"dataloader_num_workers": 1}], ids=str
)
def test_options_for_speed_and_memory_change_nothing(options, tmp_path):
    options = options | {"gradient_checkpointing_kwargs": {"use_reentrant": False}}
    trainer = trainer_for(causal(), tmp_path, **options)
    trainer.train()
    assert_close(weights(trainer.model), by_engine(causal()))


def test_bf16_takes_effect(tmp_path):
    trainer = trainer_for(causal(), tmp_path, bf16=True)
    trainer.train()
    assert 1e-5 < (weights(trainer.model) - by_engine(causal())).abs().max() < 1e-2


def smoothed(logits, labels):
    losses = F.cross_entropy(
        logits[:, :-1].mT, labels[:, 1:], reduction="none", label_smoothing=0.3
    )
    return losses.sum(1) / (labels[:, 1:] != -100).sum(1)


def test_label_smoothing_takes_effect(tmp_path):
    trainer = trainer_for(causal(), tmp_path, label_smoothing_factor=0.3)
    trainer.train()
    assert_close(weights(trainer.model), by_engine(causal(), smoothed))


class WithOwnLoss(hf.Trainer):
    def __init__(self, *arguments, smoothing, **options):
        super().__init__(*arguments, **options)
        self.smoothing = smoothing

    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        labels = inputs.pop("labels")
        logits = model(**inputs).logits
        loss = F.cross_entropy(logits[:, :-1].mT, labels[:, 1:], label_smoothing=self.smoothing)
        self.log({"own_loss": loss.item(), "learning_rate": 0})
        return loss


def test_an_override_of_compute_loss_takes_effect(tmp_path):
    kind = partial(shoal.hf.private(WithOwnLoss), smoothing=0.3)
    trainer = trainer_for(causal(), tmp_path, kind=kind, logging_steps=1)
    trainer.train()
    assert_close(weights(trainer.model), by_engine(causal(), smoothed))
    assert len(trainer.state.log_history) == STEPS + 1


class Listener(hf.TrainerCallback):
    def __init__(self):
        self.logs = []

    def on_log(self, args, state, control, logs, **options):
        self.logs.append(dict(logs))


@pytest.mark.parametrize("private_loss", [None, shoal.PrivateLoss(upper=6)])
def test_no_exact_figure_is_logged_or_saved(private_loss, tmp_path):
    task, listener = causal(), Listener()
    settings = {"logging_steps": 1, "eval_strategy": "epoch", "save_strategy": "epoch"}
    trainer = trainer_for(task, tmp_path, privacy(private_loss=private_loss), **settings)
    trainer.add_callback(listener)
    output = trainer.train()
    trainer.save_model(tmp_path / "model")

    state = json.loads((tmp_path / f"checkpoint-{STEPS}" / "trainer_state.json").read_text())
    names = set().union(*listener.logs, *state["log_history"], output.metrics)
    public = {name for name in names if name.endswith(("_runtime", "_per_second", "_time"))}
    losses = {"loss", "train_loss"} if private_loss else set()
    assert names - public == {"epoch", "step", "learning_rate", "epsilon", "eval_loss"} | losses
    assert state["total_flos"] == state["num_input_tokens_seen"] == 0
    assert math.isnan(output.training_loss) == (private_loss is None)
    if private_loss:
        noisy = []
        by_engine(
            causal(), on_step=lambda result: noisy.append(result.loss), private_loss=private_loss
        )
        assert [log["loss"] for log in listener.logs if "loss" in log] == pytest.approx(
            noisy, abs=1e-3
        )
    epsilon = trainer.privacy_report().epsilon
    assert output.metrics["epsilon"] == epsilon
    assert (
        json.loads((tmp_path / "model" / "privacy_report.json").read_text())["epsilon"] == epsilon
    )
    assert (
        tmp_path / "model" / "privacy_report.md"
    ).read_text() == trainer.privacy_report().to_markdown()


class Crash(hf.TrainerCallback):
    def __init__(self, step):
        self.step = step

    def on_step_end(self, args, state, control, **options):
        if state.global_step == self.step:
            raise ZeroDivisionError


@pytest.mark.parametrize(("crash", "lost"), [(3, 1), (5, 1), (6, 2)])
def test_resuming_counts_lost_steps_and_ends_with_the_plan(crash, lost, tmp_path):
    settings = {"save_strategy": "steps", "save_steps": 2, "lr_scheduler_type": "linear"}
    target = privacy(noise_multiplier=None, epsilon=5.0, key=None)
    first = trainer_for(causal(), tmp_path, target, **settings)
    first.add_callback(Crash(crash))
    with pytest.raises(ZeroDivisionError):
        first.train()
    second = trainer_for(causal(), tmp_path, target, **settings)
    second.train(resume_from_checkpoint=True)
    report = shoal.report_ledger(tmp_path / "privacy_ledger.jsonl")
    assert (report.steps, report.lost_steps, second.state.global_step) == (STEPS, lost, STEPS)
    assert 4.9 < report.epsilon <= 5
    assert report.total_epsilon is None
    assert second.lr_scheduler.get_last_lr()[0] == 0


def test_correlated_noise_resumes_at_the_next_period(tmp_path):
    settings = {"save_strategy": "steps", "save_steps": 2}
    noise = shoal.Correlated(bands=2, strength=0.5, period=2)
    first = trainer_for(causal(), tmp_path, privacy(noise=noise), **settings)
    first.add_callback(Crash(3))
    with pytest.raises(ZeroDivisionError):
        first.train()
    second = trainer_for(causal(), tmp_path, privacy(noise=noise), **settings)
    second.train(resume_from_checkpoint=True)
    report = second.privacy_report()
    assert (report.noise, report.steps, report.lost_steps) == (noise, STEPS, 2)


def test_a_checkpoint_without_the_run_is_refused(tmp_path):
    task = causal()
    hf.Trainer(
        task.model, arguments(tmp_path, save_strategy="epoch"), task.collate, task.rows
    ).train()
    with pytest.raises(shoal.PrivacyError, match="from_pretrained"):
        trainer_for(causal(), tmp_path).train(resume_from_checkpoint=True)


def train_as_launched(directory):
    rank = str(torch.distributed.get_rank())
    launcher = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
    with mock.patch.dict(os.environ, launcher, MASTER_ADDR="127.0.0.1"):
        task = causal()
        settings = {
            "gradient_accumulation_steps": 1,
            "save_strategy": "epoch",
            "ddp_backend": "gloo",
        }
        trainer = trainer_for(task, directory, **settings)
        trainer.train()
        trainer.evaluate(task.rows[:5])
        return weights(trainer.model), trainer.engine.world_size


def test_two_ranks_reach_the_weights_of_one(two_ranks, tmp_path):
    (first, ranks), (second, _) = two_ranks(train_as_launched, tmp_path)
    assert ranks == 2
    assert torch.equal(first, second)
    assert_close(first, by_engine(causal()))


def test_a_compiled_model_trains_as_an_eager_one(tmp_path):
    trainer = trainer_for(causal(), tmp_path, torch_compile=True)
    trainer.train()
    assert_close(weights(trainer.model), by_engine(causal()))


def test_people_are_the_records_of_a_grouped_dataset(tmp_path):
    def grouped():
        task = causal()
        task.rows = shoal.Grouped(task.rows, [place**2 % 17 for place in range(RECORDS)], 3)
        return task

    trainer = trainer_for(grouped(), tmp_path, max_steps=STEPS)
    trainer.train()
    assert_close(weights(trainer.model), by_engine(grouped()))
    assert (trainer.privacy_report().unit, trainer.privacy_report().dataset_size) == ("person", 9)


class OwnLoader(hf.Trainer):
    def get_train_dataloader(self):
        return torch.utils.data.DataLoader(self.train_dataset, collate_fn=self.data_collator)


class OwnSampler(hf.Trainer):
    def _get_train_sampler(self, *_):
        return torch.utils.data.SubsetRandomSampler(range(4))


class OwnStep(hf.Trainer):
    def training_step(self, model, inputs, *_):
        loss = model(**self.data_collator(self.train_dataset[:2])).loss
        loss.backward()
        return loss.detach()


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter([])


BY_LENGTH = (
    {"train_sampling_strategy": "group_by_length"}
    if hasattr(hf.TrainingArguments, "train_sampling_strategy")
    else {"group_by_length": True}
)


@pytest.mark.parametrize(
    ("options", "match"),
    [
        (BY_LENGTH, "picks batches by itself"),
        ({"fp16": True}, "Use bf16"),
        ({"auto_find_batch_size": True}, "batch size"),
        ({"include_num_input_tokens_seen": True}, "exact count"),
        ({"kind": shoal.hf.private(OwnLoader)}, "get_train_dataloader"),
        ({"kind": shoal.hf.private(OwnSampler)}, "SubsetRandomSampler"),
        ({"kind": shoal.hf.private(OwnStep)}, "compute_loss instead"),
        ({"rows": Stream(), "max_steps": 2}, "iterable dataset"),
    ],
)
def test_what_would_break_the_guarantee_is_refused_before_any_update(options, match, tmp_path):
    task, options = causal(), dict(options)
    task.rows = options.pop("rows", task.rows)
    with pytest.raises(shoal.PrivacyError, match=match):
        trainer_for(task, tmp_path, **options).train()
    assert torch.equal(weights(task.model), weights(causal().model))
