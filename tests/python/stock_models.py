"""Stock models at a tiny size, as (model, data, loss). None is changed for shoal's sake."""

import peft
import timm
import torch
import torch.nn.functional as F
import transformers as hf
from torch import nn

import shoal
from clipping_reference import squares

EXAMPLES = 4
VOCABULARY = 60
SIZES = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_attention_heads": 4,
    "num_hidden_layers": 2,
}


def padded_text():
    """Rows of 6, 3, 4 and 6 tokens; 0 is padding."""
    ids = torch.randint(1, VOCABULARY, (EXAMPLES, 6))
    ids[1, 3:] = 0
    ids[2, 4:] = 0
    return ids


def trimmed(ids):
    """Pads dynamically, to the longest row of this batch."""
    ids = ids[:, : int((ids != 0).sum(1).max())]
    return {"input_ids": ids, "attention_mask": (ids != 0).long()}, ids.masked_fill(ids == 0, -100)


def next_token_loss(model, ids):
    inputs, labels = trimmed(ids)
    return shoal.language_model_loss(model(**inputs).logits, labels)


def same_token_loss(model, ids):
    inputs, labels = trimmed(ids)
    return shoal.language_model_loss(model(**inputs).logits, labels, shift=False)


def translation_loss(model, ids):
    inputs, labels = trimmed(ids)
    logits = model(**inputs, labels=labels).logits
    return shoal.language_model_loss(logits, labels, shift=False)


def text_class_loss(model, ids):
    return F.cross_entropy(model(**trimmed(ids)[0]).logits, ids[:, 0] % 2, reduction="none")


def image_loss(model, images):
    output = model(images)
    labels = (images[:, 0, 0, 0] > 0).long()
    return F.cross_entropy(getattr(output, "logits", output), labels, reduction="none")


def recurrent_loss(model, x):
    return model(x.transpose(0, 1))[0].square().mean((0, 2))


def images(size):
    return torch.randn(EXAMPLES, 3, size, size)


def gpt2(head=hf.GPT2LMHeadModel, loss=next_token_loss):
    tokens = {"bos_token_id": 1, "eos_token_id": 1, "pad_token_id": 0}
    config = hf.GPT2Config(vocab_size=VOCABULARY, n_embd=32, n_layer=2, n_head=4, **tokens)
    return head(config), padded_text(), loss


def bert():
    config = hf.BertConfig(vocab_size=VOCABULARY, **SIZES)
    return hf.BertForMaskedLM(config), padded_text(), same_token_loss


def llama():
    options = {"num_key_value_heads": 2, "tie_word_embeddings": True}
    config = hf.LlamaConfig(vocab_size=VOCABULARY, **SIZES, **options)
    return hf.LlamaForCausalLM(config), padded_text(), next_token_loss


def llama_with_lora():
    model, data, loss = llama()
    options = {"target_modules": ["q_proj", "v_proj"], "lora_dropout": 0.1}
    config = peft.LoraConfig(r=4, init_lora_weights=False, **options)
    return peft.get_peft_model(model, config), data, loss


def mixtral(experts):
    options = {"num_key_value_heads": 2, "num_local_experts": 4, "experts_implementation": experts}
    config = hf.MixtralConfig(vocab_size=VOCABULARY, **SIZES, **options)

    def loss(model, ids):
        # grouped_mm has no kernel for doubles, which the loop uses.
        if model.dtype == torch.float64:
            model.set_experts_implementation("eager")
        return next_token_loss(model, ids)

    return hf.MixtralForCausalLM(config), padded_text(), loss


def bloom():
    config = hf.BloomConfig(vocab_size=VOCABULARY, hidden_size=32, n_layer=2, n_head=4)
    return hf.BloomForCausalLM(config), padded_text(), next_token_loss


def t5():
    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2, "num_heads": 4}
    config = hf.T5Config(vocab_size=VOCABULARY, decoder_start_token_id=0, **sizes)
    return hf.T5ForConditionalGeneration(config), padded_text(), translation_loss


def vit():
    config = hf.ViTConfig(image_size=16, patch_size=8, **SIZES)
    return hf.ViTForImageClassification(config), images(16), image_loss


def resnet():
    options = {"norm_layer": lambda width, **_: nn.GroupNorm(4, width), "zero_init_last": False}
    model = timm.create_model("resnet18", num_classes=2, channels=(8, 16, 32, 64), **options)
    return model, images(32), image_loss


def convnext():
    options = {"depths": (1, 1, 1, 1), "dims": (8, 16, 32, 64), "drop_path_rate": 0.2}
    return timm.create_model("convnext_tiny", num_classes=2, **options), images(32), image_loss


def encoder_layer():
    layer = nn.TransformerEncoderLayer(8, 2, 16)
    data = torch.randn(EXAMPLES, EXAMPLES, 8)
    return layer, data, lambda m, x: squares(lambda x: m(x.transpose(0, 1)).transpose(0, 1), x)


def recurrent(kind):
    model = kind(4, 4, num_layers=2, bidirectional=True, dropout=0.2)
    return model, torch.randn(EXAMPLES, EXAMPLES, 4), recurrent_loss


STOCK_MODELS = {
    "GPT-2": gpt2,
    "GPT-2 classifier": lambda: gpt2(hf.GPT2ForSequenceClassification, text_class_loss),
    "BERT": bert,
    "Llama, tied": llama,
    "Llama, LoRA": llama_with_lora,
    "Mixtral": lambda: mixtral("grouped_mm"),
    "Mixtral, expert by expert": lambda: mixtral("eager"),
    "BLOOM": bloom,
    "T5": t5,
    "ViT": vit,
    "ResNet-18, GroupNorm": resnet,
    "ConvNeXt": convnext,
    "TransformerEncoderLayer": encoder_layer,
    "LSTM": lambda: recurrent(nn.LSTM),
    "GRU": lambda: recurrent(nn.GRU),
}
