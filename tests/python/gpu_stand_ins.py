"""What a GPU does otherwise than the CPU: its rounding, and the operators that only it has."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten
# By operator, the places of the operands that it rounds.
ROUNDED = {
    aten.mm: (0, 1),
    aten.bmm: (0, 1),
    aten.addmm: (1, 2),
    aten.addmm_: (1, 2),
    aten.baddbmm: (1, 2),
    aten.convolution: (0, 1),
    aten.convolution_backward: (0, 1, 2),
}
NOT_REPEATING = {
    aten._scaled_dot_product_flash_attention_for_cpu_backward,
    aten.convolution_backward,
}


def to_tf32(tensor):
    if tensor.dtype != torch.float32 or tensor.is_sparse:
        return tensor
    rounded = (tensor.view(torch.int32) + (1 << 12) & -(1 << 13)).view(torch.float32)
    return torch.where(tensor.isfinite(), rounded, tensor)


class GpuRounding(TorchDispatchMode):
    """Products round to TF32, whatever torch's settings say, and some gradients do not repeat."""

    def __init__(self):
        super().__init__()
        self.generator = torch.Generator().manual_seed(0)

    def jittered(self, gradient):
        if gradient is None:
            return None
        jitter = 1e-7 * torch.randn(gradient.shape, generator=self.generator, dtype=torch.float64)
        if gradient.itemsize == 2:
            # A GPU jitters before it rounds, which tips a few values to their neighbours.
            chance = torch.rand(gradient.shape, generator=self.generator)
            jitter = (chance < 1e-7 * 2**8) * 2**-7
        return (gradient * (1 + jitter)).to(gradient.dtype)

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        places = ROUNDED.get(operator.overloadpacket, ())
        arguments = [to_tf32(value) if i in places else value for i, value in enumerate(arguments)]
        result = operator(*arguments, **(options or {}))
        if operator.overloadpacket in NOT_REPEATING:
            return tuple(map(self.jittered, result))
        return result


def on_own_thread(function):
    """There, neither autograd's guards nor shoal's checks are in force, as inside a real kernel."""

    def run(*arguments, **options):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(function, *arguments, **options).result()

    return run


def gradients(function, inputs, of_outputs):
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    pairs = zip(function(*leaves), of_outputs, strict=False)
    total = sum((output * gradient).sum() for output, gradient in pairs if gradient is not None)
    return torch.autograd.grad(total, leaves, materialize_grads=True)


def biased(gates, bias):
    return gates if bias is None else gates + bias


def lstm_step(gates, cx):
    enter, keep, new, show = gates.chunk(4, 1)
    cy = keep.sigmoid() * cx + enter.sigmoid() * new.tanh()
    return show.sigmoid() * cy.tanh(), cy


def lstm_cell(input_gates, hidden_gates, cx, input_bias=None, hidden_bias=None):
    gates = biased(input_gates, input_bias) + biased(hidden_gates, hidden_bias)
    return tuple(tensor.detach() for tensor in (*lstm_step(gates, cx), gates))


def lstm_cell_backward(of_hy, of_cy, cx, cy, gates, has_bias):
    of_gates, of_cx = gradients(lstm_step, [gates, cx], [of_hy, of_cy])
    return of_gates, of_cx, of_gates.sum(0)


def gru_step(input_gates, hidden_gates, hx):
    reset, keep, _ = (input_gates + hidden_gates).sigmoid().chunk(3, 1)
    new = (input_gates.chunk(3, 1)[2] + reset * hidden_gates.chunk(3, 1)[2]).tanh()
    return [torch.lerp(new, hx, keep)]


def gru_cell(input_gates, hidden_gates, hx, input_bias=None, hidden_bias=None):
    inputs = biased(input_gates, input_bias), biased(hidden_gates, hidden_bias), hx
    return gru_step(*inputs)[0].detach(), torch.cat(inputs, 1).detach()


def gru_cell_backward(of_hy, saved, has_bias):
    found = gradients(gru_step, saved.split(3 * of_hy.shape[1], 1), [of_hy])
    return *found, found[0].sum(0), found[1].sum(0)


def sample_grid(image, grid):
    return [F.grid_sample(image, grid, align_corners=True)]


def ctc_loss(log_probabilities, targets, input_lengths, target_lengths, blank, *_):
    def run(values):
        return [F.ctc_loss(values, targets, input_lengths, target_lengths, blank, "none")]

    return run(log_probabilities.detach())[0], gradients(run, [log_probabilities], [1])[0]


def attend(q, k, v):
    return [(q @ k.mT).softmax(-1) @ v]


def attention(q, k, v, dropout):
    """The output, its log-sum-exp, and a generator's state."""
    output = F.dropout(attend(q, k, v)[0], dropout).detach()
    return output, (q @ k.mT).logsumexp(-1).detach(), torch.tensor(0), torch.tensor(0)


def flash_attention(q, k, v, dropout=0.0, *_, **options):
    output, sums, seed, offset = attention(q, k, v, dropout)
    nothing = [q.new_empty(0) for _ in range(3)]
    return output, sums, *nothing[:2], q.shape[2], k.shape[2], seed, offset, nothing[2]


def attention_backward(gradient, q, k, v, *_, **options):
    return gradients(attend, [q, k, v], [gradient])


def rms_norm(x, shape, weight, eps):
    inverse = (x.square().mean(-1, keepdim=True) + eps).rsqrt()
    return (x * inverse * weight).detach(), inverse.detach()


def rms_norm_backward(gradient, x, shape, inverse, weight, wanted):
    normed, scaled = x * inverse, gradient * weight
    of_x = inverse * (scaled - normed * (scaled * normed).mean(-1, keepdim=True))
    return of_x.detach(), (gradient * normed).flatten(0, -2).sum(0).detach()


KERNELS = {
    "_thnn_fused_lstm_cell": lstm_cell,
    "_thnn_fused_lstm_cell_backward_impl": lstm_cell_backward,
    "_thnn_fused_gru_cell": gru_cell,
    "_thnn_fused_gru_cell_backward": gru_cell_backward,
    "cudnn_grid_sampler": lambda image, grid: sample_grid(image, grid)[0].detach(),
    "cudnn_grid_sampler_backward": lambda image, grid, gradient: gradients(
        sample_grid, [image, grid], [gradient]
    ),
    "_cudnn_ctc_loss": ctc_loss,
    "_cudnn_ctc_loss.Tensor": ctc_loss,
    "_scaled_dot_product_flash_attention": flash_attention,
    "_scaled_dot_product_flash_attention_backward": attention_backward,
    "_scaled_dot_product_cudnn_attention": lambda q, k, v, bias, sums, *rest: flash_attention(
        q, k, v, *rest
    ),
    "_scaled_dot_product_cudnn_attention_backward": attention_backward,
    "_scaled_dot_product_efficient_attention": lambda q, k, v, bias, sums, dropout=0.0: attention(
        q, k, v, dropout
    ),
    "_scaled_dot_product_efficient_attention_backward": lambda *saved: (
        *attention_backward(*saved),
        None,
    ),
    "_fused_rms_norm": rms_norm,
    "_fused_rms_norm_backward": rms_norm_backward,
}


@contextmanager
def cuda_operators():
    """Gives the operators of KERNELS a kernel for the CPU, under their real autograd nodes."""
    library = torch.library.Library("aten", "IMPL")
    try:
        for name, kernel in KERNELS.items():
            library.impl(name, on_own_thread(kernel), "CPU")
        yield
    finally:
        library._destroy()
