# The extension module on LibTorch. Each stub here describes one file of bindings/training/.
from .engine import *
from .mechanism import *
from .partition import *
from .world import *
