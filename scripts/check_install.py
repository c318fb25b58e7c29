"""Installs shoal in each documented way, outside the checkout, and tries the result.

cmake     `cmake --install` of a finished build, then an outside project on both libraries
no-torch  the same after a fresh build with no LibTorch
wheel     a wheel built against the oldest supported torch; then that wheel under the newest
git       `pip install git+file://...` of the last commit, beside PyPI's newest torch
transformers  the tests of shoal.hf, in the build, with the oldest and the newest transformers
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from jobs import jobs
from wheel_torch import OLDEST_TORCH

ROOT = Path(__file__).resolve().parents[1]
OUTSIDE_PROJECT = ROOT / "tests" / "install"
OLDEST_TRANSFORMERS = "5.0.0"
ACCOUNT = (
    "account --sampler poisson --dataset-size 60000 --batch-size 600 --noise-multiplier 1 "
    "--epochs 10 --delta 1e-5 --json"
)
# Nothing may be found through the checkout's own paths. Two ranks talk over loopback only.
ENVIRONMENT = {
    **{k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "LD_LIBRARY_PATH")},
    "CMAKE_BUILD_PARALLEL_LEVEL": str(jobs()),
    "GLOO_SOCKET_IFNAME": "lo",
}


@dataclass
class Checker:
    scratch: Path
    build: Path
    cmake: str

    def run(self, *command: str | Path, fails: bool = False) -> subprocess.CompletedProcess[str]:
        result = subprocess.run(
            command, cwd=self.scratch, env=ENVIRONMENT, capture_output=True, text=True, check=False
        )
        if (result.returncode != 0) != fails:
            words = " ".join(map(str, command))
            sys.exit(f"{result.stdout}{result.stderr}\nExit status {result.returncode}: {words}")
        return result

    def fresh(self, name: str) -> Path:
        shutil.rmtree(self.scratch / name, ignore_errors=True)
        (self.scratch / name).mkdir()
        return self.scratch / name

    def try_command(self, program: Path) -> None:
        epsilon = json.loads(self.run(program, *ACCOUNT.split()).stdout)["epsilon"]
        if abs(epsilon - 1.83) > 0.01:
            sys.exit(f"{program} gave an epsilon of {epsilon}, not 1.83.")

    def try_outside_project(self, prefix: Path, programs: list[str], *options: str) -> None:
        build = self.fresh("outside")
        found_in = f"-DCMAKE_PREFIX_PATH={prefix}"
        self.run(self.cmake, "-S", OUTSIDE_PROJECT, "-B", build, found_in, *options)
        self.run(self.cmake, "--build", build, "--target", *programs)
        for program in programs:
            self.run(build / program)

    def install_with_cmake(self, build: Path) -> Path:
        """Moves the copy afterwards, as a package manager would."""
        staged, prefix = self.fresh("staged"), self.fresh("prefix")
        self.run(self.cmake, "--install", build, "--prefix", staged)
        staged.replace(prefix)
        self.try_command(prefix / "bin" / "shoal")
        return prefix

    def environment_with(self, name: str, torch: str) -> Path:
        """The Python of a virtual environment with that torch and no shoal."""
        python = self.scratch / name / "bin" / "python"
        self.run(sys.executable, "-m", "venv", self.scratch / name)
        self.run(python, "-m", "pip", "install", torch)
        self.run(python, "-m", "pip", "uninstall", "--yes", "shoal")
        return python

    def try_package(self, python: Path) -> None:
        self.try_command(python.with_name("shoal"))
        script = OUTSIDE_PROJECT / "use_package.py"
        torchrun = "-m torch.distributed.run --nproc-per-node 2 --local-addr 127.0.0.1 --standalone"
        for launcher in ([], torchrun.split()):
            print(self.run(python, *launcher, script, self.fresh("run")).stdout, end="")

    def check_cmake(self) -> None:
        prefix = self.install_with_cmake(self.build)
        self.try_outside_project(prefix, ["account", "train"])
        self.try_outside_project(prefix, ["account"], "-DCMAKE_DISABLE_FIND_PACKAGE_Torch=ON")

    def check_no_torch(self) -> None:
        build = self.fresh("no-torch")
        self.run(self.cmake, "-S", ROOT, "-B", build, "-DSHOAL_WITH_TORCH=OFF")
        self.run(self.cmake, "--build", build)
        self.try_outside_project(self.install_with_cmake(build), ["account"])

    def check_wheel(self) -> None:
        python = self.environment_with("oldest", "torch=={}.{}.*".format(*OLDEST_TORCH))
        wheels = self.fresh("wheels")
        self.run(python, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", wheels, ROOT)
        [wheel] = wheels.glob("shoal-*.whl")
        self.run(python, "-m", "pip", "install", wheel)
        self.try_package(python)

        python = self.environment_with("newest", "torch")
        self.run(python, "-m", "pip", "install", "--no-deps", wheel)
        self.try_command(python.with_name("shoal"))
        message = self.run(python, "-c", "import shoal; shoal.Engine", fails=True).stderr
        if "ImportError: shoal was built for torch" not in message:
            sys.exit(f"{message}\nThat does not say that the torch is the wrong one.")

    def check_git(self) -> None:
        python = self.environment_with("newest", "torch")
        self.run(python, "-m", "pip", "install", f"git+{ROOT.as_uri()}")
        self.try_package(python)

    def check_transformers(self) -> None:
        python = Path(self.cmake).with_name("python")
        names = ("hf", "sharded_hf", "trl")
        tests = [ROOT / "tests" / "python" / f"test_{name}.py" for name in names]
        for requirement in (f"transformers=={OLDEST_TRANSFORMERS}", "transformers"):
            packages = self.fresh("transformers")
            self.run(python, "-m", "pip", "install", "--target", packages, requirement)
            path = f"PYTHONPATH={packages}:{self.build / 'python'}"
            self.run("env", path, "OMP_NUM_THREADS=1", python, "-m", "pytest", *tests)
            print("passed with", next(packages.glob("transformers-*")).stem)


CHECKS = {
    "cmake": Checker.check_cmake,
    "no-torch": Checker.check_no_torch,
    "wheel": Checker.check_wheel,
    "git": Checker.check_git,
    "transformers": Checker.check_transformers,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("checks", nargs="*", help="by default, all")
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--cmake", default="cmake")
    parser.add_argument("--scratch", type=Path, help="keeps the environments for the next run")
    arguments = parser.parse_args()
    if unknown := set(arguments.checks) - set(CHECKS):
        parser.error(f"there is no check {', '.join(unknown)}: choose from {', '.join(CHECKS)}")

    with tempfile.TemporaryDirectory(prefix="shoal-") as temporary:
        scratch = (arguments.scratch or Path(temporary)).resolve()
        scratch.mkdir(parents=True, exist_ok=True)
        checker = Checker(scratch, arguments.build.resolve(), arguments.cmake)
        for name in arguments.checks or CHECKS:
            print(f"{name}: checking", flush=True)
            start = time.monotonic()
            CHECKS[name](checker)
            print(f"{name}: ok, {time.monotonic() - start:.0f} s", flush=True)


if __name__ == "__main__":
    main()
