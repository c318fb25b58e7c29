# docs/federated.md
import torch

import shoal

model = torch.nn.Linear(3, 1)
x, y = torch.randn(200, 5, 3), torch.randn(200, 5, 1)  # 200 clients with 5 records each
plan = shoal.Plan(shoal.Poisson(200, 10), steps=5, epsilon=4.0, delta=1e-5, unit="client")
engine = shoal.FederatedEngine(
    model, plan, algorithm="scaffold", clip_norm=0.5, local_learning_rate=0.1, local_steps=3
)
while not engine.done:
    engine.step(lambda client, local_step: (model(x[client]) - y[client]).square().mean())
print(engine.report())
