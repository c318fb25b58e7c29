"""Writes the type stub of each built extension module beside it. CMake runs this."""

from __future__ import annotations

import argparse
import importlib.util
import re
import sys
from pathlib import Path
from types import ModuleType

import pybind11_stubgen

# Where pybind11's own signatures would mislead a type checker.
CORRECTIONS = {
    # A float has __int__, but is refused.
    r"typing\.SupportsInt( \| typing\.SupportsIndex)?": "typing.SupportsIndex",
    r"os\.PathLike(?!\[)": "os.PathLike[str] | os.PathLike[bytes]",
    # Any other type compares as unequal.
    r"def __eq__\(self, .*\)": "def __eq__(self, other: object, /)",
    r"__hash__: typing\.ClassVar\[None\] = None": r"\g<0>  # type: ignore[assignment]",
}


def load(file: Path) -> str:
    """Loads a module by its file, since a shoal that is already installed could shadow its name."""
    name = f"shoal.{file.name.partition('.')[0]}"
    spec = importlib.util.spec_from_file_location(name, file)
    if spec is None or spec.loader is None:
        sys.exit(f"{file} is not a module of this Python, {sys.executable}.")
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])
    return name


def correct(stub: Path) -> None:
    text = stub.read_text(encoding="utf-8")
    for pattern, replacement in CORRECTIONS.items():
        text = re.sub(pattern, replacement, text)
    stub.write_text(text, encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modules", nargs="+", type=Path, help="files in shoal/, in loading order")
    parser.add_argument(
        "--torch",
        nargs="*",
        metavar="DIRECTORY",
        help="import torch first, searching these directories after Python's own",
    )
    arguments = parser.parse_args()
    package = arguments.modules[0].parent

    # With this, a name that is not a Python type is an error, and no stub is written.
    options = ["--exit-code", "--output-dir", str(package.parent)]
    if arguments.torch is None:
        # Key.shared() names a type of torch's, even in a build that cannot call it.
        options += ["--ignore-unresolved-names", r"torch\."]
    else:
        sys.path += arguments.torch
        importlib.import_module("torch")

    # An empty package, so that the stubs depend on the extension modules alone.
    sys.modules["shoal"] = ModuleType("shoal")
    names = [load(file) for file in arguments.modules]
    pybind11_stubgen.main([*options, *names])
    for name in names:
        correct(package / f"{name.removeprefix('shoal.')}.pyi")


if __name__ == "__main__":
    main()
