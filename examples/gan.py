"""Trains a GAN on made-up points, with a private discriminator.

Only the discriminator sees the data, so only it is the engine's model. The generator learns from
the discriminator alone, which costs no privacy, and it may use BatchNorm.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import shoal

LATENT_SIZE = 4
GENERATOR_BATCH_SIZE = 64


def make_generator(features: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(LATENT_SIZE, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, features)
    )


def make_discriminator(features: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(features, 32), nn.LeakyReLU(0.2), nn.Linear(32, 1), nn.Flatten(0)
    )


def generate(generator: nn.Module, count: int) -> Tensor:
    samples: Tensor = generator(torch.randn(count, LATENT_SIZE))
    return samples


def train(
    data: Tensor, plan: shoal.Plan, key: shoal.Key | None = None
) -> tuple[nn.Module, shoal.Report]:
    generator, discriminator = make_generator(data.shape[1]), make_discriminator(data.shape[1])
    generator_optimizer = torch.optim.Adam(generator.parameters(), lr=1e-3, betas=(0.5, 0.999))
    optimizer = torch.optim.Adam(discriminator.parameters(), lr=1e-2, betas=(0.5, 0.999))

    def discriminator_losses(indices: Tensor) -> Tensor:
        # Each record is paired with one fake, and the two are clipped together.
        with torch.no_grad():
            fakes = generate(generator, len(indices))
        return F.softplus(-discriminator(data[indices])) + F.softplus(discriminator(fakes))

    def train_generator() -> None:
        # The size is fixed, since that of the engine's batch is secret.
        fakes = generate(generator.train(), GENERATOR_BATCH_SIZE)
        generator_optimizer.zero_grad()
        F.softplus(-discriminator(fakes)).mean().backward(inputs=list(generator.parameters()))
        generator_optimizer.step()

    with shoal.Engine(discriminator, optimizer, plan, clip_norm=1.0, key=key) as engine:
        while not engine.done:
            # In training mode, BatchNorm would tie the fakes to each other, and would keep
            # statistics that depend on the secret size of the batch.
            generator.eval()
            engine.step(discriminator_losses)
            train_generator()
    return generator.eval(), engine.report()


def main() -> None:
    data = torch.tensor([2.0, -1.0]) + 0.5 * torch.randn(10_000, 2)
    plan = shoal.Plan(shoal.Poisson(len(data), 128), steps=600, epsilon=3.0, delta=1e-5)
    generator, report = train(data, plan)
    print(report)
    with torch.no_grad():
        spread, mean = torch.std_mean(generate(generator, 10_000), dim=0)
    print(
        f"Samples have the mean {mean.numpy().round(2)} and the spread {spread.numpy().round(2)}."
    )


if __name__ == "__main__":
    main()
