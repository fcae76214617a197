"""Sampled against real quantiles, in a grid of panels within one axes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from kinshap.plots import canvas
from kinshap.plots.scales import encoded_positions
from kinshap.results.text import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from kinshap.studies.dependence_fit import ColumnFit, DependenceFit

_PANEL_INCHES = 2.25


def draw(fit: DependenceFit, shown: list[ColumnFit], worst: bool, ax: Axes | None) -> Axes:
    across = int(np.ceil(np.sqrt(len(shown))))
    down = -(-len(shown) // across)
    inches = max(_PANEL_INCHES, 5.4 / across)
    ax = canvas.new_axes(ax, 0.7 + inches * across, 1.6 + inches * down)
    ax.set(xticks=[], yticks=[])
    ax.spines[:].set_visible(False)
    for k, column in enumerate(shown):
        line, place = divmod(k, across)
        bounds = ((place + 0.23) / across, (down - line - 0.86) / down, 0.72 / across, 0.72 / down)
        _panel(canvas.new_axes(ax.inset_axes(bounds), 0, 0), column)
    ax.set_ylabel("Sampled", fontsize=9.5, color=canvas.INK)
    notes = ["A good fit follows the line."]
    if any(column.column.labels is not None for column in shown):
        notes.append("For a category, each square is the share of one label.")
    subtitle = f"Dependence: {fit.dependence}"
    if worst and len(shown) < len(fit.columns):
        subtitle += f"  ·  the {len(shown)} of {len(fit.columns):,} features that fit worst"
    return canvas.caption(ax, "Sampled against real quantiles", subtitle, "Real", notes)


def _panel(panel: Axes, fit: ColumnFit) -> None:
    from matplotlib.ticker import EngFormatter, PercentFormatter

    panel.set_title(printable(fit.column.name, 24), loc="left", fontsize=9, pad=4, **canvas.PLAIN)
    panel.tick_params(labelsize=7.5, length=2, pad=2)
    corner: dict[str, Any] = {"transform": panel.transAxes, "fontsize": 7, "color": canvas.MUTED}
    if fit.gaps.any():
        text = "missing: {:.0%} real,\n{:.0%} sampled".format(*fit.gaps)
        panel.text(0.04, 0.98, text, va="top", **corner)
    if not fit.points.size:
        panel.set(xticks=[], yticks=[])
        return
    is_category = fit.column.labels is not None
    points, has_ticks = fit.points, False
    panel.locator_params(nbins=4)
    if not is_category:
        for axis in (panel.xaxis, panel.yaxis):
            points, has_ticks = encoded_positions(axis, fit.points, fit.column, most=3)
    ends = [0 if is_category else np.nanmin(points), np.nanmax(points)]
    panel.plot(ends, ends, color=canvas.NEUTRAL, linewidth=0.9)
    marker, size = ("s", 4) if is_category else ("o", 2.4)
    panel.plot(*points, marker, markersize=size, markeredgewidth=0, color=canvas.PALETTE[0])
    for axis in (panel.xaxis, panel.yaxis):
        if is_category:
            axis.set_major_formatter(PercentFormatter(1, decimals=0 if ends[1] > 0.05 else None))
        elif ends[1] - ends[0] >= 1e4 and not has_ticks:
            axis.set_major_formatter(EngFormatter(sep=""))
        axis.get_offset_text().set_fontsize(7)
