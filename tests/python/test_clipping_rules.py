"""Each rule against the loop. Sizes coincide on purpose: batch, time and width are often all 4."""

import re

import pytest
import torch
import torch.nn.functional as F
from torch import arange, nn, randn
from torch.nn.utils import parametrizations
from torch.utils.checkpoint import checkpoint

from clipping_reference import Net, assert_equals_loop

B = 4


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def lin(inputs=4, outputs=4, **options):
    return nn.Linear(inputs, outputs, **options)


def tokens(vocabulary, length=4):
    return torch.randint(vocabulary, (B, length))


def uneven(layer):
    """Norm layers start with a scale of 1 and a shift of 0, which would hide mistakes."""
    for tensor in [*layer.parameters(), *layer.buffers()]:
        if tensor.is_floating_point():
            tensor.data.uniform_(0.5, 1.5)
    return layer


def after_conv(layer):
    return nn.Sequential(nn.Conv2d(2, 4, 2), uneven(layer), nn.Tanh()), randn(B, 2, 5, 5)


def on_sequences(function, width=4, **parts):
    return Net(function, **parts), randn(B, 4, width)


def tied(vocabulary, width):
    def forward(m, ids):
        return F.linear(m.embedding(ids).tanh(), m.embedding.weight)

    embedding = nn.Embedding(vocabulary, width, padding_idx=0)
    return Net(forward, embedding=embedding), tokens(5)


def residual_in_place(m, x):
    out = m.b(m.a(x).relu_())
    out += x
    return out.relu_()


def time_major_attention(m, x):
    x = x.transpose(0, 1)
    return m.attention(x, x, x)[0].transpose(0, 1)


def packed_slices(m, x):
    first, second = m.w.chunk(2)
    return F.linear(F.linear(x, first).tanh(), second)


def write_into_views(m, x):
    h = m.a(x)
    h[:, 0] += m.v
    h[..., 2:].mul_(2).tanh_()
    out = torch.zeros_like(h)
    out[:, 1:] = h[:, :-1]
    out[:, 0] = m.v
    return out + h


def stacked_views(m, x):
    return m.a(torch.cat([x, x.flip(-1), -x])).tanh().unflatten(0, (3, -1)).mean(0)


def interleaved_views(m, x):
    h = m.a(torch.stack([x, x.flip(-1)], 1).flatten(0, 1)).tanh()
    return h[0::2] * h[1::2]


def position_bias(m, x):
    places = arange(x.shape[1])
    bias = m.table((places[:, None] - places).abs()).permute(2, 0, 1)[None]
    h = m.a(x)[:, None]
    return ((h @ h.mT + bias).softmax(-1) @ h @ h.mT + bias).flatten(1)


