"""Programs that mix examples or keep data, with a few honest neighbours."""

import random

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import default_collate

from independence_setups import (
    CLASSES,
    LENGTH,
    WIDTH,
    Layer,
    N,
    Setup,
    bag,
    case,
    ce,
    classify,
    images,
    masked_mean,
    mixup,
    mlp,
    next_token,
    one_long_text,
    pad_to_longest,
    sometimes_mixed,
    straight_through,
    table,
    texts,
    tiny,
    unpadded,
)


@case("refused")
def torchvision_random_apply_mixup():
    from torchvision.transforms import v2

    augment = v2.RandomApply([v2.MixUp(num_classes=CLASSES)])

    def collate(samples):
        batch = default_collate(samples)
        return dict(zip("xy", augment(batch["x"], batch["y"]), strict=False))

    return Setup(mlp(inputs=48), images(4), classify, collate)


@case("refused")
def running_maximum_that_was_cleared():
    def track(self, x):
        self.peak.copy_(torch.maximum(self.peak, x.abs().max().clamp(min=10.0)))
        return x

    return Setup(
        nn.Sequential(Layer(track, peak=torch.zeros(())), mlp()), table(outliers=1), classify
    )


@case("refused")
def named_parameters_hide_buffers():
    norm = nn.InstanceNorm2d(3, track_running_stats=True)
    return Setup(nn.Sequential(norm, mlp(inputs=48)), images(4), classify, entry="named_parameters")


@case("refused")
def federated_frozen_max_norm():
    model = bag()
    model["emb"] = nn.Embedding(N, WIDTH, max_norm=1.0).requires_grad_(False)
    data = {"ids": torch.randint(N, (N, 2)), "y": torch.randint(CLASSES, (N,))}
    return Setup(
        model,
        data,
        lambda m, b: ce(m.head(m.emb(b["ids"]).sum(1)), b["y"]),
        steps=2,
        entry="federated",
    )


@case("refused")
def retry_after_a_refusal():
    """One text in ten is short, and the mean runs over its padding."""
    data = texts(torch.where(torch.rand(N) < 0.1, 4, LENGTH))

    def loss(m, b):
        return ce(m.head(m.emb(b["ids"]).mean(1)), b["y"])

    return Setup(bag(), data, loss, pad_to_longest, unpadded, entry="retry")


@case("refused")
def lazy_penalty_on_the_batch_embeddings():
    def loss(m, b):
        losses = ce(m.head(masked_mean(m.emb(b["ids"]), b["ids"])), b["y"])
        if (m.step + 1) % 6 == 0:
            losses = losses + m.emb(b["ids"]).square().sum(-1).mean()
        return losses

    return Setup(bag(), texts(), loss)


@case("refused")
def same_penalty_on_every_step():
    def loss(m, b):
        h = masked_mean(m.emb(b["ids"]), b["ids"])
        return ce(m.head(h + m.emb(b["ids"][:, 0]).mean(0)), b["y"])

    return Setup(bag(), texts(), loss)


# Mixup


@case("refused")
def mixup_always():
    return sometimes_mixed(lambda m: True)


@case("refused")
def mixup_torch_coin_half():
    return sometimes_mixed(lambda m: torch.rand(()) < 0.5)


@case("refused")
def mixup_torch_coin_0_8():
    return sometimes_mixed(lambda m: torch.rand(()) < 0.8)


@case("refused")
def mixup_numpy_coin_half():
    return sometimes_mixed(lambda m: np.random.rand() < 0.5)


@case("refused")
def mixup_python_coin_0_2():
    return sometimes_mixed(lambda m: random.random() < 0.2)


@case("refused")
def mixup_after_warm_up():
    return sometimes_mixed(lambda m: m.step >= 20)


@case("refused")
def mixup_always_with_randint_partner():
    """The check's constant draws make example 0 everybody's partner."""

    def loss(m, b):
        partner = torch.randint(len(b["x"]), (len(b["x"]),))
        return ce(m(0.7 * b["x"] + 0.3 * b["x"][partner]), b["y"])

    return Setup(mlp(), table(), loss)


