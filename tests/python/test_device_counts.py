"""What a bf16 step asks of a device, counted beside a plain step."""

import pytest
import torch

from operator_counts import compare_steps, language_model

SETTINGS = [
    (kind, precision) for kind in ("gpt2", "llama") for precision in ("autocast", "weights")
]


def compare(kind, precision, layers, width, tokens, examples, vocabulary=1000):
    torch.manual_seed(0)
    ids = torch.randint(vocabulary, (examples, tokens))
    return compare_steps(language_model(kind, layers, width, vocabulary, tokens), ids, precision)


@pytest.mark.parametrize(("kind", "precision"), SETTINGS)
def test_short_sequences_cost_little_more_than_plain_training(kind, precision):
    # The width is six times the length, as for GPT-2 at 128 tokens.
    found = compare(kind, precision, layers=12, width=96, tokens=16, examples=2)
    plain, steady = found.plain, found.steady
    assert steady.narrow_share >= 0.98
    assert 1 < steady.multiplications.total() / plain.multiplications.total() <= 1.15
    assert steady.operators.total() <= 1.7 * plain.operators.total()
    assert steady.launches <= 1.7 * plain.launches
    assert steady.waits - plain.waits == 1


@pytest.mark.parametrize(("kind", "precision"), [("gpt2", "autocast"), ("llama", "weights")])
def test_long_sequences_need_no_loop_and_little_more_memory(kind, precision):
    sizes = {"layers": 1, "width": 16, "tokens": 4096, "vocabulary": 200}
    few, more = (compare(kind, precision, examples=count, **sizes) for count in (2, 3))
    assert few.steady.operators == more.steady.operators
    assert more.steady.narrow_share >= 0.98
    assert max(more.first.peak_bytes, more.steady.peak_bytes) <= 1.25 * more.plain.peak_bytes
