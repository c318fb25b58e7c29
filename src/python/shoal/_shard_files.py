"""The shards of a checkpoint, in the safetensors storage of torch.distributed.checkpoint.

Its planners and storage are driven directly, since its own save() and load() would make collective
calls that know nothing of the engine's timeout.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from shoal._dtensors import local_part
from shoal._errors import FileError


class ShardFiles:
    """The members of C++'s ShardFiles."""

    def __init__(self) -> None:
        self._reader: Any = None
        self._metadata: Any = None
        self._outlines: dict[str, Tensor] = {}

    def write(self, directory: Path, tensors: list[tuple[str, Tensor]]) -> str:
        from torch.distributed import checkpoint

        state = _with_values(tensors)
        if not state:
            return ""
        planner = checkpoint.DefaultSavePlanner()
        planner.set_up_planner(_without_shared_memory(state))
        number = {"shard_index": torch.distributed.get_rank() + 1}
        plan = dataclasses.replace(planner.create_local_plan(), storage_data=number)
        with _as_file_error("write", directory):
            writer = checkpoint.HuggingFaceStorageWriter(str(directory), save_distributed=True)
            results = writer.write_data(plan, planner).wait()
        return str(results[0].storage_data.relative_path)

    def open(self, directory: Path) -> None:
        from torch.distributed import checkpoint

        with _as_file_error("read", directory):
            self._reader = checkpoint.HuggingFaceStorageReader(str(directory))
            self._metadata = self._reader.read_metadata()
            self._reader.set_up_storage_reader(self._metadata, is_coordinator=False)

        self._outlines = {
            name: torch.empty(entry.size, dtype=entry.properties.dtype, device="meta")
            for name, entry in self._metadata.state_dict_metadata.items()
        }

    def take_outlines(self, prefix: str = "") -> dict[str, Tensor]:
        """Whole tensors of the open files, without values. Only the first call gets any."""
        outlines, self._outlines = self._outlines, {}
        return {name: outline for name, outline in outlines.items() if name.startswith(prefix)}

    def read(self, tensors: list[tuple[str, Tensor]]) -> None:
        if state := _with_values(tensors):
            from torch.distributed import checkpoint

            planner = checkpoint.DefaultLoadPlanner()
            planner.set_up_planner(state, self._metadata)
            with _as_file_error("read", self._reader.path):
                self._reader.read_data(planner.create_local_plan(), planner).wait()


def _with_values(tensors: list[tuple[str, Tensor]]) -> dict[str, Any]:
    return {name: tensor.detach() for name, tensor in tensors if local_part(tensor).numel()}


def _without_shared_memory(state: dict[str, Any]) -> dict[str, Any]:
    """safetensors refuses a tied parameter under its second name."""
    first_names: dict[int, str] = {}
    return {
        name: tensor
        if first_names.setdefault(local_part(tensor).untyped_storage().data_ptr(), name) == name
        else tensor.clone()
        for name, tensor in state.items()
    }


@contextmanager
def _as_file_error(action: str, directory: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FileError(
            f"cannot {action} the checkpoint's shards in {directory}: {error}"
        ) from error
