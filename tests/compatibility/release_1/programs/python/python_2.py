# docs/python.md
import torch
import torch.nn.functional as F
from tqdm import tqdm

import shoal

dataset = [{"x": torch.randn(8), "y": i % 2} for i in range(200)]
model = torch.nn.Linear(8, 2)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
plan = shoal.Plan(shoal.Poisson(len(dataset), 50), epochs=2, epsilon=3.0, delta=1e-5)
engine = shoal.Engine(model, optimizer, plan, clip_norm=1.0)


def losses(batch):
    return F.cross_entropy(model(batch["x"]), batch["y"], reduction="none")


for result in tqdm(engine.steps(losses, dataset=dataset, num_workers=1)):
    print(result.step, plan.epsilon_for_progress(result.step))
