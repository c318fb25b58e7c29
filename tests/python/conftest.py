import multiprocessing.connection
import os
import pickle
import signal
import traceback
from datetime import timedelta

import pytest

RANK_TIMEOUT = 120


def pytest_configure():
    # A process that a shell starts in the background ignores Ctrl-C, which some tests send.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # All tests share one such server.
    slow_imports = "pytest shoal._engine shoal.hf torch._dynamo torch.distributed.fsdp peft"
    multiprocessing.set_forkserver_preload(slow_imports.split())


def serve_rank(rank, size, store, connection):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    import torch

    torch.set_num_threads(1)
    torch.distributed.init_process_group(
        "gloo", f"file://{store}", timedelta(seconds=RANK_TIMEOUT), world_size=size, rank=rank
    )
    while True:
        function, arguments = pickle.loads(connection.recv_bytes())
        try:
            reply = pickle.dumps((function(*arguments), None))
        except BaseException:
            reply = pickle.dumps((None, traceback.format_exc()))
        connection.send_bytes(reply)


class Ranks:
    """The processes of a default Gloo group, which outlive a call."""

    def __init__(self, size, context, tmp_path_factory):
        self.size = size
        self.context = context
        self.tmp_path_factory = tmp_path_factory
        self.ranks = []

    def start(self):
        store = self.tmp_path_factory.mktemp("ranks") / "store"
        for rank in range(self.size):
            ours, theirs = self.context.Pipe()
            process = self.context.Process(target=serve_rank, args=(rank, self.size, store, theirs))
            process.start()
            theirs.close()
            self.ranks.append((process, ours))

    def stop(self):
        for process, _ in self.ranks:
            process.kill()
            process.join()
        self.ranks = []

    def __call__(self, function, *arguments, lost=()):
        """The ranks in `lost` may die or stall, and their results are None."""
        if not self.ranks:
            self.start()
        try:
            for _, connection in self.ranks:
                connection.send_bytes(pickle.dumps((function, arguments)))
            return self.results(lost)
        except BaseException:
            self.stop()  # They may be out of step now.
            raise

    def results(self, lost):
        results = {self.ranks[rank][1]: None for rank in lost}
        while waiting := [pipe for _, pipe in self.ranks if pipe not in results]:
            ready = multiprocessing.connection.wait(waiting, RANK_TIMEOUT)
            assert ready, "a rank hangs"
            for pipe in ready:
                results[pipe], failure = pickle.loads(pipe.recv_bytes())
                assert failure is None, failure
        return [results[pipe] for _, pipe in self.ranks]


@pytest.fixture(scope="session")
def two_ranks(tmp_path_factory):
    """two_ranks(function, *arguments) calls a module-level function on both ranks of a default
    Gloo group, and returns their two results."""
    ranks = Ranks(2, multiprocessing.get_context("spawn"), tmp_path_factory)
    yield ranks
    ranks.stop()


@pytest.fixture
def new_ranks(tmp_path_factory):
    """new_ranks(size) is like two_ranks, for one test. It starts quickly, by forking a server."""
    context = multiprocessing.get_context("forkserver")
    groups = []

    def start(size):
        groups.append(Ranks(size, context, tmp_path_factory))
        return groups[-1]

    yield start
    for group in groups:
        group.stop()
