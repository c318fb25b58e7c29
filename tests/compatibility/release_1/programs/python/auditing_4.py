# docs/auditing.md
import torch

import shoal

model, x = torch.nn.Linear(3, 1), torch.randn(1000, 3)
plan = shoal.Plan(shoal.Poisson(1000, 200), steps=10, epsilon=2.0, delta=1e-6)
canaries = shoal.Canaries(1000, count=500)
parameters = {**dict(model.named_parameters()), "canaries": canaries.parameter}
engine = shoal.Engine(parameters, torch.optim.SGD(model.parameters(), 0.1), plan, clip_norm=1.0)
while not engine.done:
    engine.step(lambda idx: canaries.losses(idx, model(x[idx]).square().sum(1)))
    canaries.observe()
print(canaries.audit(engine.report()))
