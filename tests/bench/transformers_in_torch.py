"""GPT-2, Llama and ViT in torch alone, with random weights, for machines that have nothing else."""

import torch
import torch.nn.functional as F
from torch import nn


def split_heads(x, head_width):
    return x.unflatten(2, (-1, head_width)).transpose(1, 2)


def join_heads(x):
    return x.transpose(1, 2).flatten(2)


class Block(nn.Module):
    """That of GPT-2 if it is causal, and else that of ViT."""

    def __init__(self, width, heads, causal=False):
        super().__init__()
        self.heads, self.causal = heads, causal
        self.norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x):
        qkv = self.qkv(self.norm(x)).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.out(join_heads(F.scaled_dot_product_attention(*qkv, is_causal=self.causal)))
        return x + self.mlp(x)


def small_embedding(rows, width):
    table = nn.Embedding(rows, width)
    nn.init.normal_(table.weight, std=0.02)
    return table


class Gpt2(nn.Module):
    def __init__(self, layers=12, width=768, vocabulary=50257):
        super().__init__()
        self.words = small_embedding(vocabulary, width)
        self.positions = small_embedding(1024, width)
        self.blocks = nn.Sequential(*(Block(width, width // 64, True) for _ in range(layers)))
        self.norm = nn.LayerNorm(width)

    def forward(self, ids):
        x = self.words(ids) + self.positions(torch.arange(ids.shape[1], device=ids.device))
        return F.linear(self.norm(self.blocks(x)), self.words.weight)


class Vit(nn.Module):
    def __init__(self, layers=12, width=768, side=224, classes=1000):
        super().__init__()
        self.patches = nn.Conv2d(3, width, 16, stride=16)
        self.summary = nn.Parameter(torch.zeros(1, 1, width))
        self.positions = nn.Parameter(0.02 * torch.randn(1, (side // 16) ** 2 + 1, width))
        self.blocks = nn.Sequential(*(Block(width, width // 64) for _ in range(layers)))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, classes))

    def forward(self, images):
        x = self.patches(images).flatten(2).mT
        x = torch.cat([self.summary.expand(len(x), -1, -1), x], 1) + self.positions
        return self.head(self.blocks(x)[:, 0])


class Adapted(nn.Module):
    """A layer with LoRA."""

    def __init__(self, base, rank):
        super().__init__()
        self.base = base
        self.down = nn.Linear(base.in_features, rank, bias=False)
        self.up = nn.Linear(rank, base.out_features, bias=False)

    def forward(self, x):
        return self.base(x) + self.up(self.down(x))


def rotated(x, angles):
    first, second = x.chunk(2, -1)
    cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
    return torch.cat([first * cos - second * sin, first * sin + second * cos], -1)


class LlamaBlock(nn.Module):
    def __init__(self, width):
        super().__init__()
        sizes = {"q": width, "k": width // 4, "v": width // 4, "out": width}
        sizes |= {"gate": 4 * width, "up": 4 * width}
        for name, size in sizes.items():
            setattr(self, name, nn.Linear(width, size, bias=False))
        self.down = nn.Linear(4 * width, width, bias=False)
        self.attention_norm, self.mlp_norm = nn.RMSNorm(width), nn.RMSNorm(width)

    def forward(self, x, angles):
        normed = self.attention_norm(x)
        q, k, v = (split_heads(layer(normed), 64) for layer in (self.q, self.k, self.v))
        options = {"is_causal": True, "enable_gqa": True}
        mixed = F.scaled_dot_product_attention(rotated(q, angles), rotated(k, angles), v, **options)
        x = x + self.out(join_heads(mixed))
        normed = self.mlp_norm(x)
        return x + self.down(F.silu(self.gate(normed)) * self.up(normed))


class Llama(nn.Module):
    """By default with the sizes of Llama 3.2 1B: 1.24 billion parameters, and a tied head."""

    def __init__(self, layers=16, width=2048, vocabulary=128256):
        super().__init__()
        self.words = small_embedding(vocabulary, width)
        self.blocks = nn.ModuleList(LlamaBlock(width) for _ in range(layers))
        self.norm = nn.RMSNorm(width)

    def with_lora(self, rank=16):
        self.requires_grad_(False)
        for block in self.blocks:
            block.q, block.v = Adapted(block.q, rank), Adapted(block.v, rank)
        return self

    def forward(self, ids):
        speeds = 5e5 ** (torch.arange(32, device=ids.device) / -32)
        angles = torch.arange(ids.shape[1], device=ids.device)[:, None] * speeds
        x = self.words(ids)
        for block in self.blocks:
            x = block(x, angles)
        return F.linear(self.norm(x), self.words.weight)
