"""Holds the package and the command to what release 1 wrote, answered and documented."""

import hashlib
import json
import os
import re
import runpy
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

import shoal
from test_demo import BIN, Demo, free_port

ROOT = Path(__file__).parents[2]
RELEASE = ROOT / "tests/compatibility/release_1"
CHECKSUM_OF_LIST = "a1b17b3e936881a25d83a183a9fa824ce48543462f530d99936bb6bfd0a12865"

# Another processor rounds otherwise, which can move the accountant's grid.
EPSILON_TOLERANCE = 1e-4
# A calibration stops anywhere within 0.03% of its target.
CALIBRATION_TOLERANCE = 1e-3
PROSE = {
    "assumptions",
    "clipping",
    "message",
    "not_covered",
    "total_epsilon_note",
    "void_reason",
    "warnings",
}


def read(path):
    return json.loads((RELEASE / path).read_text())


def named(pattern):
    return sorted(path.parent.name for path in RELEASE.glob(pattern))


INTERFACE = read("commands/interface.json")
LEDGERS = named("runs/*/ledger.jsonl")
# An optimizer's state loads only in the language that saved it.
CHECKPOINTS = [*named("runs/python_*/checkpoint.safetensors"), "cpp_no_optimizer"]


def differences(released, now, key="", calibrated=False):
    """What a report has lost or changed. It may gain keys, and reword its prose."""
    if key in PROSE:
        same = type(now) is type(released) and (bool(now) or not released)
    elif isinstance(released, dict) and isinstance(now, dict):
        return [d for k in released for d in differences(released[k], now.get(k), k, calibrated)]
    elif isinstance(released, list) and isinstance(now, list) and len(released) == len(now):
        pairs = zip(released, now, strict=True)
        return [d for before, after in pairs for d in differences(before, after, key, calibrated)]
    elif isinstance(released, float) and calibrated:
        same = now == pytest.approx(released, rel=CALIBRATION_TOLERANCE)
    elif isinstance(released, float) and ("epsilon" in key or key == "max_true_positive_rate"):
        same = now == pytest.approx(released, rel=EPSILON_TOLERANCE)
    else:
        same = now == released
    return [] if same else [f"{key}: {released!r} became {now!r}"]


def as_json(value):
    return json.loads(value.to_json())


def shell(command, directory, *arguments):
    return subprocess.run(
        ["sh", "-ec", command, "sh", *arguments],
        cwd=directory,
        env={**os.environ, "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"},
        capture_output=True,
        text=True,
        timeout=240,
    )


def altered_files(directory):
    lines = (directory / "SHA256SUMS").read_text().splitlines()
    listed = {name: checksum for checksum, name in map(str.split, lines)}
    found = {
        path.relative_to(directory).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in directory.rglob("*")
        if path.is_file() and path.name != "SHA256SUMS" and "__pycache__" not in path.parts
    }
    return sorted({name for name, _ in listed.items() ^ found.items()})


@pytest.fixture(scope="module")
def runs():
    return runpy.run_path(str(RELEASE / "runs/runs.py"))


@pytest.fixture
def inputs(tmp_path):
    return shutil.copytree(RELEASE / "commands/inputs", tmp_path / "inputs")


def test_no_frozen_file_has_changed():
    assert altered_files(RELEASE) == [], "restore these from git; they are never written again"
    assert hashlib.sha256((RELEASE / "SHA256SUMS").read_bytes()).hexdigest() == CHECKSUM_OF_LIST


def test_a_changed_lost_or_added_file_is_noticed(tmp_path):
    copy = shutil.copytree(RELEASE, tmp_path / "copy")
    (copy / "added").touch()
    (copy / "names/python.json").write_text("{}")
    (copy / "runs/runs.h").unlink()
    assert altered_files(copy) == ["added", "names/python.json", "runs/runs.h"]


def test_a_report_may_gain_keys_and_change_its_words_but_not_its_figures():
    released = read("runs/python_truncated_poisson/reported.json")[0]["audit"]
    epsilon = released["epsilon"]
    harmless = {"new": 1, "warnings": ["other words"], "epsilon": epsilon * (1 - 1e-6)}
    assert differences(released, released | harmless) == []
    for fault in [
        {"epsilon": epsilon * (1 - 1e-3)},
        {"epsilon": "inf"},
        {"steps": released["steps"] - 1},
        {"delta": None},
        {"warnings": []},
        {"findings": []},
        {"findings": [{"kind": "damaged", "message": "other words"}]},
    ]:
        assert len(differences(released, released | fault)) == 1, fault


