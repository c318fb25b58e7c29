import os
import re
import subprocess

import shoal
from test_demo import BIN, free_port

DATA = os.environ.get("SHOAL_TEST_DATA", ".deps/data/fashion-mnist")


def output_on_ranks(count, program, *flags):
    launcher = {
        "WORLD_SIZE": str(count),
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(free_port()),
    }
    ranks = [
        subprocess.Popen(
            [BIN / program, "--insecure-seed", "1", *flags],
            env={**os.environ, **launcher, "RANK": str(rank), "OMP_NUM_THREADS": "1"},
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in range(count)
    ]
    try:
        outputs = [rank.communicate(timeout=240)[0] for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert [rank.returncode for rank in ranks] == [0] * count
    assert not any(outputs[1:])
    return outputs[0]


def test_the_federated_example_learns_with_both_methods(tmp_path):
    ledger = tmp_path / "ledger"
    flags = f"--data {DATA} --rounds 6 --clients-per-round 100 --ledger {ledger}"
    output = output_on_ranks(2, "federated", *flags.split())
    assert "Imbalance ratio" in output
    accuracies = dict(re.findall(r"(\w+): test accuracy (.*)% at epsilon 4.00", output))
    assert float(accuracies["fedavg"]) > 30 and float(accuracies["scaffold"]) > 30
    assert shoal.report_ledger(ledger).total_epsilon > 4


def test_the_canary_example_passes_the_engine_and_refutes_the_faults():
    assert "every fault exceeds it" in output_on_ranks(1, "canary_audit", "--epochs", "2")
