"""Honest programs, which must not be stopped."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

import shoal
from independence_cases_unsafe import timm_mixup
from independence_setups import (
    CLASSES,
    VOCABULARY,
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
    mlp,
    next_token,
    one_long_text,
    pad_to_longest,
    table,
    texts,
    tiny,
    unpadded,
)


@case("exact")
def masked_padding_to_the_longest():
    def loss(m, b):
        return ce(m.head(masked_mean(m.emb(b["ids"]), b["ids"])), b["y"])

    return Setup(bag(), texts(), loss, pad_to_longest, unpadded)


@case("exact")
def timm_mixup_turned_off():
    """It still adds zero times the partner's label."""
    return timm_mixup(0.0)


@case("exact")
def records_fetched_through_a_list():
    data = table()

    def loss(m, b):
        rows = b["index"].tolist()
        return ce(
            m(torch.stack([data["x"][row] for row in rows]).to(m[1].weight.dtype)), data["y"][rows]
        )

    return Setup(mlp(), {"index": torch.arange(N)}, loss)


@case("exact")
def dropout():
    return Setup(mlp(nn.Dropout(0.3)), table(), classify, loop=False)


@case("exact")
def layerdrop_torch():
    return Setup(
        mlp(Layer(lambda self, h: h if torch.rand(()) < 0.3 else h + h.sin())),
        table(),
        classify,
        loop=False,
    )


@case("exact")
def noise_from_numpy():
    def jitter(self, h):
        return h + torch.from_numpy(np.random.randn(*h.shape)).to(h.dtype)

    return Setup(mlp(Layer(jitter)), table(), classify, loop=False)


@case("exact")
def focal_and_dice_for_each_example():
    def loss(m, b):
        p, y = m(b["x"]).softmax(1), F.one_hot(b["y"], CLASSES)
        return (1 - (p * y).sum(1)) ** 2 * classify(m, b) + 1 - 2 * (p * y).sum(1) / (p + y).sum(1)

    return Setup(mlp(), table(), loss)


@case("exact")
def losses_logged_with_item():
    def loss(m, b):
        losses = classify(m, b)
        m.logged = losses.mean().item()
        return losses

    return Setup(mlp(), table(), loss)


@case("exact")
def attention_map_kept_for_plots():
    def keep(self, h):
        self.cache = h.detach()
        return h

    return Setup(mlp(Layer(keep)), table(), classify)


@case("exact")
def position_table_grows_in_a_buffer():
    """As in fairseq, ESPnet and older rotary embeddings. It is not in state_dict()."""
    model = bag()
    model.register_buffer("positions", torch.arange(8.0).sin(), persistent=False)

    def loss(m, b):
        length = b["ids"].shape[1]
        if length > len(m.positions):
            m.positions = torch.arange(float(length)).sin()
        return ce(
            m.head(masked_mean(m.emb(b["ids"]) + m.positions[:length, None], b["ids"])), b["y"]
        )

    return Setup(model, one_long_text(), loss, pad_to_longest, unpadded)


@case("exact")
def max_norm_constraint_in_forward():
    """As in EEGNet. The projection reads no data."""

    def loss(m, b):
        m[-1].weight.data = torch.renorm(m[-1].weight.data, 2, 0, 0.9)
        return classify(m, b)

    data = table()
    return Setup(mlp(), data | {"y": data["x"][:, :CLASSES].argmax(1)}, loss, lr=0.3)


@case("exact")
def random_window_of_clips_that_start_in_silence():
    def loss(m, b):
        start = torch.randint(0, 24, (len(b["x"]), 1))
        window = b["x"].gather(1, start + torch.arange(WIDTH))
        return (m(window) - window[:, :CLASSES]).square().mean(1)

    return Setup(mlp(), {"x": F.pad(torch.randn(N, 24), (WIDTH, 0))}, loss, loop=False)


@case("exact")
def spectral_norm():
    model = mlp()
    nn.utils.parametrizations.spectral_norm(model[1])
    return Setup(model, table(), classify, loop=False, lr=0.1)


@case("exact")
def weights_in_bfloat16():
    def loss(m, b):
        return ce(m(b["x"].to(m[1].weight.dtype)).float(), b["y"])

    return Setup(
        mlp(nn.ReLU(), nn.Linear(WIDTH, WIDTH)).bfloat16(), table(), loss, loop=False, lr=0.5
    )


