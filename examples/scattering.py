"""Trains a linear model privately on scattering features of Fashion-MNIST.

The recipe builds on Tramèr and Boneh's, from "Differentially Private Learning Needs Better Features"
(2021). Clipping wastes its bound on what all features have in common, so this also removes some of
that: from each image alone, which costs no privacy, and then the dataset's mean, which is paid for.
The hyperparameters were chosen on this data, and that choice is outside the epsilon.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch
import torch.nn.functional as F

# `kymatio.torch` also imports a 3D transform, which needs a function that SciPy has removed.
from kymatio.scattering2d.frontend.torch_frontend import ScatteringTorch2D
from torch import Tensor
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from tqdm import tqdm

import fashion_data
import shoal
from progress import run_with_bar

FEATURES = 81 * 7 * 7
DELTA = 1e-5
SHARE_REMOVED = 0.6


def without_common_parts(maps: Tensor) -> Tensor:
    """Takes from each value a share of its neighbours' mean, first in space and then in direction."""
    maps = maps - SHARE_REMOVED * F.avg_pool2d(maps, 3, 1, 1, count_include_pad=False)
    smooth, *wavelets = maps.split([1, 8, 8, 64], dim=1)
    parts = [part - SHARE_REMOVED * part.mean(1, keepdim=True) for part in wavelets]
    return torch.cat([smooth, *parts], dim=1)


def scatter(images: Tensor) -> Tensor:
    transform = ScatteringTorch2D(J=2, shape=(28, 28), L=8)

    def normalised(part: Tensor) -> Tensor:
        return F.group_norm(transform(part).squeeze(1), num_groups=27)

    features = torch.empty(len(images), FEATURES)
    # Small parts stay in the processor's cache.
    parts = list(zip(images.split(64), features.split(64), strict=True))
    for part, rows in tqdm(parts, "Scattering", disable=None):
        # The root brings out dark clothes, and the mirror image evens out what is only pose.
        maps = normalised(part.sqrt()) + normalised(part.flip(-1)) / 2
        rows.copy_(without_common_parts(maps).flatten(1))
    return features


def plans_within(epsilon: float, sampling: shoal.Poisson, epochs: float) -> list[shoal.Plan]:
    """For the mean and for the training. Together they spend at most `epsilon`."""
    everything = shoal.Poisson(sampling.dataset_size, sampling.dataset_size)
    for_mean = shoal.Plan(everything, steps=1, epsilon=epsilon / 20, delta=DELTA)
    target = epsilon
    while True:
        target *= 0.997
        plans = [for_mean, shoal.Plan(sampling, epochs=epochs, epsilon=target, delta=DELTA)]
        together = shoal.PrivacyCurve([plan.event() for plan in plans], "add_remove")
        if together.epsilon(DELTA) <= epsilon:
            return plans


def private_mean(x: Tensor, plan: shoal.Plan, ledger: Path) -> Tensor:
    with shoal.Mechanism(
        plan, size=FEATURES, clip_norm=48, physical_batch_size=512, ledger=ledger
    ) as mechanism:
        return mechanism.step(lambda idx: x[idx])


def train(x: Tensor, y: Tensor, plan: shoal.Plan, ledger: Path) -> torch.nn.Module:
    """Returns a running average of the weights, which evens out some noise at no cost in privacy."""
    model = torch.nn.Linear(FEATURES, 10)
    average = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(1 - min(1, 16 / plan.steps)))
    engine = shoal.Engine(
        model,
        torch.optim.SGD(model.parameters(), lr=10, momentum=0.9),
        plan,
        clip_norm=0.25,
        physical_batch_size=512,
        private_loss=shoal.PrivateLoss(upper=4, budget_share=0.01),
        ledger=ledger,
    )

    def steps() -> Iterator[shoal.StepResult]:
        for result in engine.steps(
            lambda idx: F.cross_entropy(model(x[idx]), y[idx], reduction="none")
        ):
            average.update_parameters(model)
            yield result

    with engine:
        run_with_bar(engine, steps())
    return average


def main() -> None:
    parser = fashion_data.parser_with_data(__doc__)
    parser.add_argument("--epochs", type=float, default=40)
    parser.add_argument("--batch-size", type=int, default=8192)
    arguments = parser.parse_args()

    images, y = fashion_data.load(arguments.data, "train")
    test_images, test_y = fashion_data.load(arguments.data, "t10k")
    sampling = shoal.Poisson(dataset_size=len(y), batch_size=arguments.batch_size)
    for_mean, for_training = plans_within(arguments.epsilon, sampling, arguments.epochs)

    x = scatter(images)
    with tempfile.TemporaryDirectory() as directory:
        # One ledger gives the epsilon of both uses of the data together.
        ledger = Path(directory, "ledger.jsonl")
        mean = private_mean(x, for_mean, ledger)
        model = train(x.sub_(mean), y, for_training, ledger)
        print(shoal.report_ledger(ledger))
    print("Choosing the hyperparameters is outside this epsilon.")
    print(f"Test accuracy: {fashion_data.accuracy(model, scatter(test_images) - mean, test_y):.2%}")


if __name__ == "__main__":
    main()
