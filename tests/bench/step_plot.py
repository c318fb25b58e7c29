"""Draws the times that bench_models.py has measured."""

from matplotlib import rcParams
from matplotlib.figure import Figure

STYLES = {"shoal": ("o", "#1f6fb2"), "Opacus": ("s", "#c4561d"), "JAX Privacy": ("^", "#4d8b31")}


def plot(ratios, path):
    """`ratios` has, for each model, each trainer's time over plain training's."""
    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "steps"})
    figure = Figure(figsize=(7, 1.2 + 0.24 * len(ratios)), layout="constrained")
    axes = figure.subplots()
    for contender, (marker, colour) in STYLES.items():
        best = [
            (min(own), row)
            for row, times in enumerate(ratios.values())
            if (own := [ratio for name, ratio in times.items() if name.startswith(contender)])
        ]
        if best:
            axes.scatter(*zip(*best, strict=True), marker=marker, color=colour, label=contender)
    axes.axvline(1, color="grey", linewidth=1)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.set_xlabel("Time of a private step, over that of a plain one")
    axes.set_yticks(range(len(ratios)), list(ratios))
    axes.set_ylim(len(ratios) - 0.5, -0.5)
    axes.grid(alpha=0.25)
    axes.legend()
    figure.savefig(path, metadata={"Date": None, "Creator": None})
