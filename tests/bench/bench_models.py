"""Time and peak memory of a private step, by shoal and by Opacus, as ratios to a plain step.

shoal's time is that of a long run: it includes its share of the steps that run an experiment.
"""

import argparse
import multiprocessing
import resource
import statistics
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import cache

import torch

from other_build import time_ratios
from trainers import TRAINERS, steps_with_experiments
from workloads import WORKLOADS

SAME_SUM = 1e-3
MEBIBYTE = 2**20
LONG_RUN = 10_000


def build(name):
    torch.manual_seed(0)
    return WORKLOADS[name]()


def prepare(options):
    warnings.simplefilter("ignore")
    torch.set_num_threads(options.threads)


def clipped_sum(name, trainer):
    work = build(name)
    for module in work.model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
    TRAINERS[trainer](work, 0.0)()
    return torch.cat([p.grad.flatten() for p in work.model.parameters() if p.requires_grad])


def agreeing_trainers(name, trainers):
    """Those that run this model and compute shoal's clipped sum. Says why the others do not."""
    expected = clipped_sum(name, "shoal")
    agreeing = []
    for trainer in trainers:
        if trainer.startswith("Opacus"):
            try:
                error = ((clipped_sum(name, trainer) - expected).norm() / expected.norm()).item()
            except Exception as failure:
                print(f"  {trainer}: fails with {type(failure).__name__}")
                continue
            if not error <= SAME_SUM:
                print(f"  {trainer}: its clipped sum differs by {error:.1e}")
                continue
        agreeing.append(trainer)
    return agreeing


def resident_peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def peak_memory(name, trainer, options):
    """In a process of its own: bytes at the peak of building the model and taking three steps."""
    prepare(options)
    step = TRAINERS[trainer](build(name), 1.0)
    for _ in range(3):
        step()
    return resident_peak()


def step_times(name, trainers, options):
    """Each trainer's times in rounds without an experiment, those of shoal's steps with one, and
    how much longer its forward passes took than the plain ones."""
    steps = {trainer: TRAINERS[trainer](build(name), 1.0) for trainer in trainers}
    experiments, following = [], []

    def take_round(names):
        seconds, notes = {}, {}
        for trainer in names:
            start = time.perf_counter()
            notes[trainer] = steps[trainer]()
            seconds[trainer] = time.perf_counter() - start
        if notes["shoal"].ran_experiment:
            experiments.append(seconds["shoal"])
            return []
        if "plain" in notes:
            following.append(notes["shoal"].forward_seconds - notes["plain"].forward_seconds)
        return [seconds]

    # The first step is cold, and its experiment is wider than the rest.
    take_round(trainers)
    experiments.clear()
    for _ in range(4):
        take_round(["shoal"])
    rounds = []
    end = time.perf_counter() + options.seconds
    while time.perf_counter() < end or len(rounds) < options.rounds:
        rounds += take_round(trainers)
    times = {trainer: [seconds[trainer] for seconds in rounds] for trainer in trainers}
    return times, experiments, following


def measure_speed(name, options):
    prepare(options)
    trainers = ["plain", "shoal"] if options.no_peers else agreeing_trainers(name, TRAINERS)
    return step_times(name, trainers, options)


def in_new_process(function, *arguments):
    # Forking spares the imports. It is safe, as this process never starts torch's threads.
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def count_experiments(padded):
    torch.set_num_threads(1)
    return steps_with_experiments(LONG_RUN, padded)


@cache
def experiments_in_long_run(padded):
    return in_new_process(count_experiments, padded)


def report(name, options):
    print(name, flush=True)
    times, experiments, following = in_new_process(measure_speed, name, options)
    count = experiments_in_long_run(name.startswith("padded"))
    extra = (statistics.median(experiments) - statistics.median(times["shoal"])) * count / LONG_RUN
    times["shoal"] = [seconds + extra for seconds in times["shoal"]]
    plain = times.pop("plain")
    print(f"  plain: {statistics.median(plain) * 1e3:.1f} ms, {len(plain)} rounds", end="")
    if not options.no_memory:
        plain_memory = in_new_process(peak_memory, name, "plain", options)
        print(f", {plain_memory / MEBIBYTE:.0f} MiB", end="")
    for trainer, seconds in times.items():
        ratios = [ours / theirs for ours, theirs in zip(seconds, plain, strict=True)]
        low, median, high = statistics.quantiles(ratios)
        print(
            f"\n  {trainer}: time {median:.2f}x (quartiles {low:.2f}, {high:.2f})",
            end="",
            flush=True,
        )
        if trainer == "shoal":
            step = statistics.median(seconds)
            print(f", of which provenance {statistics.median(following) / step:.1%}", end="")
            print(f" and {count} experiments in {LONG_RUN} steps {extra / step:.1%}", end="")
        if not options.no_memory:
            memory = in_new_process(peak_memory, name, trainer, options)
            print(f", memory {memory / plain_memory:.2f}x", end="")
    if options.against:
        low, median, high = statistics.quantiles(time_ratios(name, options.against, options))
        print(f"\n  shoal over the other build: {median:.3f}x ({low:.2f}, {high:.2f})", end="")
    print(flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"any of {', '.join(WORKLOADS)}")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=15, help="the least time for a model")
    parser.add_argument("--rounds", type=int, default=7, help="the fewest steps of each trainer")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--no-memory", action="store_true")
    parser.add_argument("--against", help="another build's python/ directory, to compare with")
    parser.add_argument("--pairs", type=int, default=1, help="how often both builds start afresh")
    options = parser.parse_args()
    for name in options.models or WORKLOADS:
        report(name, options)


if __name__ == "__main__":
    main()
