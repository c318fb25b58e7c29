"""A step of JAX Privacy, for a torch model that is a plain stack of simple layers."""

from functools import partial

import torch
from torch import nn


def layer_in_jax(layer, weights, x):
    """For images with their channels last, which XLA prefers."""
    import jax

    match layer:
        case nn.Linear():
            return x @ weights[0].T + weights[1]
        case nn.Conv2d(stride=stride, padding=padding):
            sides, layouts = [(side, side) for side in padding], ("NHWC", "OIHW", "NHWC")
            found = jax.lax.conv_general_dilated(x, weights[0], stride, sides, None, None, layouts)
            return found + weights[1]
        case nn.MaxPool2d(kernel_size=size, stride=step):
            window = (1, size, size, 1), (1, step, step, 1)
            return jax.lax.reduce_window(x, -jax.numpy.inf, jax.lax.max, *window, "VALID")
        case nn.Flatten():
            return x.transpose(0, 3, 1, 2).reshape(len(x), -1)
        case nn.ReLU():
            return jax.nn.relu(x)
        case nn.Tanh():
            return jax.numpy.tanh(x)
    raise NotImplementedError(type(layer).__name__)


def with_jax_privacy(clip_norm, work, noise):
    # Only here, since JAX's threads do not survive a fork.
    import jax
    import jax_privacy
    import optax

    if work.call or not isinstance(work.model, nn.Sequential):
        raise NotImplementedError(type(work.model).__name__)
    layers = list(work.model)
    weights = [
        [jax.numpy.array(p.detach().numpy()) for p in layer.parameters()] for layer in layers
    ]
    batch = (
        jax.numpy.array(work.inputs.movedim(1, -1).numpy()),
        jax.numpy.array(work.labels.numpy()),
    )

    def loss(weights, x, labels):
        for layer, own in zip(layers, weights, strict=True):
            x = layer_in_jax(layer, own, x)
        return optax.softmax_cross_entropy_with_integer_labels(x, labels).mean()

    clipped_sum = jax_privacy.clipped_grad(loss, l2_clip_norm=clip_norm, batch_argnums=(1, 2))
    privatizer = jax_privacy.noise_addition.gaussian_privatizer(
        stddev=noise * clip_norm, prng_key=jax.random.key(0)
    )
    state = privatizer.init(weights)

    @jax.jit
    def update(weights, state, x, labels):
        sums, state = privatizer.update(clipped_sum(weights, x, labels), state)
        means = jax.tree.map(partial(jax.numpy.multiply, 1 / len(x)), sums)
        return jax.tree.map(lambda weight, mean: weight - 1e-4 * mean, weights, means), state, means

    def step():
        nonlocal weights, state
        weights, state, means = jax.block_until_ready(update(weights, state, *batch))
        # For the comparison of the sums.
        if noise == 0:
            for parameter, mean in zip(
                work.model.parameters(), jax.tree.leaves(means), strict=True
            ):
                parameter.grad = torch.from_dlpack(mean)

    return step
