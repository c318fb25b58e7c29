"""The exceptions that the C++ libraries raise, and the way their warnings reach Python."""

import sys
import warnings
from types import FrameType


class PrivacyError(RuntimeError):
    """A refusal: going on would make the reported epsilon untrue.

    A value that is merely out of range is a ValueError.
    """

    __module__ = "shoal"


class FileError(OSError):
    """A file that cannot be read or written, or that does not hold what it should."""

    __module__ = "shoal"


class DistributedError(RuntimeError):
    """Another rank failed, died or stalled."""

    __module__ = "shoal"


class PrivacyWarning(UserWarning):
    """Something that you should know about a run that goes ahead."""

    __module__ = "shoal"


def _is_ours(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__package__")).partition(".")[0] == __package__


def warn(message: str) -> None:
    """Issues a PrivacyWarning for the nearest line outside this package."""
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame is not None and _is_ours(frame):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, PrivacyWarning, stacklevel=level)
