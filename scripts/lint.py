"""Checks format, lint, types and layers: of the files named, or of the whole project."""

from __future__ import annotations

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import layers

ROOT = Path(__file__).resolve().parents[1]
SOURCE_DIRECTORIES = ("include", "privacy", "src", "examples", "tests", "scripts")
CXX_SUFFIXES = (".h", ".cpp", ".cu", ".cuh")
GROUP_MEMBER = re.compile(r'^#include "(.+\.cpp)"$', re.MULTILINE)


@dataclass(frozen=True)
class Unit:
    """A file that the build compiles: one source, or a group of them.

    Reading LibTorch's headers takes most of clang-tidy's time, and a group pays for that once.
    """

    file: Path
    sources: frozenset[Path]
    flags: tuple[str, ...]


def flags_for_clang(command: str) -> tuple[str, ...]:
    """GCC's other flags and its precompiled headers do not suit clang."""
    flags: list[str] = []
    words = iter(shlex.split(command))
    for word in words:
        if word == "-isystem":
            flags += [word, next(words)]
        elif word.startswith(("-D", "-I", "-std=", "-m")) and word != "-DNDEBUG":
            flags.append(word)
    return tuple(flags)


def read_units(build: Path) -> list[Unit]:
    units = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        file = Path(entry["file"]).resolve()
        sources = GROUP_MEMBER.findall(file.read_text()) if file.parent.name == "Unity" else [file]
        units[file] = Unit(
            file, frozenset(Path(s).resolve() for s in sources), flags_for_clang(entry["command"])
        )
    return list(units.values())


def passes(*command: str | Path) -> bool:
    """Runs a checker, and shows what it says only if it fails."""
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout + result.stderr, flush=True)
    return result.returncode == 0


def clang_tidy(sources: list[Path], build: Path, jobs: int) -> bool:
    units = read_units(build)
    # A source that this build leaves out, such as an outside project's, borrows the tests' flags.
    tests = [unit for unit in units if ROOT / "tests/clipping/clipper_test.cpp" in unit.sources]
    if not tests:
        sys.exit(f"{build} leaves out LibTorch or the tests. Run `make lint`, which builds both.")
    left_out = set(sources).difference(*(unit.sources for unit in units))
    units += [Unit(source, frozenset([source]), tests[0].flags) for source in sorted(left_out)]
    wanted = [unit for unit in units if not unit.sources.isdisjoint(sources)]

    def check(unit: Unit) -> bool:
        return passes(
            "clang-tidy",
            "--quiet",
            f"--config-file={ROOT / '.clang-tidy'}",
            unit.file,
            "--",
            *unit.flags,
        )

    with ThreadPoolExecutor(jobs) as pool:
        return all(list(pool.map(check, wanted)))


def keeps_to_layers(files: list[Path]) -> bool:
    faults = [
        fault
        for file in files
        for fault in layers.faults(file.relative_to(ROOT).as_posix(), file.read_text())
    ]
    print(*faults, sep="\n", end="\n" if faults else "")
    return not faults


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, help="files or directories")
    parser.add_argument(
        "--build", type=Path, default=ROOT / "build", help="a build of shoal_python"
    )
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()

    files: list[Path] = []
    for path in arguments.paths or [ROOT / name for name in SOURCE_DIRECTORIES]:
        if not path.exists():
            parser.error(f"{path} does not exist")
        files += sorted(path.resolve().rglob("*")) if path.is_dir() else [path.resolve()]
    cxx = [file for file in files if file.suffix in CXX_SUFFIXES]
    sources = [file for file in cxx if file.suffix == ".cpp"]
    python = [file for file in files if file.suffix == ".py"]
    typed = [file for file in python if not file.is_relative_to(ROOT / "tests")]

    results = {"layers": keeps_to_layers(cxx + python)}
    if cxx:
        results["clang-format"] = passes("clang-format", "--dry-run", "--Werror", *cxx)
    if python:
        results["ruff format"] = passes("ruff", "format", "--diff", *python)
        results["ruff check"] = passes("ruff", "check", *python)
    if typed:
        # The build holds the extension modules' stubs. Named here, they are checked as well.
        os.environ["MYPYPATH"] = str(arguments.build.resolve() / "python")
        results["mypy"] = passes("mypy", *typed)
    if sources:
        results["clang-tidy"] = clang_tidy(sources, arguments.build, arguments.jobs)
    for name, passed in results.items():
        print(f"{name}: {'ok' if passed else 'FAILED'}")
    sys.exit(0 if all(results.values()) else 1)


if __name__ == "__main__":
    main()
