"""Puts Fashion-MNIST's four gzipped IDX files into a directory, checked by SHA-256.

The data set is by Han Xiao, Kashif Rasul and Roland Vollgraf (Zalando Research), MIT licence.
"""

from __future__ import annotations

import argparse
import gzip
import hashlib
import http.client
import shutil
import subprocess
import sys
import tempfile
import urllib.request
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path

# Of the unpacked bytes, since Debian and the publisher compress differently.
SHA256 = {
    "train-images-idx3-ubyte.gz": "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
    "train-labels-idx1-ubyte.gz": "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
    "t10k-images-idx3-ubyte.gz": "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
    "t10k-labels-idx1-ubyte.gz": "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
}  # fmt: skip
PUBLISHER = "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com"
DEBIAN_PACKAGE = "dataset-fashion-mnist"
DEBIAN_DIRECTORY = Path("usr/share/datasets/fashion-mnist")

# Given a scratch directory, a source returns the directory that holds the files.
Source = Callable[[Path], Path]


def is_intact(path: Path) -> bool:
    try:
        return hashlib.sha256(gzip.decompress(path.read_bytes())).hexdigest() == SHA256[path.name]
    except (OSError, EOFError, zlib.error):
        return False


def from_debian(scratch: Path) -> Path:
    if ("/" / DEBIAN_DIRECTORY).is_dir():
        return "/" / DEBIAN_DIRECTORY
    run = partial(subprocess.run, cwd=scratch, capture_output=True, timeout=600)
    if run(["apt-get", "download", DEBIAN_PACKAGE]).returncode != 0:
        # The system's package lists are missing or stale, and only root may renew those.
        (scratch / "partial").mkdir()
        apt = ["apt-get", "-o", f"Dir::State::Lists={scratch}", "-o", f"Dir::Cache={scratch}"]
        run([*apt, "update"])
        run([*apt, "download", DEBIAN_PACKAGE], check=True)
    run(["dpkg-deb", "--extract", *map(str, scratch.glob("*.deb")), "."], check=True)
    return scratch / DEBIAN_DIRECTORY


def from_url(base: str, scratch: Path) -> Path:
    for name in SHA256:
        with urllib.request.urlopen(f"{base.rstrip('/')}/{name}", timeout=60) as response:
            (scratch / name).write_bytes(response.read())
    return scratch


def fetch(directory: Path, sources: dict[str, Source]) -> None:
    """Takes the missing or damaged files from the first source that has them intact."""
    wanted = [name for name in SHA256 if not is_intact(directory / name)]
    if not wanted:
        return
    directory.mkdir(parents=True, exist_ok=True)
    failures = []
    for origin, source in sources.items():
        print(f"Fetching Fashion-MNIST from {origin}", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            try:
                found = source(Path(scratch))
            except (OSError, subprocess.SubprocessError, http.client.HTTPException) as error:
                failures.append(f"{origin}: {error}")
                continue
            damaged = [name for name in wanted if not is_intact(found / name)]
            if not damaged:
                for name in wanted:
                    shutil.copyfile(found / name, directory / name)
                return
            failures.append(f"{origin}: wrong SHA-256 for {', '.join(damaged)}")
    remedy = f"Put {', '.join(wanted)} into {directory} by hand."
    sys.exit("\n  ".join(["Could not fetch Fashion-MNIST.", *failures]) + "\n" + remedy)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--url", help="a mirror to use instead of Debian and the publisher")
    arguments = parser.parse_args()
    sources: dict[str, Source] = {} if arguments.url else {"Debian's package": from_debian}
    url = arguments.url or PUBLISHER
    sources[url] = partial(from_url, url)
    fetch(arguments.directory, sources)


if __name__ == "__main__":
    main()
