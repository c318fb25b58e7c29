"""Writes the archive for machines without a network. In it, scripts/offline.py does the rest."""

from __future__ import annotations

import argparse
import json
import re
import subprocess
import sys
import tarfile
from collections.abc import Iterator
from pathlib import Path

from environment import add_installer_option, install_conda_packages

ROOT = Path(__file__).resolve().parents[1]
LIBRARIES = "openssl libhwy libboost-headers eigen nlohmann_json cli11 pybind11-global"
TOOLS = "ninja pytest pluggy iniconfig packaging pygments"
# Python's headers are a package of their own on most systems, which a cluster may lack.
PYTHONS = ("3.11", "3.12", "3.13", "3.14")
NEEDLESS = re.compile(r"bin/(?!ninja$)|share/(doc|man)/|ssl/|.*\.pyc$")
SITE_PACKAGES = re.compile(r"^lib/python[\d.]+/site-packages/")
LARGEST_BYTES = 50_000_000

# A file, and its path in the archive.
Entries = Iterator[tuple[Path, str]]


def sources() -> Entries:
    listing = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True)
    for name in listing.split("\0"):
        if (ROOT / name).is_file():
            yield ROOT / name, name


def package(prefix: Path, name: str, wanted: str = "") -> Entries:
    """The files of a conda package whose paths start with `wanted`, and its licences."""
    [record_file] = (prefix / "conda-meta").glob(f"{name}-[0-9]*.json")
    record = json.loads(record_file.read_text())
    for file in record["files"]:
        if file.startswith(wanted) and not NEEDLESS.match(file):
            yield prefix / file, "bundled/" + SITE_PACKAGES.sub("python/", file)
    licences = Path(record["extracted_package_dir"], "info", "licenses")
    for licence in filter(Path.is_file, licences.rglob("*")):
        yield licence, f"bundled/licences/{name}-{record['version']}/{licence.name}"


def entries(prefix: Path, installer: str | None) -> Entries:
    yield from sources()
    for name in f"{LIBRARIES} {TOOLS}".split():
        yield from package(prefix, name)
    for version in PYTHONS:
        own_prefix = ROOT / ".deps" / "pythons" / version
        if not (own_prefix / "include" / f"python{version}").exists():
            install_conda_packages(own_prefix, [f"python={version}"], installer)
        yield from package(own_prefix, "python", "include/")


def without_owner(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid = entry.gid = 0
    entry.uname = entry.gname = ""
    return entry


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", type=Path, help="an environment with the group 'bundle'")
    parser.add_argument("archive", type=Path)
    add_installer_option(parser)
    arguments = parser.parse_args()
    files = list(entries(arguments.prefix, arguments.installer))
    arguments.archive.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(arguments.archive, "w:gz", compresslevel=6) as archive:
        for file, name in files:
            archive.add(file, f"shoal/{name}", filter=without_owner)
    size = arguments.archive.stat().st_size
    print(f"{arguments.archive}: {size / 1e6:.1f} MB")
    if size > LARGEST_BYTES:
        sys.exit(f"The bundle must stay under {LARGEST_BYTES / 1e6:.0f} MB. Leave something out.")


if __name__ == "__main__":
    main()
