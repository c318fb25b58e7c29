"""A private step of a sharded Llama against a plain step of FSDP2: time, and each rank's memory."""

import argparse
import multiprocessing
import resource
import statistics
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
import torch.distributed as dist
import transformers as hf
from torch.distributed.fsdp import fully_shard

import shoal

VOCABULARY = 32_000
RECORDS = 1024


def sharded_llama(options):
    torch.manual_seed(0)
    sizes = {"hidden_size": 768, "intermediate_size": 2048, "num_attention_heads": 12}
    config = hf.LlamaConfig(
        vocab_size=VOCABULARY,
        num_hidden_layers=options.layers,
        tie_word_embeddings=True,
        use_cache=False,
        **sizes,
    )
    model = hf.LlamaForCausalLM(config)
    for module in (*model.model.layers, model):
        fully_shard(module)
    texts = torch.randint(VOCABULARY, (RECORDS, options.tokens))

    def losses(indices):
        return shoal.language_model_loss(model(input_ids=texts[indices]).logits, texts[indices])

    return model, torch.optim.AdamW(model.parameters(), lr=1e-4), losses


def plain(options):
    _, optimizer, losses = sharded_llama(options)

    def step():
        optimizer.zero_grad()
        losses(torch.randint(RECORDS, (options.batch,))).mean().backward()
        optimizer.step()
        return False

    return step


def private(options):
    model, optimizer, losses = sharded_llama(options)
    sampling = shoal.FixedSize(RECORDS, options.batch * dist.get_world_size())
    plan = shoal.Plan(sampling, steps=1000, noise_multiplier=1.0, delta=1e-5)
    engine = shoal.Engine(model, optimizer, plan, clip_norm=1.0, clipping_method="graph")

    def step():
        """Returns whether it ran an experiment."""
        checks = []
        engine.step(lambda indices: (checks.append(engine.checking), losses(indices))[1])
        return any(checks)

    return step


def timed(step):
    dist.barrier()
    start = time.perf_counter()
    ran_experiment = step()
    dist.barrier()
    return time.perf_counter() - start, ran_experiment


def times(options):
    """Of plain and private steps that take turns, leaving out those with an experiment."""
    steps = plain(options), private(options)
    rounds = []
    while len(rounds) < options.rounds:
        (plain_seconds, _), (private_seconds, ran_experiment) = map(timed, steps)
        if not ran_experiment:
            rounds.append((plain_seconds, private_seconds))
    return rounds


def peak_memory(trainer, options):
    step = trainer(options)
    for _ in range(3):
        step()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def as_rank(rank, size, store, function, arguments):
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{store}", world_size=size, rank=rank)
    try:
        result = function(*arguments)
        dist.barrier()
        return result
    finally:
        dist.destroy_process_group()


def on_ranks(size, function, *arguments):
    # Forking spares the imports. It is safe, as this process never starts torch's threads.
    context = multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory() as directory, ProcessPoolExecutor(size, context) as pool:
        store = Path(directory, "store")
        ranks = [pool.submit(as_rank, r, size, store, function, arguments) for r in range(size)]
        return [rank.result() for rank in ranks]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=12)
    parser.add_argument("--batch", type=int, default=4, help="texts for each rank")
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=7, help="timed steps of each kind")
    parser.add_argument("--ranks", type=int, nargs="*", default=[2, 4], help="for the memory")
    # make bench gives every benchmark the same arguments.
    options, _ = parser.parse_known_args()

    if options.rounds:
        rounds = on_ranks(2, times, options)[0]
        ratios = sorted(private_seconds / seconds for seconds, private_seconds in rounds)
        print(
            f"2 ranks: a plain step takes {statistics.median(pair[0] for pair in rounds):.1f} s, "
            f"and a private one {statistics.median(ratios):.2f}x "
            f"({ratios[0]:.2f} to {ratios[-1]:.2f})",
            flush=True,
        )
    for size in options.ranks:
        base, own = (max(on_ranks(size, peak_memory, step, options)) for step in (plain, private))
        print(
            f"{size} ranks: the largest peak is {base:.0f} MiB in plain training, and "
            f"{own:.0f} MiB in private training, {own / base:.2f}x",
            flush=True,
        )


if __name__ == "__main__":
    main()
