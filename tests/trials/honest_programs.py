"""Tiny programs that keep their examples apart, each with dropout on and with made-up data."""

from collections.abc import Callable
from dataclasses import dataclass

import peft
import torch
import torch.nn.functional as F
import transformers as hf
from torch import nn
from torch.utils.data import TensorDataset
from torchvision.models.resnet import BasicBlock

import shoal

RECORDS = 512
CLASSES = 4
SPECIAL_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
VOCABULARY = 64
SIZES = {
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_attention_heads": 2,
    "num_hidden_layers": 2,
}


@dataclass
class Program:
    model: nn.Module
    # Of a collated batch, or of indices if there is no dataset.
    losses: Callable
    dataset: object = None
    collate_fn: Callable | None = None


def tokenizer():
    words = SPECIAL_TOKENS + [f"w{n}" for n in range(len(SPECIAL_TOKENS), VOCABULARY)]
    return hf.BertTokenizer(vocab={word: n for n, word in enumerate(words)})


def counting(length):
    """Tokens that count upwards, which a model can learn."""
    first = len(SPECIAL_TOKENS)
    return first + (torch.randint(VOCABULARY, ()) + torch.arange(length)) % (VOCABULARY - first)


def ragged_texts():
    return [{"input_ids": counting(n).tolist()} for n in torch.randint(3, 25, (RECORDS,)).tolist()]


def labelled_images():
    labels = torch.randint(CLASSES, (RECORDS,))
    return torch.randn(CLASSES, 3, 8, 8)[labels] + torch.randn(RECORDS, 3, 8, 8), labels


def on_collated_text(model, collate_fn, shift):
    def losses(batch):
        output = model(input_ids=batch["input_ids"], attention_mask=batch["attention_mask"])
        return shoal.language_model_loss(output.logits, batch["labels"], shift=shift)

    return Program(model, losses, ragged_texts(), collate_fn)


def gpt2():
    tokens = {"vocab_size": VOCABULARY, "bos_token_id": 2, "eos_token_id": 3}
    config = hf.GPT2Config(n_positions=16, n_embd=16, n_layer=2, n_head=2, **tokens)
    model, ids = hf.GPT2LMHeadModel(config), torch.stack([counting(16) for _ in range(RECORDS)])
    return Program(model, lambda idx: shoal.language_model_loss(model(ids[idx]).logits, ids[idx]))


def bert():
    config = hf.BertConfig(vocab_size=VOCABULARY, max_position_embeddings=32, **SIZES)
    collator = hf.DataCollatorForLanguageModeling(tokenizer())
    return on_collated_text(hf.BertForMaskedLM(config), collator, shift=False)


def llama():
    options = {"vocab_size": VOCABULARY, "num_key_value_heads": 1, "attention_dropout": 0.1}
    model = peft.get_peft_model(
        hf.LlamaForCausalLM(hf.LlamaConfig(**SIZES, **options)),
        peft.LoraConfig(r=4, target_modules=["q_proj", "v_proj"], lora_dropout=0.1),
    )
    collator = hf.DataCollatorForLanguageModeling(tokenizer(), mlm=False)
    return on_collated_text(model, collator, shift=True)


def vit():
    dropout = {"hidden_dropout_prob": 0.1, "attention_probs_dropout_prob": 0.1}
    config = hf.ViTConfig(image_size=8, patch_size=4, num_labels=CLASSES, **SIZES, **dropout)
    model, (x, y) = hf.ViTForImageClassification(config), labelled_images()
    return Program(
        model, lambda idx: F.cross_entropy(model(x[idx]).logits, y[idx], reduction="none")
    )


