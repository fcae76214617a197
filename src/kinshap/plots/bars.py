"""Each feature's importance as a bar, or as one for each output or group of rows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from kinshap._runtime.arrays import Floats
from kinshap.plots import canvas, words
from kinshap.plots.colors import RowLabels
from kinshap.plots.data import strongest_features

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from kinshap.explanation import Explanation

FOLD_NOTE = "Other features are summed in each row first, so they can cancel."


def draw_bar(explanation: Explanation, by: Any, max_features: int, ax: Axes | None) -> Axes:
    kept = strongest_features(explanation, max_features)
    shown = explanation.fold(kept)
    if by is None:
        return draw_importance(shown, *shown._totals.shown(), shown._totals.unit, len(kept), ax)
    rows = RowLabels.of(explanation, by, "by")
    levels, names = rows.groups()
    totals = [shown[levels == k]._totals for k in range(len(names))]
    sizes, errors = np.concatenate([own.shown() for own in totals], axis=2)
    # The sampling error of one row or subject is unknown, and a bar without it would mislead.
    is_single = np.array([own.unit is None for own in totals])
    errors[:, is_single] = np.nan
    notes = ["A group of one row or subject has no error bar."] * bool(is_single.any())
    series = names, rows.title, notes
    return draw_importance(shown, sizes, errors, shown._totals.unit, len(kept), ax, series=series)


def draw_importance(
    shown: Explanation,
    sizes: Floats,
    errors: Floats,
    unit: str | None,
    n_named: int,
    ax: Axes | None,
    n_rows: int | None = None,
    series: tuple[list[str], str, list[str]] | None = None,
) -> Axes:
    """Bars of (features, series) sizes, which may rest on `n_rows` that `shown` is a sample of.

    `series` has their names, their legend's title and notes. By default they are the outputs.
    """
    labels = words.feature_labels(shown)
    names, title, notes = series or (list(map(words.name, shown.output_names)), "Output", [])
    ax = canvas.line_axes(ax, labels, canvas.line_height(len(names)))
    handles = canvas.grouped_bars(ax, sizes.T, errors.T, floor=0)
    if series or len(names) > 1:
        canvas.legend(ax, handles, names, title)
    else:
        for bar in handles[0][n_named:]:
            bar.set_facecolor(canvas.NEUTRAL)
        for line, text in enumerate(words.column(sizes[:, 0], errors[:, 0])):
            canvas.margin_text(ax, line, text)
    ax.set_xlim(left=0)
    notes = words.error_notes(shown, unit=unit) + notes + [FOLD_NOTE] * (len(labels) > n_named)
    notes += words.caveats(shown, labels)
    xlabel = words.value_label(shown, "Mean absolute Shapley value")
    return canvas.caption(
        ax, "Feature importance", words.subtitle(shown, n_rows=n_rows), xlabel, notes
    )
