"""Times shoal's step in two builds. Each has a process of its own, and they take turns."""

import os
import subprocess
import sys
import time
import warnings
from contextlib import ExitStack

# The other process's threads spin for a moment after its step.
PAUSE = 0.05
# Shorter turns would mostly time a cold cache.
LEAST_TURN = 0.25


def time_ratios(name, other_package_path, options):
    """For each round, this build's time over the other's."""
    # Processes of one build differ by a few percent, with where their memory happens to lie.
    pairs = (ratios_of_one_pair(name, other_package_path, options) for _ in range(options.pairs))
    return [ratio for ratios in pairs for ratio in ratios]


def ratios_of_one_pair(name, other_package_path, options):
    command = [sys.executable, __file__, name, str(options.threads)]
    with ExitStack() as stack:
        workers = []
        for path in (os.environ["PYTHONPATH"], other_package_path):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            worker = subprocess.Popen(command, env={**os.environ, "PYTHONPATH": path}, **pipes)
            workers.append(stack.enter_context(worker))
            if not worker.stdout.readline().startswith(os.path.abspath(path)):
                sys.exit(f"{path} does not hold a shoal package that can train.")

        def turn(worker):
            time.sleep(PAUSE)
            print(file=worker.stdin, flush=True)
            return float(worker.stdout.readline())

        ratios = []
        end = time.perf_counter() + options.seconds
        while time.perf_counter() < end or len(ratios) < options.rounds:
            ratios.append(turn(workers[0]) / turn(workers[1]))
        return ratios


def serve(name, threads):
    import torch

    import shoal
    from all_workloads import build
    from trainers import with_shoal

    warnings.simplefilter("ignore")
    torch.set_num_threads(int(threads))
    step = with_shoal(build(name), 1.0)
    for _ in range(5):
        step()
    print(os.path.abspath(shoal.__file__), flush=True)
    for _ in sys.stdin:
        times = []
        while sum(times) < LEAST_TURN:
            start = time.perf_counter()
            step()
            times.append(time.perf_counter() - start)
        print(sorted(times)[len(times) // 2], flush=True)


if __name__ == "__main__":
    serve(*sys.argv[1:])
