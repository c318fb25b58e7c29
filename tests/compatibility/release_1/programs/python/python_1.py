# docs/python.md
import torch
import torch.nn.functional as F

import shoal

x, y = torch.randn(1000, 8), torch.randint(2, (1000,))
model = torch.nn.Linear(8, 2)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)

sampling = shoal.Poisson(dataset_size=1000, batch_size=100)
plan = shoal.Plan(sampling, epochs=2, epsilon=3.0, delta=1e-5)
engine = shoal.Engine(model, optimizer, plan, clip_norm=1.0, physical_batch_size=64)
scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, plan.steps)
while not engine.done:
    engine.step(lambda idx: F.cross_entropy(model(x[idx]), y[idx], reduction="none"))
    scheduler.step()
print(engine.report())
