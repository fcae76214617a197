"""Plots with a bar for each feature: a waterfall, importance, and two explanations compared."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from kinshap._runtime.arrays import Floats
from kinshap.plots import canvas, words
from kinshap.plots.data import strongest, strongest_features
from kinshap.results.matching import how_rows_differ
from kinshap.results.provenance import check_same_scale
from kinshap.results.text import counted, printable, question
from kinshap.results.totals import change_errors
from kinshap.results.uncertainty import Z95

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from kinshap.explanation import Explanation

_NOTABLE = 0.1
"""A move is marked when it passes its errors and this share of the longest bar."""
_BAND = "#FBF3DF"
_FOLD_NOTE = "Other features are summed in each row first, so they can cancel."
_HATCHES = ("", "////", "....", "xxxx")
_TALLEST_LINE = 2.0
_ROUNDING = 1e-5
"""A float32 model's values add up no more closely than this share of its output."""


def draw_beside(pair: list[Explanation], one_row: bool, max_features: int, ax: Axes | None) -> Axes:
    _check_comparable(pair, one_row)
    strengths = [pd.Series(np.abs(e.values).mean(axis=0), e.feature_names) for e in pair]
    strength = pd.concat(strengths, axis=1, sort=False).max(axis=1)
    names = list(strength.index[strongest(strength.to_numpy(), max_features)])
    rest = len(strength) - len(names)
    sizes, errors = np.full((2, 2, len(names) + (rest > 0)), np.nan)
    labels = [""] * len(names) + [counted(rest, "other feature")] * (rest > 0)
    folded = []
    describe = words.row_labels if one_row else words.feature_labels
    for side, explanation in enumerate(pair):
        lines = [k for k, name in enumerate(names) if name in strengths[side].index]
        shown = explanation.fold([names[k] for k in lines])
        for line, label in zip(lines, describe(shown), strict=False):
            labels[line] = max(labels[line], label, key=len)  # The longer one has the mark.
        lines += [len(names)] * (shown.shape[1] > len(lines))
        found = (
            (shown.values[0], shown.std_errors[0])
            if one_row
            else np.squeeze(shown._totals.shown(), 2)
        )
        sizes[side, lines], errors[side, lines] = found
        folded.append((shown, lines))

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
    noise = np.nansum(errors, axis=0)
    if not one_row and (both := sorted(set(folded[0][1]) & set(folded[1][1]))):
        first, second = (shown[:, [lines.index(k) for k in both]] for shown, lines in folded)
        noise[both] = np.nan_to_num(change_errors(first, second, len(strength)))
    _mark_moves(ax, np.where(unread, np.nan_to_num(sizes), sizes), noise, len(names))
    above: dict[str, Any] = {
        "loc": "lower left",
        "bbox_to_anchor": (0, 1),
        "borderaxespad": 0.2,
        "borderpad": 0,
    }
    canvas.legend(ax, handles, _legend_labels(pair), ncols=2, **above)

    known = not any(np.isnan(explanation.std_errors).any() for explanation in pair)
    test = "both errors and " if one_row else "its own error, allowing for the many features, and "
    notes = [f"Shaded: the change passes {test * known}a tenth of the longest bar."]
    units = [None if one_row else shown._totals.unit for shown, _ in folded]
    if any(units) and how_rows_differ(*pair) is None:
        notes.append("Both sides have the same rows, so a change is surer than the bars suggest.")
    notes += [
        n for e, unit in zip(pair, units, strict=True) for n in words.error_notes(e, unit=unit)
    ]
    notes += [_FOLD_NOTE] * (rest > 0) + [note for e in pair for note in words.caveats(e, labels)]
    title = f"Row {words.cell(pair[0].index[0])}: where" if one_row else "Where"
    subtitle = "  vs  ".join(dict.fromkeys(words.subtitle(e, named=False) for e in pair))
    xlabel = words.value_label(pair[0], f"{'' if one_row else 'Mean absolute '}Shapley value")
    return canvas.caption(ax, f"{title} credit moves", subtitle, xlabel, notes, gap=16)


def _check_comparable(pair: list[Explanation], one_row: bool) -> None:
    check_same_scale(pair[0].info, pair[1].info, "share an axis")
    if one_row and not pair[0].index.equals(pair[1].index):
        first, second = (explanation.index.tolist()[0] for explanation in pair)
        raise ValueError(
            f"That row is {first!r} in one explanation and {second!r} in the other. Explain the "
            "same rows in both."
        )


def _mark_moves(ax: Axes, sizes: np.ndarray, errors: np.ndarray, named: int) -> None:
    moves = sizes[1] - sizes[0]
    least = np.maximum(Z95 * errors, _NOTABLE * np.nanmax(np.abs(sizes[:, :named])))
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


def draw_bar(explanation: Explanation, max_features: int, ax: Axes | None) -> Axes:
    kept = strongest_features(explanation, max_features)
    shown = explanation.fold(kept)
    sizes, errors = shown._totals.shown()
    return draw_importance(shown, sizes, errors, shown._totals.unit, len(kept), ax)


def draw_importance(
    shown: Explanation,
    sizes: Floats,
    errors: Floats,
    unit: str | None,
    n_named: int,
    ax: Axes | None,
    n_rows: int | None = None,
) -> Axes:
    """Bars of (features, outputs) sizes, which may rest on `n_rows` that `shown` is a sample of."""
    labels, outputs = words.feature_labels(shown), shown.output_names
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
        for bar in handles[0][n_named:]:
            bar.set_facecolor(canvas.NEUTRAL)
        for line, text in enumerate(words.column(sizes[:, 0], errors[:, 0])):
            canvas.margin_text(ax, line, text)
    canvas.zero_line(ax)
    ax.set_xlim(left=0)
    notes = words.error_notes(shown, unit=unit) + [_FOLD_NOTE] * (len(labels) > n_named)
    notes += words.caveats(shown, labels)
    xlabel = words.value_label(shown, "Mean absolute Shapley value")
    return canvas.caption(
        ax, "Feature importance", words.subtitle(shown, n_rows=n_rows), xlabel, notes
    )


def draw_waterfall(row: Explanation, max_features: int, ax: Axes | None) -> Axes:
    kept = strongest_features(row, max_features)
    base, prediction = row.base_values[0], row.predictions[0]
    shown = row.fold(kept)
    whole = shown.with_remainder()
    size = max(abs(base), np.abs(row.values).max())
    if row.n_omitted or abs(whole.values[0, -1]) > _ROUNDING * size:
        shown = whole
    labels = words.row_labels(shown)
    steps = shown.values[0], shown.std_errors[0], len(kept)
    ax = draw_steps(ax, ["Base value", *labels, "Prediction"], (base, prediction), *steps)
    title = f"Row {words.cell(row.index[0])}: from the base value to the prediction"
    notes = words.error_notes(shown) + words.caveats(shown, labels)
    return canvas.caption(ax, title, words.subtitle(row), words.value_label(row, "Output"), notes)


def draw_steps(
    ax: Axes | None, labels: list[str], ends: Any, values: Floats, errors: Floats, n_named: int
) -> Axes:
    """A waterfall between two levels, which have the first and the last label."""
    ax, (base, prediction) = canvas.line_axes(ax, labels), ends
    levels = base + np.concatenate([[0], np.cumsum(values)])
    lines = np.arange(1, len(values) + 1)
    colors = np.where(values > 0, canvas.RAISES, canvas.LOWERS)
    colors[n_named:] = canvas.NEUTRAL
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
    return ax
