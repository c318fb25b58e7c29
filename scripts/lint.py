"""Checks format, lint and types: of the files named, or of the whole project."""

from __future__ import annotations

import argparse
import json
import shlex
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SOURCE_DIRECTORIES = ("include", "privacy", "src", "examples", "tests", "scripts")
CXX_SUFFIXES = (".h", ".cpp", ".cu", ".cuh")
PYTHON_SUFFIXES = (".py", ".pyi")
# Precompiling LibTorch's headers costs as much as it saves on this many files.
FILES_WORTH_PRECOMPILING = 3


@dataclass(frozen=True)
class Compilation:
    """What clang needs of a compiler's command. GCC's other flags and its PCH do not suit it."""

    flags: tuple[str, ...]
    precompiled_header: str | None


def read_compilations(build: Path) -> dict[Path, Compilation]:
    compilations = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        flags: list[str] = []
        header = None
        words = iter(shlex.split(entry["command"]))
        for word in words:
            if word == "-include":
                header = next(words)
            elif word == "-isystem":
                flags += [word, next(words)]
            elif word.startswith(("-D", "-I", "-std=", "-m", "-fopenmp")) and word != "-DNDEBUG":
                flags.append(word)
        compilations[Path(entry["file"]).resolve()] = Compilation(tuple(flags), header)
    return compilations


def passes(*command: str | Path) -> bool:
    """Runs a checker, and shows what it says only if it fails."""
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout + result.stderr, flush=True)
    return result.returncode == 0


def clang_tidy(sources: list[Path], build: Path, jobs: int) -> bool:
    compilations = read_compilations(build)
    # A source that this build leaves out, such as an outside project's, borrows the library's flags.
    fallback = Compilation(compilations[ROOT / "src/clipping/model.cpp"].flags, None)
    uses = Counter(compilations.get(source, fallback).precompiled_header for source in sources)

    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(jobs) as pool:
        precompiled = {
            header: Path(scratch, f"{number}.pch")
            for number, (header, count) in enumerate(uses.items())
            if header is not None and count >= FILES_WORTH_PRECOMPILING
        }

        def precompile(header: str) -> bool:
            flags = compilations[Path(f"{header}.cxx").resolve()].flags
            options = ("-x", "c++-header", "-fpch-instantiate-templates")
            return passes("clang++-22", *flags, *options, header, "-o", precompiled[header])

        def check(source: Path) -> bool:
            compilation = compilations.get(source, fallback)
            header = compilation.precompiled_header
            reuse = ("-include-pch", precompiled[header]) if header in precompiled else ()
            return passes("clang-tidy", "--quiet", source, "--", *compilation.flags, *reuse)

        return all(list(pool.map(precompile, precompiled))) and all(list(pool.map(check, sources)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, help="files or directories")
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="a configured build")
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()

    files: list[Path] = []
    for path in arguments.paths or [ROOT / name for name in SOURCE_DIRECTORIES]:
        if not path.exists():
            parser.error(f"{path} does not exist")
        files += sorted(path.resolve().rglob("*")) if path.is_dir() else [path.resolve()]
    cxx = [file for file in files if file.suffix in CXX_SUFFIXES]
    sources = [file for file in cxx if file.suffix == ".cpp"]
    python = [file for file in files if file.suffix in PYTHON_SUFFIXES]
    typed = [file for file in python if not file.is_relative_to(ROOT / "tests")]

    results = {}
    if cxx:
        results["clang-format"] = passes("clang-format", "--dry-run", "--Werror", *cxx)
    if python:
        results["ruff format"] = passes("ruff", "format", "--diff", *python)
        results["ruff check"] = passes("ruff", "check", *python)
    if typed:
        results["mypy"] = passes("mypy", *typed)
    if sources:
        results["clang-tidy"] = clang_tidy(sources, arguments.build, arguments.jobs)
    for name, passed in results.items():
        print(f"{name}: {'ok' if passed else 'FAILED'}")
    sys.exit(0 if all(results.values()) else 1)


if __name__ == "__main__":
    main()
