"""`make test-gpu` runs these on a GPU. SHOAL_TEST_DEVICE=cpu tries the tests themselves."""

import copy
import os

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import shoal
from hostile_examples import LAYERS, assert_keeps_the_bound
from test_demo import BIN, Demo, free_port
from transformers_in_torch import Gpt2, Llama, Vit
from wide_resnet import wide_resnet

DEVICE = os.environ.get("SHOAL_TEST_DEVICE", "cuda" if torch.cuda.is_available() else None)
pytestmark = [
    pytest.mark.skipif(DEVICE is None, reason="needs a GPU: see `make test-gpu`"),
    # Without the kernel the noise would come from the CPU, and its tests would show nothing.
    pytest.mark.filterwarnings("error:The noise kernel could not be loaded"),
]
needs_two_gpus = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="NCCL needs two GPUs")
RECORDS = 16


def plan(noise, steps=1, batch=RECORDS):
    sampling = shoal.Poisson(RECORDS, batch)
    return shoal.Plan(sampling, steps=steps, noise_multiplier=noise, delta=1e-5)


def seeded():
    return shoal.Key.insecure_from_seed(5)


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens = nn.Embedding(10, 64)
        self.layer = nn.TransformerEncoderLayer(64, 4, 128, dropout=0, batch_first=True)

    def forward(self, ids):
        return F.linear(self.layer(self.tokens(ids)).mean(1), self.tokens.weight) / 8


class Recurrent(nn.Module):
    def __init__(self, kind, dropout=0.0):
        super().__init__()
        self.layers = kind(8, 10, 2, batch_first=True, dropout=dropout)

    def forward(self, x):
        return self.layers(x)[0][:, -1]


class Task:
    def __init__(self, kind, device):
        torch.manual_seed(0)
        if kind == "mlp":
            model = nn.Sequential(nn.Linear(256, 256), nn.Tanh(), nn.Linear(256, 10))
            x = torch.randn(RECORDS, 256)
        elif kind == "cnn":
            layers = nn.Conv2d(8, 32, 3), nn.GroupNorm(4, 32), nn.Tanh(), nn.Conv2d(32, 10, 8)
            model, x = nn.Sequential(*layers, nn.Flatten()), torch.randn(RECORDS, 8, 10, 10)
        elif kind == "gru":
            model, x = Recurrent(nn.GRU), torch.randn(RECORDS, 5, 8)
        else:
            model, x = Encoder(), torch.randint(10, (RECORDS, 32))
        self.model, self.x = model.to(device), x.to(device)
        self.y = torch.randint(10, (RECORDS,)).to(device)

    def losses(self, indices):
        return F.cross_entropy(self.model(self.x[indices]), self.y[indices], reduction="none")

    def gradient(self):
        return torch.cat([p.grad.flatten() for p in self.model.parameters()]).cpu().double()

    def clipped_by_the_loop(self, bound):
        model = copy.deepcopy(self.model).cpu().double()
        inputs = self.x.cpu().double() if self.x.is_floating_point() else self.x.cpu()
        rows = []
        for x, y in zip(inputs, self.y.cpu(), strict=True):
            parts = torch.autograd.grad(
                F.cross_entropy(model(x[None]), y[None]), model.parameters()
            )
            rows.append(torch.cat([part.flatten() for part in parts]))
        return torch.stack(rows).renorm(2, 0, bound)


@pytest.fixture(params=["float32", "tf32", "bf16"])
def precision(request, monkeypatch):
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", request.param == "tf32")
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", request.param == "tf32")
    return request.param


def gradient_sum(task, precision, weights):
    def loss_fn(indices):
        with torch.autocast(DEVICE, torch.bfloat16, enabled=precision == "bf16"):
            return task.losses(indices) * weights[indices]

    engine = shoal.Engine(task.model, None, plan(0), clip_norm=0.01, clipping_method="graph")
    engine.step(loss_fn)
    return task.gradient() * RECORDS


@pytest.mark.parametrize("kind", ["mlp", "cnn", "gru", "encoder"])
def test_clipping_equals_the_loop_and_keeps_each_example_within_the_bound(kind, precision):
    task = Task(kind, DEVICE)
    expected = task.clipped_by_the_loop(0.01).sum(0)
    found = gradient_sum(task, precision, torch.ones(RECORDS, device=DEVICE))
    tolerance = {"float32": 1e-4, "tf32": 1e-2, "bf16": 5e-2}[precision]
    assert (found - expected).norm() < tolerance * expected.norm()
    for only in torch.eye(RECORDS, device=DEVICE):
        assert 0.0095 < gradient_sum(task, precision, only).norm() <= 0.01 * (1 + 1e-5)


@pytest.mark.parametrize(("layer", "tokens"), LAYERS)
def test_hostile_examples_keep_the_bound(layer, tokens, precision):
    assert_keeps_the_bound(layer, tokens, precision == "bf16", DEVICE)


HONEST = {
    "GPT-2": lambda: (Gpt2(2, 128, 300), torch.randint(300, (RECORDS, 32))),
    "Llama": lambda: (Llama(2, 256, 300), torch.randint(300, (RECORDS, 8))),
    "ViT": lambda: (Vit(2, 64, 32, 10), torch.randn(RECORDS, 3, 32, 32)),
    "WRN": lambda: (wide_resnet(), torch.randn(RECORDS, 3, 4, 4)),
    "GRU with dropout": lambda: (Recurrent(nn.GRU, 0.5), torch.randn(RECORDS, 5, 8)),
}


