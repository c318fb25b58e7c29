"""A small classifier and its data, the same in every process."""

import torch
import torch.nn.functional as F
from torch import nn

import shoal

SIZE = 40


def plan(sampling=None, **options):
    defaults = {"steps": 6, "noise_multiplier": 1.0, "delta": 1e-5}
    return shoal.Plan(sampling or shoal.FixedSize(SIZE, 10), **{**defaults, **options})


def seeded():
    return shoal.Key.insecure_from_seed(7)


class Toy:
    def __init__(self, optimizer=lambda parameters: torch.optim.SGD(parameters, lr=0.5)):
        torch.manual_seed(0)
        self.x = torch.randn(SIZE, 5)
        self.y = (self.x[:, 0] > 0).long()
        self.model = nn.Sequential(nn.Linear(5, 7), nn.Tanh(), nn.Linear(7, 2))
        self.optimizer = optimizer(self.model.parameters())
        self.dataset = torch.utils.data.TensorDataset(self.x, self.y)

    def engine(self, run=None, **options):
        options = {"clip_norm": 0.5, "physical_batch_size": 4, "key": seeded(), **options}
        return shoal.Engine(self.model, self.optimizer, run or plan(), **options)

    def batch_loss(self, batch):
        return F.cross_entropy(self.model(batch[0]), batch[1], reduction="none")

    def loss(self, indices):
        return self.batch_loss((self.x[indices], self.y[indices]))

    def weights(self):
        return nn.utils.parameters_to_vector(self.model.parameters()).detach().clone()

    def trained(self, run=None, **options):
        engine = self.engine(run, **options)
        while not engine.done:
            engine.step(self.loss)
        return self.weights()
