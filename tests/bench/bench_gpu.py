"""Throughput and peak memory of private training on a GPU, beside plain training.

Both use bf16 autocast and fused AdamW. shoal has flat clipping, secure noise and its checks on, and
its time includes an experiment in every 256th step. Weights and data are random.
"""

import argparse
import gc
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F

import shoal
from transformers_in_torch import Gpt2, Llama, Vit
from wide_resnet import wide_resnet

STEPS_BETWEEN_EXPERIMENTS = 256
WARM_UP_STEPS = 3
GIBIBYTE = 2**30


@dataclass
class Setting:
    model: Callable
    # Of one record: a number of tokens, or the shape of an image.
    shape: tuple
    physical_batch_size: int


def settings(tiny):
    gpt2, llama, vit = (
        (partial(Gpt2, 1, 64, 99), partial(Llama, 1, 256, 99), partial(Vit, 1, 64))
        if tiny
        else (Gpt2, Llama, Vit)
    )
    return {
        "gpt2-128": Setting(gpt2, (128,), 128),
        "gpt2-1024": Setting(gpt2, (1024,), 16),
        "llama": Setting(llama, (16 if tiny else 256,), 32),
        "llama-lora": Setting(lambda: llama().with_lora(), (16 if tiny else 256,), 32),
        "vit": Setting(vit, (3, 224, 224), 128),
        "wrn": Setting(wide_resnet, (3, 4, 4) if tiny else (3, 32, 32), 512),
    }


class Work:
    def __init__(self, setting, options):
        torch.manual_seed(0)
        self.device, self.batch_size = options.device, options.batch_size
        self.physical_batch_size = options.physical_batch_size or setting.physical_batch_size
        self.records = 4 * options.batch_size
        with torch.device(self.device):
            self.model = setting.model()
            if len(setting.shape) == 1:
                vocabulary = self.model.words.num_embeddings
                self.inputs = self.labels = torch.randint(
                    vocabulary, (self.records, *setting.shape)
                )
                self.loss = shoal.language_model_loss
            else:
                self.inputs = torch.randn(self.records, *setting.shape, dtype=torch.float16)
                self.labels = torch.randint(10, (self.records,))
                self.loss = partial(F.cross_entropy, reduction="none")
        trainable = [p for p in self.model.parameters() if p.requires_grad]
        self.optimizer = torch.optim.AdamW(trainable, lr=1e-5, fused=True)

    def losses(self, indices):
        indices = indices.to(self.device, non_blocking=True)
        inputs = self.inputs[indices]
        with torch.autocast(self.device, torch.bfloat16):
            outputs = self.model(inputs.float() if inputs.is_floating_point() else inputs)
            return self.loss(outputs, self.labels[indices])


# A step returns the number of its examples, and whether it ran an experiment.


def plain_step(work):
    def step():
        work.optimizer.zero_grad()
        batch = torch.randperm(work.records)[: work.batch_size]
        for indices in batch.split(work.physical_batch_size):
            (work.losses(indices).sum() / work.batch_size).backward()
        work.optimizer.step()
        return work.batch_size, False

    return step


def private_step(work):
    sampling = shoal.Poisson(work.records, work.batch_size)
    plan = shoal.Plan(sampling, steps=10_000, noise_multiplier=20.0, delta=1e-5)
    options = {"clipping_method": "graph", "physical_batch_size": work.physical_batch_size}
    engine = shoal.Engine(work.model, work.optimizer, plan, clip_norm=1.0, **options)

    def step():
        checking = []

        def losses(indices):
            checking.append(engine.checking)
            return work.losses(indices)

        return len(engine.step(losses).unprotected.indices), any(checking)

    return step


def timed(step, device):
    synchronize = torch.get_device_module(device).synchronize
    synchronize()
    start = time.perf_counter()
    examples, ran_experiment = step()
    synchronize()
    return time.perf_counter() - start, examples, ran_experiment


def write_profile(step, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    with torch.profiler.profile() as profile:
        step()
    order = "self_device_time_total" if torch.cuda.is_available() else "self_cpu_time_total"
    Path(f"{path}.txt").write_text(profile.key_averages().table(order, row_limit=60))
    profile.export_chrome_trace(f"{path}.json.gz")


def measure(name, make_step, options):
    """Examples in a second, and the peak of memory in bytes, which only a GPU tells."""
    on_gpu = options.device == "cuda"
    gc.collect()
    if on_gpu:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    step = make_step(Work(settings(options.tiny)[name], options))
    for _ in range(WARM_UP_STEPS):
        step()
    steady, with_experiment = [], []
    while len(steady) < options.steps:
        seconds, examples, ran_experiment = timed(step, options.device)
        (with_experiment if ran_experiment else steady).append(seconds / max(examples, 1))
    seconds = statistics.median(steady)
    if with_experiment:
        seconds += max(statistics.median(with_experiment) - seconds, 0) / STEPS_BETWEEN_EXPERIMENTS
    peak = torch.cuda.max_memory_allocated() if on_gpu else None
    if options.profile:
        write_profile(step, options.profile / f"{name}-{make_step.__name__}")
    return 1 / seconds, peak


def report(name, options):
    plain_rate, plain_peak = measure(name, plain_step, options)
    rate, peak = measure(name, private_step, options)
    line = f"{name}: {rate:.1f} examples/s, plain {plain_rate:.1f}, ratio {rate / plain_rate:.3f}"
    if peak:
        line += f"; memory {peak / GIBIBYTE:.1f} GiB, plain {plain_peak / GIBIBYTE:.1f}"
        line += f", ratio {peak / plain_peak:.2f}"
    print(line, flush=True)


def main():
    names = list(settings(tiny=False))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"any of {', '.join(names)}")
    parser.add_argument("--batch-size", type=int, default=512)
    parser.add_argument("--physical-batch-size", type=int, help="the defaults suit 80 GB")
    parser.add_argument("--steps", type=int, default=4, help="how many are timed")
    parser.add_argument("--profile", type=Path, help="a directory for each model's profiles")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument(
        "--tiny", action="store_true", help="shrinks the models, to try this script"
    )
    options = parser.parse_args()
    if unknown := set(options.models) - set(names):
        parser.error(f"there is no model {', '.join(unknown)}: choose from {', '.join(names)}")
    if options.device == "cuda" and not torch.cuda.is_available():
        print("SKIPPED: this benchmark needs an NVIDIA GPU, and torch finds none")
        return
    device = torch.cuda.get_device_name() if options.device == "cuda" else "CPU"
    print(f"{device}, torch {torch.__version__}, batch size {options.batch_size}")
    for name in options.models or names:
        try:
            report(name, options)
        except torch.OutOfMemoryError:
            print(f"{name}: out of memory. Lower --physical-batch-size.", flush=True)


if __name__ == "__main__":
    main()
