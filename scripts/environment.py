"""Installs groups of the pinned packages in packages.ini into a conda environment, without root."""

from __future__ import annotations

import argparse
import asyncio
import configparser
import importlib
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

PACKAGES = Path(__file__).with_name("packages.ini")
CHANNEL = "conda-forge"
INSTALLERS = ("micromamba", "mamba", "conda")
RATTLER = "py-rattler==0.30.0"


def requirements(groups: list[str], kind: str) -> list[str]:
    """The "conda" or "pip" packages of `groups`, and of the groups that those need."""
    table = configparser.ConfigParser()
    table.read(PACKAGES, encoding="utf-8")
    cpu_build = "cpu_mkl*" if platform.machine() == "x86_64" else "cpu_generic*"
    found: set[str] = set()
    for group in groups:
        if group not in table:
            sys.exit(f"There is no group '{group}' in {PACKAGES}: it has {table.sections()}.")
        found.update(table[group].get(kind, "").format(cpu_build=cpu_build).split())
        found.update(requirements(table[group].get("needs", "").split(), kind))
    return sorted(found)


def pip_install(python: Path, *arguments: str) -> None:
    command = [str(python), "-m", "pip", "install", "--quiet", "--no-deps", *arguments]
    subprocess.run(command, check=True, env={**os.environ, "PIP_ROOT_USER_ACTION": "ignore"})


def install_with_rattler(prefix: Path, specs: list[str]) -> None:
    """Uses PyPI's py-rattler, which needs nothing but Python and pip."""
    with tempfile.TemporaryDirectory() as directory:
        try:
            pip_install(Path(sys.executable), "--target", directory, RATTLER)
        except subprocess.CalledProcessError:
            sys.exit(
                f"Could not install {RATTLER}, which needs Python 3.10 or later with pip. "
                f"Install pip, or put one of {', '.join(INSTALLERS)} on the PATH."
            )
        sys.path.insert(0, directory)
        rattler = importlib.import_module("rattler")

        async def solve_and_install() -> None:
            system = rattler.VirtualPackage.detect()
            records = await rattler.solve([CHANNEL], specs, virtual_packages=system)
            await rattler.install(records, prefix, show_progress=sys.stderr.isatty())

        asyncio.run(solve_and_install())


def install_conda_packages(prefix: Path, specs: list[str], installer: str | None) -> None:
    installer = installer or next(filter(shutil.which, INSTALLERS), "rattler")
    print(f"Installing packages into {prefix} with {installer}", flush=True)
    # This file marks an environment. Installers refuse to create one where data already lies.
    (prefix / "conda-meta").mkdir(parents=True, exist_ok=True)
    (prefix / "conda-meta" / "history").touch()
    if installer == "rattler":
        install_with_rattler(prefix, specs)
        return
    options = ["--yes", "--quiet", "--override-channels", "--channel", CHANNEL]
    subprocess.run([installer, "install", *options, "--prefix", str(prefix), *specs], check=True)


def ensure(prefix: Path, groups: list[str], installer: str | None) -> None:
    """Installs `groups` beside those already there. Does nothing if all their pins are met."""
    groups_file, pins_file = prefix / "shoal-groups.txt", prefix / "shoal-pins.txt"
    if groups_file.exists():
        groups = sorted({*groups, *groups_file.read_text().split()})
    conda, pip = requirements(groups, "conda"), requirements(groups, "pip")
    installed = set(pins_file.read_text().split()) if pins_file.exists() else set()
    if not installed.issuperset(conda):
        install_conda_packages(prefix, conda, installer)
    if not installed.issuperset(pip):
        pip_install(prefix / "bin" / "python", *pip)
    groups_file.write_text("\n".join(groups))
    pins_file.write_text("\n".join(conda + pip))


def add_installer_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--installer", choices=(*INSTALLERS, "rattler"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", type=Path)
    parser.add_argument("groups", nargs="+")
    add_installer_option(parser)
    arguments = parser.parse_args()
    try:
        ensure(arguments.prefix.resolve(), arguments.groups, arguments.installer)
    except subprocess.CalledProcessError as error:
        sys.exit(f"{error.cmd[0]} failed, as shown above. Running this again is safe.")


if __name__ == "__main__":
    main()
