"""Private training of a LightningModule whose training_step returns one loss for each example."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any
from unittest import mock

import lightning
import torch
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy, Strategy
from torch import Tensor

from shoal._engine import Engine
from shoal._errors import PrivacyError, warn
from shoal._front_ends import (
    Privacy,
    Ticket,
    TrainerRun,
    advance,
    require_plain_order,
    resume_run,
)
from shoal._privacy import Report

__all__ = ["Privacy", "Trainer"]

_CHECKPOINT_KEY = "shoal_run"


class _PrivateSteps(Strategy):
    """The part of a strategy that hands training to an engine."""

    privacy: Privacy
    run: TrainerRun | None = None
    _batch_number = 0

    def process_dataloader(self, dataloader: Any) -> Any:
        trainer = self.lightning_module.trainer
        if not trainer.training:
            return dataloader
        if self.run is not None:
            raise PrivacyError(
                "The trainer has several training loaders, or reloads its one, but a plan has one "
                "dataset. Return one DataLoader, and leave reload_dataloaders_every_n_epochs at 0."
            )
        require_plain_order(dataloader)
        sizes = dataloader.batch_size, trainer.accumulate_grad_batches, self.world_size
        self.run = TrainerRun(self.privacy, dataloader, *sizes)
        return self.run.tickets()

    def batch_to_device(self, batch: Any, *arguments: Any, **options: Any) -> Any:
        if isinstance(batch, Ticket):
            return batch
        return super().batch_to_device(batch, *arguments, **options)

    def training_step(self, ticket: Ticket, batch_number: int = 0) -> Tensor:
        # Lightning clears the gradients after this, so the step is taken in backward().
        self._batch_number = batch_number
        return torch.zeros((), device=self.lightning_module.device)

    def backward(self, loss: Tensor, *arguments: Any, **options: Any) -> Tensor:
        assert self.run is not None and self.run.engine is not None
        module = self.lightning_module
        if (self._batch_number + 1) % module.trainer.accumulate_grad_batches != 0:
            return loss
        self.precision_plugin.pre_backward(loss, module)
        with mock.patch.object(module, "log", _drop_log):
            result = self.run.step()
        self.precision_plugin.post_backward(loss, module)
        module.trainer.should_stop |= self.run.engine.done
        self._figures = {"epsilon": self.run.epsilon()}
        if result is not None and result.loss is not None:
            self._figures["private_loss"] = result.loss
        return loss

    def losses(self, batch: Any) -> Any:
        module = self.lightning_module
        batch = self.batch_to_device(self.precision_plugin.convert_input(batch), dataloader_idx=0)
        takes_number = len(inspect.signature(module.training_step).parameters) > 1
        with self.precision_plugin.train_step_context():
            losses = module.training_step(batch, *[self._batch_number][:takes_number])
        return losses["loss"] if isinstance(losses, Mapping) else losses


def _drop_log(name: str, *arguments: Any, **options: Any) -> None:
    warn(
        f"training_step logs {name!r}, an exact figure of the training data, so shoal drops it. For "
        "a loss that may be published, pass private_loss to Privacy."
    )


class _OneDevice(_PrivateSteps, SingleDeviceStrategy):
    pass


class _SeveralDevices(_PrivateSteps, DDPStrategy):
    def configure_ddp(self) -> None:
        """The engine sums over the ranks itself."""


class _RunEvents(lightning.Callback):
    _saved: Tensor | None = None
    _saved_steps = 0

    def on_train_start(self, trainer: Any, module: Any) -> None:
        strategy = trainer.strategy
        steps = trainer.estimated_stepping_batches
        engine = strategy.run.start(module, steps, trainer.default_root_dir, strategy.losses)
        if self._saved is not None:
            resume_run(engine, self._saved)
            configs = trainer.lr_scheduler_configs
            by_step = [config.scheduler for config in configs if config.interval == "step"]
            advance(by_step, engine.steps_taken - self._saved_steps)
            self._saved = None

    def on_train_batch_end(self, trainer: Any, module: Any, *arguments: Any) -> None:
        if figures := vars(trainer.strategy).pop("_figures", None):
            module.log_dict(figures, prog_bar=True, on_step=True, on_epoch=False, batch_size=1)

    def on_save_checkpoint(self, trainer: Any, module: Any, checkpoint: dict[str, Any]) -> None:
        run = trainer.strategy.run
        if run is not None and run.engine is not None:
            checkpoint["privacy_report"] = run.engine.report().to_json()
            checkpoint[_CHECKPOINT_KEY] = run.saved()

    def on_load_checkpoint(self, trainer: Any, module: Any, checkpoint: dict[str, Any]) -> None:
        if trainer.state.fn != "fit":
            return
        if checkpoint.get(_CHECKPOINT_KEY) is None:
            raise PrivacyError(
                "This checkpoint does not record the privacy that it has spent. Resume from one that "
                "shoal.lightning saved. To start from public weights, use load_from_checkpoint."
            )
        self._saved, self._saved_steps = checkpoint[_CHECKPOINT_KEY]


class Trainer(lightning.Trainer):
    """lightning.Trainer with differential privacy. It takes `privacy=Privacy(...)` too.

    A step's batch size is that of the loader × accumulate_grad_batches × the devices, and the first
    of these is the most examples in one pass.
    """

    def __init__(self, *, privacy: Privacy, callbacks: Any = None, **options: Any) -> None:
        if not isinstance(privacy, Privacy):
            raise TypeError(
                f"privacy must be a shoal.lightning.Privacy, got {type(privacy).__name__}"
            )
        if options.get("max_epochs") in (None, -1) and options.get("max_steps", -1) == -1:
            raise ValueError("Give max_epochs or max_steps: the noise depends on the run's length.")
        if options.get("overfit_batches"):
            raise PrivacyError("overfit_batches would log exact figures of the training data.")
        own = [callbacks] if isinstance(callbacks, lightning.Callback) else list(callbacks or [])
        super().__init__(callbacks=[_RunEvents(), *own], **options)
        strategy = self.strategy
        private = {SingleDeviceStrategy: _OneDevice, DDPStrategy: _SeveralDevices}.get(
            type(strategy)
        )
        if private is None or getattr(strategy, "_start_method", "popen") != "popen":
            raise PrivacyError(
                f"shoal cannot train under this {type(strategy).__name__}, which reduces gradients "
                "itself, or leaves the run behind in another process. Use strategy='auto' or 'ddp'."
            )
        if getattr(self.precision_plugin, "scaler", None) is not None:
            raise PrivacyError(
                "16-mixed scales the losses, which clipping would undo. Use bf16-mixed."
            )
        # Lightning has chosen the devices by now, which a strategy made beforehand would not know.
        strategy.__class__ = private
        strategy.privacy = privacy

    @property
    def engine(self) -> Engine:
        run = self.strategy.run
        if run is None or run.engine is None:
            raise RuntimeError("There is no private run yet. Call fit() first.")
        return run.engine

    def privacy_report(self) -> Report:
        """The guarantee of the steps so far, and what it rests on."""
        return self.engine.report()

    def fit(self, model: Any, *arguments: Any, **options: Any) -> None:
        _refuse_own_steps(model, options.get("datamodule"), *arguments)
        if self.strategy.run is not None:
            raise PrivacyError(
                "This trainer's run has ended. To resume it, make a new trainer, and pass ckpt_path."
            )
        try:
            super().fit(model, *arguments, **options)
        finally:
            if self.strategy.run is not None:
                self.strategy.run.close()


def _refuse_own_steps(module: Any, *sources: Any) -> None:
    if not module.automatic_optimization:
        raise PrivacyError(
            "With manual optimization, the module's own gradients would train it, and they are not "
            "private. Use automatic optimization, or a shoal.Engine of your own."
        )
    hooks = [(module, lightning.LightningModule, "backward")]
    for source in (module, *sources):
        for base in (lightning.LightningModule, lightning.LightningDataModule):
            hooks += [(source, base, "on_before_batch_transfer")] * isinstance(source, base)
    for source, base, name in hooks:
        if getattr(type(source), name) is not getattr(base, name):
            raise PrivacyError(
                f"{type(source).__name__}.{name} would never see the training batches, which shoal "
                "draws. Move its work into training_step or the collate function."
            )
