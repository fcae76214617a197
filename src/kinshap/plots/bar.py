"""Each feature's mean absolute value."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from kinshap.plots import canvas, words
from kinshap.plots.selection import strongest_features
from kinshap.results.text import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from kinshap.explanation import Explanation

FOLD_NOTE = "Other features are summed in each row first, so they can cancel."
_HATCHES = ("", "////", "....", "xxxx")
_TALLEST_LINE = 2.0


def draw(explanation: Explanation, max_features: int, ax: Axes | None) -> Axes:
    kept = strongest_features(explanation, max_features)
    shown = explanation.fold(kept)
    labels, outputs = words.feature_labels(shown), shown.output_names
    sizes, errors = shown.importance().to_numpy().T.reshape(2, len(labels), len(outputs))
    ax = canvas.line_axes(ax, labels, np.clip(0.1 + 0.11 * len(outputs), 0.34, _TALLEST_LINE))
    height = (0.8 if len(outputs) > 1 else 0.66) / len(outputs)
    handles = []
    for k in range(len(outputs)):
        lines = np.arange(len(labels)) + (k - (len(outputs) - 1) / 2) * height
        turn, color = divmod(k, len(canvas.PALETTE))
        shade, hatch = canvas.PALETTE[color], _HATCHES[turn % len(_HATCHES)]
        handles.append(ax.barh(lines, sizes[:, k], height, fc=shade, ec="white", lw=0, hatch=hatch))
        canvas.error_bars(ax, sizes[:, k], lines, errors[:, k], floor=0)
    if len(outputs) > 1:
        canvas.legend(ax, handles, [printable(name, 24) for name in outputs], "Output")
    else:
        for bar in handles[0][len(kept) :]:
            bar.set_facecolor(canvas.NEUTRAL)
        for line, text in enumerate(words.column(sizes[:, 0], errors[:, 0])):
            canvas.margin_text(ax, line, text)
    canvas.zero_line(ax)
    ax.set_xlim(left=0)
    notes = words.error_notes(shown) + [FOLD_NOTE] * (len(labels) > len(kept))
    notes += words.caveats(shown, labels)
    xlabel = words.value_label(shown, "Mean absolute Shapley value")
    return canvas.caption(ax, "Feature importance", words.subtitle(shown), xlabel, notes)
