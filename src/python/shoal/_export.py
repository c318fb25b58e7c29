"""Turns a checkpoint into weights that can be published."""

from __future__ import annotations

import os
from pathlib import Path

import torch

from shoal._errors import FileError
from shoal._shard_files import ShardFiles
from shoal._training import unsharded_weights


def export_weights(checkpoint: str | os.PathLike[str], path: str | os.PathLike[str]) -> None:
    """Writes the weights of a checkpoint, sharded or not, to one new safetensors file.

    They have the names of the model's state_dict(). One process calls this, with no model and no
    process group, and it needs the memory for all of them.
    """
    from safetensors import SafetensorError
    from safetensors.torch import save_file

    if os.path.lexists(path):
        raise FileError(f"cannot export to {os.fspath(path)}: it exists. Choose a new name")
    weights, shards = unsharded_weights(Path(checkpoint))
    if shards is not None:
        files = ShardFiles()
        files.open(shards)
        sharded = [
            (name, torch.empty_like(outline, device="cpu"))
            for name, outline in files.take_outlines().items()
            if not name.startswith("shoal/")
        ]
        files.read(sharded)
        weights += sharded
    try:
        save_file(dict(weights), path, metadata={"format": "pt"})
    except SafetensorError as error:
        raise FileError(f"cannot export to {os.fspath(path)}: {error}") from error
