"""The fine-tuning examples, on a tiny model in a folder."""

import json
import re
import runpy
from pathlib import Path

import pytest
import tokenizers
import torch
import transformers

EXAMPLES = Path(__file__).parents[2] / "examples"
WORDS = ["<end>", *"abcdefghijklmnopqrstuvwxyz"]


@pytest.fixture
def finetune(tmp_path, monkeypatch):
    torch.manual_seed(0)
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({w: i for i, w in enumerate(WORDS)}))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="<end>")
    tokenizer.save_pretrained(tmp_path)
    sizes = {"n_embd": 16, "n_layer": 1, "n_head": 2, "initializer_range": 0.2}
    config = transformers.GPT2Config(vocab_size=len(WORDS), bos_token_id=0, eos_token_id=0, **sizes)
    transformers.GPT2LMHeadModel(config).save_pretrained(tmp_path)

    def run(text, *flags, example="finetune_gpt2.py"):
        (tmp_path / "text.txt").write_bytes(text)
        arguments = [example, tmp_path / "text.txt", "--model", tmp_path, *flags]
        monkeypatch.setattr("sys.argv", [str(argument) for argument in arguments])
        runpy.run_path(str(EXAMPLES / example), run_name="__main__")

    return run


@pytest.mark.parametrize("flags", [[], ["--lora"]])
@pytest.mark.filterwarnings("error::shoal.PrivacyWarning")
def test_perplexity_falls_on_the_graph_path(finetune, capsys, flags):
    text = b"\xef\xbb\xbf" + b"a b c d\r\n\r\na b\r\n" * 400
    finetune(text, "--learning-rate", "0.02", "--physical-batch-size", "128", *flags)
    before, after = re.search(r"([\d.]+) before, ([\d.]+) after", capsys.readouterr().out).groups()
    assert float(after) < 0.8 * float(before)


@pytest.mark.parametrize(
    ("text", "match"), [(b"a b\n", "128 more to train on"), ("a".encode("utf-16"), "--encoding")]
)
def test_an_unusable_file_is_explained(finetune, text, match):
    with pytest.raises(SystemExit, match=match):
        finetune(text)


@pytest.mark.filterwarnings("error::shoal.PrivacyWarning")
def test_the_trainer_saves_adapters_with_their_report(finetune, tmp_path):
    finetune(b"a b c d\na b\n" * 200, tmp_path / "out", "--epochs", "1", example="hf_trainer.py")
    report = json.loads((tmp_path / "out" / "privacy_report.json").read_text())
    assert (report["steps"], report["unit"]) == (4, "line")
    assert 2.9 < report["epsilon"] <= 3
    assert (tmp_path / "out" / "adapter_model.safetensors").exists()
