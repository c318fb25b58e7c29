"""TRL's SFTTrainer through shoal.hf.private."""

import os
from unittest import mock

import datasets
import pytest
import tokenizers
import torch
import transformers as hf
import trl

import shoal
import shoal.hf
from hf_setups import RECORDS, STEPS, VOCABULARY, arguments, by_engine, causal, privacy, weights

OWNERS = [place**2 % 17 for place in range(RECORDS)]


def trained(directory, grouped=False, **options):
    task = causal()
    words = tokenizers.models.WordLevel({str(word): word for word in range(VOCABULARY)}, "0")
    tokenizer = hf.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer(words), pad_token="0", eos_token="1"
    )
    texts = [row["input_ids"].tolist() for row in task.rows]
    rows = datasets.Dataset.from_dict({"input_ids": texts, "person": OWNERS})
    # TRL would otherwise report to its makers that a trainer was made.
    with mock.patch("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True):
        trainer = shoal.hf.private(trl.SFTTrainer)(
            task.model,
            args=arguments(directory, trl.SFTConfig, bf16=False, max_steps=STEPS, **options),
            train_dataset=shoal.Grouped(rows, "person", max_rows=3) if grouped else rows,
            eval_dataset=rows.select(range(4)),
            processing_class=tokenizer,
            privacy=privacy(),
        )
    trainer.train()
    return trainer


def test_it_gives_the_engines_weights_and_logs_no_exact_figure(tmp_path):
    trainer = trained(tmp_path, logging_steps=1, eval_strategy="epoch", save_strategy="epoch")
    torch.testing.assert_close(weights(trainer.model), by_engine(causal()), atol=1e-4, rtol=0)
    names = set().union(*trainer.state.log_history)
    assert "eval_mean_token_accuracy" in names
    assert not names & {"loss", "entropy", "mean_token_accuracy", "num_tokens", "eval_num_tokens"}


def test_its_own_loss_takes_effect(tmp_path):
    def scaled_by_probability(logits, labels):
        losses = torch.nn.functional.cross_entropy(
            logits[:, :-1].mT, labels[:, 1:], reduction="none"
        )
        return (losses * (-losses.detach()).exp()).sum(1) / (labels[:, 1:] != -100).sum(1)

    expected = by_engine(causal(), scaled_by_probability)
    torch.testing.assert_close(
        weights(trained(tmp_path, loss_type="dft").model), expected, atol=1e-4, rtol=0
    )


def test_people_stay_grouped_while_it_prepares_their_rows(tmp_path):
    task = causal()
    task.rows = shoal.Grouped(task.rows, OWNERS, max_rows=3)
    torch.testing.assert_close(
        weights(trained(tmp_path, grouped=True).model), by_engine(task), atol=1e-4, rtol=0
    )


def train_as_launched(directory):
    rank = str(torch.distributed.get_rank())
    launcher = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
    with mock.patch.dict(os.environ, launcher, MASTER_ADDR="127.0.0.1"):
        return weights(trained(directory, gradient_accumulation_steps=1, ddp_backend="gloo").model)


def test_its_metrics_do_not_make_two_ranks_wait_for_each_other(two_ranks, tmp_path):
    first, _ = two_ranks(train_as_launched, tmp_path)
    torch.testing.assert_close(first, by_engine(causal()), atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["packing", "padding_free"])
def test_joining_records_is_refused(name, tmp_path):
    with pytest.raises(shoal.PrivacyError, match=f"{name}=True joins several records"):
        trained(tmp_path, **{name: True})
