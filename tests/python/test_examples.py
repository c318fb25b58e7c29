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
import shoal
from toy import Toy, plan, seeded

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


@pytest.mark.parametrize("name", ["fashion_mnist", "scattering"])
def test_an_example_learns(name, small_data, monkeypatch, capsys):
    # So little data teaches nothing at a useful epsilon.
    flags = f"--data {small_data} --epsilon 1000 --epochs 5 --batch-size 100"
    monkeypatch.setattr(sys, "argv", [name, *flags.split()])
    torch.manual_seed(0)
    __import__(name).main()
    assert float(re.search(r"Test accuracy: (.*)%", capsys.readouterr().out)[1]) > 25


def test_a_cut_data_file_is_named(small_data, tmp_path):
    cut = tmp_path / "train-images-idx3-ubyte.gz"
    cut.write_bytes((small_data / cut.name).read_bytes()[:100])
    with pytest.raises(SystemExit, match=cut.name):
        fashion_data.load(tmp_path, "train")


def fit_with_lightning(devices):
    import lightning_recipe

    toy = Toy()
    module = lightning_recipe.PrivateClassifier(
        toy.model, toy.dataset, plan(), clip_norm=0.5, physical_batch_size=4, key=seeded()
    )
    options = {
        f"enable_{name}": False for name in ("checkpointing", "progress_bar", "model_summary")
    }
    trainer = lightning_recipe.trainer_for(devices, accelerator="cpu", **options)
    trainer.fit(module)
    assert (trainer.global_step, module.engine.world_size) == (6, devices)
    with pytest.raises(shoal.PrivacyError, match="privacy spent"):
        module.on_load_checkpoint({})
    return toy.weights()


def fit_as_if_launched():
    rank = str(torch.distributed.get_rank())
    launcher = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1"}
    with mock.patch.dict(os.environ, launcher):
        return fit_with_lightning(2)


@pytest.mark.filterwarnings("ignore:::lightning")
def test_the_lightning_recipe_trains_as_the_plain_loop_does(two_ranks):
    expected = Toy(lambda parameters: torch.optim.SGD(parameters, lr=4, momentum=0.9)).trained()
    with mock.patch.dict(os.environ):
        assert torch.equal(fit_with_lightning(1), expected)
    first, second = two_ranks(fit_as_if_launched)
    assert torch.equal(first, second)
    torch.testing.assert_close(first, expected, rtol=1e-4, atol=1e-4)
