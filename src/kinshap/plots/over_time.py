"""A survival model's values as lines over the times of its outputs."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from kinshap.plots import canvas, words
from kinshap.plots.data import strongest_features
from kinshap.results.text import time_name
from kinshap.results.uncertainty import Z95

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from kinshap.explanation import Explanation


def draw(explanation: Explanation, one_row: bool, max_features: int, ax: Axes | None) -> Axes:
    known = {time_name(time): time for time in explanation.info.get("times", ())}
    times = np.array([known.get(name, np.nan) for name in explanation.output_names])
    if len(times) < 2 or np.isnan(times).any():
        raise ValueError(
            "over_time needs a survival model's risks by two or more times, under their own "
            "names. Explain it with times=[...]."
        )
    kept = strongest_features(explanation, max_features)
    shown, order = explanation.fold(kept), np.argsort(times)
    if one_row:
        sizes, errors = shown.values[0], shown.std_errors[0]
        labels, notes = words.row_labels(shown), words.error_notes(shown)
    else:
        sizes, errors = shown._totals.shown()
        labels = words.feature_labels(shown)
        notes = words.error_notes(shown, unit=shown._totals.unit)
    ax, handles = canvas.new_axes(ax, 8.4, 5.2), []
    for k, (size, reach) in enumerate(zip(sizes[:, order], Z95 * errors[:, order], strict=True)):
        color = canvas.color(k) if k < len(kept) else canvas.NEUTRAL
        style = {"color": color, "marker": canvas.MARKERS[k % len(canvas.MARKERS)], "markersize": 4}
        handles += ax.plot(times[order], size, **style)  # type: ignore[arg-type]
        lower = size - reach if one_row else np.maximum(size - reach, 0)
        ax.fill_between(times[order], lower, size + reach, color=color, alpha=0.15, linewidth=0)
    canvas.zero_line(ax, "y")
    what = "Shapley value" if one_row else "Mean absolute Shapley value"
    xlabel, ylabel = words.with_unit("Time"), words.value_label(shown, what)
    canvas.legend(ax, handles, labels)
    title = f"Row {words.cell(shown.index[0])}: values" if one_row else "Feature importance"
    notes = [note.replace("Error bars", "Bands") for note in notes] + words.caveats(shown, labels)
    return canvas.caption(ax, f"{title} over time", words.subtitle(shown), xlabel, notes, ylabel)
