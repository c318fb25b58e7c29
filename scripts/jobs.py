"""Prints how many compilers can run at once here, going by cores and memory."""

import os
from pathlib import Path

BYTES_PER_JOB = 3 * 2**30  # a file on LibTorch and pybind11 comes close to this


def container_limit(name: str) -> list[int]:
    """The numbers in one of the control group's files; none where there is no limit."""
    try:
        return [int(word) for word in Path("/sys/fs/cgroup", name).read_text().split()]
    except (OSError, ValueError):
        return []


def jobs() -> int:
    cores = len(os.sched_getaffinity(0))
    if quota := container_limit("cpu.max"):
        cores = min(cores, -(-quota[0] // quota[1]))
    installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    memory = min([installed, *container_limit("memory.max")])
    return max(1, min(cores, memory // BYTES_PER_JOB))


if __name__ == "__main__":
    print(jobs())
