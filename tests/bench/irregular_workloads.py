"""Models whose rows have any owners, or whose operators hide from the graph."""

import peft
import torch
import torch.nn.functional as F
import transformers
from torch import nn

import shoal
from workloads import Workload, class_losses, classification, encoder, mlp


def small_mlp(inputs, width):
    layers = [nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(width, 10))


def row_counts(scale, people, most):
    return torch.randint(1, scale.length(most) + 1, (scale.batch(people),)).tolist()


def owners_of(parts):
    return torch.repeat_interleave(torch.tensor([len(part) for part in parts]))


def pooled(rows, owners, count):
    return rows.new_zeros(count, *rows.shape[1:]).index_add(0, owners, rows)


def of_records(model, records, losses):
    """`losses` gets the model and the drawn records."""
    return Workload(
        model, records, call=lambda m, drawn: losses(m, [records[i] for i in drawn.tolist()])
    )


def grouped_people(scale):
    counts = row_counts(scale, 128, 30)
    owners = torch.repeat_interleave(torch.tensor(counts))
    rows = [(torch.randn(128), torch.randint(10, ())) for _ in owners]
    return Workload(small_mlp(128, 512), shoal.Grouped(rows, by=owners))


def people_by_hand(scale):
    def losses(model, drawn):
        rows, labels = map(torch.cat, zip(*drawn, strict=True))
        owners = owners_of([labels for _, labels in drawn])
        return pooled(class_losses(model(rows), labels), owners, len(drawn))

    records = [(torch.randn(n, 128), torch.randint(10, (n,))) for n in row_counts(scale, 128, 30)]
    return of_records(small_mlp(128, 512), records, losses)


class GraphNetwork(nn.Module):
    def __init__(self, width=128):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(size, width) for size in (32, width, width))
        self.head = nn.Linear(width, 10)

    def forward(self, h, edges, owners, graphs):
        for layer in self.layers:
            h = layer(h)
            h = (h + pooled(h[edges[0]], edges[1], len(h))).relu()
        return self.head(pooled(h, owners, graphs) / 30)


def graphs(scale):
    def losses(model, drawn):
        nodes, edges, labels = zip(*drawn, strict=True)
        starts = torch.tensor([0] + [len(part) for part in nodes]).cumsum(0).tolist()
        edges = torch.cat([part + start for part, start in zip(edges, starts, strict=False)], 1)
        logits = model(torch.cat(nodes), edges, owners_of(nodes), len(drawn))
        return class_losses(logits, torch.stack(labels))

    sizes = [10 + count for count in row_counts(scale, 128, 40)]
    records = [
        (torch.randn(n, 32), torch.randint(n, (2, 4 * n)), torch.randint(10, ())) for n in sizes
    ]
    return of_records(GraphNetwork(), records, losses)


def sparse_inputs(scale):
    examples, entries = scale.batch(256), scale.length(50)
    rows = torch.arange(examples).repeat_interleave(entries)
    places = torch.stack([rows, torch.randint(20_000, rows.shape)])
    data = torch.sparse_coo_tensor(places, torch.rand(rows.shape), check_invariants=True).coalesce()
    model = nn.Sequential(nn.Linear(int(data.shape[1]), 128), nn.ReLU(), nn.Linear(128, 10))
    labels = torch.randint(10, (examples,))
    return Workload(
        model, data, call=lambda m, i: class_losses(m(data.index_select(0, i)), labels[i])
    )


def bags(scale):
    model = nn.Sequential(nn.EmbeddingBag(30_000, 64), small_mlp(64, 256))
    # Some words are common, as in a text.
    words = (30_000 * torch.rand(scale.batch(256), scale.length(50)) ** 3).long()
    return classification(model, words)


