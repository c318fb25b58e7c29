"""Trains honest programs for long, in float32 and bf16, and fails if the checks stop one."""

import argparse
import sys
import time
import warnings
from dataclasses import dataclass, field

import torch

import shoal
from honest_programs import PROGRAMS, RECORDS

BATCH_SIZE = 8
PRECISIONS = ("float32", "bf16")


@dataclass
class Outcome:
    steps: int = 0
    steps_on_graph: int = 0
    experiment_calls: int = 0
    independence: str = ""
    warnings: list[str] = field(default_factory=list)
    alarm: str | None = None


def run_trial(name, precision, steps, seed=0):
    torch.manual_seed(seed)
    program, outcome = PROGRAMS[name](), Outcome()
    trainable = [p for p in program.model.train().parameters() if p.requires_grad]
    sampling = shoal.Poisson(RECORDS, BATCH_SIZE)
    plan = shoal.Plan(sampling, steps=steps, noise_multiplier=1.0, delta=1e-5)
    optimizer, key = torch.optim.Adam(trainable, lr=3e-3), shoal.Key.insecure_from_seed(seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", shoal.PrivacyWarning)  # About the seeded key.
        engine = shoal.Engine(program.model, optimizer, plan, clip_norm=1.0, key=key)
    training_calls = []

    def losses(batch):
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16"):
            values = program.losses(batch)
        if engine.checking:
            outcome.experiment_calls += 1
        else:
            training_calls.append(len(values))
        return values

    with engine, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            for result in engine.steps(losses, program.dataset, program.collate_fn):
                # A single batch may go one example at a time with clipping_method still "graph".
                whole = not training_calls or training_calls[-1] == result.unprotected.batch_size
                outcome.steps += 1
                outcome.steps_on_graph += whole and engine.clipping_method == "graph"
                training_calls.clear()
        except shoal.PrivacyError as refusal:
            outcome.alarm = f"refused: {refusal}"
    report = engine.report()
    if report.void_reason:
        outcome.alarm = f"voided: {report.void_reason}"
    outcome.independence = report.independence
    outcome.warnings = list(dict.fromkeys(str(warning.message) for warning in caught))
    return outcome


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(PROGRAMS)}")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in PROGRAMS]:
        parser.error(f"unknown name {unknown[0]!r}; choose from {', '.join(PROGRAMS)}")

    alarms = 0
    for name in options.names or PROGRAMS:
        for precision in PRECISIONS:
            start = time.process_time()
            outcome = run_trial(name, precision, options.steps, options.seed)
            share = outcome.steps_on_graph / max(outcome.steps, 1)
            print(
                f"{name:7}{precision:8}{outcome.independence}, {outcome.steps} steps, "
                f"{share:.1%} on the graph, {outcome.experiment_calls} calls for experiments, "
                f"{time.process_time() - start:.1f} s of CPU",
                *(f"  warning: {warning}" for warning in outcome.warnings),
                *([f"  FALSE ALARM: {outcome.alarm}"] if outcome.alarm else []),
                sep="\n",
                flush=True,
            )
            alarms += outcome.alarm is not None
    return 1 if alarms else 0


if __name__ == "__main__":
    sys.exit(main())
