"""Two explanations side by side, and where credit moves between them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from kinshap.plots import canvas, words
from kinshap.plots.bar import FOLD_NOTE
from kinshap.plots.selection import strongest
from kinshap.results.text import counted, question
from kinshap.results.uncertainty import Z95

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from kinshap.explanation import Explanation

_NOTABLE = 0.1
"""A move is marked when it passes its errors and this share of the longest bar."""
_BAND = "#FBF3DF"


def draw(pair: list[Explanation], one_row: bool, max_features: int, ax: Axes | None) -> Axes:
    _check_comparable(pair, one_row)
    strengths = [pd.Series(np.abs(e.values).mean(axis=0), e.feature_names) for e in pair]
    strength = pd.concat(strengths, axis=1, sort=False).max(axis=1)
    names = list(strength.index[strongest(strength.to_numpy(), max_features)])
    rest = len(strength) - len(names)
    sizes, errors = np.full((2, 2, len(names) + (rest > 0)), np.nan)
    labels = [""] * len(names) + [counted(rest, "other feature")] * (rest > 0)
    describe = words.row_labels if one_row else words.feature_labels
    for side, explanation in enumerate(pair):
        lines = [k for k, name in enumerate(names) if name in strengths[side].index]
        shown = explanation.fold([names[k] for k in lines])
        for line, label in zip(lines, describe(shown), strict=False):
            labels[line] = max(labels[line], label, key=len)  # The longer one has the mark.
        lines += [len(names)] * (shown.shape[1] > len(lines))
        found = (shown.values[0], shown.std_errors[0]) if one_row else shown.importance().values.T
        sizes[side, lines], errors[side, lines] = found

    ax = canvas.line_axes(ax, labels, 0.44)
    handles = []
    for side, offset in enumerate((-0.18, 0.18)):
        places, present = np.arange(len(labels)) + offset, ~np.isnan(sizes[side])
        color = canvas.PALETTE[side]
        handles.append(ax.barh(places[present], sizes[side, present], 0.34, color=color))
        canvas.error_bars(ax, sizes[side], places, errors[side], floor=None if one_row else 0)
        for place in places[~present]:
            ax.text(0, place, " not included", fontsize=7.5, color=canvas.MUTED, va="center")
    canvas.zero_line(ax)
    # A feature that one side lacks has no change, unless the model never reads it: then it had 0.
    unread = np.array([words.UNREAD in label for label in labels])
    _mark_moves(
        ax, np.where(unread, np.nan_to_num(sizes), sizes), np.nan_to_num(errors), len(names)
    )
    above: dict[str, Any] = {
        "loc": "lower left",
        "bbox_to_anchor": (0, 1),
        "borderaxespad": 0.2,
        "borderpad": 0,
    }
    canvas.legend(ax, handles, _legend_labels(pair), ncols=2, **above)

    known = not any(np.isnan(explanation.std_errors).any() for explanation in pair)
    notes = [f"Shaded: the change passes {'both errors and ' * known}a tenth of the longest bar."]
    notes += [note for e in pair for note in words.error_notes(e)]
    notes += [FOLD_NOTE] * (rest > 0) + [note for e in pair for note in words.caveats(e, labels)]
    title = f"Row {words.cell(pair[0].index[0])}: where" if one_row else "Where"
    subtitle = "  vs  ".join(dict.fromkeys(words.subtitle(e, named=False) for e in pair))
    xlabel = words.value_label(pair[0], f"{'' if one_row else 'Mean absolute '}Shapley value")
    return canvas.caption(ax, f"{title} credit moves", subtitle, xlabel, notes, gap=16)


def _check_comparable(pair: list[Explanation], one_row: bool) -> None:
    first, second = (explanation.info["scale"] for explanation in pair)
    if first != second:
        raise ValueError(
            f"One explanation is on the scale {first!r} and the other on {second!r}, so they "
            "can't share an axis. Explain both with the same output=."
        )
    if one_row and not pair[0].index.equals(pair[1].index):
        first, second = (explanation.index.tolist()[0] for explanation in pair)
        raise ValueError(
            f"That row is {first!r} in one explanation and {second!r} in the other. Explain the "
            "same rows in both."
        )


def _mark_moves(ax: Axes, sizes: np.ndarray, errors: np.ndarray, named: int) -> None:
    moves = sizes[1] - sizes[0]
    least = np.maximum(Z95 * errors.sum(axis=0), _NOTABLE * np.nanmax(np.abs(sizes[:, :named])))
    canvas.margin_text(ax, -0.5, "change", color=canvas.MUTED, va="bottom")
    texts = words.column(np.nan_to_num(moves), sign="+")
    for line in np.flatnonzero(~np.isnan(moves)).tolist():
        move, text = moves[line], texts[line]
        if abs(move) > least[line]:
            ax.axhspan(line - 0.47, line + 0.47, color=_BAND, linewidth=0, zorder=0)
            canvas.margin_text(ax, line, f"{text} {'▲' if move > 0 else '▼'}", fontweight="bold")
        else:
            canvas.margin_text(ax, line, text, color=canvas.MUTED)


def _legend_labels(pair: list[Explanation]) -> list[str]:
    """The questions, and what else it takes to tell the two apart."""
    questions = [question(explanation.info) for explanation in pair]
    if questions[0] != questions[1]:
        return questions
    methods = [explanation.info["method"] for explanation in pair]
    details = methods if methods[0] != methods[1] else ["first", "second"]
    return [f"{questions[0]}, {detail}" for detail in details]
