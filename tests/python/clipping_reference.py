"""The clipped sum of a batch: from an engine without noise, and from a plain loop in double."""

import copy
import warnings
from dataclasses import dataclass

import torch

import shoal


def trainable(model):
    return [parameter for parameter in model.parameters() if parameter.requires_grad]


def squares(model, x):
    """A loss that suits any model with the examples in its output's first dimension."""
    return (model(x) - 0.5).square().reshape(len(x), -1).mean(1)


def loop_gradients(model, loss, data):
    """[examples, parameters], one backward pass for each row."""
    model = copy.deepcopy(model).double()
    parameters = trainable(model)
    rows = []
    for row in (data.double() if data.is_floating_point() else data).split(1):
        gradients = torch.autograd.grad(loss(model, row)[0], parameters, materialize_grads=True)
        rows.append(torch.cat([gradient.to_dense().flatten() for gradient in gradients]))
    return torch.stack(rows)


def clip_and_sum(gradients, bound):
    return (gradients * (bound / gradients.norm(dim=1, keepdim=True)).clamp(max=1)).sum(0)


def relative_error(actual, expected):
    return float((actual - expected).norm() / expected.norm())


def full_batch_engine(model, examples, *, steps=1, noise=0.0, optimizer=None, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", shoal.PrivacyWarning)
        sampling = shoal.Poisson(examples, examples)
        plan = shoal.Plan(sampling, steps=steps, noise_multiplier=noise, delta=1e-9)
        key = shoal.Key.insecure_from_seed(0)
        return shoal.Engine(model, optimizer, plan, **{"clip_norm": 1.0, "key": key, **options})


@dataclass
class Step:
    sum: torch.Tensor
    norms: torch.Tensor
    method: str
    warnings: list


def take_step(engine, model, loss, data):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = engine.step(lambda indices: loss(model, data[indices])).unprotected
    return Step(
        torch.cat([p.grad.double().flatten() for p in trainable(model)]) * len(data),
        result.norms[result.indices.argsort()],
        engine.clipping_method,
        [str(w.message) for w in caught if issubclass(w.category, shoal.PrivacyWarning)],
    )


def private_step(model, loss, data, **options):
    return take_step(full_batch_engine(model, len(data), **options), model, loss, data)


def assert_equals_loop(model, data, loss=squares, *, method="graph", tolerance=1e-4, **options):
    """Compares norms and sum at a bound that clips about half of the examples."""
    gradients = loop_gradients(model, loss, data)
    norms = gradients.norm(dim=1)
    bound = float(norms[norms > 0].median())
    step = private_step(model, loss, data, clip_norm=bound, **options)
    assert method in (None, step.method), step.warnings
    torch.testing.assert_close(step.norms, norms, rtol=tolerance, atol=tolerance * bound / 10)
    assert relative_error(step.sum, clip_and_sum(gradients, bound)) <= tolerance
    return step


class Net(torch.nn.Module):
    """A model from a function of (model, input), and the layers and parameters that it uses."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            is_bare = isinstance(part, torch.Tensor)
            setattr(self, name, torch.nn.Parameter(part) if is_bare else part)

    def forward(self, x):
        return self.function(self, x)
