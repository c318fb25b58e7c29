"""What a steady bf16 step asks of a device, beside a plain step. It needs no GPU."""

import argparse
import warnings

import torch

from operator_counts import compare_steps, language_model

# Kind, layers, width, vocabulary, tokens and examples.
SETTINGS = {
    "gpt2": ("gpt2", 12, 768, 50257, 128, 2),
    "llama": ("llama", 12, 768, 32000, 128, 2),
    "gpt2-4096": ("gpt2", 2, 128, 8000, 4096, 2),
    "llama-4096": ("llama", 2, 128, 8000, 4096, 2),
}


def report(name, precision):
    *sizes, tokens, examples = SETTINGS[name]
    torch.manual_seed(0)
    ids = torch.randint(sizes[-1], (examples, tokens))
    found = compare_steps(language_model(*sizes, tokens), ids, precision)
    plain, steady = found.plain, found.steady
    arithmetic = steady.multiplications.total() / plain.multiplications.total()
    print(
        f"{name}, bf16 {precision}: {steady.narrow_share:.1%} of the arithmetic in 16 bits,",
        f"arithmetic {arithmetic:.3f}x,",
        f"operators {steady.operators.total() / plain.operators.total():.2f}x,",
        f"without views {steady.launches / plain.launches:.2f}x ({plain.launches} plain),",
        f"waits {steady.waits} ({plain.waits} plain),",
        f"memory {steady.peak_bytes / plain.peak_bytes:.2f}x,",
        f"with the first experiment {found.first.peak_bytes / plain.peak_bytes:.2f}x",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"any of {', '.join(SETTINGS)}")
    warnings.simplefilter("ignore")
    for name in parser.parse_args().models or SETTINGS:
        for precision in ("autocast", "weights"):
            report(name, precision)


if __name__ == "__main__":
    main()
