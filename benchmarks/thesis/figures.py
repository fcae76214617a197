"""The pictures."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from measuring import AUTO, Batch, Result, measure, thesis_kernel

from kinshap.methods import Divisive
from kinshap.plots import canvas

_FAMILIES = ["KernelSHAP", "Rescaled, Gaussian", "Unscaled, Gaussian", "Additive, Gaussian", AUTO]


def run_times(batches: list[Batch], path: Path) -> None:
    """The thesis's Figure 3."""
    coalitions, sizes = [25, 50, 75, 100, 150, 200, 250, 300, 350], range(1, 10)
    panels = {
        "KernelSHAP: coalitions": {count: thesis_kernel(count) for count in coalitions},
        "Divisive: largest leaf": {k: Divisive(max_leaf_size=k, join="rescale") for k in sizes},
    }
    figure = Figure(figsize=(8, 3), layout="constrained")
    for ax, (label, methods) in zip(
        figure.subplots(1, 2, sharey=True), panels.items(), strict=True
    ):
        times = [[1000 * measure([b], method=m).seconds for b in batches] for m in methods.values()]
        canvas.new_axes(ax, 0, 0).set_xlabel(label)
        ax.fill_between(list(methods), *np.quantile(times, [0.1, 0.9], axis=1), color=canvas.FAINT)
        ax.plot(list(methods), np.mean(times, axis=1), "o-", color=canvas.PALETTE[0], markersize=4)
    figure.axes[0].set(ylabel="CPU milliseconds a row", ylim=(0, None))
    figure.savefig(path, dpi=100)


def errors_against_time(results: dict[str, dict[str, Result]], path: Path) -> None:
    figure = Figure(figsize=(9, 5.6), layout="constrained")
    for ax, (title, found) in zip(figure.subplots(2, 3).flat, results.items(), strict=True):
        canvas.new_axes(ax, 0, 0).set_title(title, loc="left", fontsize=10)
        for family, color, marker in zip(_FAMILIES, canvas.PALETTE, "osD^*", strict=False):
            own = [result for label, result in found.items() if label.startswith(family)]
            times, errors = [1000 * r.seconds for r in own], [r.mae for r in own]
            name = family.partition(",")[0]
            ax.plot(times, errors, f"{marker}-", color=color, label=name, linewidth=1)
        ax.set(yscale="log", xlim=(0, None))
        ax.tick_params(which="minor", labelleft=False)
    figure.supxlabel("CPU milliseconds a row", fontsize=10)
    figure.supylabel("Mean absolute error", fontsize=10)
    handles = figure.axes[0].lines
    figure.legend(handles=handles, loc="outside upper center", ncols=len(handles), frameon=False)
    figure.savefig(path, dpi=100)
