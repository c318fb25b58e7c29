"""Chooses the torch that a wheel is compiled against, and makes the wheel require that one.

pyproject.toml names this module as a provider of dynamic metadata, and CMake runs it.
"""

from __future__ import annotations

import json
import re
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

OLDEST_TORCH = (2, 11)
ANY_TORCH = "torch>={}.{}".format(*OLDEST_TORCH)
QUERY = (
    "import json, sys; from importlib import metadata, util;"
    "print(json.dumps([metadata.version('torch'), util.find_spec('torch').origin, sys.path]))"
)


class Torch(NamedTuple):
    version: str
    directory: Path
    python_path: list[str]

    @property
    def release(self) -> list[int]:
        return [int(number) for number in re.findall(r"\d+", self.version)[:3]]


def find_torch() -> Torch | None:
    """The torch of the environment that pip installs into, or else of the build environment.

    pip hides the first from a build by means of PYTHONPATH, which -E ignores.
    """
    for flags in (["-E"], []):
        answer = subprocess.run(
            [sys.executable, *flags, "-c", QUERY], capture_output=True, text=True, check=False
        )
        if answer.returncode == 0:
            version, origin, python_path = json.loads(answer.stdout.splitlines()[-1])
            torch = Torch(version, Path(origin).parent, [entry for entry in python_path if entry])
            if tuple(torch.release) < OLDEST_TORCH:
                sys.exit(f"shoal needs {ANY_TORCH}, but {version} is installed. Upgrade it first.")
            return torch
    return None


def get_requires_for_dynamic_metadata(settings: Mapping[str, object]) -> list[str]:
    return [] if find_torch() else [ANY_TORCH]


def dynamic_metadata(
    settings: Mapping[str, object], project: Mapping[str, object]
) -> dict[str, list[str]]:
    torch = find_torch()
    # Without a suffix such as +cpu, since any build of that release will do.
    requirement = f"torch=={torch.version.partition('+')[0]}" if torch else ANY_TORCH
    return {"dependencies": [requirement, "numpy"]}


def dynamic_wheel(settings: Mapping[str, object]) -> dict[str, bool]:
    return {"dependencies": True}


def main() -> None:
    """Prints a CMake list: the release, the package's directory, and the path that imports it."""
    torch = find_torch() or sys.exit(f"shoal is compiled against torch. Install '{ANY_TORCH}'.")
    print(".".join(map(str, torch.release)), torch.directory, *torch.python_path, sep=";")


if __name__ == "__main__":
    main()
