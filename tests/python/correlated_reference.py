"""Correlated noise in dense matrices, and runs whose noise and batches can be watched."""

import math

import numpy as np
import torch
from scipy import optimize, special, stats

import shoal

WIDTH = 20_000


def filter_matrix(noise, steps, starts=()):
    """The inverse of C. The filter starts afresh at each of `starts`."""
    # The series of (1 - x)^strength.
    lags = np.subtract.outer(np.arange(steps), np.arange(steps))
    weights = special.binom(noise.strength, np.maximum(lags, 0)) * (-1.0) ** lags
    part = np.searchsorted(starts, np.arange(steps), side="right")
    return weights * ((lags >= 0) & (lags < noise.bands) & np.equal.outer(part, part))


def strategy(noise, steps, starts=()):
    return np.linalg.inv(filter_matrix(noise, steps, starts))


def shift(noise, steps, uses):
    return np.linalg.norm(strategy(noise, steps)[:, list(uses)].sum(1))


def folded_norm(noise, periods=100):
    """Of C's endless column, after adding up the entries that lie whole periods apart."""
    column = strategy(noise, periods * noise.period)[:, 0]
    return np.linalg.norm(column.reshape(periods, -1).sum(0))


def gaussian_epsilon(mu, delta):
    def excess(epsilon):
        above = math.exp(epsilon + stats.norm.logcdf(-epsilon / mu - mu / 2))
        return stats.norm.cdf(mu / 2 - epsilon / mu) - above - delta

    return optimize.brentq(excess, 0, 1e4)


def is_white(noise, whitener):
    """Whether whitener @ noise has independent standard normal entries. Rows are steps."""
    white = whitener @ np.asarray(noise, dtype=float)
    steps, width = white.shape
    covariance = white @ white.T / width
    return bool(
        np.abs(covariance - np.eye(steps)).max() < 5.5 * math.sqrt(2 / width)
        and abs(np.mean(white**2) - 1) < 5.5 * math.sqrt(2 / white.size)
        and abs(np.mean(white**4) - 3) < 5.5 * math.sqrt(96 / white.size)
        and abs(np.mean(white[:, : width // 2] * white[:, width // 2 :])) < 8 / white.size**0.5
    )


def keeps_period(batches, period):
    """`batches` maps each step to its records."""
    places = {(record, step % period) for step, batch in batches.items() for record in batch}
    return len(places) == len({record for record, _ in places})


class Watched:
    """An engine whose gradients are all zero, so that it releases its noise alone."""

    def __init__(self, plan, **options):
        self.model = torch.nn.Sequential(*(torch.nn.Linear(WIDTH // 2, 1, False) for _ in range(2)))
        self.engine = shoal.Engine(self.model, None, plan, **{"clip_norm": 0.5, **options})
        self.zeros = torch.zeros(WIDTH // 2).expand(plan.sampling.dataset_size, -1)
        self.noise, self.batches, self.clip_norms, self.losses = [], {}, [], []

    def loss(self, indices):
        return sum(layer(self.zeros[indices]) for layer in self.model)[:, 0]

    def run(self, steps=math.inf):
        """Keeps each step's noise, in units of that step's clip norm times the multiplier."""
        engine, plan = self.engine, self.engine.plan
        while not engine.done and steps > 0:
            step, steps = engine.steps_taken, steps - 1
            self.clip_norms.append(engine.clip_norm)
            result = engine.step(self.loss)
            self.batches[step] = result.unprotected.indices.tolist()
            self.losses.append(result.loss)
            mean = torch.cat([weight.grad.flatten() for weight in self.model.parameters()])
            unit = plan.noise_multiplier * self.clip_norms[-1] / plan.sampling.batch_size
            self.noise.append(mean.numpy() / unit)
        return self
