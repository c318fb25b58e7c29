"""Fashion-MNIST and a small CNN for it, shared by the Python examples.

The data set is by Han Xiao, Kashif Rasul and Roland Vollgraf (Zalando Research), MIT licence.
"""

import argparse
import gzip
import math
import struct
import sys
import zlib
from pathlib import Path

import torch
from torch import Tensor, nn


def parser_with_data(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    default = Path(__file__).parents[1] / ".deps/data/fashion-mnist"
    parser.add_argument("--data", type=Path, default=default, help="`make data` fills this")
    parser.add_argument("--epsilon", type=float, default=3.0)
    return parser


def read_idx(path: Path, dimensions: int) -> Tensor:
    try:
        content = bytearray(gzip.decompress(path.read_bytes()))
        magic, *shape = struct.unpack_from(f">{1 + dimensions}I", content)
        values = content[4 + 4 * dimensions :]
        if magic != 0x800 + dimensions or len(values) != math.prod(shape):
            raise ValueError("its header does not match its contents")
        return torch.frombuffer(values, dtype=torch.uint8).view(shape)
    except (OSError, EOFError, ValueError, struct.error, zlib.error) as error:
        sys.exit(f"Cannot read {path}: {error}. `make data` fetches it.")


def load(directory: Path, split: str) -> tuple[Tensor, Tensor]:
    """The images, in [0, 1], and the labels of "train" or "t10k"."""
    images = read_idx(directory / f"{split}-images-idx3-ubyte.gz", 3)
    labels = read_idx(directory / f"{split}-labels-idx1-ubyte.gz", 1)
    return images.unsqueeze(1) / 255, labels.long()


def tanh_cnn() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 16, 8, stride=2, padding=2),
        nn.Tanh(),
        nn.MaxPool2d(2, stride=1),
        nn.Conv2d(16, 32, 4, stride=2),
        nn.Tanh(),
        nn.MaxPool2d(2, stride=1),
        nn.Flatten(),
        nn.Linear(512, 32),
        nn.Tanh(),
        nn.Linear(32, 10),
    )


@torch.no_grad()
def accuracy(model: nn.Module, x: Tensor, y: Tensor) -> float:
    predictions = torch.cat([model(part).argmax(1) for part in x.split(1000)])
    return (predictions == y).double().mean().item()
