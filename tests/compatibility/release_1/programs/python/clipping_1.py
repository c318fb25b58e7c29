# docs/clipping.md
import torch

import shoal


class Gain(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, gain):  # x is [examples, width]
        ctx.save_for_backward(x, gain)
        return x * gain

    @staticmethod
    def backward(ctx, gradient):
        x, gain = ctx.saved_tensors
        return gradient * gain, (gradient * x).sum(0)


shoal.register_rule(
    "GainBackward",
    input_dims=lambda ctx, dim: [0, None] if dim == 0 else None,
    row_gradients=lambda ctx, input, gradient, dim: gradient * ctx.saved_tensors[0],
)

x, gain = torch.randn(100, 3), torch.ones(3, requires_grad=True)
plan = shoal.Plan(shoal.Poisson(100, 20), steps=1, noise_multiplier=1.0, delta=1e-5)
engine = shoal.Engine([("gain", gain)], None, plan, clip_norm=1.0)
engine.step(lambda idx: Gain.apply(x[idx], gain).square().sum(1))
assert engine.clipping_method == "graph"
