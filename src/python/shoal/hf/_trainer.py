"""A Trainer whose gradients come from an engine. The optimizer and the callbacks stay its own."""

from __future__ import annotations

import copy
import math
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import transformers
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset

from shoal._engine import Engine
from shoal._errors import PrivacyError, warn
from shoal._example_losses import ExampleLosses
from shoal._front_ends import Privacy, Ticket, TrainerRun, advance, require_plain_order
from shoal._grouped import Grouped
from shoal._privacy import Report
from shoal._sharded_model import is_sharded
from shoal.hf._arguments import adjusted, refuse_unsafe
from shoal.hf._fsdp import FsdpSettings, LentOptimizer, whole_weights
from shoal.hf._logs import keep_public
from shoal.hf._trl import plain_language_model_head

RUN_NAME = "privacy_run.safetensors"
SHARDED_RUN_NAME = "privacy_run"
REPORT_NAME = "privacy_report"


class _PrivateSteps(transformers.Trainer):
    """Lies beneath any subclass, so that the subclass's own methods wrap these."""

    privacy: Privacy
    _run: TrainerRun | None = None
    _resumed_from: str | None = None
    _evaluation: str | None = None
    _steps_before_update = 0
    _fsdp: FsdpSettings | None = None
    # Only for a sharded model, whose weights and optimizer go into the engine's checkpoint.
    _lent: LentOptimizer | None = None

    @property
    def engine(self) -> Engine:
        if self._run is None or self._run.engine is None:
            raise RuntimeError("There is no private run yet. Call train() first.")
        return self._run.engine

    def privacy_report(self) -> Report:
        """The guarantee of the steps so far, and what it rests on."""
        return self.engine.report()

    def get_train_dataloader(self) -> DataLoader[Any]:
        # Unprepared, as accelerate would give each rank a sampler of its own.
        with mock.patch.object(self.accelerator, "prepare", lambda loader: loader):
            loader = super().get_train_dataloader()
        if not self.is_in_train or self._run is not None:
            return loader
        args = self.args
        sizes = args.per_device_train_batch_size, args.gradient_accumulation_steps, args.world_size
        self._run = TrainerRun(self.privacy, loader, *sizes)
        return self._run.tickets()

    def num_examples(self, dataloader: DataLoader[Any]) -> int:
        if self._run is not None and getattr(dataloader, "collate_fn", None) is Ticket:
            return self._run.records
        return super().num_examples(dataloader)

    def train(self, *arguments: Any, **options: Any) -> Any:
        self._run = self._resumed_from = None
        try:
            output = super().train(*arguments, **options)
        finally:
            self.is_in_train = False
            if self._run is not None:
                self._run.close()
        self._make_public(output.metrics)
        return output if self.privacy.private_loss else output._replace(training_loss=math.nan)

    def _begin_run(self) -> None:
        if self._run is None:
            raise PrivacyError(
                f"{type(self).__name__}.get_train_dataloader makes a loader of its own, but epsilon "
                "holds only if shoal draws the batches. Pass train_dataset and data_collator instead."
            )
        engine = self._run.start(
            self.model, self.state.max_steps, self.args.output_dir, self._losses, self._lent
        )
        if self._resumed_from is not None:
            self._load_run(self._resumed_from)
            advance([self.lr_scheduler], engine.steps_taken - self.state.global_step)
            self.state.global_step = self._globalstep_last_logged = engine.steps_taken
        self._steps_before_update = engine.steps_taken

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Tensor:
        assert self._run is not None
        result = None
        if self.accelerator.sync_gradients:
            model.train()
            if callable(getattr(self.optimizer, "train", None)):
                self.optimizer.train()
            result = self._run.step()
            if result is None:
                self.state.global_step -= 1
                self._steps_before_update -= 1
            self.control.should_training_stop |= self.engine.done
        return torch.tensor((result and result.loss) or 0.0, device=self.args.device)

    def _require_private_step(self) -> None:
        self._steps_before_update += 1
        if self.engine.steps_taken != self._steps_before_update:
            raise PrivacyError(
                f"{type(self).__name__}.training_step makes its own gradient, which is not private. "
                "Override compute_loss instead, or call super().training_step once."
            )

    def _losses(self, batch: Any) -> Tensor:
        inputs = self._prepare_inputs(batch)
        assert self._run is not None
        split = ExampleLosses(self._run.positions_of_rows())
        with self._on_this_rank_alone(), plain_language_model_head(), split:
            count = None
            # Older versions also count a causal model's first label, which nothing predicts.
            if self.compute_loss_func is not None or hasattr(self, "_loss_shifts_labels"):
                _, count = self.get_batch_samples(iter([inputs]), 1, self.args.device)
            with self.compute_loss_context_manager():
                loss = self.compute_loss(self.model, inputs, num_items_in_batch=count)
        return split.of(loss)

    def _on_this_rank_alone(self) -> AbstractContextManager[object]:
        """Ranks make different numbers of calls, so a collective in compute_loss would hang."""
        collectives: dict[str, Any] = dict.fromkeys(
            ["gather", "gather_for_metrics", "reduce"], lambda value, *_, **__: value
        )
        return mock.patch.multiple(self.accelerator, **collectives)

    def evaluate(
        self,
        eval_dataset: Any = None,
        ignore_keys: Any = None,
        metric_key_prefix: str = "eval",
        **options: Any,
    ) -> Any:
        if (self.eval_dataset if eval_dataset is None else eval_dataset) is self.train_dataset:
            warn(
                "The evaluation runs on the training data, and logs exact figures of it, which "
                "epsilon does not cover. Evaluate on public data, or keep the logs private."
            )
        with mock.patch.object(self, "_evaluation", metric_key_prefix):
            return super().evaluate(eval_dataset, ignore_keys, metric_key_prefix, **options)

    def log(self, logs: dict[str, Any], *arguments: Any, **options: Any) -> None:
        # How often compute_loss runs depends on the secret batches.
        if self._run is not None and self._run.is_stepping:
            return
        self._make_public(logs)
        super().log(logs, *arguments, **options)

    def _make_public(self, logs: dict[str, Any]) -> None:
        keep_public(logs, self.privacy.private_loss is not None, self._evaluation)
        if self._run is not None and self._run.engine is not None:
            logs["epsilon"] = self._run.epsilon()

    def _move_model_to_device(self, *arguments: Any) -> None:
        if self._fsdp is None:
            super()._move_model_to_device(*arguments)

    def _save_optimizer_and_scheduler(self, output_dir: str) -> None:
        if self._lent is None:
            super()._save_optimizer_and_scheduler(output_dir)
            self.engine.save_without_weights(Path(output_dir, RUN_NAME))
            return
        with self._lent.lending(self.optimizer):
            schedule = self.lr_scheduler.state_dict()
            self.engine.save(Path(output_dir, SHARDED_RUN_NAME), schedule, trainable_only=True)

    def _load_run(self, checkpoint: str) -> None:
        if self._lent is None:
            self.engine.load(Path(checkpoint, RUN_NAME))
            return
        with self._lent.lending(self.optimizer):
            self.lr_scheduler.load_state_dict(self.engine.load(Path(checkpoint, SHARDED_RUN_NAME)))

    def _load_from_checkpoint(self, *arguments: Any, **options: Any) -> None:
        if self._lent is None:
            super()._load_from_checkpoint(*arguments, **options)

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        name = RUN_NAME if self._lent is None else SHARDED_RUN_NAME
        if checkpoint is not None and not Path(checkpoint, name).exists():
            raise PrivacyError(
                f"{checkpoint} has no {name}, so the privacy that it has spent is unknown. "
                "Resume from a checkpoint that shoal.hf saved without save_only_model, and "
                f"{'without' if self._lent is None else 'with'} fsdp. To start "
                "from public weights, load them with from_pretrained."
            )
        self._resumed_from = checkpoint
        super()._load_optimizer_and_scheduler(checkpoint)

    def save_model(self, output_dir: str | None = None, *arguments: Any, **options: Any) -> None:
        # First, since saving may push the directory to a hub.
        if self._run is not None and self._run.engine is not None and self.args.should_save:
            report, directory = self.privacy_report(), Path(output_dir or self.args.output_dir)
            directory.mkdir(parents=True, exist_ok=True)
            (directory / f"{REPORT_NAME}.md").write_text(report.to_markdown(), encoding="utf-8")
            (directory / f"{REPORT_NAME}.json").write_text(report.to_json(), encoding="utf-8")
        if self._lent is None:
            super().save_model(output_dir, *arguments, **options)
        elif self._needs_whole_weights(is_checkpoint=options.get("_internal_call", False)):
            weights = whole_weights(self.model, keeps=self.args.should_save)
            with mock.patch.object(self, "_save", partial(self._save, state_dict=weights)):
                super().save_model(output_dir, *arguments, **options)

    def _needs_whole_weights(self, is_checkpoint: bool) -> bool:
        args = self.args
        is_wanted = self._fsdp is None or self._fsdp.saves_whole_weights
        return is_wanted or not is_checkpoint or args.save_only_model or args.load_best_model_at_end


