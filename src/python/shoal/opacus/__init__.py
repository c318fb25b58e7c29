"""Opacus's interface on shoal's engine: a script needs other imports, and nothing else."""

from shoal.opacus import accountants, distributed, utils, validators
from shoal.opacus._left_out import refuse_name
from shoal.opacus.accountants.utils import get_noise_multiplier
from shoal.opacus.distributed import DifferentiallyPrivateDistributedDataParallel
from shoal.opacus.grad_sample import GradSampleModule
from shoal.opacus.privacy_engine import PrivacyEngine
from shoal.opacus.utils.batch_memory_manager import BatchMemoryManager
from shoal.opacus.validators import ModuleValidator

__all__ = [
    "BatchMemoryManager",
    "DifferentiallyPrivateDistributedDataParallel",
    "GradSampleModule",
    "ModuleValidator",
    "PrivacyEngine",
    "accountants",
    "distributed",
    "get_noise_multiplier",
    "utils",
    "validators",
]
__getattr__ = refuse_name
