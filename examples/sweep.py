"""Runs the demo with one setting changed at a time, and plots its test accuracy."""

import argparse
import json
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from matplotlib import rcParams
from matplotlib.figure import Figure

import shoal

DEFAULTS = {"batch-size": 1024, "clip-norm": 0.1, "learning-rate": 4, "epochs": 10, "delta": 1e-5}
VALUES: dict[str, list[float]] = {
    "batch-size": [256, 1024, 4096],
    "clip-norm": [0.01, 0.1, 1, 10, 100],
    "learning-rate": [1, 4, 16],
    "epochs": [2.5, 10, 20],
    "delta": [1e-9, 1e-5],
}
# The power of a setting that the learning rate follows, so that only that setting's own part shows.
RATE_FOLLOWS = {"batch-size": 1, "clip-norm": -1}


def flags_for(name: str, value: float) -> tuple[str, ...]:
    settings = {**DEFAULTS, name: value}
    settings["learning-rate"] *= (value / DEFAULTS[name]) ** RATE_FOLLOWS.get(name, 0)
    return tuple(f"--{flag}={setting:g}" for flag, setting in settings.items())


def plot(accuracies: dict[str, list[float]], path: Path) -> None:
    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "sweep"})
    figure = Figure(figsize=(10, 2.6), layout="constrained")
    panels = figure.subplots(ncols=len(VALUES), sharey=True)
    panels[0].set_ylabel("test accuracy, %")
    for panel, (name, values) in zip(panels, VALUES.items(), strict=True):
        panel.semilogx(values, accuracies[name], "o-")
        panel.set_xticks(values, [f"{value:g}" for value in values])
        panel.minorticks_off()
        panel.set_xlabel(name.replace("-", " "))
        panel.grid(alpha=0.3)
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to the demo.")
    parser.add_argument("demo", type=Path, help="the program fashion_mnist")
    parser.add_argument("plot", type=Path, help="the SVG file to write")
    arguments, other_flags = parser.parse_known_args()

    with tempfile.TemporaryDirectory() as directory:
        ledger = Path(directory, "sweep.jsonl")
        files = ["--ledger", str(ledger), "--output", str(Path(directory, "model.pt"))]

        @cache
        def train(flags: tuple[str, ...]) -> float:
            command = [arguments.demo, "--json", *flags, *files, *other_flags]
            report = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
            accuracy = 100 * float(report["test_accuracy"])
            print(*flags, f"noise {report['noise_multiplier']:.3f}: {accuracy:.1f}%", flush=True)
            return accuracy

        train(flags_for("epochs", DEFAULTS["epochs"]))
        accuracies = {
            name: [train(flags_for(name, value)) for value in values]
            for name, values in VALUES.items()
        }
        total = shoal.report_ledger(ledger, 1)
    print(f"All runs together have epsilon {total.total_epsilon:.1f} at delta {total.delta:g}.")
    plot(accuracies, arguments.plot)


if __name__ == "__main__":
    main()
