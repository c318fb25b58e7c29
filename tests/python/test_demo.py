import gzip
import importlib.util
import json
import os
import pty
import random
import re
import signal
import socket
import struct
import subprocess
import time
from pathlib import Path

import pytest

BIN = Path(importlib.util.find_spec("shoal").origin).parents[2] / "bin"
IMAGES, LABELS = "train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte.gz"


def idx(shape, values):
    return struct.pack(f">{1 + len(shape)}I", 0x800 + len(shape), *shape) + bytes(values)


class Demo:
    """Runs the demo in a directory that holds 64 random training images and 7 test images."""

    def __init__(self, directory):
        self.directory = directory
        rng = random.Random(0)
        for part, count in (("train", 64), ("t10k", 7)):
            images = idx((count, 28, 28), rng.randbytes(count * 784))
            labels = idx((count,), (rng.randrange(10) for _ in range(count)))
            (directory / f"{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
            (directory / f"{part}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(labels))

    def start(self, flags="", stderr=subprocess.PIPE, **variables):
        defaults = ["--data", ".", "--epochs", "1", "--batch-size", "16"]
        return subprocess.Popen(
            [BIN / "fashion_mnist", *defaults, *flags.split()],
            cwd=self.directory,
            env={**os.environ, **variables},
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
        )

    def finish(self, process, status=0):
        try:
            self.out, self.err = process.communicate(timeout=120)
        finally:
            process.kill()
        assert process.returncode == status, self.err

    def report(self, flags="", **options):
        self.finish(self.start(f"--json {flags}", **options))
        return json.loads(self.out)

    def report_of_two_ranks(self, flags, port, **variables):
        variables.update(WORLD_SIZE="2", MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
        # Nodes need not agree on the number of restarts.
        own = ("RANK", "LOCAL_RANK", "TORCHELASTIC_RESTART_COUNT")
        ranks = [self.start(f"--json {flags}", **dict.fromkeys(own, n), **variables) for n in "10"]
        printed = ""
        for process in ranks:
            self.finish(process)
            printed += self.out
        return json.loads(printed)

    def error(self, flags, status):
        self.finish(self.start(flags), status)
        assert self.out == ""
        return self.err


@pytest.fixture
def demo(tmp_path):
    return Demo(tmp_path)


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


@pytest.mark.filterwarnings("ignore:.*torch.jit.load")
def test_it_learns_and_saves_weights_that_give_the_reported_accuracy(demo):
    import torch
    from torch import nn

    data = Path(os.environ.get("SHOAL_TEST_DATA", ".deps/data/fashion-mnist")).resolve()
    flags = f"--data {data} --epochs 0.3 --batch-size 1024 --insecure-seed 1 --output weights.pt"
    report = demo.report(flags)
    assert report["test_accuracy"] > 0.45
    assert 2.97 < report["epsilon"] <= 3
    assert (report["steps"], report["sampler"], report["delta"]) == (18, "poisson", 1e-5)
    assert re.search(r"step 18/18, loss [01]\.\d\d, epsilon 3.00, 0:00 left\n", demo.err)

    def values(name, header):
        unpacked = bytearray(gzip.decompress((data / name).read_bytes()))
        return torch.frombuffer(unpacked, dtype=torch.uint8, offset=header)

    model = nn.Sequential(
        *(nn.Conv2d(1, 16, 8, 2, 2), nn.Tanh(), nn.MaxPool2d(2, 1)),
        *(nn.Conv2d(16, 32, 4, 2), nn.Tanh(), nn.MaxPool2d(2, 1), nn.Flatten()),
        *(nn.Linear(512, 32), nn.Tanh(), nn.Linear(32, 10)),
    )
    model.load_state_dict(torch.jit.load(demo.directory / "weights.pt").state_dict())
    images = values("t10k-images-idx3-ubyte.gz", 16).view(-1, 1, 28, 28) / 255 * 2 - 1
    predictions = torch.cat([model(batch).argmax(1) for batch in images.split(500)])
    correct = predictions == values("t10k-labels-idx1-ubyte.gz", 8)
    assert correct.double().mean().item() == pytest.approx(report["test_accuracy"], abs=2e-4)


def test_a_terminal_gets_a_bar_and_a_readable_report(demo):
    screen, terminal = pty.openpty()
    demo.finish(demo.start(stderr=terminal))
    shown = os.read(screen, 10000).decode()
    os.close(screen)
    os.close(terminal)
    assert "[====" in shown
    assert re.search(r"step 4/4, loss .*, epsilon 3.00", shown)
    assert demo.out.startswith("Test accuracy: ")
    assert "add_remove" in demo.out


@pytest.mark.parametrize("sampler", ["truncated_poisson", "fixed_size", "shuffle", "balls_in_bins"])
def test_each_sampler_is_accounted_as_itself(demo, sampler):
    report = demo.report(f"--sampler {sampler}")
    assert (report["sampler"], report["secure"]) == (sampler, True)
    assert 2.9 < report["epsilon"] <= 3


def test_a_mismatch_is_refused_unless_asked_for(demo):
    mismatch = "--sampler shuffle --account-as poisson"
    assert "poisson" in demo.error(mismatch, 1).lower()
    report = demo.report(f"{mismatch} --on-mismatch warn")
    assert report["nominal_epsilon"] <= 3 < report["epsilon"]


@pytest.mark.parametrize(
    ("name", "damage", "fault"),
    [
        (IMAGES, lambda packed: None, "cannot be opened"),
        (IMAGES, lambda packed: b"", "is cut short"),
        (IMAGES, lambda packed: packed[:-3], "is cut short"),
        (IMAGES, lambda packed: packed[:999] + bytes(8) + packed[1007:], "is corrupt"),
        (IMAGES, lambda packed: idx((2**32 - 1, 28, 28), [0]), "is cut short"),
        (LABELS, lambda packed: b"<html>Not found</html>", "is not an IDX file"),
        (LABELS, lambda packed: idx((63,), [0] * 63), "does not hold one label for each"),
        (LABELS, lambda packed: idx((64,), [10] * 64), "holds a label above 9"),
    ],
)
def test_a_bad_data_file_is_named(demo, name, damage, fault):
    path = demo.directory / name
    damaged = damage(path.read_bytes())
    path.unlink()
    if damaged is not None:
        path.write_bytes(damaged)
    assert f"{name} {fault}" in demo.error("", 2)


@pytest.mark.parametrize(
    ("flags", "subject"),
    [
        ("--epsilon nan", "epsilon"),
        ("--batch-size 65", "batch_size"),
        ("--physical-batch-size many", "--physical-batch-size"),
        ("--output missing/weights.pt", "missing/weights.pt"),
        ("--output ./ledger", "different files"),
        ("--resume", "--checkpoint"),
        (f"--checkpoint {LABELS}", "--resume"),
    ],
)
def test_bad_usage_spends_nothing(demo, flags, subject):
    assert subject in demo.error(f"--ledger ledger {flags}", 2)
    assert not (demo.directory / "ledger").exists()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_the_run_and_two_ranks_finish_it(demo, stop):
    flags = "--json --epochs 25 --checkpoint checkpoint"
    process = demo.start(f"{flags} --ledger ledger")
    assert process.stderr.readline().startswith("step 1/100")
    process.send_signal(stop)
    demo.finish(process)
    stopped = json.loads(demo.out)
    assert 0 < stopped["steps"] < 100
    assert stopped["epsilon"] < stopped["planned_epsilon"]

    assert "ledger" in demo.error(f"{flags} --resume", 1)
    finished = demo.report_of_two_ranks(f"{flags} --ledger ledger --resume", free_port())
    assert demo.err.startswith(f"step {stopped['steps'] + 1}/100")
    assert finished["epsilon"] == stopped["planned_epsilon"]


def test_one_command_line_starts_and_restarts_a_run(demo):
    flags = "--checkpoint checkpoint --ledger ledger --resume"
    started, again = demo.report(flags), demo.report_of_two_ranks(flags, free_port())
    assert started["steps"] == again["steps"] == 4
    assert started["test_accuracy"] == again["test_accuracy"]
    assert "total_epsilon" not in again
    assert "missing" in demo.error("--checkpoint other --ledger ledger --resume missing", 2)


def test_two_ranks_under_torchrun_print_what_one_process_does(demo):
    from torch.distributed import TCPStore

    # torchrun's own store listens on every interface, so this one plays its part on loopback.
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    store = TCPStore("127.0.0.1", port, is_master=True, master_listen_fd=listener.detach())
    flags = "--insecure-seed 3"
    alone = demo.report(flags)
    launcher = {"TORCHELASTIC_USE_AGENT_STORE": "True"}
    assert demo.report_of_two_ranks(flags, store.port, **launcher) == alone

    # The store outlives its workers, also one that died while it waited for the other.
    address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    calls = store.get("shoal/call/1")
    lonely = demo.start(flags, RANK="1", WORLD_SIZE="2", **address, **launcher)
    while store.get("shoal/call/1") == calls and lonely.poll() is None:
        time.sleep(0.01)
    lonely.kill()
    demo.finish(lonely, -signal.SIGKILL)
    assert demo.report_of_two_ranks(flags, store.port, **launcher) == alone


def test_correlated_noise_is_chosen_or_given(demo):
    chosen = demo.report("--sampler shuffle --noise correlated --epochs 3")
    assert (chosen["noise"], chosen["period"]) == ("correlated", 4)
    given = demo.report("--noise correlated --bands 3 --strength 0.5 --period 2")
    assert (given["bands"], given["strength"], given["period"]) == (3, 0.5, 2)
    assert "--noise correlated" in demo.error("--bands 3", 2)