class Recurrent(nn.Module):
    def __init__(self, kind, is_packed=False, **options):
        super().__init__()
        self.is_packed = is_packed
        self.words = nn.Embedding(5000, 128)
        self.rnn = kind(128, 256, batch_first=True, **options)
        self.head = nn.Linear(256, 10)

    def forward(self, ids):
        x = self.words(ids)
        if self.is_packed:
            lengths = ids.ne(0).sum(1)
            x = nn.utils.rnn.pack_padded_sequence(x, lengths, True, enforce_sorted=False)
        _, last = self.rnn(x)
        return self.head((last[0] if isinstance(last, tuple) else last)[-1])


def recurrent(kind, **options):
    def build(scale):
        ids = torch.randint(1, 5000, (scale.batch(64), scale.length(50)))
        if options.get("is_packed"):
            lengths = torch.randint(ids.shape[1] // 4, ids.shape[1] + 1, (len(ids), 1))
            ids *= torch.arange(ids.shape[1]) < lengths
        return classification(Recurrent(kind, **options), ids)

    return build


def with_penalty(scale):
    work = mlp(scale)

    def losses(model, drawn):
        penalty = sum(parameter.square().sum() for parameter in model.parameters())
        return class_losses(model(work.inputs[drawn]), work.labels[drawn]) + 1e-4 * penalty

    return Workload(work.model, work.inputs, call=losses)


SIZES = {"vocab_size": 4000, "hidden_size": 256, "num_hidden_layers": 2, "use_cache": False}
HEADS = {"num_attention_heads": 4, "num_key_value_heads": 4, "intermediate_size": 512}


def on_texts(model, scale):
    ids = torch.randint(4000, (scale.batch(16), scale.length(64)))
    return Workload(model, ids, ids, shoal.language_model_loss)


def mixtral(experts):
    def build(scale):
        config = transformers.MixtralConfig(experts_implementation=experts, **SIZES, **HEADS)
        return on_texts(transformers.MixtralForCausalLM(config), scale)

    return build


def bloom(scale):
    config = transformers.BloomConfig(n_head=4, **SIZES)
    return on_texts(transformers.BloomForCausalLM(config), scale)


class QuantisedProduct(torch.autograd.Function):
    """As bitsandbytes does, it keeps the codes alone for the backward pass."""

    @staticmethod
    def forward(ctx, x, codes, scales):
        ctx.save_for_backward(codes, scales)
        return F.linear(x, codes * scales)

    @staticmethod
    def backward(ctx, gradient):
        codes, scales = ctx.saved_tensors
        return gradient @ (codes * scales), None, None


def quantise(layer):
    scales = layer.weight.abs().amax(1, keepdim=True) / 127
    codes = (layer.weight / scales).round().to(torch.int8)
    layer.forward = lambda x: QuantisedProduct.apply(x, codes, scales)


def llama():
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**SIZES, **HEADS))


def quantised_lora(scale):
    model = llama().requires_grad_(False)
    for layer in model.model.modules():
        if isinstance(layer, nn.Linear):
            quantise(layer)
    config = peft.LoraConfig(r=8, target_modules="all-linear", init_lora_weights=False)
    return on_texts(peft.get_peft_model(model, config), scale)


def reentrant(scale):
    model = llama()
    model.gradient_checkpointing_enable({"use_reentrant": True})
    return on_texts(model, scale)


def compiled(scale):
    work = encoder(scale)
    work.is_compiled = True
    return work


IRREGULAR_WORKLOADS = {
    "grouped-people": grouped_people,
    "people-by-hand": people_by_hand,
    "mixtral": mixtral("grouped_mm"),
    "mixtral-eager": mixtral("eager"),
    "graphs": graphs,
    "sparse-inputs": sparse_inputs,
    "lstm": recurrent(nn.LSTM),
    "lstm-stacked": recurrent(nn.LSTM, num_layers=2, bidirectional=True),
    "lstm-packed": recurrent(nn.LSTM, is_packed=True),
    "gru": recurrent(nn.GRU),
    "bags": bags,
    "penalty": with_penalty,
    "bloom": bloom,
    "quantised-lora": quantised_lora,
    "reentrant": reentrant,
    "compiled": compiled,
}