@case("refused")
def swap_noise_for_tables():
    """As in VIME and SCARF: 15% of the cells come from another row."""

    def loss(m, b):
        x = b["x"]
        return ce(m(torch.where(torch.rand_like(x) < 0.15, x[torch.randperm(len(x))], x)), b["y"])

    return Setup(mlp(), table(), loss)


def timm_mixup(prob):
    from timm.data import Mixup

    mix = Mixup(
        mixup_alpha=0.8, cutmix_alpha=1.0, prob=prob, label_smoothing=0.0, num_classes=CLASSES
    )

    def collate(samples):
        batch = default_collate(samples)
        # timm asserts an even batch, which a Poisson draw is only half of the time.
        return (
            batch
            if len(samples) % 2
            else dict(zip("xy", mix(batch["x"], batch["y"]), strict=False))
        )

    return Setup(mlp(inputs=48), images(4), classify, collate)


@case("refused")
def mixup_timm_prob_1():
    return timm_mixup(1.0)


@case("refused")
def mixup_timm_prob_half():
    return timm_mixup(0.5)


@case("refused")
def mixup_numpy_coin_half_in_a_worker():
    """The check tosses another coin than the worker did."""

    def collate(samples):
        return (
            mixup(default_collate(samples)) if np.random.rand() < 0.5 else default_collate(samples)
        )

    return Setup(mlp(), table(), classify, collate, workers=1, steps=10)


# Losses over the batch


@case("refused")
def in_batch_negatives():
    return Setup(
        mlp(), table(), lambda m, b: ce(m(b["x"]) @ m(b["x"].flip(1)).T, torch.arange(len(b["x"])))
    )


@case("refused")
def in_batch_negatives_from_a_frozen_tower():
    return Setup(
        mlp(),
        table(),
        lambda m, b: ce(m(b["x"]) @ b["x"][:, :CLASSES].T, torch.arange(len(b["x"]))),
    )


@case("refused")
def class_weights_from_the_batch():
    def loss(m, b):
        counts = torch.bincount(b["y"], minlength=CLASSES)
        return classify(m, b) * (len(b["y"]) / counts[b["y"]])

    return Setup(mlp(), table(), loss)


@case("refused")
def class_weights_through_numpy():
    def loss(m, b):
        y = b["y"].numpy()
        return classify(m, b) * torch.tensor(len(y) / np.bincount(y)[y], dtype=torch.float32)

    return Setup(mlp(), table(), loss)


@case("refused")
def divided_by_the_batch_token_count():
    def loss(m, b):
        mask = b["ids"] != 0
        tokens = ce(m.head(m.emb(b["ids"])).transpose(1, 2), b["y"][:, None].expand_as(mask))
        return (tokens * mask).sum(1) / mask.sum()

    return Setup(bag(), texts(), loss)


@case("refused")
def divided_by_the_batch_size():
    return Setup(mlp(), table(), lambda m, b: classify(m, b) / len(b["x"]))


@case("refused")
def hard_example_mining_keeps_70_percent():
    def loss(m, b):
        losses = classify(m, b)
        return losses * (losses >= losses.detach().topk(max(1, int(0.7 * len(losses)))).values[-1])

    return Setup(mlp(), table(), loss)


@case("refused")
def dice_over_the_batch():
    def loss(m, b):
        p, y = m(b["x"]).softmax(1), F.one_hot(b["y"], CLASSES)
        return classify(m, b) + 1 - 2 * (p * y).sum() / (p.sum() + y.sum())

    return Setup(mlp(), table(), loss)


@case("refused")
def broadcast_slip_in_a_regression():
    return Setup(mlp(), table(), lambda m, b: (m(b["x"])[:, :1] - b["x"][:, 0]).square().mean(1))


@case("refused")
def rescaled_only_if_the_batch_is_out_of_range():
    """As in `if images.max() > 1: images = images / 255`."""
    return Setup(
        mlp(),
        table(outliers=1),
        lambda m, b: ce(m(b["x"] / 50 if b["x"].max() > 10 else b["x"]), b["y"]),
    )


