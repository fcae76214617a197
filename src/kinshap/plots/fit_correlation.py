"""The clustered correlation matrix of real and of sampled rows."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from kinshap.plots import canvas
from kinshap.results.text import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from kinshap.studies.dependence_fit import DependenceFit

_MOST_LABELS = 120
_MOST_NUMBERED = 14
_CATEGORY = " *"


def draw(fit: DependenceFit, ax: Axes | None) -> Axes:
    from matplotlib.colors import LinearSegmentedColormap

    n = len(fit.order)
    real, sampled = (fit.correlation(sampled=each).to_numpy() for each in (False, True))
    shown = np.tril(real, -1) + np.triu(sampled, 1) + np.diag(np.full(n, np.nan))
    columns = [fit.columns[k].column for k in fit.order]
    labels = [printable(c.name, 26) + _CATEGORY * (c.labels is not None) for c in columns]
    ticks = range(0, n, -(-n // _MOST_LABELS))
    side = float(np.clip(3.4 + 0.16 * n, 4.8, 11))
    size = min(9.0, 0.9 * 72 * side / len(ticks))
    margin = max(map(len, labels)) * size / 120

    ax = canvas.new_axes(ax, side + margin + 1.5, side + margin + 1.6)
    shades = ["#053A61", canvas.LOWERS, "#F7F7F7", canvas.RAISES, "#A84300"]
    stops = list(zip([0, 0.2, 0.5, 0.8, 1], shades, strict=True))
    ramp = LinearSegmentedColormap.from_list("opposed to alike", stops)
    colors = ramp.with_extremes(bad=canvas.NEUTRAL)
    image = ax.imshow(shown, colors, vmin=-1, vmax=1, aspect="auto", interpolation="none")
    marked = [labels[k] for k in ticks]
    ax.set_xticks(ticks, marked, rotation=90, **canvas.PLAIN)
    ax.set_yticks(ticks, marked, **canvas.PLAIN)
    ax.tick_params(length=0, labelsize=size)
    ax.spines[["left", "bottom"]].set_visible(False)
    if n <= _MOST_NUMBERED:
        for row, column in np.argwhere(~np.isnan(shown)):
            value = shown[row, column]
            text = f"{round(value, 2) + 0.0:.2f}".replace("-", "−")
            ink = "white" if value > 0.8 or value < -0.5 else canvas.INK
            ax.text(column, row, text, ha="center", va="center", fontsize=7.5, color=ink)
    canvas.color_bar(ax, image, "Rank correlation")

    notes = ["A good fit is symmetric about the diagonal."]
    if any(label.endswith(_CATEGORY) for label in labels):
        notes.append("* A category: its association has a strength and no sign.")
    if any(each.gaps[0] for each in fit.columns):
        notes.append("Two numbers are compared in the rows that have both.")
    if len(ticks) < n:
        notes.append(f"One in {ticks.step} of the {n:,} features is named.")
    subtitle = f"Below the diagonal: real rows  ·  above: sampled from {fit.dependence}"
    return canvas.caption(ax, "Correlation between features, clustered", subtitle, "", notes)
