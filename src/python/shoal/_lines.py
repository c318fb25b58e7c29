"""Finds out which code is running."""

from __future__ import annotations

import os
import sys
import sysconfig
from types import FrameType

import torch

_MACHINERY = tuple(os.path.dirname(file) + os.sep for file in (torch.__file__, __file__))
_LIBRARIES = tuple({sysconfig.get_path(name) + os.sep for name in ("purelib", "stdlib")})


def current_line() -> str:
    """The innermost line outside torch and shoal. For a library's, also the line that led there."""
    places: list[str] = []
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        file = frame.f_code.co_filename
        is_library = file.startswith(_LIBRARIES)
        if not file.startswith(_MACHINERY) and not (places and is_library):
            places.append(f"{os.path.basename(file)}:{frame.f_lineno}")
            if not is_library:
                break
        frame = frame.f_back
    return ", called from ".join(places)


def is_in_gradient_scaler() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_filename.startswith(_MACHINERY):
        if frame.f_code is torch.GradScaler.scale.__code__:
            return True
        frame = frame.f_back
    return False