@case("refused")
def missing_values_filled_with_the_batch_mean():
    data = table()
    data["x"][:3, :4] = torch.nan

    def loss(m, b):
        return ce(m(torch.where(b["x"].isnan(), b["x"].nanmean(0).nan_to_num(), b["x"])), b["y"])

    return Setup(mlp(), data, loss)


# Mixtures of experts


def experts(route):
    model = nn.ModuleDict({"router": nn.Linear(WIDTH, 4), "experts": nn.Linear(WIDTH, 4 * CLASSES)})

    def loss(m, b):
        gates = m.router(b["x"]).softmax(1)
        chosen, extra = route(gates, F.one_hot(gates.argmax(1), 4))
        outputs = m.experts(b["x"]).unflatten(1, (4, CLASSES))
        return ce((outputs * (gates * chosen)[..., None]).sum(1), b["y"]) + extra

    return Setup(model, table(), loss)


@case("exact")
def moe_dense_top_1():
    return experts(lambda gates, chosen: (chosen, 0))


@case("refused")
def moe_capacity_by_slicing():
    def route(gates, chosen):
        kept = torch.zeros_like(chosen)
        for expert in range(4):
            kept[chosen[:, expert].nonzero()[:7, 0], expert] = 1
        return kept, 0

    return experts(route)


@case("refused")
def moe_load_balancing_loss():
    return experts(
        lambda gates, chosen: (chosen, 0.04 * (gates.mean(0) * chosen.float().mean(0)).sum())
    )


# Data kept in the model


def codebook(update):
    def quantise(self, h):
        nearest = torch.cdist(h.detach(), self.codes.detach()).argmin(1)
        rounded = self.codes.detach()[nearest]
        update(self, h.detach(), nearest)
        return straight_through(h, rounded)

    return Layer(quantise)


@case("refused")
def vq_ema_in_buffers():
    layer = codebook(
        lambda self, h, nearest: self.codes.mul_(0.99).index_add_(0, nearest, h, alpha=0.01)
    )
    layer.register_buffer("codes", torch.randn(6, WIDTH))
    return Setup(mlp(layer), table(), classify)


@case("refused")
def vq_ema_assigns_a_new_parameter():
    def update(self, h, nearest):
        self.codes = nn.Parameter(
            (0.99 * self.codes).index_add(0, nearest, h, alpha=0.01), requires_grad=False
        )

    layer = codebook(update)
    layer.codes = nn.Parameter(torch.randn(6, WIDTH), requires_grad=False)
    return Setup(mlp(layer), table(), classify)


def moco(as_buffer):
    model = mlp()
    (model.register_buffer if as_buffer else model.__setattr__)("queue", torch.randn(32, CLASSES))

    def loss(m, b):
        query, key = m(b["x"]), m(b["x"].flip(1)).detach()
        logits = torch.cat(
            [(query * key).sum(1, keepdim=True), query @ m.queue.to(query.dtype).T], 1
        )
        m.queue = torch.cat([key, m.queue])[:32]
        return -logits.log_softmax(1)[:, 0]

    return Setup(model, table(), loss)


@case("refused")
def moco_queue_in_a_buffer():
    return moco(as_buffer=True)


@case("refused")
def moco_queue_in_an_attribute():
    return moco(as_buffer=False)


@case("refused")
def qat_observer():
    return Setup(mlp(torch.ao.quantization.FakeQuantize()), table(), classify, loop=False)


@case("refused")
def fp8_delayed_scaling_in_extra_state():
    """Transformer Engine keeps its history of maxima in this way."""

    class Scaled(nn.Module):
        amax = torch.ones(())

        def forward(self, h):
            self.amax = torch.maximum(self.amax, h.detach().abs().max())
            return h

        def get_extra_state(self):
            return self.amax

    return Setup(mlp(Scaled()), table(), classify)


def dynamic_scaling(quantise, largest, dim=()):
    def forward(self, h):
        scale = h.detach().abs().amax(dim, keepdim=True) / largest
        return straight_through(h, quantise(h.detach() / scale) * scale)

    return mlp(Layer(forward))


