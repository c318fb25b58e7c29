"""Loads the extension that needs torch, unless it was compiled against another version of it."""

import importlib
import importlib.metadata
import re
import warnings
from types import ModuleType

from shoal._privacy import built_for_torch

_REBUILD = (
    "Rebuild it against the installed torch with "
    "`pip install --force-reinstall --no-deps --no-cache-dir SOURCE`, where SOURCE is shoal's "
    "checkout or its git+ address"
)


def _mismatch(version: str) -> str | None:
    """LibTorch's C++ interface holds for one release only, whatever the suffix (+cpu, .post1)."""
    if re.findall(r"\d+", version)[:3] == built_for_torch.split("."):
        return None
    return (
        f"shoal was built for torch {built_for_torch}, but torch {version} is installed, so it "
        f"can plan and audit but not train. {_REBUILD}; or install torch=={built_for_torch}."
    )


def warn_of_mismatch() -> None:
    """Tells of a wrong torch at once, without the seconds that importing it takes."""
    try:
        problem = built_for_torch and _mismatch(importlib.metadata.version("torch"))
    except importlib.metadata.PackageNotFoundError:
        return
    if problem:
        warnings.warn(problem, RuntimeWarning, stacklevel=3)


def import_training() -> ModuleType:
    """Importing torch first lets the extension find its libraries, wherever they are installed."""
    if not built_for_torch:
        raise ImportError(f"shoal was built without LibTorch, so it cannot train. {_REBUILD}.")
    import torch

    if problem := _mismatch(torch.__version__):
        raise ImportError(problem)
    try:
        return importlib.import_module("shoal._training")
    except ImportError as error:
        raise ImportError(
            f"shoal does not fit this build of torch {torch.__version__} ({error}). {_REBUILD}."
        ) from error
