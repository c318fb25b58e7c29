"""The fine-tuning example, on a tiny model in a folder."""

import re
import runpy
from pathlib import Path

import pytest
import tokenizers
import torch
import transformers

EXAMPLE = Path(__file__).parents[2] / "examples/finetune_gpt2.py"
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

    def run(text, *flags):
        (tmp_path / "text.txt").write_bytes(text)
        arguments = [EXAMPLE, tmp_path / "text.txt", "--model", tmp_path, *flags]
        monkeypatch.setattr("sys.argv", [str(argument) for argument in arguments])
        runpy.run_path(str(EXAMPLE), run_name="__main__")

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