class _RunEvents(transformers.TrainerCallback):
    def __init__(self, trainer: _PrivateSteps) -> None:
        self._trainer = trainer

    def on_train_begin(self, *arguments: Any, **options: Any) -> None:
        self._trainer._begin_run()

    def on_pre_optimizer_step(self, *arguments: Any, **options: Any) -> None:
        self._trainer._require_private_step()


class _TakesPrivacy:
    """Lies above any subclass, whose constructor knows no `privacy`."""

    def __init__(self: Any, *arguments: Any, privacy: Privacy, **options: Any) -> None:
        if not isinstance(privacy, Privacy):
            raise TypeError(f"privacy must be a shoal.hf.Privacy, got {type(privacy).__name__}")
        # Early, as a subclass may pack the dataset in its constructor.
        arguments = tuple(map(self._screened, arguments))
        options = {name: self._screened(value) for name, value in options.items()}
        # A subclass may also prepare the rows, which it must then get as they are.
        grouped = options.get("train_dataset")
        if isinstance(grouped, Grouped):
            options["train_dataset"] = grouped.dataset
        self.privacy = privacy
        super().__init__(*arguments, **options)
        if isinstance(grouped, Grouped):
            self.train_dataset = _regrouped(grouped, self.train_dataset)
        if isinstance(self.train_dataset, IterableDataset):
            require_plain_order(DataLoader(self.train_dataset))
        refuse_unsafe(self.args)
        self.args = adjusted(self.args)
        self._shard()
        self.callback_handler.callbacks.insert(0, _RunEvents(self))
        # For evaluation, accelerate keeps the placement and autocast, and leaves DDP out.
        prepare = self.accelerator.prepare_model
        self.accelerator.prepare_model = partial(prepare, evaluation_mode=True)

    def _screened(self: Any, value: Any) -> Any:
        if not isinstance(value, transformers.TrainingArguments):
            return value
        refuse_unsafe(value)
        self._fsdp = FsdpSettings.of(value)
        return value if self._fsdp is None else self._fsdp.hidden_from(value)

    def _shard(self: Any) -> None:
        if self.is_fsdp_enabled:
            raise PrivacyError(
                "accelerate's own FSDP would reduce gradients that are neither clipped nor noised. "
                "Launch with torchrun, and ask for FSDP with TrainingArguments(fsdp=...)."
            )
        if self._fsdp is not None and not is_sharded(self.model):
            if self.optimizer is not None or self.model_init is not None:
                raise ValueError(
                    "fsdp replaces the model's parameters, so it goes with neither `optimizers` nor "
                    "`model_init`. Pass the model, and name its optimizer in the arguments."
                )
            self._fsdp.shard(self.model, self.args)
        self._lent = LentOptimizer() if is_sharded(self.model) else None


