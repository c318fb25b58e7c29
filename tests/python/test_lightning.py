"""shoal.lightning against Engine."""

import os
from unittest import mock

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader

import shoal
import shoal.lightning
from toy import SIZE, Toy, plan, seeded

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")
STEPS = 8


@pytest.fixture(autouse=True)
def own_environment():
    with mock.patch.dict(os.environ):
        yield


class Classifier(lightning.LightningModule):
    def __init__(self, crash=None):
        super().__init__()
        self.toy, self.crash = Toy(), crash
        self.network = self.toy.model

    def training_step(self, batch, batch_idx):
        losses = self.toy.batch_loss(batch)
        self.log("train_loss", losses.mean(), sync_dist=True)
        return losses

    def validation_step(self, batch):
        self.log("val_loss", self.toy.batch_loss(batch).mean(), sync_dist=True)

    def on_train_batch_start(self, *_):
        if self.global_step == self.crash:
            raise ZeroDivisionError

    def configure_optimizers(self):
        self.scheduler = linear_decay(self.toy.optimizer, self.trainer.estimated_stepping_batches)
        return [self.toy.optimizer], [{"scheduler": self.scheduler, "interval": "step"}]


def linear_decay(optimizer, steps):
    return torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)


def by_engine(dataset=None, kind=shoal.Poisson, **options):
    toy = Toy()
    scheduler = linear_decay(toy.optimizer, STEPS)
    dataset = dataset or toy.dataset
    engine = toy.engine(plan(kind(len(dataset), 10), steps=STEPS, **options))
    for _ in engine.steps(toy.batch_loss, dataset):
        scheduler.step()
    return toy.weights()


def fit(directory, module=None, batch_size=10, dataset=None, resume=None, settings=None, **options):
    module = module or Classifier()
    privacy = {"noise_multiplier": 1.0, "delta": 1e-5, "clip_norm": 0.5, "key": seeded()}
    defaults = {f"enable_{name}": False for name in ("progress_bar", "model_summary")}
    defaults |= {"max_epochs": 2, "accelerator": "cpu", "logger": False}
    trainer = shoal.lightning.Trainer(
        privacy=shoal.lightning.Privacy(**privacy | (settings or {})),
        default_root_dir=directory,
        **defaults | options,
    )
    loader = DataLoader(dataset or module.toy.dataset, batch_size, shuffle=True)
    trainer.fit(module, loader, DataLoader(module.toy.dataset, 20), ckpt_path=resume)
    return trainer, module.toy.weights()


@pytest.mark.parametrize(("batch_size", "accumulation"), [(10, 1), (5, 2)])
def test_it_gives_the_engines_weights(batch_size, accumulation, tmp_path):
    trainer, weights = fit(tmp_path, batch_size=batch_size, accumulate_grad_batches=accumulation)
    torch.testing.assert_close(weights, by_engine(), atol=1e-4, rtol=0)
    assert trainer.global_step == trainer.privacy_report().steps == STEPS


def test_it_logs_epsilon_and_the_private_loss_but_no_exact_one(tmp_path):
    with pytest.warns(shoal.PrivacyWarning, match="logs 'train_loss'"):
        trainer, _ = fit(tmp_path, settings={"private_loss": shoal.PrivateLoss(upper=2)})
    assert set(trainer.callback_metrics) == {"epsilon", "private_loss", "val_loss"}
    assert trainer.callback_metrics["epsilon"] == pytest.approx(trainer.privacy_report().epsilon)


def test_bf16_and_people_as_records_work(tmp_path):
    people = shoal.Grouped(Toy().dataset, [place**2 % 37 for place in range(SIZE)])
    _, weights = fit(
        tmp_path, dataset=people, max_epochs=None, max_steps=STEPS, precision="bf16-mixed"
    )
    assert 1e-6 < (weights - by_engine(people)).abs().max() < 1e-2


def fit_as_launched(directory):
    rank = str(torch.distributed.get_rank())
    launcher = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1"}
    with mock.patch.dict(os.environ, launcher):
        return fit(directory, batch_size=5, devices=2)[1]


def test_two_devices_reach_the_weights_of_one(two_ranks, tmp_path):
    first, second = two_ranks(fit_as_launched, tmp_path)
    assert torch.equal(first, second)
    torch.testing.assert_close(first, by_engine(), atol=1e-4, rtol=0)


@pytest.mark.parametrize(("crash", "lost"), [(3, 0), (5, 2)])
def test_resuming_counts_lost_steps_and_ends_with_the_plan(crash, lost, tmp_path):
    def saver():
        return ModelCheckpoint(
            tmp_path, "last", every_n_train_steps=3, enable_version_counter=False
        )

    with pytest.raises(ZeroDivisionError):
        fit(tmp_path, Classifier(crash), callbacks=saver())
    trainer, _ = fit(
        tmp_path, module := Classifier(), resume=tmp_path / "last.ckpt", callbacks=saver()
    )
    report = shoal.report_ledger(tmp_path / "privacy_ledger.jsonl")
    assert (report.steps, report.lost_steps, report.total_epsilon) == (STEPS, lost, None)
    assert module.scheduler.last_epoch == STEPS
    trainer.save_checkpoint(tmp_path / "end.ckpt")
    assert torch.load(tmp_path / "end.ckpt")["privacy_report"] == trainer.privacy_report().to_json()


def test_correlated_noise_gives_the_engines_weights(tmp_path):
    trainer, found = fit(tmp_path, settings={"sampling": "shuffle", "noise": "correlated"})
    assert trainer.privacy_report().noise.bands > 1
    torch.testing.assert_close(found, by_engine(kind=shoal.Shuffle, noise="correlated"))


class WithMeanLoss(Classifier):
    def training_step(self, batch):
        return {"loss": self.toy.batch_loss(batch).mean()}


class WithHook(Classifier):
    def on_before_batch_transfer(self, batch, dataloader_idx):
        return batch


def manual():
    module = Classifier()
    module.automatic_optimization = False
    return module


@pytest.mark.parametrize(
    ("options", "match"),
    [
        ({"module": WithMeanLoss()}, "one loss per given index"),
        ({"module": WithHook()}, "on_before_batch_transfer"),
        ({"module": manual()}, "automatic optimization"),
        ({"strategy": "ddp_spawn"}, "strategy='auto'"),
        ({"max_epochs": None}, "max_epochs or max_steps"),
        ({"reload_dataloaders_every_n_epochs": 1}, "one dataset"),
    ],
)
def test_what_cannot_be_private_is_refused(options, match, tmp_path):
    with pytest.raises((shoal.PrivacyError, ValueError), match=match):
        fit(tmp_path, **options)


def test_a_checkpoint_without_the_run_is_refused(tmp_path):
    module = WithMeanLoss()
    plain = lightning.Trainer(max_steps=1, logger=False, default_root_dir=tmp_path)
    plain.fit(module, DataLoader(module.toy.dataset))
    plain.save_checkpoint(tmp_path / "plain.ckpt")
    with pytest.raises(shoal.PrivacyError, match="load_from_checkpoint"):
        fit(tmp_path, resume=tmp_path / "plain.ckpt")
