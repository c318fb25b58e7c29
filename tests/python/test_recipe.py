"""Kills the very script of docs/checkpoints.md again and again."""

import json
import multiprocessing
import os
import random
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from torch.optim.optimizer import register_optimizer_step_pre_hook

import shoal
from test_docs import BLOCK, ROOT

RECIPE = BLOCK.search((ROOT / "docs/checkpoints.md").read_text("utf-8"))[2]
PATIENCE = 120


def live(directory, variables, last_line, delay):
    """Is killed `delay` seconds after the script has begun `last_line` lines."""
    os.chdir(directory)
    os.environ.update(variables)
    lines = 0

    def count_lines(frame, event, argument):
        nonlocal lines
        if frame.f_code.co_filename != "recipe" or frame.f_code.co_name != "<module>":
            return None
        lines += event == "line"
        if event == "line" and lines == last_line:
            threading.Timer(delay, os.kill, (os.getpid(), signal.SIGKILL)).start()
        return count_lines

    def note_update(*_):
        # A witness that does not rely on the ledger.
        with open(f"updates of rank {variables.get('RANK', 0)}", "a") as file:
            print(names["engine"].steps_taken, file=file)

    names = {}
    register_optimizer_step_pre_hook(note_update)
    sys.settrace(count_lines)
    exec(compile(RECIPE, "recipe", "exec"), names)


def run_until_killed(context, directory, ranks, rng, last_line):
    launcher = {}
    if ranks > 1:
        listener = socket.create_server(("127.0.0.1", 0))
        port = listener.getsockname()[1]
        store = torch.distributed.TCPStore(
            "127.0.0.1", port, is_master=True, master_listen_fd=listener.detach()
        )
        launcher = {
            "WORLD_SIZE": str(ranks),
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(store.port),
            "TORCHELASTIC_USE_AGENT_STORE": "True",
            "GLOO_SOCKET_IFNAME": "lo",
        }
    victim = rng.randrange(ranks)
    processes = []
    for rank in range(ranks):
        variables = {**launcher, "RANK": str(rank)} if launcher else {}
        kill = (last_line if rank == victim else None, rng.uniform(0, 0.004))
        processes.append(context.Process(target=live, args=(directory, variables, *kill)))
        processes[-1].start()
    processes[victim].join(PATIENCE)
    status = processes[victim].exitcode
    for process in processes:  # As a launcher does.
        process.kill()
        process.join()
    assert status in (-signal.SIGKILL, 0)


def test_the_recipe_survives_kills_and_spends_one_budget(tmp_path):
    context = multiprocessing.get_context("forkserver")
    rng = random.Random(0)
    # The first lives end while the engine is made, in its first save, and before its second.
    last_lines = [11, 12, 12, 26, *(rng.randrange(11, 90) for _ in range(8))]
    for life, last_line in enumerate(last_lines):
        run_until_killed(context, tmp_path, 2 if life % 3 == 2 else 1, rng, last_line)

    # Without these instructions, the library of mathematics rounds differently.
    other_processor = {**os.environ, "GLIBC_TUNABLES": "glibc.cpu.hwcaps=-AVX2,-FMA"}
    command = [sys.executable, "-c", RECIPE]
    subprocess.run(command, cwd=tmp_path, env=other_processor, check=True, timeout=PATIENCE)

    audit = shoal.audit_ledger(tmp_path / "run.jsonl")
    assert (audit.findings, audit.steps) == ([], 300)
    assert (audit.total_epsilon or audit.epsilon) == pytest.approx(3, rel=1e-3)
    updates = Path(tmp_path, "updates of rank 0").read_text().split()
    assert len(set(updates)) == len(updates)
    with safe_open(tmp_path / "run.safetensors", "pt") as checkpoint:
        assert json.loads(checkpoint.metadata()["extra"])["last_epoch"] == 300
        adam = [checkpoint.get_tensor(name) for name in checkpoint.keys() if "optimizer" in name]  # noqa: SIM118
    assert audit.lost_steps > 0
    assert {int(steps) for steps in adam if steps.dim() == 0} == {300 - audit.lost_steps}
