import gzip
import os
import re
import struct
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch

import fashion_data

DATA = Path(os.environ.get("SHOAL_TEST_DATA", ".deps/data/fashion-mnist"))


@pytest.fixture(scope="module")
def small_data(tmp_path_factory):
    """The first 300 images of Fashion-MNIST's test set, as both splits."""
    directory = tmp_path_factory.mktemp("fashion")
    for kind, dimensions in (("images-idx3", 3), ("labels-idx1", 1)):
        values = fashion_data.read_idx(DATA / f"t10k-{kind}-ubyte.gz", dimensions)[:300]
        header = struct.pack(f">{1 + dimensions}I", 0x800 + dimensions, *values.shape)
        for split in ("train", "t10k"):
            content = gzip.compress(header + values.numpy().tobytes(), compresslevel=1)
            (directory / f"{split}-{kind}-ubyte.gz").write_bytes(content)
    return directory


@pytest.mark.parametrize(
    "name", ["fashion_mnist", "scattering", "opacus_classifier", "lightning_classifier"]
)
@pytest.mark.filterwarnings("ignore:::lightning")
def test_an_example_learns(name, small_data, monkeypatch, capsys, tmp_path):
    # So little data teaches nothing at a useful epsilon.
    flags = f"--data {small_data} --epsilon 1000 --epochs 5 --batch-size 100"
    monkeypatch.setattr(sys, "argv", [name, *flags.split()])
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    with mock.patch.dict(os.environ):
        __import__(name).main()
    assert float(re.search(r"Test accuracy: (.*)%", capsys.readouterr().out)[1]) > 25


def test_a_cut_data_file_is_named(small_data, tmp_path):
    cut = tmp_path / "train-images-idx3-ubyte.gz"
    cut.write_bytes((small_data / cut.name).read_bytes()[:100])
    with pytest.raises(SystemExit, match=cut.name):
        fashion_data.load(tmp_path, "train")
