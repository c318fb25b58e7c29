import torch
from torch import Tensor
from torch.distributed import ProcessGroup

from shoal._privacy import Key, Plan, Report, ScoreAudit, Shard

class Canaries:
    def __init__(
        self,
        dataset_size: int,
        *,
        count: int | None = None,
        gradient_norm: float = 1e4,
        key: Key | None = None,
        process_group: ProcessGroup | None = None,
        device: torch.device | str = "cpu",
    ) -> None: ...
    @property
    def parameter(self) -> Tensor: ...
    def losses(self, indices: Tensor, record_losses: Tensor | None = None) -> Tensor: ...
    def observe(self, clip_norm: float = 1.0) -> None: ...
    def audit(self, claim: Report, *, confidence: float = 0.95) -> ScoreAudit: ...

def audit_canaries(
    plan: Plan,
    *,
    canaries: int | None = None,
    confidence: float = 0.95,
    clip_norm: float = 1.0,
    physical_batch_size: int | None = None,
    clipping: str = "flat",
    clipping_method: str = "auto",
    key: Key | None = None,
    process_group: ProcessGroup | None = None,
    shard: Shard | None = None,
) -> ScoreAudit: ...