def resnet():
    def norm(width):
        return nn.GroupNorm(2, width)

    shortcut = nn.Sequential(nn.Conv2d(8, 16, 1, 2, bias=False), norm(16))
    model = nn.Sequential(
        *(nn.Conv2d(3, 8, 3, padding=1, bias=False), norm(8), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)),
        *(BasicBlock(8, 8, norm_layer=norm), BasicBlock(8, 16, 2, shortcut, norm_layer=norm)),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(0.1), nn.Linear(16, CLASSES)),
    )
    return Program(
        model,
        lambda batch: F.cross_entropy(model(batch[0]), batch[1], reduction="none"),
        TensorDataset(*labelled_images()),
    )


def vae():
    encoder = nn.Sequential(
        nn.Conv2d(3, 8, 4, 2, 1), nn.ReLU(), nn.Flatten(), nn.Dropout(0.1), nn.Linear(128, 8)
    )
    decoder = nn.Sequential(
        nn.Linear(4, 128), nn.ReLU(), nn.Unflatten(1, (8, 4, 4)), nn.ConvTranspose2d(8, 3, 4, 2, 1)
    )
    x = labelled_images()[0].sigmoid()

    def losses(idx):
        mean, log_variance = encoder(x[idx]).chunk(2, dim=1)
        latent = mean + torch.randn_like(mean) * (log_variance / 2).exp()
        error = F.binary_cross_entropy_with_logits(decoder(latent), x[idx], reduction="none")
        divergence = (mean.square() + log_variance.exp() - log_variance - 1).sum(1) / 2
        return error.sum((1, 2, 3)) + divergence

    return Program(nn.ModuleList([encoder, decoder]), losses)


class TimedBlock(nn.Module):
    def __init__(self, inputs, width):
        super().__init__()
        self.first = nn.Sequential(
            nn.GroupNorm(2, inputs), nn.SiLU(), nn.Conv2d(inputs, width, 3, padding=1)
        )
        self.time = nn.Linear(width, width)
        self.second = nn.Sequential(
            nn.GroupNorm(2, width), nn.SiLU(), nn.Dropout(0.1), nn.Conv2d(width, width, 3, 1, 1)
        )
        self.skip = nn.Identity() if inputs == width else nn.Conv2d(inputs, width, 1)

    def forward(self, x, time):
        return self.skip(x) + self.second(self.first(x) + self.time(time)[:, :, None, None])


class UNet(nn.Module):
    def __init__(self, width=8):
        super().__init__()
        self.register_buffer("frequencies", torch.logspace(0, -3, width // 2))
        self.time = nn.Sequential(nn.Linear(width, width), nn.SiLU())
        self.stem, self.head = nn.Conv2d(3, width, 3, padding=1), nn.Conv2d(width, 3, 3, padding=1)
        self.down, self.up = TimedBlock(width, width), TimedBlock(2 * width, width)
        self.attention = nn.MultiheadAttention(width, 2, dropout=0.1, batch_first=True)

    def forward(self, x, timesteps):
        angles = timesteps[:, None] * self.frequencies
        time = self.time(torch.cat([angles.sin(), angles.cos()], dim=1))
        fine = self.down(self.stem(x), time)
        coarse = F.avg_pool2d(fine, 2)
        tokens = coarse.flatten(2).transpose(1, 2)
        attended = self.attention(tokens, tokens, tokens, need_weights=False)[0]
        coarse = coarse + attended.transpose(1, 2).reshape(coarse.shape)
        return self.head(self.up(torch.cat([F.interpolate(coarse, scale_factor=2), fine], 1), time))


def unet():
    model, x = UNet(), labelled_images()[0]
    signal_shares = (1 - torch.linspace(1e-4, 0.02, 1000)).cumprod(0)

    def losses(idx):
        clean, timesteps = x[idx], torch.randint(len(signal_shares), (len(idx),))
        noise, share = torch.randn_like(clean), signal_shares[timesteps].view(-1, 1, 1, 1)
        predicted = model(share.sqrt() * clean + (1 - share).sqrt() * noise, timesteps)
        return F.mse_loss(predicted, noise, reduction="none").mean((1, 2, 3))

    return Program(model, losses)


PROGRAMS = {build.__name__: build for build in (gpt2, bert, llama, vit, resnet, vae, unet)}
