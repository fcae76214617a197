"""Values by feature and row."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from kinshap.plots import canvas, words
from kinshap.plots.selection import strongest_features

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from kinshap.explanation import Explanation

_MAX_ROWS = 400
_TICKS = 5


def draw(explanation: Explanation, max_features: int, ax: Axes | None) -> Axes:
    shown = explanation.fold(strongest_features(explanation, max_features))
    labels = words.feature_labels(shown)
    rows = np.argsort(shown.predictions, kind="stable")[_evenly(len(shown), _MAX_ROWS)]
    values = shown.values[rows]
    sizes = np.abs(values)
    # A few outliers would otherwise leave the rest of the picture white.
    limit = np.quantile(sizes, 0.995, method="higher") or sizes.max() or 1.0
    colors = canvas.lowers_to_raises()

    ax = canvas.line_axes(ax, labels)
    ax.grid(visible=False)
    image = ax.imshow(
        values.T, colors, vmin=-limit, vmax=limit, aspect="auto", interpolation="none"
    )
    for line in range(1, len(labels)):
        ax.axhline(line - 0.5, color="white", linewidth=1.5)
    ticks = _evenly(len(rows), _TICKS)
    ax.set_xticks(ticks, _distinct_numbers(shown.predictions[rows[ticks]]))
    extend = "both" if sizes.max() > limit else "neither"
    canvas.color_bar(ax, image, words.value_label(shown), extend=extend)
    notes = words.error_notes(shown, bars=False) + words.caveats(shown, labels)
    if len(rows) < len(shown):
        notes.insert(0, f"{len(rows)} of {len(shown):,} rows are drawn, evenly spaced by rank.")
    xlabel = "Rows, in the order of their predictions (marked)"
    return canvas.caption(ax, "Shapley values across rows", words.subtitle(shown), xlabel, notes)


def _evenly(size: int, most: int) -> np.ndarray:
    return np.rint(np.linspace(0, size - 1, min(size, most))).astype(int)


def _distinct_numbers(numbers: np.ndarray) -> list[str]:
    """The fewest digits that tell the numbers apart."""
    for digits in range(3, 11):
        texts = [words.number(number, digits) for number in numbers]
        if len(set(texts)) == len(set(numbers)):
            break
    return texts
