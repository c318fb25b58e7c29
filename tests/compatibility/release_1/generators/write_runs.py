"""Wrote runs/python_*/ into the current directory, with what each checkpoint gave on loading."""

import json
import runpy
import shutil
import tempfile
from pathlib import Path

import torch

import shoal

runs = runpy.run_path(str(Path(__file__).parents[1] / "runs" / "runs.py"))
Run, described = runs["Run"], runs["described"]


class History:
    """The processes of one run, one after another."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.ledger = new_ledger(name)
        self.checkpoint = self.ledger.with_name("checkpoint.safetensors")
        self.extra = runs["every_kind_of_extra"]() if name == "poisson" else {"best": 0.8}
        self.run = Run(name, self.ledger)
        # Nothing that is saved may equal what a fresh process has.
        self.run.model.gain.fill_(1.25)
        self.run.model.offset.fill_(0.5)
        if self.run.optimizer is not None:
            self.run.optimizer.param_groups[0]["lr"] = 0.02

    def save_after(self, steps: int, trainable_only: bool = False) -> None:
        self.run.take(steps)
        self.run.engine.save(self.checkpoint, self.extra, trainable_only=trainable_only)
        self.saved = self.run.state()
        if trainable_only:
            self.saved["weights"]["gain"] = [1.0, 1.0]

    def crash_after(self, steps: int, torn_bytes: int = 0) -> None:
        """Leaves the ledger as it was on disk while the run was open."""
        self.run.take(steps)
        on_disk = self.ledger.read_bytes()
        self.run.engine.close()
        self.ledger.write_bytes(on_disk[: len(on_disk) - torn_bytes])

    def resume(self, **options: bool) -> None:
        self.run = Run(self.name, self.ledger)
        self.run.engine.load(self.checkpoint, **options)

    def record(self) -> None:
        self.run.engine.close()
        with tempfile.TemporaryDirectory() as scratch:
            ledger = shutil.copy(self.ledger, scratch)
            run = Run(self.name, ledger)
            extra = described(run.engine.load(self.checkpoint))
            assert run.state() == self.saved and extra == described(self.extra)
            taken = run.engine.steps_taken
            record = {
                "state": run.state(),
                "extra": extra,
                "steps_taken": taken,
                "report": json.loads(run.engine.report().to_json()),
            }
            batches = run.take(run.engine.plan.steps - taken)
            if self.name == "shuffle":
                record["rest_of_epoch"] = batches[: runs["STEPS_PER_EPOCH"] - taken]
            run.engine.close()
            record["audit_at_end"] = json.loads(shoal.audit_ledger(ledger).to_json())
            del record["audit_at_end"]["ledger_checksum"]
        self.ledger.with_name("loaded.json").write_text(json.dumps(record) + "\n")


def new_ledger(name: str) -> Path:
    Path(f"python_{name}").mkdir()
    return Path(f"python_{name}/ledger.jsonl")


def write_checkpoints() -> None:
    history = History("poisson")
    history.save_after(3)
    history.crash_after(4)
    history.resume()
    history.save_after(2)
    history.record()

    history = History("truncated_poisson")
    history.save_after(5)
    history.crash_after(2, torn_bytes=20)
    history.record()

    history = History("fixed_size")
    history.save_after(3, trainable_only=True)
    history.crash_after(4)
    history.record()

    history = History("shuffle")
    history.save_after(2)
    history.crash_after(2, torn_bytes=20)
    history.resume()
    history.save_after(1)
    history.crash_after(2)
    history.record()

    history = History("balls_in_bins")
    history.save_after(3)
    history.record()

    history = History("no_optimizer")
    history.save_after(3)
    history.run.engine.close()
    history.ledger.unlink()
    shoal.private_moments(
        history.run.x, lower=-1, upper=1, epsilon=0.5, delta=1e-5, ledger=history.ledger
    )
    history.resume(assume_no_lost_steps=True)
    history.save_after(2)
    history.record()


def write_mechanism() -> None:
    plan = shoal.Plan(
        shoal.Shuffle(100, 5),
        steps=40,
        noise_multiplier=2.0,
        delta=1e-5,
        account_as="poisson",
        on_mismatch="warn",
        accountant="rdp",
    )
    ledger = new_ledger("mechanism")
    with shoal.Mechanism(plan, size=2, clip_norm=1.0, ledger=ledger, purpose="counts") as mechanism:
        for _ in range(3):
            mechanism.step(lambda indices: torch.ones(len(indices), 2))


def write_federated() -> None:
    model, ledger = torch.nn.Linear(3, 1), new_ledger("federated")
    plan = shoal.Plan(shoal.Poisson(20, 5), steps=3, epsilon=4.0, delta=1e-5, unit="client")
    for algorithm in ("fedavg", "scaffold"):
        with shoal.FederatedEngine(
            model, plan, algorithm=algorithm, clip_norm=0.5, local_learning_rate=0.1, ledger=ledger
        ) as engine:
            while not engine.done:
                engine.step(lambda client, _: model(torch.ones(3) * client).square().mean())


def write_voided() -> None:
    run = Run("fixed_size", new_ledger("voided"))
    run.take(2)
    try:
        run.engine.step(lambda indices: run.model(run.x[indices].cumsum(0)).square().sum(1))
    except shoal.PrivacyError:
        run.engine.close()
    assert run.engine.report().void_reason


write_checkpoints()
write_mechanism()
write_federated()
write_voided()