def _regrouped(grouped: Grouped, rows: Any) -> Grouped:
    if len(rows) != len(grouped.dataset):
        raise PrivacyError(
            "The trainer has dropped or joined some of the Grouped dataset's rows, so it is no "
            "longer known whose they are. Remove the rows that it drops, such as those without a "
            "label, before you group them."
        )
    grouped = copy.copy(grouped)
    grouped.dataset = rows
    return grouped


class Trainer(_TakesPrivacy, _PrivateSteps):
    """transformers.Trainer with differential privacy. It takes `privacy=Privacy(...)` too.

    A step's batch size is per_device_train_batch_size × gradient_accumulation_steps × the ranks,
    and the first of these is the most examples in one pass.
    """

    __module__ = "shoal.hf"


def private(trainer_class: type) -> Any:
    """A subclass of Trainer, with differential privacy as in shoal.hf.Trainer."""
    if not isinstance(trainer_class, type) or not issubclass(trainer_class, transformers.Trainer):
        raise TypeError(
            f"private() takes a subclass of transformers.Trainer, got {trainer_class!r}"
        )
    if issubclass(trainer_class, _PrivateSteps):
        return trainer_class
    if trainer_class is transformers.Trainer:
        return Trainer
    return type(
        trainer_class.__name__,
        (_TakesPrivacy, trainer_class, _PrivateSteps),
        {"__module__": "shoal.hf"},
    )
