# The extension module on LibTorch. Each stub here describes one file of bindings/training/.
from .canaries import *
from .clipping_rule import *
from .engine import *
from .federated import *
from .mechanism import *
from .partition import *
from .statistics import *
from .world import *
