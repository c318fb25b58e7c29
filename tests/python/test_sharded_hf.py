"""TrainingArguments(fsdp=...) changes where the weights lie, and nothing else."""

import os
from unittest import mock

import pytest
import torch
import torch.distributed as dist
import transformers as hf
from safetensors.torch import load_file
from torch.distributed.fsdp import FSDPModule

import shoal
from hf_setups import RECORDS, by_engine, causal, privacy, trainer_for, weights, with_lora
from sharded_setups import assert_same_update, whole

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def launched(task, directory, settings=None, resume=None, **options):
    rank, size = str(dist.get_rank()), str(dist.get_world_size())
    launcher = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": size, "LOCAL_WORLD_SIZE": size}
    options = {"gradient_accumulation_steps": 1, "ddp_backend": "gloo", "fsdp": True, **options}
    with mock.patch.dict(os.environ, launcher, MASTER_ADDR="127.0.0.1"):
        trainer = trainer_for(task(), directory, settings, **options)
        trainer.train(resume)
        trainer.evaluate()
        trainer.save_model(directory / "final")
    model = trainer.model
    values = torch.cat([whole(value).flatten() for value in model.state_dict().values()])
    return values, sum(isinstance(module, FSDPModule) for module in model.modules())


def launch(task, directory, options):
    return launched(task, directory, **options)


BY_SIZE = {"auto_wrap_policy": "SIZE_BASED_WRAP", "min_num_params": 1000}
BEST = {"save_strategy": "steps", "eval_strategy": "steps", "save_steps": 6, "eval_steps": 6}


def test_fsdp_reaches_the_weights_of_one_process(new_ranks, tmp_path):
    ranks = new_ranks(2)
    for case, (task, options, units) in enumerate(
        [
            (causal, {"fsdp": "full_shard auto_wrap"}, 2),
            (with_lora, {"fsdp_config": {"activation_checkpointing": True}}, 2),
            (causal, {"fsdp": "shard_grad_op", "fsdp_config": BY_SIZE}, 3),
            (causal, {**BEST, "load_best_model_at_end": True}, 2),
            (with_lora, {**BEST, "load_best_model_at_end": True}, 2),
        ]
    ):
        for values, found in ranks(launch, task, tmp_path / str(case), options):
            assert_same_update(weights(task().model), values, by_engine(task()))
            assert found == units
    final = hf.AutoModelForCausalLM.from_pretrained(tmp_path / "0" / "final")
    assert_same_update(weights(causal().model), weights(final), by_engine(causal()))
    adapters = load_file(tmp_path / "1" / "final" / "adapter_model.safetensors")
    assert sorted(value.shape for value in adapters.values()) == [(2, 16)] * 2 + [(16, 2)] * 2
    assert (tmp_path / "0" / "final" / "privacy_report.md").exists()


def test_bf16_and_a_bound_on_the_noisy_gradient(new_ranks, tmp_path):
    options = {"bf16": True, "max_grad_norm": 1e6}
    for values, _ in new_ranks(2)(launch, causal, tmp_path, options):
        assert_same_update(weights(causal().model), values, by_engine(causal()), tolerance=0.02)


class Stop(hf.TrainerCallback):
    def on_save(self, args, state, control, **_):
        control.should_training_stop = True


def resumable(directory, resume, stops):
    options = {"optim": "adamw_torch", "lr_scheduler_type": "linear", "num_train_epochs": 4}
    options |= {"save_strategy": "steps", "save_steps": 2}
    options |= {"per_device_train_batch_size": RECORDS // dist.get_world_size()}
    options |= {"fsdp_config": {"state_dict_type": "SHARDED_STATE_DICT"}}
    callbacks = [hf.DefaultFlowCallback, *[Stop] * stops]
    with mock.patch("transformers.trainer.DEFAULT_CALLBACKS", callbacks):
        return launched(causal, directory, privacy(noise_multiplier=0), resume, **options)[0]


def test_a_sharded_trainer_resumes_on_other_ranks(new_ranks, tmp_path):
    ranks = new_ranks(2)
    expected, _ = ranks(resumable, tmp_path / "straight", None, False)
    ranks(resumable, tmp_path, None, True)
    assert not (tmp_path / "checkpoint-2" / "model.safetensors").exists()
    for values in new_ranks(3)(resumable, tmp_path, True, False):
        assert_same_update(weights(causal().model), values, expected, tolerance=1e-3)
    assert shoal.report_ledger(tmp_path / "privacy_ledger.jsonl").steps == 4


def test_the_first_fsdp_and_a_lone_process_are_refused(tmp_path):
    with pytest.raises(shoal.PrivacyError, match=r"the first FSDP.*Use FSDP2"):
        trainer_for(causal(), tmp_path, fsdp=True, fsdp_config={"version": 1})
    with pytest.raises(ValueError, match="Launch with torchrun"):
        trainer_for(causal(), tmp_path, fsdp=True)
