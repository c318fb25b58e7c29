# docs/checkpoints.md
import os
import signal

import torch

import shoal

model = torch.nn.Linear(3, 1)
optimizer = torch.optim.Adam(model.parameters())
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 10)
x = torch.randn(1000, 3)
plan = shoal.Plan(shoal.Poisson(1000, 50), steps=20, noise_multiplier=1.0, delta=1e-5)

with shoal.Engine(model, optimizer, plan, clip_norm=1.0, ledger="run.jsonl") as engine:
    signal.signal(signal.SIGTERM, lambda *_: engine.request_stop())
    if os.path.exists("run.safetensors"):
        scheduler.load_state_dict(engine.load("run.safetensors"))
    while not engine.done:
        step = engine.step(lambda idx: model(x[idx]).square().sum(1)).step
        scheduler.step()
        if step % 10 == 0 or engine.done:
            engine.save("run.safetensors", extra=scheduler.state_dict())
