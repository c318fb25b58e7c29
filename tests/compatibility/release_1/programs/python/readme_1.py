# README.md
import torch
import torch.nn.functional as F

import shoal

x = torch.randn(10_000, 20)
y = (x[:, 0] > 0).long()
model = torch.nn.Sequential(torch.nn.Linear(20, 32), torch.nn.Tanh(), torch.nn.Linear(32, 2))
optimizer = torch.optim.SGD(model.parameters(), lr=1.0)

sampling = shoal.Poisson(dataset_size=10_000, batch_size=500)
plan = shoal.Plan(sampling, epochs=2, epsilon=3.0, delta=1e-5)
engine = shoal.Engine(model, optimizer, plan, clip_norm=1.0, physical_batch_size=256)
while not engine.done:
    engine.step(lambda idx: F.cross_entropy(model(x[idx]), y[idx], reduction="none"))
print(engine.report())