# fmt: off
CASES = {
    "linear, few weights": lambda: (lin(), randn(B, 4)),
    "linear, one token": lambda: (nn.Sequential(lin(40, 30), nn.Tanh(), lin(30, 20)), randn(B, 40)),
    "linear, Gram": lambda: (nn.Sequential(lin(40, 30), nn.Tanh(), lin(30, 50)), randn(B, 4, 40)),
    "linear, no bias": lambda: (lin(40, 30, bias=False), randn(B, 2, 2, 40)),
    "weight as inputs x outputs": lambda: on_sequences(lambda m, x: x @ m.w, 40, w=randn(40, 30)),
    "weight on the left": lambda: (Net(lambda m, x: (m.w @ x.T).T, w=randn(30, 40)), randn(B, 40)),
    "weight on the left, batched": lambda: on_sequences(lambda m, x: m.w @ x, w=randn(4, 4)),
    "weight vector": lambda: on_sequences(lambda m, x: x @ m.w, w=randn(4)),
    "scaled addmm": lambda: (Net(lambda m, x: torch.addmm(m.b, x, m.w, beta=2, alpha=3), w=randn(4, 4), b=randn(4)), randn(B, 4)),
    "einsum": lambda: on_sequences(lambda m, x: torch.einsum("bti,io->bto", x, m.w), 40, w=randn(40, 30)),
    "einsum by head": lambda: on_sequences(lambda m, x: torch.einsum("bhi,hio->bho", x, m.w), w=randn(4, 4, 4)),
    "packed weight": lambda: on_sequences(packed_slices, 30, w=randn(60, 30) / 5),
    "columns of a weight": lambda: on_sequences(lambda m, x: (x @ m.w[:, :30]).tanh() @ m.w[:, 20:], 30, w=randn(30, 60) / 5),
    "one of stacked weights": lambda: on_sequences(lambda m, x: (x @ m.w[0]).tanh() @ m.w[-1], 30, w=randn(3, 30, 30) / 5),
    "one layer twice": lambda: on_sequences(lambda m, x: m.a(m.a(x).tanh()), 40, a=lin(40, 40)),
    "a weight and its transpose": lambda: on_sequences(lambda m, x: m.a(x).tanh() @ m.a.weight, 50, a=lin(50, 40)),
    "time-major attention": lambda: on_sequences(time_major_attention, attention=nn.MultiheadAttention(4, 2)),
    "conv1d": lambda: (nn.Conv1d(4, 4, 3, stride=2, padding=1), randn(B, 4, 9)),
    "conv2d": lambda: (nn.Conv2d(2, 3, (3, 2), stride=(2, 1), padding=(1, 2), dilation=(1, 2)), randn(B, 2, 8, 7)),
    "conv2d, small products": lambda: (nn.Conv2d(3, 7, 3, stride=2), randn(B, 3, 9, 8)),
    "conv2d, small products, one place": lambda: (nn.Conv2d(20, 1, 1), randn(B, 20, 1, 1)),
    "conv2d, same and reflected": lambda: (nn.Sequential(nn.Conv2d(2, 3, 3, padding="same"), nn.Conv2d(3, 3, 3, padding=1, padding_mode="reflect")), randn(B, 2, 5, 5)),
    "conv2d, circular": lambda: (nn.Sequential(nn.Conv2d(2, 3, 1), nn.Conv2d(3, 3, 3, padding=1, padding_mode="circular")), randn(B, 2, 5, 5)),
    "conv2d, grouped": lambda: (nn.Conv2d(4, 6, 3, groups=2), randn(B, 4, 6, 6)),
    "conv2d, depthwise": lambda: (nn.Conv2d(4, 4, 3, groups=4, padding=1), randn(B, 4, 4, 4)),
    "conv2d, pointwise": lambda: (nn.Conv2d(4, 4, 1), randn(B, 4, 4, 4)),
    "conv2d, channels last": lambda: (nn.Conv2d(4, 4, 3).to(memory_format=torch.channels_last), randn(B, 4, 6, 6).to(memory_format=torch.channels_last)),
    "conv2d, Gram": lambda: (nn.Conv2d(32, 48, 3, padding=1), randn(B, 32, 3, 4)),
    "conv2d, Gram of pixels": lambda: (nn.Conv2d(96, 128, (3, 2), padding=(1, 0), dilation=(1, 2)), randn(B, 96, 7, 9)),
    "conv1d, Gram of pixels, strided": lambda: (nn.Conv1d(96, 64, 9, stride=2, padding=3), randn(B, 96, 40)),
    "conv2d, Gram, strided": lambda: (nn.Conv2d(32, 48, 3, stride=2, padding=2, dilation=2), randn(B, 32, 6, 5)),
    "conv2d, Gram, several images": lambda: (Net(lambda m, x: m.a(x.flatten(0, 1)), a=nn.Conv2d(32, 48, 3)), randn(B, 2, 32, 4, 4)),
    "conv2d, several images": lambda: (Net(lambda m, x: m.a(x.flatten(0, 1)), a=nn.Conv2d(2, 3, 3)), randn(B, 2, 2, 4, 4)),
    "conv3d": lambda: (nn.Conv3d(2, 3, 2, stride=(1, 2, 1), padding=1), randn(B, 2, 4, 4, 4)),
    "conv3d, Gram": lambda: (nn.Conv3d(16, 40, 2), randn(B, 16, 3, 3, 3)),
    "transposed conv1d": lambda: (nn.ConvTranspose1d(4, 4, 3, stride=2, dilation=3, output_padding=2), randn(B, 4, 4)),
    "transposed conv2d": lambda: (nn.ConvTranspose2d(4, 6, 3, stride=2, padding=1, output_padding=1, groups=2), randn(B, 4, 4, 4)),
    "transposed conv2d, Gram": lambda: (nn.ConvTranspose2d(48, 32, 3, stride=2, padding=1, output_padding=1), randn(B, 48, 2, 3)),
    "transposed conv1d, Gram, dilated": lambda: (nn.ConvTranspose1d(48, 32, 3, dilation=3, output_padding=2), randn(B, 48, 4)),
    "one conv twice": lambda: (Net(lambda m, x: m.a(m.a(x).tanh()), a=nn.Conv2d(3, 3, 2)), randn(B, 3, 5, 5)),
    "in-place residual": lambda: (Net(residual_in_place, a=nn.Conv2d(3, 3, 3, padding=1), b=nn.Conv2d(3, 3, 1)), randn(B, 3, 4, 4)),
    "in place on views": lambda: on_sequences(write_into_views, a=lin(), v=randn(4)),
    "in-place ReLU on sequences": lambda: (nn.Sequential(lin(), nn.ReLU(inplace=True), lin()), randn(B, 4, 4)),
    "embedding, repeated ids": lambda: (nn.Embedding(9, 4), tokens(3)),
    "embedding, small table": lambda: (nn.Embedding(3, 4, padding_idx=1), tokens(3, 8)),
    "embedding, sparse": lambda: (nn.Embedding(9, 4, sparse=True), tokens(9)),
    "embedding, time-major": lambda: (Net(lambda m, ids: m.e(ids.T).transpose(0, 1), e=nn.Embedding(9, 4)), tokens(9)),
    "embedding twice": lambda: (Net(lambda m, ids: m.e(ids) * m.e(ids.flip(1)), e=nn.Embedding(20, 4)), tokens(5)),
    "indexed parameter": lambda: (Net(lambda m, ids: m.w[ids - 3].flatten(1), w=randn(9, 2, 2)), tokens(9)),
    "position embedding": lambda: (Net(lambda m, ids: m.e(ids) + m.p(arange(4)[None]), e=nn.Embedding(9, 4), p=nn.Embedding(6, 4)), tokens(9)),
    "position bias": lambda: on_sequences(position_bias, a=lin(), table=nn.Embedding(4, 2)),
    "tied head, small": lambda: tied(5, 4),
    "tied head, Gram": lambda: tied(60, 30),
    "layer norm": lambda: (nn.Sequential(lin(), uneven(nn.LayerNorm(4)), nn.Tanh()), randn(B, 4, 4)),
    "layer norm, two dimensions": lambda: (nn.Sequential(lin(), uneven(nn.LayerNorm((4, 4), bias=False))), randn(B, 4, 4)),
    "layer norm without a gradient": lambda: on_sequences(lambda m, x: m.a(x) * m.n(x).sgn(), a=lin(), n=nn.LayerNorm(4)),
    "RMS norm": lambda: (nn.Sequential(lin(), uneven(nn.RMSNorm(4)), nn.Tanh()), randn(B, 4, 4)),
    "group norm": lambda: after_conv(nn.GroupNorm(2, 4)),
    "instance norm": lambda: after_conv(nn.InstanceNorm2d(4, affine=True)),
    "frozen batch norm": lambda: after_conv(nn.BatchNorm2d(4).eval()),
    "PReLU": lambda: after_conv(nn.PReLU(4)),
    "pooling": lambda: after_conv(nn.Sequential(nn.MaxPool2d(2, 1), nn.Upsample(scale_factor=2), nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(2), nn.PixelShuffle(2))),
    "pooling over time": lambda: on_sequences(lambda m, x: F.adaptive_avg_pool1d(m.a(x).mT, 1), a=lin()),
    "bare parameters": lambda: on_sequences(lambda m, x: (m.g * x + m.b - m.c).tanh() / m.t, g=randn(4), b=randn(4, 4), c=randn(1, 4, 1), t=torch.tensor(2.0)),
    "class token": lambda: on_sequences(lambda m, x: m.a(torch.cat([m.c.expand(len(x), -1, -1), x], 1)).cumsum(1), a=lin(), c=randn(1, 1, 4)),
    "repeated parameter": lambda: on_sequences(lambda m, x: x * m.c.repeat(len(x), 2, 1), c=randn(2, 4)),
    "chosen parameter": lambda: on_sequences(lambda m, x: torch.where(x > 0, x, m.v), v=randn(4)),
    "sliced position table": lambda: on_sequences(lambda m, x: (x + m.p[:, :4]).tanh(), p=randn(1, 9, 4)),
    "values of parameters alone": lambda: on_sequences(lambda m, x: x * (1 + m.g) * m.t.exp() + m.g.sin(), g=randn(4), t=torch.tensor(0.3)),
    "merged low-rank weight": lambda: on_sequences(lambda m, x: x @ (m.w + m.u @ m.v), w=randn(4, 4), u=randn(4, 2), v=randn(2, 4)),
    "weight norm": lambda: (parametrizations.weight_norm(lin()), randn(B, 4, 4)),
    "weight decay in the loss": lambda: on_sequences(lambda m, x: m.a(x) + m.a.weight.square().sum(), a=lin()),
    "stacked views": lambda: on_sequences(stacked_views, a=lin()),
    "interleaved views": lambda: on_sequences(interleaved_views, a=lin()),
    "one record, k passes": lambda: on_sequences(lambda m, x: sum(m.a(x * k).tanh() for k in (1, 2, 3)), 40, a=lin(40, 40)),
    "last token": lambda: on_sequences(lambda m, x: m.a(x)[arange(len(x)), x[..., 0].argmax(1)], a=lin()),
    "last token, time-major": lambda: on_sequences(lambda m, x: m.a(x.transpose(0, 1))[x[..., 0].argmax(1), arange(len(x))], a=lin()),
    "chosen columns": lambda: on_sequences(lambda m, x: m.a(x)[:, torch.tensor([2, 0, 2])].index_select(2, torch.tensor([1, 3])), a=lin()),
    "along other dimensions": lambda: on_sequences(lambda m, x: F.pad(m.a(x).roll(1, 1).sort(2)[0].topk(2, 1)[0].logsumexp(1), (1, 2)).unfold(1, 2, 1).var(2), a=lin()),
    "checkpointing": lambda: on_sequences(lambda m, x: checkpoint(m.block, m.a(x), use_reentrant=False), a=lin(), block=nn.Sequential(lin(), nn.LayerNorm(4), nn.GELU(), lin())),
    "input that needs a gradient": lambda: on_sequences(lambda m, x: m.a(x.detach().requires_grad_().sin()), a=lin()),
}
# fmt: on


