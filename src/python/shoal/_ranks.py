"""Chooses the torch.distributed group that a collective runs on."""

from __future__ import annotations

import torch.distributed as dist

from shoal._errors import PrivacyError
from shoal._privacy import launcher_world_size


def group_name(process_group: dist.ProcessGroup | None) -> str | None:
    """The name under which C++ finds the group, or None for a process that is alone."""
    if process_group is None and dist.is_initialized():
        process_group = dist.group.WORLD
    if isinstance(process_group, dist.ProcessGroup):
        return process_group.group_name
    if process_group is not None:
        raise TypeError(
            "process_group must be a torch.distributed group that includes this rank, "
            f"got {process_group!r}"
        )
    if (size := launcher_world_size()) > 1:
        raise PrivacyError(
            f"This process was started as one of {size} ranks (WORLD_SIZE, or the variables of "
            "Slurm or MPI), but there is no process group, so each rank would spend the whole "
            "budget on its own. Call torch.distributed.init_process_group() first."
        )
    return None
