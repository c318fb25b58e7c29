"""Builds, tests or benchmarks an unpacked bundle. Run it with the Python that has torch.

build  the Python package, in build/python, and the command build/bin/shoal
test   the GPU tests; further arguments go to pytest
bench  the GPU benchmark; `bench --help` lists its flags
"""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from jobs import jobs

ROOT = Path(__file__).resolve().parents[1]
BUNDLED = ROOT / "bundled"
BUILD = ROOT / "build"


def run(*command: str | Path, **variables: str) -> None:
    status = subprocess.run(command, cwd=ROOT, env={**os.environ, **variables}, check=False)
    if status.returncode != 0:
        sys.exit(status.returncode)


def python_headers() -> Path:
    own = Path(sysconfig.get_path("include"))
    for directory in (own, BUNDLED / "include" / own.name):
        if (directory / "Python.h").exists():
            return directory
    sys.exit(f"{own} has no Python.h, and the bundle has none for {own.name}. Install them.")


def build(arguments: list[str]) -> None:
    if not shutil.which("cmake"):
        sys.exit("The build needs CMake 3.25 or later on the PATH.")
    settings = {
        "CMAKE_MAKE_PROGRAM": BUNDLED / "bin" / "ninja",
        "CMAKE_PREFIX_PATH": BUNDLED,
        "Python_EXECUTABLE": sys.executable,
        "Python_INCLUDE_DIR": python_headers(),
        "SHOAL_TORCH_FROM_PYTHON": "ON",
        "SHOAL_BUILD_PYTHON": "ON",
        "SHOAL_PYTHON_STUBS": "OFF",
        "SHOAL_BUILD_EXAMPLES": "OFF",
    }
    definitions = [f"-D{name}={value}" for name, value in settings.items()]
    run("cmake", "-B", BUILD, "-G", "Ninja", *definitions, *arguments)
    run("cmake", "--build", BUILD, "--parallel", str(jobs()))
    print(f"To import shoal, set PYTHONPATH={BUILD / 'python'}")


def run_python(*arguments: str, **variables: str) -> None:
    if not (BUILD / "bin" / "shoal").exists():
        sys.exit(f"Run `{sys.executable} {sys.argv[0]} build` first.")
    path = [str(BUILD / "python"), str(BUNDLED / "python"), os.environ.get("PYTHONPATH", "")]
    run(sys.executable, *arguments, PYTHONPATH=os.pathsep.join(filter(None, path)), **variables)


def test(arguments: list[str]) -> None:
    # The machine's own plugins may not suit the bundle's pytest.
    tests = "tests/python/test_gpu.py"
    run_python("-m", "pytest", tests, *arguments, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")


def bench(arguments: list[str]) -> None:
    run_python("tests/bench/bench_gpu.py", *arguments)


def main() -> None:
    commands = {"build": build, "test": test, "bench": bench}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("command", choices=commands)
    command = parser.parse_args(sys.argv[1:2]).command
    if not BUNDLED.is_dir():
        sys.exit(f"{BUNDLED} is missing. Run `make bundle`, and use this script from its archive.")
    commands[command](sys.argv[2:])


if __name__ == "__main__":
    main()
