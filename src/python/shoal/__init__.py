"""DP-SGD for PyTorch, with an epsilon that belongs to the mechanism that really ran.

    sampling = shoal.Poisson(dataset_size=60_000, batch_size=2048)
    plan = shoal.Plan(sampling, epochs=40, epsilon=3.0, delta=1e-5)
    engine = shoal.Engine(model, optimizer, plan, clip_norm=0.1, physical_batch_size=256)
    while not engine.done:
        engine.step(lambda idx: F.cross_entropy(model(x[idx]), y[idx], reduction="none"))
    print(engine.report())

Planning, accounting and auditing do not import torch; the names that need it do on first use.
"""

import importlib
from typing import TYPE_CHECKING

from shoal import _privacy, _torch_version
from shoal._errors import DistributedError as DistributedError
from shoal._errors import FileError as FileError
from shoal._errors import PrivacyError as PrivacyError
from shoal._errors import PrivacyWarning as PrivacyWarning
from shoal._privacy import BallsInBins as BallsInBins
from shoal._privacy import Budget as Budget
from shoal._privacy import Correlated as Correlated
from shoal._privacy import Finding as Finding
from shoal._privacy import FixedSize as FixedSize
from shoal._privacy import Key as Key
from shoal._privacy import LedgerRun as LedgerRun
from shoal._privacy import PartitionCheck as PartitionCheck
from shoal._privacy import PartitionPart as PartitionPart
from shoal._privacy import Plan as Plan
from shoal._privacy import Poisson as Poisson
from shoal._privacy import PrivacyCurve as PrivacyCurve
from shoal._privacy import PrivacyEvent as PrivacyEvent
from shoal._privacy import Report as Report
from shoal._privacy import Sampler as Sampler
from shoal._privacy import ScoreAudit as ScoreAudit
from shoal._privacy import Shard as Shard
from shoal._privacy import ShardStatistics as ShardStatistics
from shoal._privacy import Shuffle as Shuffle
from shoal._privacy import TruncatedPoisson as TruncatedPoisson
from shoal._privacy import audit_ledger as audit_ledger
from shoal._privacy import audit_scores as audit_scores
from shoal._privacy import audit_trace as audit_trace
from shoal._privacy import calibrate as calibrate
from shoal._privacy import create_ledger as create_ledger
from shoal._privacy import epsilon_lower_bound as epsilon_lower_bound
from shoal._privacy import report_ledger as report_ledger
from shoal._shards import ShardView as ShardView
from shoal._shards import check_partition as check_partition
from shoal._trace import record_trace as record_trace

__version__ = _privacy.version

# The names that need torch, and their modules. Type checkers read the imports below instead.
_ON_FIRST_USE = {
    "AdaptiveClipping": "_training",
    "BatchMemoryManager": "_training",
    "Canaries": "_training",
    "CheckResult": "_training",
    "Engine": "_engine",
    "FederatedEngine": "_training",
    "Grouped": "_grouped",
    "Mechanism": "_training",
    "Moments": "_training",
    "PrivateLoss": "_training",
    "PrivateMoments": "_training",
    "ReplicaCheck": "_training",
    "StepResult": "_training",
    "TrainingStep": "_training_step",
    "Unprotected": "_training",
    "audit_canaries": "_training",
    "check_replicas": "_training",
    "evaluate": "_training",
    "export_weights": "_export",
    "gather_rows": "_training",
    "language_model_loss": "_losses",
    "padded_batches": "_training",
    "private_moments": "_training",
    "register_rule": "_training",
    "replace_batch_norm": "_batch_norm",
}

if TYPE_CHECKING:
    from shoal._batch_norm import replace_batch_norm as replace_batch_norm
    from shoal._engine import Engine as Engine
    from shoal._export import export_weights as export_weights
    from shoal._grouped import Grouped as Grouped
    from shoal._losses import language_model_loss as language_model_loss
    from shoal._training import AdaptiveClipping as AdaptiveClipping
    from shoal._training import BatchMemoryManager as BatchMemoryManager
    from shoal._training import Canaries as Canaries
    from shoal._training import CheckResult as CheckResult
    from shoal._training import FederatedEngine as FederatedEngine
    from shoal._training import Mechanism as Mechanism
    from shoal._training import Moments as Moments
    from shoal._training import PrivateLoss as PrivateLoss
    from shoal._training import PrivateMoments as PrivateMoments
    from shoal._training import ReplicaCheck as ReplicaCheck
    from shoal._training import StepResult as StepResult
    from shoal._training import Unprotected as Unprotected
    from shoal._training import audit_canaries as audit_canaries
    from shoal._training import check_replicas as check_replicas
    from shoal._training import evaluate as evaluate
    from shoal._training import gather_rows as gather_rows
    from shoal._training import padded_batches as padded_batches
    from shoal._training import private_moments as private_moments
    from shoal._training import register_rule as register_rule
    from shoal._training_step import TrainingStep as TrainingStep
else:

    def __getattr__(name: str) -> object:
        if name not in _ON_FIRST_USE:
            raise AttributeError(f"module 'shoal' has no attribute {name!r}")
        _torch_version.import_training()
        value = getattr(importlib.import_module(f"shoal.{_ON_FIRST_USE[name]}"), name)
        globals()[name] = value
        return value

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]

    __all__ = sorted(
        {name for name in [*globals(), *_ON_FIRST_USE] if not name.startswith("_")}
        - {"importlib", "TYPE_CHECKING"}
    )


_torch_version.warn_of_mismatch()
