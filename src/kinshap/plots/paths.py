"""The way from the base value to a prediction: waterfall and decision plots."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from kinshap._runtime.arrays import Floats
from kinshap.plots import canvas, words
from kinshap.plots.colors import RowLabels, draw_lines
from kinshap.plots.data import as_continuous, sample_rows, strongest_features
from kinshap.results.text import unattributed

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from kinshap.explanation import Explanation

_DECISION_ROWS = 200


def steps_to_predictions(explanation: Explanation, max_features: int) -> tuple[Explanation, int]:
    """Terms that reach the predictions, and how many of them are features."""
    kept = strongest_features(explanation, max_features)
    shown = explanation.fold(kept)
    is_short = explanation.n_omitted or unattributed(explanation)
    return shown.with_remainder() if is_short else shown, len(kept)


def step_colors(values: Floats, n_named: int) -> Any:
    colors = np.where(values > 0, canvas.RAISES, canvas.LOWERS)
    colors[n_named:] = canvas.NEUTRAL
    return colors


def caption_row(ax: Axes, row: Explanation, shown: Explanation, notes: list[str]) -> Axes:
    title = f"Row {words.cell(row.index[0])}: from base value to prediction"
    notes = notes + words.caveats(shown, words.feature_labels(shown))
    return canvas.caption(ax, title, words.subtitle(row), words.value_label(row, "Output"), notes)


def draw_waterfall(row: Explanation, max_features: int, ax: Axes | None) -> Axes:
    shown, n_named = steps_to_predictions(row, max_features)
    labels = ["Base value", *words.row_labels(shown), "Prediction"]
    ends = row.base_values[0], row.predictions[0]
    ax = draw_steps(ax, labels, ends, shown.values[0], shown.std_errors[0], n_named)
    return caption_row(ax, row, shown, words.error_notes(shown))


def draw_steps(
    ax: Axes | None, labels: list[str], ends: Any, values: Floats, errors: Floats, n_named: int
) -> Axes:
    """A waterfall between two levels, which have the first and the last label."""
    ax, (base, prediction) = canvas.line_axes(ax, labels), ends
    levels = base + np.concatenate([[0], np.cumsum(values)])
    lines = np.arange(1, len(values) + 1)
    ax.use_sticky_edges = False
    ax.barh(lines, values, 0.62, levels[:-1], color=step_colors(values, n_named), zorder=2)
    joints = np.arange(len(levels))
    ax.vlines(levels, joints, joints + 1, color=canvas.ink(0.62), linewidth=0.6, zorder=1)
    canvas.error_bars(ax, levels[1:], lines, errors)
    for line, text in enumerate(words.column(values, errors, "+"), start=1):
        canvas.margin_text(ax, line, text)

    for line, level in ((0, base), (len(levels), prediction)):
        ax.plot(level, line, "D", color=canvas.ink(), ms=0.55 * canvas.frame(ax).em, clip_on=False)
        canvas.margin_text(ax, line, words.level(level, levels), fontweight="bold")
        ax.get_yticklabels()[line].set_fontweight("bold")
    return ax


def draw_decision(explanation: Explanation, color: Any, max_features: int, ax: Axes | None) -> Axes:
    """A line a row, which rises from its base value through the weakest features to the top."""
    shown, _ = steps_to_predictions(explanation, max_features)
    if color is None:
        data = pd.DataFrame(shown.predictions)
        rows = RowLabels(data, "Prediction", as_continuous(data) is None)
    else:
        rows = RowLabels.of(explanation, color, "color")
    drawn = sample_rows(shown.predictions[:, None], _DECISION_ROWS)
    labels = words.row_labels(shown) if len(shown) == 1 else words.feature_labels(shown)
    steps = np.column_stack([shown.base_values[drawn], shown.values[drawn, ::-1]])
    heights = np.broadcast_to(len(labels) - 0.5 - np.arange(len(labels) + 1), steps.shape)

    ax = canvas.line_axes(ax, labels)
    canvas.rule_lines(ax, len(labels))
    notes = ["Each line climbs from its base value to its prediction."]
    if not np.ptp(shown.base_values):
        canvas.zero_line(ax, at=shown.base_values[0])
    width, opacity = (np.interp(len(drawn), [5, 100], ends) for ends in ([1.5, 0.55], [1, 0.75]))
    points = np.stack([steps.cumsum(axis=1), heights], axis=2)
    notes += draw_lines(ax, points, rows[drawn], linewidths=width, alpha=opacity, zorder=2)
    ax.autoscale_view(scaley=False)
    notes += words.sample_note(len(drawn), len(shown)) + words.error_notes(shown, bars=False)
    notes += words.caveats(shown, labels)
    title, xlabel = "From base value to predictions", words.value_label(shown, "Output")
    return canvas.caption(ax, title, words.subtitle(shown), xlabel, notes)
