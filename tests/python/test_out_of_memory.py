"""What does not fit in memory says how much it needs. Each case runs in a process with a limit."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import shoal

TRACE = Path(__file__).parents[1] / "data" / "traces" / "poisson.csv"
PROGRAM = """
import resource
from pathlib import Path
from shoal import BallsInBins, FixedSize, Poisson, Sampler, Shard, Shuffle, TruncatedPoisson
from shoal import audit_scores, audit_trace

N = 4_000_000_000
CLAIM = dict(noise_multiplier=1, delta=1e-12)
in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + {megabytes} * 10**6,) * 2)
try:
    print({expression})
except MemoryError as error:
    print(error)
"""


def printed(expression, megabytes=100):
    program = PROGRAM.format(expression=expression, megabytes=megabytes)
    environment = {**os.environ, "PYTHONPATH": str(Path(shoal.__file__).parents[1])}
    return subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)


@pytest.mark.parametrize(
    ("sampling", "need", "remedy"),
    [
        ("Shuffle(N, 1000)", "16 GB", "use poisson"),
        ("BallsInBins(N, 2)", "24 GB", "use poisson"),
        ("Poisson(N, N // 4)", "8 GB", "smaller batch_size"),
        ("TruncatedPoisson(N, N // 4, N)", "8 GB", "smaller batch_size"),
        ("FixedSize(N, N // 8)", "4 GB", "smaller batch_size"),
        ("Shuffle(15_000_000, 15_000_000)", "120 MB", "smaller batch_size"),
    ],
)
def test_a_sampler_says_what_it_needs(sampling, need, remedy):
    message = printed(f"next(iter(Sampler({sampling})))")
    assert f"needs {need}" in message
    assert remedy in message


def test_the_remedy_fits():
    assert printed("len(next(iter(Sampler(FixedSize(N, 1000)))))") == "1000\n"


def test_a_shard_says_what_its_list_needs():
    assert "needs 32 GB" in printed("Shard(N).indices")


def test_an_audit_takes_no_memory_for_records_that_its_log_lacks():
    assert printed(f"audit_trace({str(TRACE)!r}, Shuffle(N, 32), **CLAIM).steps") == "40\n"


@pytest.mark.parametrize(
    ("header", "audit"),
    [
        ("step,index", "audit_trace({!r}, Poisson(N, 32), **CLAIM)"),
        ("included,score", "audit_scores({!r}, delta=0)"),
    ],
)
def test_a_long_file_says_what_it_needs(tmp_path, header, audit):
    (tmp_path / "long.csv").write_text(header + "\n0,1" * 1_000_000)
    assert "bytes for each index" in printed(audit.format(str(tmp_path / "long.csv")), 10)
