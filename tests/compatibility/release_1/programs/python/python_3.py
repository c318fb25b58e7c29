# docs/python.md
import os
import signal

import torch

import shoal

x = torch.randn(200, 8)
model = torch.nn.Linear(8, 1)
optimizer = torch.optim.Adam(model.parameters())
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, step_size=4)
plan = shoal.Plan(shoal.Poisson(200, 50), steps=8, epsilon=3.0, delta=1e-5)

with shoal.Engine(model, optimizer, plan, clip_norm=1.0, ledger="run.jsonl") as engine:
    if os.path.exists("run.safetensors"):
        scheduler.load_state_dict(engine.load("run.safetensors")["scheduler"])
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: engine.request_stop())
    for result in engine.steps(lambda idx: model(x[idx]).square().sum(1)):
        scheduler.step()
        if result.step % 4 == 0 or engine.done:
            engine.save("run.safetensors", extra={"scheduler": scheduler.state_dict()})
print(shoal.report_ledger("run.jsonl").epsilon)