@case("exact")
def masked_language_model_collator():
    """Each token is masked by itself, and padding never is."""
    import transformers
    from tokenizers import Tokenizer, models

    words = {
        word: i
        for i, word in enumerate(["[PAD]", "[UNK]", "[MASK]", *map(str, range(VOCABULARY - 3))])
    }
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer(models.WordLevel(words, "[UNK]")),
        pad_token="[PAD]",
        unk_token="[UNK]",
        mask_token="[MASK]",
    )

    def loss(m, b):
        return shoal.language_model_loss(
            m(b["input_ids"], b["attention_mask"]).logits, b["labels"], shift=False
        )

    def fetch(data, index):
        return {"input_ids": unpadded(data, index)["ids"].clamp(min=3).tolist()}

    collate = transformers.DataCollatorForLanguageModeling(tokenizer, mlm_probability=0.4)
    return Setup(
        tiny("Bert", "ForMaskedLM", intermediate_size=32).eval(),
        texts(),
        loss,
        collate,
        fetch,
        loop=False,
        lr=0.01,
        steps=10,
    )


@case("exact")
def dirichlet_latent():
    """Its sampler uses as much of the random stream as the data asks for."""
    return Setup(
        mlp(Layer(lambda self, h: torch.distributions.Dirichlet(h.exp()).rsample())),
        table(),
        classify,
        loop=False,
        lr=0.01,
    )


@case("exact")
def random_rows_of_each_user():
    data = {
        "x": torch.randn(N, 12, WIDTH),
        "rows": torch.randint(2, 13, (N,)),
        "y": torch.randint(CLASSES, (N,)),
    }

    def loss(m, b):
        picked = torch.stack(
            [x[torch.randperm(int(rows))[:2]] for x, rows in zip(b["x"], b["rows"], strict=False)]
        )
        return classify(m, {"x": picked, "y": b["y"]})

    return Setup(mlp(inputs=2 * WIDTH), data, loss, loop=False, lr=0.01)


@case("exact")
def hf_gpt2():
    return Setup(
        tiny("GPT2", "LMHeadModel", n_positions=32), texts(), next_token, loop=False, steps=4
    )


@case("exact")
def hf_bert_with_padding():
    def loss(m, b):
        return ce(m(input_ids=b["ids"], attention_mask=(b["ids"] != 0).long()).logits, b["y"])

    model = tiny(
        "Bert", "ForSequenceClassification", intermediate_size=32, num_labels=CLASSES
    ).eval()
    return Setup(model, texts(), loss, pad_to_longest, unpadded, steps=4)


@case("exact")
def hf_gpt2_with_dropout_and_padding_to_the_longest():
    model = tiny("GPT2", "LMHeadModel", n_positions=32)
    return Setup(model, texts(), next_token, pad_to_longest, unpadded, loop=False, steps=4)


@case("exact")
def hf_llama_with_kv_cache():
    return Setup(tiny("Llama", "ForCausalLM", use_cache=True), texts(), next_token, steps=4)


@case("exact")
def hf_dynamic_rope_at_a_fixed_length():
    rope = {"rope_type": "dynamic", "factor": 4.0, "rope_theta": 100.0}
    return Setup(
        tiny("Llama", "ForCausalLM", max_position_embeddings=8, rope_parameters=rope),
        texts(),
        next_token,
        steps=4,
    )


@case("exact")
def hf_t5():
    def loss(m, b):
        ids = b["ids"]
        logits = m(
            input_ids=ids, attention_mask=(ids != 0).long(), labels=ids[:, :3].contiguous()
        ).logits
        return shoal.language_model_loss(logits, ids[:, :3], shift=False)

    model = tiny(
        "T5",
        "ForConditionalGeneration",
        d_kv=8,
        d_ff=32,
        num_decoder_layers=2,
        decoder_start_token_id=0,
    )
    return Setup(model.eval(), texts(), loss, steps=4)


@case("exact")
def hf_vit():
    model = tiny(
        "ViT",
        "ForImageClassification",
        intermediate_size=32,
        image_size=8,
        patch_size=4,
        num_labels=CLASSES,
    )
    return Setup(model, images(), lambda m, b: ce(m(b["x"]).logits, b["y"]), steps=4)


@case("exact")
def hf_mixtral():
    model = tiny("Mixtral", "ForCausalLM", num_local_experts=4, experts_implementation="eager")
    return Setup(model, texts(), next_token, steps=4)


@case("exact")
def hf_mixtral_with_grouped_experts():
    model = tiny("Mixtral", "ForCausalLM", num_local_experts=4, experts_implementation="grouped_mm")
    return Setup(model, texts(), next_token, loop=False, steps=4)


@case("exact")
def timm_resnet_with_group_norm():
    from timm.models.resnet import BasicBlock, ResNet

    def norm(channels, **unused):
        return nn.GroupNorm(2, channels)

    model = ResNet(
        BasicBlock,
        (1, 1, 1, 1),
        num_classes=CLASSES,
        channels=(8, 8, 8, 8),
        norm_layer=norm,
        zero_init_last=False,
    )
    return Setup(model, images(16), classify, steps=4)
