"""Trains a linear model privately on scattering features of Fashion-MNIST.

The recipe is Tramèr and Boneh's, from "Differentially Private Learning Needs Better Features"
(2021). The features are fixed wavelets, and each image is normalised on its own, so they cost no
privacy. The hyperparameters were chosen on this data, and that choice is outside the epsilon.
"""

import torch
import torch.nn.functional as F

# `kymatio.torch` also imports a 3D transform, which needs a function that SciPy has removed.
from kymatio.scattering2d.frontend.torch_frontend import ScatteringTorch2D
from torch import Tensor
from tqdm import tqdm

import fashion_data
import shoal
from progress import run_with_bar

FEATURES = 81 * 7 * 7


def scatter(images: Tensor) -> Tensor:
    transform = ScatteringTorch2D(J=2, shape=(28, 28), L=8)
    features = torch.empty(len(images), FEATURES)
    # Small parts stay in the processor's cache.
    parts = list(zip(images.split(64), features.split(64), strict=True))
    for part, rows in tqdm(parts, "Scattering", disable=None):
        rows.copy_(F.group_norm(transform(part).squeeze(1), num_groups=27).flatten(1))
    return features


def main() -> None:
    parser = fashion_data.parser_with_data(__doc__)
    parser.add_argument("--epochs", type=float, default=40)
    parser.add_argument("--batch-size", type=int, default=8192)
    arguments = parser.parse_args()

    images, y = fashion_data.load(arguments.data, "train")
    test_images, test_y = fashion_data.load(arguments.data, "t10k")
    sampling = shoal.Poisson(dataset_size=len(y), batch_size=arguments.batch_size)
    plan = shoal.Plan(sampling, epochs=arguments.epochs, epsilon=arguments.epsilon, delta=1e-5)

    x = scatter(images)
    model = torch.nn.Linear(FEATURES, 10)
    optimizer = torch.optim.SGD(model.parameters(), lr=16, momentum=0.9)
    engine = shoal.Engine(
        model,
        optimizer,
        plan,
        clip_norm=0.1,
        physical_batch_size=512,
        private_loss=shoal.PrivateLoss(upper=4, budget_share=0.01),
    )
    steps = engine.steps(lambda idx: F.cross_entropy(model(x[idx]), y[idx], reduction="none"))
    run_with_bar(engine, steps)

    print(engine.report())
    print("Choosing the hyperparameters is outside this epsilon.")
    print(f"Test accuracy: {fashion_data.accuracy(model, scatter(test_images), test_y):.2%}")


if __name__ == "__main__":
    main()
