"""A whole study on Fashion-MNIST, held to one budget by one ledger.

It computes the pixels' mean and deviation, tries three learning rates, and trains with the best.
That run is killed and resumed. One more run is refused, and the report covers them all.
"""

import multiprocessing
import os
import signal
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import fashion_data
import shoal

DELTA = 1e-5
LEARNING_RATES = [0.01, 1.0, 100.0]


class Study:
    def __init__(self, data: Path, directory: Path, epsilon: float) -> None:
        self.data = data
        self.epsilon = epsilon
        self.ledger = directory / "study.jsonl"
        self.checkpoint = directory / "final.safetensors"
        self.mean, self.stddev = 0.0, 1.0

    def load(self, split: str) -> tuple[Tensor, Tensor]:
        images, labels = fashion_data.load(self.data, split)
        return (images - self.mean) / self.stddev, labels

    def fit_normalisation(self) -> None:
        images, _ = fashion_data.load(self.data, "train")
        moments = shoal.private_moments(
            images, lower=0, upper=1, epsilon=0.1 * self.epsilon, delta=DELTA, ledger=self.ledger
        )
        self.mean, self.stddev = moments.mean.item(), moments.stddev.item()

    def start(
        self, rate: float, share: float, epochs: int
    ) -> tuple[nn.Module, shoal.Engine, Iterator[shoal.StepResult]]:
        """A linear model, its engine and its steps, for `share` of the study's epsilon."""
        x, y = self.load("train")
        model = nn.Sequential(nn.Flatten(), nn.Linear(28 * 28, 10))
        optimizer = torch.optim.SGD(model.parameters(), lr=rate, momentum=0.9)
        sampling = shoal.Poisson(len(x), len(x) // 30)
        plan = shoal.Plan(sampling, epochs=epochs, epsilon=share * self.epsilon, delta=DELTA)
        engine = shoal.Engine(
            model,
            optimizer,
            plan,
            clip_norm=0.1,
            ledger=self.ledger,
            private_loss=shoal.PrivateLoss(upper=4),
        )
        steps = engine.steps(lambda idx: F.cross_entropy(model(x[idx]), y[idx], reduction="none"))
        return model, engine, steps

    def try_rate(self, rate: float) -> float:
        """The last losses of a short run. They are private, so choosing by them is covered too."""
        _, engine, steps = self.start(rate, share=0.2, epochs=1)
        with engine:
            loss = statistics.fmean([result.loss or 0.0 for result in steps][-10:])
        print(f"Learning rate {rate}: loss {loss:.2f}")
        return loss

    def train(self, rate: float, killed_after: int | None = None) -> nn.Module:
        model, engine, steps = self.start(rate, share=0.7, epochs=5)
        with engine:
            engine.start_or_resume(self.checkpoint)
            for result in steps:
                if result.step == killed_after:
                    os.kill(os.getpid(), signal.SIGKILL)
                if result.step % engine.plan.steps_per_epoch == 0:
                    engine.save(self.checkpoint)
        return model


def main() -> None:
    parser = fashion_data.parser_with_data(__doc__)
    parser.add_argument("directory", type=Path, help="a new folder for the ledger and the report")
    arguments = parser.parse_args()
    study = Study(arguments.data, arguments.directory, arguments.epsilon)
    if study.ledger.exists():
        sys.exit(f"{study.ledger} already holds a study. Name another folder.")
    arguments.directory.mkdir(parents=True, exist_ok=True)
    shoal.create_ledger(study.ledger, epsilon=study.epsilon, delta=DELTA)

    study.fit_normalisation()
    best = min(LEARNING_RATES, key=study.try_rate)

    doomed = multiprocessing.get_context("spawn").Process(target=study.train, args=(best, 70))
    doomed.start()
    doomed.join()
    print(f"The final run ended with status {doomed.exitcode}, and is resumed.")
    model = study.train(best)
    print(f"Test accuracy: {fashion_data.accuracy(model, *study.load('t10k')):.2%}")

    try:
        _, _, steps = study.start(best, share=0.7, epochs=10)
        next(steps)
    except shoal.PrivacyError as refusal:
        print(f"A further run is refused: {refusal}")

    report = shoal.report_ledger(study.ledger)
    (arguments.directory / "report.md").write_text(report.to_markdown(), "utf-8")
    print(f"\n{report}")


if __name__ == "__main__":
    main()