@pytest.mark.parametrize("name", HONEST)
def test_honest_models_stay_on_the_graph_and_traced(name, precision):
    torch.manual_seed(0)
    model, data = (part.to(DEVICE) for part in HONEST[name]())
    options = {"clipping_method": "graph", "require": "traced", "key": seeded()}
    engine = shoal.Engine(model, None, plan(1, steps=3, batch=4), clip_norm=1.0, **options)

    def losses(indices):
        with torch.autocast(DEVICE, torch.bfloat16, enabled=precision == "bf16"):
            return model(data[indices]).float().square().flatten(1).mean(1)

    while not engine.done:
        engine.step(losses)
        assert engine.clipping_method == "graph"


def test_mixing_is_refused(precision):
    task = Task("cnn", DEVICE)
    engine = shoal.Engine(task.model, None, plan(1), clip_norm=1.0)
    losses = torch.autocast(DEVICE, torch.bfloat16, enabled=precision == "bf16")(task.losses)
    with pytest.raises(shoal.PrivacyError, match="mixes examples"):
        engine.step(lambda indices: losses(indices) / len(indices))


@pytest.mark.skipif(DEVICE == "cpu", reason="the CPU never waits")
def test_each_physical_batch_and_the_noise_wait_for_the_gpu_once():
    model, x = nn.Linear(256, 256).cuda(), torch.randn(RECORDS, 256).pin_memory()
    engine = shoal.Engine(model, None, plan(1, steps=9), clip_norm=1.0, physical_batch_size=4)

    def losses(indices):
        with torch.autocast("cuda", torch.bfloat16):
            return model(x[indices].cuda(non_blocking=True)).float().square().sum(1)

    for _ in range(5):
        engine.step(losses)
    with torch.profiler.profile() as profile:
        engine.step(losses)
    waits = sum(event.name == "cudaStreamSynchronize" for event in profile.events())
    assert waits <= RECORDS // 4 + 1


def noise(size, dtype, device):
    weight = torch.zeros(size, dtype=dtype, device=device, requires_grad=True)
    engine = shoal.Engine([("weight", weight)], None, plan(2), clip_norm=8.0, key=seeded())
    engine.step(lambda indices: (weight * weight.new_zeros(len(indices), 1)).sum(1))
    return weight.grad.cpu().double()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("size", [1, 255, 1_000_003])
def test_noise_is_the_cpus_noise(size, dtype):
    found, expected = noise(size, dtype, DEVICE), noise(size, dtype, "cpu")
    # The last bit of a logarithm may tip a rare value to the next point of the grid.
    assert (found - expected).abs().max() <= 2**-16
    assert (found != expected).sum() <= size // 1000
    if size > 1000:
        assert found.std().item() == pytest.approx(1, rel=0.005)


def train(device, checkpoint=None):
    task = Task("mlp", device)
    optimizer = torch.optim.SGD(task.model.parameters(), lr=0.1, momentum=0.9)
    options = {"clip_norm": 1.0, "physical_batch_size": 3, "key": seeded(), "timeout": 120}
    engine = shoal.Engine(task.model, optimizer, plan(1, steps=5, batch=4), **options)
    while not engine.done:
        engine.step(task.losses)
    if checkpoint:
        engine.save(checkpoint)
        nn.init.zeros_(task.model[0].weight)
        engine.load(checkpoint, assume_no_lost_steps=True)
    return nn.utils.parameters_to_vector(task.model.parameters()).detach().cpu()


def test_training_and_a_checkpoint_give_the_cpus_weights(tmp_path):
    torch.testing.assert_close(train(DEVICE, tmp_path / "run"), train("cpu"), atol=1e-4, rtol=0)


@pytest.mark.skipif(DEVICE == "cpu", reason="the CPU has no streams")
def test_a_step_runs_on_the_current_stream():
    with torch.cuda.stream(torch.cuda.Stream()):
        weights = train(DEVICE)
    torch.testing.assert_close(weights, train("cpu"), atol=1e-4, rtol=0)


def train_as_rank(rank, backend, directory):
    os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    device = f"cuda:{rank % torch.cuda.device_count()}" if DEVICE == "cuda" else "cpu"
    if DEVICE == "cuda":
        torch.cuda.set_device(device)
    store = f"file://{directory}/store"
    torch.distributed.init_process_group(backend, store, world_size=2, rank=rank)
    torch.save(train(device), directory / f"{rank}.pt")


@pytest.mark.parametrize("backend", ["gloo", pytest.param("nccl", marks=needs_two_gpus)])
def test_two_ranks_reach_the_weights_of_one(backend, tmp_path):
    torch.multiprocessing.spawn(train_as_rank, (backend, tmp_path), nprocs=2)
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    assert torch.equal(first, second)
    torch.testing.assert_close(first, train("cpu"), atol=1e-4, rtol=0)


@needs_two_gpus
@pytest.mark.skipif(not (BIN / "fashion_mnist").exists(), reason="the bundle builds no demo")
def test_the_demo_connects_two_gpus_by_itself(tmp_path):
    demo = Demo(tmp_path)
    report = demo.report_of_two_ranks("", free_port(), NCCL_SOCKET_IFNAME="lo")
    assert report["steps"] == report["planned_steps"]
