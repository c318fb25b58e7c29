"""The runs that wrote python_*/, as a user's program would set them up again."""

import math
from collections import Counter, OrderedDict, deque
from collections.abc import Mapping
from pathlib import Path

import numpy
import torch

import shoal

RECORDS = 100
STEPS_PER_EPOCH = 20


def settings(name: str) -> tuple:
    """The sampling, the plan's options, the engine's options and the optimizer."""
    optim = torch.optim
    return {
        "poisson": (
            shoal.Poisson(RECORDS, 5),
            {},
            {"clipping": "adaptive"},
            lambda weights: optim.Adam(weights, 0.01),
        ),
        "truncated_poisson": (
            shoal.TruncatedPoisson(RECORDS, 5, 12),
            {"noise_schedule": [1.5, 1.0]},
            {"clipping": "per_layer", "clip_norm": {"layer.weight": 1.0, "layer.bias": 0.5}},
            lambda weights: optim.SGD(weights, 0.01, momentum=0.9),
        ),
        "fixed_size": (
            shoal.FixedSize(RECORDS, 5),
            {"unit": "user"},
            {"clipping": "automatic"},
            lambda weights: optim.RMSprop(weights, 0.01, momentum=0.5, centered=True),
        ),
        "shuffle": (
            shoal.Shuffle(RECORDS + 3, 5, drop_last=True),
            {},
            {"clipping": "adaptive"},
            lambda weights: optim.AdamW(weights, 0.01, amsgrad=True),
        ),
        "balls_in_bins": (
            shoal.BallsInBins(RECORDS, 5),
            {},
            {},
            lambda weights: optim.Adagrad(weights, 0.01),
        ),
        "no_optimizer": (
            shoal.Poisson(RECORDS, 5),
            {},
            {"key": shoal.Key.insecure_from_seed(1)},
            lambda weights: None,
        ),
    }[name]


class Network(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layer = torch.nn.Linear(3, 2)
        self.gain = torch.nn.Parameter(torch.ones(2), requires_grad=False)
        self.register_buffer("offset", torch.zeros(2))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.layer(x) * self.gain + self.offset


class Run:
    """What one process holds: a fresh model, optimizer and engine."""

    def __init__(self, name: str, ledger: Path) -> None:
        sampling, plan_options, options, make_optimizer = settings(name)
        self.x = torch.arange(sampling.dataset_size * 3.0).sin().view(-1, 3)
        self.model = Network()
        self.optimizer = make_optimizer(self.model.layer.parameters())
        plan = shoal.Plan(sampling, steps=100, noise_multiplier=2.0, delta=1e-5, **plan_options)
        options = {"clip_norm": 1.0, "ledger": ledger, **options}
        self.engine = shoal.Engine(self.model, self.optimizer, plan, **options)

    def losses(self, indices: torch.Tensor) -> torch.Tensor:
        return (self.model(self.x[indices]) - 1).square().sum(1)

    def take(self, steps: int) -> list[list[int]]:
        """Returns each step's records."""
        results = [self.engine.step(self.losses) for _ in range(steps)]
        return [sorted(result.unprotected.indices.tolist()) for result in results]

    def state(self) -> dict:
        state = {
            "weights": {k: v.flatten().tolist() for k, v in self.model.state_dict().items()},
            "clip_norm": self.engine.clip_norm,
        }
        if self.optimizer is not None:
            saved = self.optimizer.state_dict()
            state["learning_rate"] = saved["param_groups"][0]["lr"]
            state["optimizer"] = {
                f"{position}.{field}": tensor.flatten().tolist()
                for position, fields in saved["state"].items()
                for field, tensor in fields.items()
            }
        return state


def every_kind_of_extra() -> dict:
    return {
        "json": [None, True, 7, 0.25, "naïve"],
        "numbers": [2**70, math.inf, 1 + 2j],
        "tensors": [torch.tensor([[1, 2]]), torch.tensor(0.5, dtype=torch.bfloat16)],
        "numpy": [numpy.array([1.5, 2.5]), numpy.int32(3)],
        "texts": [b"\x00\xff", Path("a/b"), torch.device("cpu"), torch.float16],
        "sequences": [(1, 2), torch.Size([2, 3]), {1}, frozenset([2]), deque([3], maxlen=4)],
        "mappings": [Counter("aab"), OrderedDict(b=1, a=2), {1: "one", "$tuple": 2}],
    }


def described(value: object) -> object:
    """A value with its types, in JSON, by other means than a checkpoint's."""
    kind = type(value).__name__
    if isinstance(value, torch.Tensor | numpy.ndarray | numpy.generic):
        return [kind, str(value.dtype), value.tolist()]
    if isinstance(value, Mapping):
        return [kind, [[described(key), described(item)] for key, item in value.items()]]
    if isinstance(value, list | tuple | set | frozenset | deque):
        return [kind, [described(item) for item in value], getattr(value, "maxlen", None)]
    return f"{'Path' if isinstance(value, Path) else kind} {value}"