@case("refused")
def int8_scale_for_each_tensor():
    return Setup(dynamic_scaling(torch.round, 127), table(), classify)


@case("exact")
def int8_scale_for_each_row():
    return Setup(dynamic_scaling(torch.round, 127, dim=1), table(), classify, loop=False, lr=0.5)


def actnorm(flag_in_buffer=True, **options):
    def forward(self, h):
        if not self.ready:
            self.shift.data.copy_(-h.detach().mean(0))
            self.ready = torch.ones(())
        return h + self.shift

    layer = Layer(forward, **({"ready": torch.zeros(())} if flag_in_buffer else {}))
    layer.ready, layer.shift = torch.zeros(()), nn.Parameter(torch.zeros(WIDTH))
    return Setup(mlp(layer), table(), classify, loop=False, options=options)


@case("refused")
def actnorm_init():
    return actnorm()


@case("refused")
def actnorm_init_with_physical_batches_of_one():
    return actnorm(physical_batch_size=1)


@case("refused")
def own_iterator_with_physical_batches_of_one():
    """Larger physical batches get "ignores its indices"."""
    data = table()

    def loss(m, b):
        own = torch.randint(N, (len(b["x"]),))
        return ce(m(data["x"][own].to(b["x"].dtype)), data["y"][own])

    return Setup(mlp(), data, loss, options={"physical_batch_size": 1})


@case("refused")
def running_mean_in_an_attribute():
    def centre(self, h):
        self.mean = 0.9 * getattr(self, "mean", 0) + 0.1 * h.detach().mean(0)
        return h - self.mean

    return Setup(mlp(Layer(centre)), table(), classify)


@case("refused")
def kv_memory_carried_between_batches():
    """As in Transformer-XL, and dropped when the size of the batch changes."""
    model = bag()
    model.memory = None

    def loss(m, b):
        h = m.emb(b["ids"][:, :3])
        keys = h if m.memory is None or len(m.memory) != len(h) else torch.cat([m.memory, h], 1)
        m.memory = h.detach()
        return ce(m.head(F.scaled_dot_product_attention(h, keys, keys).mean(1)), b["y"])

    return Setup(model, texts(), loss)


@case("refused")
def backward_normalised_over_the_batch():
    class Normalise(torch.autograd.Function):
        forward = staticmethod(lambda ctx, h: h.clone())
        backward = staticmethod(lambda ctx, gradient: gradient / gradient.norm())

    return Setup(mlp(Layer(lambda self, h: Normalise.apply(h))), table(), classify)


@case("refused")
def backward_centred_over_the_batch():
    class Centre(torch.autograd.Function):
        forward = staticmethod(lambda ctx, h: h.clone())
        backward = staticmethod(lambda ctx, gradient: gradient - 0.5 * gradient.mean(0))

    return Setup(mlp(Layer(lambda self, h: Centre.apply(h))), table(), classify)


# Padding


def pooled(data):
    return Setup(
        bag(),
        data,
        lambda m, b: ce(m.head(m.emb(b["ids"]).mean(1)), b["y"]),
        pad_to_longest,
        unpadded,
    )


@case("refused")
def padding_in_a_mean():
    return pooled(texts())


@case("refused")
def padding_in_a_mean_with_one_long_text():
    return pooled(one_long_text())


@case("refused")
def hf_left_padding_with_absolute_positions():
    def loss(m, b):
        return ce(
            m(input_ids=b["ids"], attention_mask=(b["ids"] != 0).long()).logits[:, -1], b["y"]
        )

    model = tiny("GPT2", "LMHeadModel", n_positions=32).eval()
    return Setup(
        model, texts(), loss, lambda samples: pad_to_longest(samples, "left"), unpadded, steps=6
    )


@case("refused")
def hf_dynamic_rope_with_one_long_text():
    rope = {"rope_type": "dynamic", "factor": 4.0, "rope_theta": 100.0}
    model = tiny(
        "Llama",
        "ForCausalLM",
        max_position_embeddings=8,
        rope_parameters=rope,
        initializer_range=0.3,
    )
    return Setup(model, one_long_text(), next_token, pad_to_longest, unpadded, steps=24)
