"""The steps from the base value to one row's prediction."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from kinshap.plots import canvas, words
from kinshap.plots.selection import strongest_features

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from kinshap.explanation import Explanation

_ROUNDING = 1e-5
"""A float32 model's values add up no more closely than this share of its output."""


def draw(row: Explanation, max_features: int, ax: Axes | None) -> Axes:
    kept = strongest_features(row, max_features)
    base, prediction = row.base_values[0], row.predictions[0]
    shown = row.fold(kept)
    whole = shown.with_remainder()
    size = max(abs(base), np.abs(row.values).max())
    if row.n_omitted or abs(whole.values[0, -1]) > _ROUNDING * size:
        shown = whole
    values, errors = shown.values[0], shown.std_errors[0]
    labels = words.row_labels(shown)
    ax = canvas.line_axes(ax, ["Base value", *labels, "Prediction"])

    levels = base + np.concatenate([[0], np.cumsum(values)])
    lines = np.arange(1, len(values) + 1)
    colors = np.where(values > 0, canvas.RAISES, canvas.LOWERS)
    colors[len(kept) :] = canvas.NEUTRAL
    ax.use_sticky_edges = False
    ax.barh(lines, values, left=levels[:-1], height=0.62, color=colors, zorder=2)
    joints = np.arange(len(levels))
    ax.vlines(levels, joints, joints + 1, color=canvas.MUTED, linewidth=0.6, zorder=1)
    canvas.error_bars(ax, levels[1:], lines, errors)
    for line, text in enumerate(words.column(values, errors, "+"), start=1):
        canvas.margin_text(ax, line, text)

    for line, level in ((0, base), (len(levels), prediction)):
        ax.plot(level, line, "D", color=canvas.INK, markersize=5.5)
        canvas.margin_text(ax, line, words.level(level, levels), fontweight="bold")
        ax.get_yticklabels()[line].set_fontweight("bold")
    title = f"Row {words.cell(row.index[0])}: from the base value to the prediction"
    notes = words.error_notes(shown) + words.caveats(shown, labels)
    return canvas.caption(ax, title, words.subtitle(row), words.value_label(row, "Output"), notes)
