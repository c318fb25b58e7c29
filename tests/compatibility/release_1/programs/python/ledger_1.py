# docs/ledger.md
import torch

import shoal

model = torch.nn.Linear(3, 1)
x = torch.randn(1000, 3)
plan = shoal.Plan(shoal.Poisson(1000, 50), steps=100, noise_multiplier=1.0, delta=1e-5)
with shoal.Engine(model, None, plan, clip_norm=1.0, ledger="run.jsonl") as engine:
    for _ in range(10):
        engine.step(lambda idx: model(x[idx]).square().sum(1))

report = shoal.audit_ledger("run.jsonl")
assert report.steps == 10 and report.epsilon < report.planned_epsilon and not report.findings
