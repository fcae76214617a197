"""One feature's values against its data."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from kinshap._runtime.arrays import Floats, Ints
from kinshap.plots import canvas, words
from kinshap.plots.colors import RowLabels, draw_dots
from kinshap.plots.data import (
    INFINITE_NOTE,
    as_continuous,
    as_levels,
    as_ranks,
    feature_data,
    sample_rows,
    set_ticks,
    strongest_features,
)
from kinshap.results.uncertainty import Z95

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from kinshap.explanation import Explanation

_MAX_ROWS = 5000
_MAX_LEVELS = 16
_PARTNER_BINS = 5


def draw(
    explanation: Explanation,
    feature: int | str | None,
    color: Any,
    ax: Axes | None,
    instead: tuple[Explanation, str, str] | None = None,
) -> Axes:
    """`instead` is one term to draw in place of the feature's values, its kind, and the title."""
    if feature is None:
        feature = int(strongest_features(explanation, 1)[0])
    along = explanation[:, feature]
    title = f"Shapley value by {words.name(along.feature_names[0])}"
    shown, what, title = instead or (along, "Shapley value", title)
    rows = sample_rows(shown.values, _MAX_ROWS)
    data = feature_data(along).iloc[rows]
    if isinstance(color, str) and color == "auto" and color not in explanation.feature_names:
        color = _likely_partner(explanation[rows], data, shown.values[rows, 0])
    tint = None if color is None else RowLabels.of(explanation, color, "color")[rows]
    label = words.axis_label(along)

    ax = canvas.new_axes(ax, 7.2 if tint is None else 8.2, 5)
    canvas.grid(ax, "y")
    canvas.zero_line(ax, "y")
    ax.ticklabel_format(scilimits=(-4, 7))
    x, xlabel = _place(ax, data, label)
    y, reach = shown.values[rows, 0], Z95 * shown.std_errors[rows, 0]
    many = len(rows) > canvas.MAX_VECTOR_DOTS // 4
    if (reach > 0).any():
        from matplotlib.collections import LineCollection

        # One line with breaks draws many times faster than a line for each row.
        ends = np.column_stack([x, y - reach, x, y + reach, x, y * np.nan]).reshape(-1, 2)
        shade = canvas.ink(0.3 if many else 0.45)
        bars = LineCollection([ends], colors=shade, linewidths=0.6, rasterized=many, zorder=1)
        ax.add_collection(bars)
    size = np.interp(len(rows), [20, 300, _MAX_ROWS], [30, 16, 7]) * canvas.dot_scale(ax)
    style: dict[str, Any] = {"s": size, "linewidths": 0, "alpha": 0.85, "rasterized": many}
    notes = words.sample_note(len(rows), len(shown)) + words.error_notes(shown)
    if as_continuous(data) is not None and data.astype(object).isin([np.inf, -np.inf]).any(
        axis=None
    ):
        notes.append(INFINITE_NOTE)
    if tint is None:
        ax.scatter(x, y, color=canvas.color(0), **style)
    else:
        notes += draw_dots(ax, x, y, tint, **style)
    notes += words.caveats(shown if instead else explanation, [label, tint.title if tint else ""])
    return canvas.caption(
        ax, title, words.subtitle(shown), xlabel, notes, words.value_label(shown, what)
    )


def _likely_partner(explanation: Explanation, data: pd.DataFrame, values: Floats) -> int | None:
    """The feature that best tells apart the values of rows that are neighbours in `data`."""
    own = _bins(data, max(2, int(np.sqrt(len(data)))))
    residuals = values - pd.Series(values).groupby(own).transform("mean").to_numpy()
    variance, scores = np.mean(residuals**2), {}
    if variance <= 1e-12 * np.var(values):
        return None
    for k in range(explanation.shape[1]):
        if (other := explanation.feature_data(k)).shape[1] and not other.equals(data):
            cells = own * _PARTNER_BINS + _bins(other, _PARTNER_BINS)
            counts = np.bincount(cells)
            means = np.bincount(cells, residuals) / np.maximum(counts, 1)
            # Each cell explains one row's variance by chance.
            scores[k] = counts @ means**2 - np.count_nonzero(counts) * variance
    return max(scores, key=scores.__getitem__, default=None)


def _bins(data: pd.DataFrame, most: int) -> Ints:
    if as_continuous(data) is None:
        return as_levels(data, most)[0]
    return np.nan_to_num(np.minimum(as_ranks(data) * (most - 1), most - 2), nan=most - 1).astype(
        int
    )


def _place(ax: Axes, data: pd.DataFrame, label: str) -> tuple[Floats, str]:
    """Set up the x axis, and give each row's place on it and the axis' label."""
    # A group of measurements has no levels to show, unlike a one-hot block or a few labels.
    if data.shape[1] > 1 and as_continuous(data.iloc[:, :1]) is not None:
        data = data.iloc[:, :1]
        label = f"{words.with_unit(data.columns[0])}, the first column of {label}"
    jitter = np.random.default_rng(1).uniform(-1, 1, len(data)) * (len(data) > 1)
    if (numbers := as_continuous(data)) is None:
        levels, names = as_levels(data, _MAX_LEVELS)
        canvas.name_ticks(ax.xaxis, names)
        ax.set_xlim(-0.6, len(names) - 0.4)
        return levels + 0.22 * jitter, label
    set_ticks(ax.xaxis, data.iloc[:, 0])
    if (missing := np.isnan(numbers)).any():
        low, high = float(np.nanmin(numbers)), float(np.nanmax(numbers))
        step = (high - low) / 20
        ax.set_xlim(low, high)
        ticks = ax.get_xticks()
        ax.set_xticks(ticks[(ticks >= low - step) & (ticks <= high + step)])
        ax.set_xlim(low - 4 * step, high + step)
        ax.axvline(low - step, color=canvas.ink(0.62), linewidth=0.7, linestyle=":")
        canvas.missing_tick(ax.xaxis, low - 2.5 * step)
        numbers = np.where(missing, low + (0.8 * jitter - 2.5) * step, numbers)
    return numbers, label
