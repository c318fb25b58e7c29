"""A dataset view on a shard, and the partition check."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, SupportsIndex

from shoal import _torch_version
from shoal._privacy import PartitionCheck, PartitionPart, Shard, check_parts, partition_part

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup


class ShardView:
    """The records of a dataset that a shard holds, by local index. It fits a DataLoader.

    The dataset takes global indices. The view follows the shard's epoch, but the copies in a
    loader's persistent workers do not.
    """

    def __init__(self, dataset: Any, shard: Shard) -> None:
        if hasattr(dataset, "__len__") and len(dataset) != shard.dataset_size:
            raise ValueError(
                f"the dataset has {len(dataset)} records, but the shard was made for "
                f"{shard.dataset_size}; a view needs the whole dataset, by global index"
            )
        self.dataset = dataset
        self.shard = shard

    def __len__(self) -> int:
        return len(self.shard)

    def __getitem__(self, local_index: SupportsIndex) -> Any:
        return self.dataset[self.shard.to_global(local_index)]


def _part_of(part: Shard | PartitionPart) -> PartitionPart:
    return partition_part(part) if isinstance(part, Shard) else part


def check_partition(
    parts: Shard | PartitionPart | Sequence[Shard | PartitionPart],
    *,
    validation: Iterable[SupportsIndex] = (),
    process_group: ProcessGroup | None = None,
) -> PartitionCheck:
    """Whether the ranks agree on a partition that has each record once, and no validation record.

    Args:
        parts: This rank's part, and then every rank must make the call. Or a list with the parts
            of all ranks.
        validation: Global indices that no rank may own. They need no owner to count as covered.
        process_group: By default the default group.
    """
    held_out = [operator.index(index) for index in validation]
    if not isinstance(parts, Shard | PartitionPart):
        return check_parts([_part_of(part) for part in parts], held_out)
    check: PartitionCheck = _torch_version.import_training().check_part(
        _part_of(parts), held_out, process_group
    )
    return check
