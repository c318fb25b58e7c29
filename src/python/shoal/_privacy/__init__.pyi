# The extension module without LibTorch. Each stub here describes one file of bindings/privacy/.
from .accounting import *
from .audit import *
from .plan import *
from .report import *
from .sampler import *
from .sampling import *
from .shard import *

version: str
built_for_torch: str

def launcher_world_size() -> int: ...
