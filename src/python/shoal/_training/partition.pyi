from collections.abc import Sequence

from torch.distributed import ProcessGroup

from shoal._privacy import PartitionCheck, PartitionPart

def check_part(
    part: PartitionPart, validation: Sequence[int], process_group: ProcessGroup | None
) -> PartitionCheck: ...
