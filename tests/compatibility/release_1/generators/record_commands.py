"""Recorded what the release's programs answered: runs/*/reported.json, and commands/.

Takes the release's checkout, with its build in build/, and the directory to write to.
"""

import json
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import shoal

CHECKOUT, OUT = Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve()
ENVIRONMENT = {**os.environ, "PATH": f"{CHECKOUT}/build/bin:{os.environ['PATH']}"}

SIZES = "--dataset-size 320 --batch-size 32"
CLAIMS = [
    f"--sampler poisson {SIZES} --epochs 4 --claimed-epsilon 100",
    f"--sampler truncated_poisson {SIZES} --max-batch-size 60 --steps 40 --noise-schedule 1.5,1",
    f"--sampler fixed_size {SIZES} --steps 40 --adjacency add_remove --accountant rdp",
    f"--sampler shuffle {SIZES} --drop-last --epochs 4 --unit user --adjacency replace_one",
    f"--sampler shuffle {SIZES} --epochs 4 --account-as poisson --on-mismatch warn",
    f"--sampler balls_in_bins {SIZES} --epochs 4 --adjacency zero_out",
    "--sampler poisson --dataset-size 320 --sample-rate 1/10 --steps 4e1 --html page.html",
]
RUN = "--noise-multiplier 1 --steps 40 --delta 1e-5"
CURVE = "--at-epsilon 1 --at-false-positive-rate 0.01"
CALLS = [
    *(f"shoal account {claim} --noise-multiplier 1 --delta 1e-5 --json" for claim in CLAIMS),
    *(f"shoal calibrate {claim} --epsilon 3 --delta 1e-5 --json" for claim in CLAIMS),
    *(
        f"shoal audit trace shuffled.csv {claim} --noise-multiplier 1 --delta 1e-5 --json"
        for claim in CLAIMS
    ),
    f"shoal account --sampler poisson --sample-rate 0,1 {RUN} {CURVE} --json",
    f"shoal calibrate --sampler full_batch --epsilon 1 --steps 1 --delta 1e-5 {CURVE} --json",
    f"shoal account --sampler Fixed-Size --dataset_size 60,000 --batch-size=6_00 {RUN} --json",
    f"shoal account --sampler shuffle {SIZES} {RUN} --claimed-epsilon 1 --json",
    f"shoal account --sampler shuffle {SIZES} {RUN} --account-as poisson --on-mismatch refuse",
    f"shoal account --sampler shuffle {SIZES} {RUN} --adjacency add_remove",
    f"shoal account --sampler poisson {RUN}",
    f"shoal account --sampler poisson {SIZES} --noise-multiplier 1,100 --steps 1 --delta 1e-5",
    f"shoal audit trace - --sampler shuffle {SIZES} {RUN} --json < shuffled.csv",
    f"shoal audit trace missing.csv --sampler shuffle {SIZES} {RUN}",
    "shoal audit scores canaries.csv --delta 1e-5 --confidence 0.9 --html page.html --json",
    "shoal audit scores - --delta 1e-5 --claimed-epsilon 2 --json < canaries.csv",
    "shoal audit scores shuffled.csv --delta 1e-5",
    "shoal report ledger.jsonl --run 1 --html page.html --json",
    "shoal report - --json < ledger.jsonl",
    "shoal report edited.jsonl",
    "shoal report missing.jsonl",
    "shoal audit ledger ledger.jsonl --run 1 --html page.html --json",
    "shoal audit ledger edited.jsonl --json",
    "shoal audit ledger canaries.csv",
    "shoal",
    "shoal no-such-command",
]
COMMANDS = ["account", "calibrate", "report", "audit ledger", "audit trace", "audit scores"]
PROGRAMS = ["shoal", *(f"shoal {name}" for name in COMMANDS)]
PROGRAMS += ["fashion_mnist", "federated", "canary_audit"]


def run(command: str, directory: Path) -> subprocess.CompletedProcess:
    return subprocess.run(
        ["sh", "-ec", command], cwd=directory, env=ENVIRONMENT, capture_output=True, text=True
    )


def write(path: Path, lines: list) -> None:
    path.write_text("[\n" + ",\n".join(json.dumps(line) for line in lines) + "\n]\n")


def record_ledger(directory: Path) -> None:
    ledger = directory / "ledger.jsonl"
    runs = []
    for number in range(1, shoal.report_ledger(ledger).details["runs"] + 1):
        report = run(f"shoal report ledger.jsonl --run {number} --json", directory)
        audit = run(f"shoal audit ledger ledger.jsonl --run {number} --json", directory)
        assert report.returncode == 0
        runs.append(
            {
                "plan": json.loads(shoal.report_ledger(ledger, run=number).plan.to_json()),
                "report": json.loads(report.stdout),
                "audit": json.loads(audit.stdout),
                "audit_status": audit.returncode,
            }
        )
    write(directory / "reported.json", runs)


def write_inputs(inputs: Path) -> None:
    shutil.copy(CHECKOUT / "tests/data/traces/shuffled.csv", inputs)
    rng = random.Random(0)
    coins = [rng.randrange(2) for _ in range(400)]
    rows = "".join(f"{coin},{6 * coin + rng.gauss(0, 1):.4f}\n" for coin in coins)
    (inputs / "canaries.csv").write_text(f"included,score\n{rows}")
    ledger = (OUT / "runs/python_federated/ledger.jsonl").read_text()
    (inputs / "ledger.jsonl").write_text(ledger)
    (inputs / "edited.jsonl").write_text(ledger.replace('"batch_size":5', '"batch_size":1', 1))


def record_commands(scratch: Path) -> None:
    calls = []
    for command in CALLS:
        result = run(command, scratch)
        printed = json.loads(result.stdout) if result.stdout else None
        calls.append({"command": command, "status": result.returncode, "json": printed})
    write(OUT / "commands/calls.json", calls)

    flags = {}
    for program in PROGRAMS:
        listed = re.findall(
            r"^ +(?:-h, +)?(--[a-z-]+)", run(f"{program} --help", scratch).stdout, re.M
        )
        flags[program] = sorted(set(listed))
        if program.startswith("shoal "):
            used = " ".join(call for call in CALLS if call.startswith(program)).split()
            assert set(listed) <= {*used, "--help"}, (program, set(listed) - set(used))
    scripts = sorted(set(OUT.glob("programs/shell/*.sh")) - {OUT / "programs/shell/distributed.sh"})
    interface = {
        "flags": flags,
        "make_targets": re.findall(r"^([a-z-]+):.*## ", (CHECKOUT / "Makefile").read_text(), re.M),
        "script_statuses": {s.name: run(s.read_text(), scratch).returncode for s in scripts},
    }
    (OUT / "commands/interface.json").write_text(json.dumps(interface, indent=1) + "\n")


for found in sorted(OUT.glob("runs/*/ledger.jsonl")):
    record_ledger(found.parent)
write_inputs(OUT / "commands/inputs")
with tempfile.TemporaryDirectory() as name:
    record_commands(shutil.copytree(OUT / "commands/inputs", Path(name) / "inputs"))
