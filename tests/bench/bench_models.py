"""Time and peak memory of a private step, by shoal and its peers, as ratios to a plain step.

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

from all_workloads import WORKLOADS, build
from other_build import time_ratios
from step_plot import plot
from trainers import TRAINERS, steps_with_experiments
from workloads import Scale

SAME_SUM = 1e-3
MEBIBYTE = 2**20
LONG_RUN = 10_000
PEER_ROUNDS = 3
# How long a process's threads stay busy after its step.
SPINNING_SECONDS = 0.2

steps_of_this_process = {}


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


def agreeing_peers(name):
    """Those that run this model and compute shoal's clipped sum. Says why the others do not."""
    expected = clipped_sum(name, "shoal")
    agreeing = []
    for peer in [trainer for trainer in TRAINERS if trainer not in ("plain", "shoal")]:
        try:
            error = ((clipped_sum(name, peer) - expected).norm() / expected.norm()).item()
        except Exception as failure:
            print(f"  {peer}: fails with {type(failure).__name__}", flush=True)
            continue
        if error <= SAME_SUM:
            agreeing.append(peer)
        else:
            print(f"  {peer}: its clipped sum differs by {error:.1e}", flush=True)
    return agreeing


def resident_peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def peak_memory(name, trainer, options):
    """In a process of its own: bytes at the peak of building the model and taking three steps."""
    prepare(options)
    step = TRAINERS[trainer](build(name, options.scale), 1.0)
    for _ in range(3):
        step()
    return resident_peak()


def timed(step):
    start = time.perf_counter()
    notes = step()
    return time.perf_counter() - start, notes


def time_next_step(name, trainer, options):
    if trainer not in steps_of_this_process:
        prepare(options)
        steps_of_this_process[trainer] = TRAINERS[trainer](build(name, options.scale), 1.0)
    return timed(steps_of_this_process[trainer])


def time_shoal(name, options):
    if not options.apart:
        return take_turns(lambda trainer: time_next_step(name, trainer, options), options)
    with new_process() as plain, new_process() as private:

        def time_apart(trainer):
            time.sleep(SPINNING_SECONDS)
            process = plain if trainer == "plain" else private
            return process.submit(time_next_step, name, trainer, options).result()

        return take_turns(time_apart, options)


def take_turns(time_step, options):
    """Plain times and shoal's in rounds without an experiment, how much longer its forward passes
    took, and its times with one."""
    # The first step is cold, and its experiment is wider than the rest.
    time_step("plain"), time_step("shoal")
    experiments = [took for took, notes in map(time_step, ["shoal"] * 4) if notes.ran_experiment]
    rounds = []
    end = time.perf_counter() + options.seconds
    while time.perf_counter() < end or len(rounds) < options.rounds:
        (theirs, their_notes), (ours, notes) = time_step("plain"), time_step("shoal")
        if notes.ran_experiment:
            experiments.append(ours)
        else:
            rounds.append((theirs, ours, notes.forward_seconds - their_notes.forward_seconds))
    return *zip(*rounds, strict=True), experiments


def time_peers(name, options):
    """Each one's median ratio. They have a process apart, as their memory would disturb shoal's."""
    prepare(options)
    plain, ratios = TRAINERS["plain"](build(name, options.scale), 1.0), {}
    for peer in agreeing_peers(name):
        step = TRAINERS[peer](build(name, options.scale), 1.0)
        plain(), step()
        rounds = [timed(step)[0] / timed(plain)[0] for _ in range(PEER_ROUNDS)]
        ratios[peer] = statistics.median(rounds)
    return ratios


def new_process():
    # Forking spares the imports. It is safe, as the parent never starts torch's threads.
    return ProcessPoolExecutor(1, multiprocessing.get_context("fork"))


def in_new_process(function, *arguments):
    with new_process() as process:
        return process.submit(function, *arguments).result()


def count_experiments(padded):
    torch.set_num_threads(1)
    return steps_with_experiments(LONG_RUN, padded)


@cache
def experiments_in_long_run(padded):
    return in_new_process(count_experiments, padded)


def report(name, options):
    """Also returns each trainer's ratio."""
    print(name, flush=True)
    plain, private, following, experiments = in_new_process(time_shoal, name, options)
    count = experiments_in_long_run(name.startswith("padded"))
    step = statistics.median(private)
    extra = (statistics.median(experiments) - step) * count / LONG_RUN
    low, median, high = statistics.quantiles(
        (ours + extra) / theirs for ours, theirs in zip(private, plain, strict=True)
    )
    print(f"  plain: {statistics.median(plain) * 1e3:.1f} ms, {len(plain)} rounds")
    print(f"  shoal: time {median:.2f}x (quartiles {low:.2f}, {high:.2f})", end="")
    print(f", of which provenance {statistics.median(following) / step:.1%}", end="")
    print(f" and {count} experiments in {LONG_RUN} steps {extra / step:.1%}", flush=True)
    peers = {} if options.no_peers else in_new_process(time_peers, name, options)
    for peer, ratio in peers.items():
        print(f"  {peer}: time {ratio:.2f}x", flush=True)
    if not options.no_memory:
        least = in_new_process(peak_memory, name, "plain", options)
        modes = sorted((peer for peer in peers if peer.startswith("Opacus")), key=peers.get)
        for trainer in ["shoal", *modes[:1]]:
            memory = in_new_process(peak_memory, name, trainer, options)
            print(
                f"  {trainer}: memory {memory / least:.2f}x of {least / MEBIBYTE:.0f} MiB",
                flush=True,
            )
    if options.against:
        low, middle, high = statistics.quantiles(time_ratios(name, options.against, options))
        print(f"  shoal over the other build: {middle:.3f}x ({low:.2f}, {high:.2f})", flush=True)
    return {"shoal": median, **peers}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"any of {', '.join(WORKLOADS)}")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=15, help="the least time for a model")
    parser.add_argument("--rounds", type=int, default=7, help="the fewest steps of each trainer")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--no-memory", action="store_true")
    parser.add_argument("--apart", action="store_true", help="time each in a process of its own")
    parser.add_argument("--against", help="another build's python/ directory, to compare with")
    parser.add_argument("--pairs", type=int, default=1, help="how often both builds start afresh")
    parser.add_argument("--batch", type=float, default=1, help="times the usual batch")
    parser.add_argument("--length", type=float, default=1, help="times the usual sequence")
    parser.add_argument("--plot", help="a file to draw the times in")
    options = parser.parse_args()
    options.scale = Scale(options.batch, options.length)
    ratios = {name: report(name, options) for name in options.models or WORKLOADS}
    if options.plot:
        plot(ratios, options.plot)


if __name__ == "__main__":
    main()
