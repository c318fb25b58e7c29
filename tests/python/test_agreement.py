"""The Python engine against the C++ one, and against Opacus."""

import copy
import os
import subprocess
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import nn

import fashion_data
import shoal


def test_a_seeded_run_gives_the_weights_that_it_gives_in_cxx(tmp_path):
    """Repeats tests/engine/seeded_run_test.cpp."""
    program = Path(shoal.__file__).parents[2] / "bin" / "test_engine"
    environment = {**os.environ, "SHOAL_TEST_OUTPUT": str(tmp_path / "checkpoint")}
    subprocess.run([program, "[seeded_run]"], env=environment, check=True)

    torch.manual_seed(3)
    x, y = torch.randn(64, 6), torch.randint(3, (64,))
    model = nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 3))
    for parameter in model.parameters():
        parameter.data.copy_(torch.linspace(-1, 1, parameter.numel()).view_as(parameter))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5, momentum=0.5)
    plan = shoal.Plan(shoal.Poisson(64, 16), steps=10, epsilon=3.0, delta=1e-5)
    key = shoal.Key.insecure_from_seed(11)
    engine = shoal.Engine(model, optimizer, plan, clip_norm=1, physical_batch_size=5, key=key)
    while not engine.done:
        engine.step(lambda idx: F.cross_entropy(model(x[idx]), y[idx], reduction="none"))

    from_cxx = load_file(tmp_path / "checkpoint")
    for name, parameter in model.named_parameters():
        assert torch.equal(parameter, from_cxx[name]), name


@pytest.mark.filterwarnings("ignore:Full backward hook")
def test_without_noise_the_update_is_that_of_opacus():
    from opacus import GradSampleModule
    from opacus.optimizers import DPOptimizer

    torch.manual_seed(0)
    x, y = torch.rand(64, 1, 28, 28), torch.randint(10, (64,))
    ours = fashion_data.tanh_cnn()
    theirs = GradSampleModule(copy.deepcopy(ours))
    start = nn.utils.parameters_to_vector(ours.parameters()).detach()

    def sgd(model):
        return torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)

    # This bound clips some examples and not others.
    first = torch.autograd.grad(F.cross_entropy(ours(x[:1]), y[:1]), list(ours.parameters()))
    bound, clipped = nn.utils.get_total_norm(first).item(), set()
    optimizer = DPOptimizer(
        sgd(theirs), noise_multiplier=0, max_grad_norm=bound, expected_batch_size=16
    )
    plan = shoal.Plan(shoal.Poisson(64, 16), steps=5, noise_multiplier=0, delta=1e-5)
    key = shoal.Key.insecure_from_seed(0)
    engine = shoal.Engine(ours, sgd(ours), plan, clip_norm=bound, physical_batch_size=6, key=key)
    for result in engine.steps(lambda idx: F.cross_entropy(ours(x[idx]), y[idx], reduction="none")):
        batch = result.unprotected.indices
        clipped.update((result.unprotected.norms > bound).tolist())
        optimizer.zero_grad()
        F.cross_entropy(theirs(x[batch]), y[batch]).backward()
        optimizer.step()

    ours, theirs = (nn.utils.parameters_to_vector(m.parameters()) - start for m in (ours, theirs))
    assert (ours - theirs).norm() < 1e-4 * theirs.norm()
    assert clipped == {True, False}