@pytest.mark.parametrize("name", LEDGERS)
def test_a_ledger_gives_the_figures_that_it_gave(name):
    ledger = RELEASE / "runs" / name / "ledger.jsonl"
    for number, released in enumerate(read(f"runs/{name}/reported.json"), 1):
        report = shoal.report_ledger(ledger, run=number)
        audit = shell(f"shoal audit ledger ledger.jsonl --run {number} --json", ledger.parent)
        now = {
            "plan": as_json(report.plan),
            "report": as_json(report),
            "audit": json.loads(audit.stdout),
            "audit_status": audit.returncode,
        }
        assert differences(released, now) == []


@pytest.mark.parametrize("name", LEDGERS)
def test_a_new_run_can_join_a_ledger(name, tmp_path):
    import torch

    ledger = shutil.copy(RELEASE / "runs" / name / "ledger.jsonl", tmp_path)
    earlier = [run["report"] for run in read(f"runs/{name}/reported.json")]
    # Another unit spares the slow total over all runs.
    options = {"noise_multiplier": 5.0, "delta": 1e-5, "unit": "household"}
    shoal.private_moments(torch.zeros(10), lower=0, upper=1, ledger=ledger, **options)
    assert shoal.report_ledger(ledger).details["run"] == len(earlier) + 1
    for number, released in enumerate(earlier, 1):
        kept = {key: released[key] for key in ("epsilon", "steps", "secure")}
        assert differences(kept, as_json(shoal.report_ledger(ledger, run=number))) == []


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_a_checkpoint_loads_and_its_run_goes_on_to_the_end(name, runs, tmp_path):
    language, _, case = name.partition("_")
    released = read(f"runs/{name}/loaded.json")
    ledger = shutil.copy(RELEASE / "runs" / name / "ledger.jsonl", tmp_path)
    run = runs["Run"](case, ledger)
    with run.engine as engine:
        extra = engine.load(RELEASE / "runs" / name / "checkpoint.safetensors")
        if language == "cpp":
            extra["tensors"] = {key: value.tolist() for key, value in extra["tensors"].items()}
        assert (extra if language == "cpp" else runs["described"](extra)) == released["extra"]
        assert run.state() == released["state"]
        assert engine.steps_taken == released["steps_taken"]
        assert differences(released["report"], as_json(engine.report())) == []

        batches = run.take(engine.plan.steps - engine.steps_taken)
        assert engine.done
    if case == "shuffle":
        assert batches[: len(released["rest_of_epoch"])] == released["rest_of_epoch"]
    moved = run.state()["weights"] != released["state"]["weights"]
    assert moved == (case != "no_optimizer") and run.model.layer.weight.isfinite().all()
    assert differences(released["audit_at_end"], as_json(shoal.audit_ledger(ledger))) == []


@pytest.mark.parametrize("call", read("commands/calls.json"), ids=lambda call: call["command"])
def test_a_call_of_the_command_gives_what_it_gave(call, inputs):
    command = call["command"]
    result = shell(command, inputs)
    assert result.returncode == call["status"], result.stderr
    printed = json.loads(result.stdout) if result.stdout else None
    assert differences(call["json"], printed, calibrated="calibrate" in command) == []
    if "--html" in command:
        assert "<html" in (inputs / "page.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(("program", "flags"), INTERFACE["flags"].items())
def test_a_program_keeps_its_flags(program, flags, tmp_path):
    result = shell(f"{program} --help", tmp_path)
    assert result.returncode == 0
    assert set(flags) <= set(re.findall(r"^ +(?:-\w, *)?(--[a-z-]+)", result.stdout, re.MULTILINE))


def test_make_keeps_its_targets():
    targets = re.findall(r"^([a-z-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert set(INTERFACE["make_targets"]) <= set(targets)


@pytest.mark.parametrize(
    "program", sorted(RELEASE.glob("programs/python/*.py")), ids=lambda p: p.name
)
def test_a_documented_python_program_runs(program, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = program.read_text(encoding="utf-8")
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        # One that can resume is started again, on the files that it left.
        for _ in range(2 if "engine.load(" in source else 1):
            exec(compile(source, program, "exec"), {"__name__": "__main__"})
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


@pytest.mark.parametrize(("name", "status"), INTERFACE["script_statuses"].items())
def test_a_documented_command_runs(name, status, inputs):
    result = shell((RELEASE / "programs/shell" / name).read_text(), inputs)
    assert result.returncode == status and result.stdout, result.stderr


def test_the_documented_launch_by_hand_trains_on_two_ranks(tmp_path):
    Demo(tmp_path)
    (tmp_path / "build").symlink_to(BIN.parent)
    flags = "--data . --epochs 1 --batch-size 16 --timeout 120 --json"
    script = (RELEASE / "programs/shell/distributed.sh").read_text()
    result = shell(script, tmp_path, str(free_port()), *flags.split())
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["steps"] == 4
