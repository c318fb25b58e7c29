from collections.abc import Callable
from datetime import timedelta
from os import PathLike

from torch import Tensor
from torch.distributed import ProcessGroup

from shoal._model import Model
from shoal._privacy import Key, Plan, Report, Shard

class FederatedEngine:
    def __init__(
        self,
        model: Model,
        plan: Plan,
        *,
        algorithm: str = "fedavg",
        clip_norm: float,
        local_learning_rate: float,
        local_steps: int = 1,
        server_learning_rate: float = 1.0,
        stateful_clients: bool = False,
        public_initial_corrections: Tensor | None = None,
        key: Key | None = None,
        ledger: str | PathLike[str] | None = None,
        process_group: ProcessGroup | None = None,
        shard: Shard | None = None,
        timeout: float | timedelta | None = None,
    ) -> None: ...
    def step(self, loss_fn: Callable[[int, int], Tensor]) -> None: ...
    @property
    def done(self) -> bool: ...
    @property
    def steps_taken(self) -> int: ...
    def global_correction(self) -> Tensor: ...
    def unprotected_client_correction(self, client: int) -> Tensor: ...
    def report(self) -> Report: ...
    def close(self) -> None: ...
    def __enter__(self) -> FederatedEngine: ...
    def __exit__(self, *exception: object) -> None: ...