@pytest.mark.parametrize("name", CASES)
def test_rule_equals_the_loop(name):
    step = assert_equals_loop(*CASES[name]())
    assert step.warnings == []


@pytest.mark.parametrize("name", ["tied head, Gram", "conv2d, Gram", "weight norm", "group norm"])
def test_float64_is_exact_to_rounding(name):
    model, data = CASES[name]()
    assert_equals_loop(
        model.double(), data.double() if data.is_floating_point() else data, tolerance=1e-10
    )


@pytest.mark.parametrize("name", ["embedding, sparse", "conv2d, channels last", "checkpointing"])
def test_one_at_a_time_equals_the_loop(name):
    options = {"method": "one_at_a_time", "clipping_method": "one_at_a_time"}
    assert assert_equals_loop(*CASES[name](), **options).warnings == []


def test_large_overlapping_uses_are_summed_example_by_example():
    model = Net(lambda m, x: (x @ m.w[:, :20]).tanh() + x @ m.w[:, 10:30], w=randn(3000, 3000) / 50)
    assert_equals_loop(model, randn(B, 3000))


def hooked(m, x):
    h = m.a(x)
    h.register_hook(lambda gradient: gradient.clamp(-0.05, 0.05))
    return h


# fmt: off
FALLBACKS = {
    "TrilinearBackward0": lambda: on_sequences(lambda m, x: m.a(x, x), a=nn.Bilinear(4, 4, 4)),
    "MvBackward0": lambda: (parametrizations.spectral_norm(lin()).eval(), randn(B, 4)),
    "IndexPutBackward0": lambda: on_sequences(lambda m, x: m.a(x).index_put_((x[..., 0] > 0,), m.v), a=lin(), v=randn(4)),
    "gradient hook": lambda: (Net(hooked, a=lin()), randn(B, 4)),
}
# fmt: on


@pytest.mark.parametrize("cause", FALLBACKS)
def test_what_no_rule_covers_is_exact_and_named_once(cause):
    step = assert_equals_loop(*FALLBACKS[cause](), method="one_at_a_time", physical_batch_size=3)
    assert len(step.warnings) == 1
    assert cause in step.warnings[0]
    assert re.search(r"took about \d+ times as long.* \(at \w+\.py:\d+", step.warnings[0])
