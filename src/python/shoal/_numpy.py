"""NumPy, or None where there is only torch's wheel, which does not require it."""

import importlib
import importlib.util
from typing import Any

numpy: Any = importlib.import_module("numpy") if importlib.util.find_spec("numpy") else None
