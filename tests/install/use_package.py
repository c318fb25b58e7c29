"""Tries an installed package, alone or under torchrun. Takes a directory for its files."""

import os
import sys
from pathlib import Path

import shoal

plan = shoal.Plan(shoal.Poisson(2000, 200), steps=50, epsilon=3.0, delta=1e-5)
assert "torch" not in sys.modules
assert Path(shoal.__file__).is_relative_to(sys.prefix), shoal.__file__
assert Path(shoal.__file__).with_name("py.typed").exists()
assert "class Plan:" in Path(shoal.__file__).with_name("_privacy.pyi").read_text()
assert "class Mechanism:" in Path(shoal.__file__).with_name("_training.pyi").read_text()

import torch  # noqa: E402
from shoal._training import compile_noise_kernel  # noqa: E402

import shoal.opacus  # noqa: E402

if torch.version.cuda:
    assert b"add_noise_to_floats" in compile_noise_kernel(90)
if "WORLD_SIZE" in os.environ:
    torch.distributed.init_process_group("gloo")
torch.manual_seed(0)
x = torch.randn(2000, 4)
y = x.sum(1, keepdim=True)
model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Linear(8, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.5)
ledger, checkpoint = Path(sys.argv[1], "ledger.jsonl"), Path(sys.argv[1], "checkpoint")

with shoal.Engine(model, optimizer, plan, clip_norm=1.0, ledger=ledger) as engine:
    for _ in engine.steps(lambda idx: (model(x[idx]) - y[idx]).square().sum(1)):
        pass
    engine.save(checkpoint)
assert engine.clipping_method == "graph"
assert engine.world_size == int(os.environ.get("WORLD_SIZE", 1))
assert (model(x) - y).square().mean() < 0.2
assert shoal.check_replicas(model)
assert 2.9 < shoal.report_ledger(ledger).epsilon <= 3.0
print(f"trained with torch {torch.__version__} on {engine.world_size} rank(s)")
if torch.distributed.is_initialized():
    torch.distributed.destroy_process_group()
