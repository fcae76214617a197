"""Plots of every row's value of the strongest features: the beeswarm and the heatmap."""

from __future__ import annotations

from itertools import chain, zip_longest
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from kinshap._runtime.arrays import Floats
from kinshap.plots import canvas, words
from kinshap.plots.colors import RowLabels, dots_by_level, dots_by_number, draw_dots, level_marks
from kinshap.plots.data import as_continuous, as_levels, as_ranks, sample_rows, strongest_features

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from kinshap.explanation import Explanation

_BEESWARM_ROWS = 3000
_BINS = 120
_HALF_HEIGHT = 0.38
_LABEL_COLORS = ("#00604A", "#56B4E9", "#C7B800", "#8C510A", "#F4A6C8", "#222222")
"""None of these is on the scale of ranks."""
_KEY_SHARE = 0.3
"""Of a plot's height, which the key of labels may take."""
_EMS_A_LABEL = 6.9
_HEATMAP_ROWS = 400
_TICKS = 5


def draw_beeswarm(
    explanation: Explanation, color: Any, by: Any, max_features: int, ax: Axes | None
) -> Axes:
    if color is not None and by is not None:
        raise ValueError("by= colours the dots by their group, so leave color= out.")
    shown = explanation.fold(strongest_features(explanation, max_features))
    drawn = sample_rows(shown.values, _BEESWARM_ROWS)
    sample, labels = shown[drawn], words.feature_labels(shown)
    rows = None if by is None else RowLabels.of(explanation, by, "by")
    groups, names = rows.groups() if rows else (np.zeros(len(shown), dtype=int), [""])
    groups, values = groups[drawn], sample.values

    ax = canvas.line_axes(ax, labels, max(0.4, 1.3 * canvas.line_height(len(names))))
    canvas.zero_line(ax)
    bins = np.rint((values - values.min()) / (np.ptp(values) or 1) * _BINS).astype(int)
    heights = np.tile(np.arange(len(labels), dtype=float), (len(sample), 1))
    for k in np.unique(groups):
        # Each group has its own lane of the line.
        lane = np.apply_along_axis(_offsets, 0, bins[groups == k]) + 2 * k + 1 - len(names)
        heights[groups == k] += lane * _HALF_HEIGHT / len(names)
    size = np.interp(len(sample), [20, 300, _BEESWARM_ROWS], [26, 10, 5]) / len(names) ** 0.5
    style: dict[str, Any] = {"s": size * canvas.dot_scale(ax), "linewidths": 0}
    style["rasterized"] = values.size > canvas.MAX_VECTOR_DOTS
    notes, dots = words.sample_note(len(sample), len(shown)), (values.ravel(), heights.ravel())
    if rows:
        canvas.rule_lines(ax, len(labels))
        colors = list(map(canvas.color, range(len(names))))
        dots_by_level(ax, *dots, groups.repeat(len(labels)), colors, **style)
        canvas.legend(ax, level_marks(colors), names, rows.title)
    elif color is not None:
        tint = RowLabels.of(explanation, color, "color")[drawn.repeat(len(labels))]
        notes += draw_dots(ax, *dots, tint, **style)
    else:
        notes += _dots_by_own_data(ax, sample, heights, style)
    notes += words.error_notes(explanation, bars=False) + words.caveats(shown, labels)
    title = "Shapley values of each row"
    return canvas.caption(ax, title, words.subtitle(shown), words.value_label(shown), notes)


def _dots_by_own_data(
    ax: Axes, sample: Explanation, heights: Floats, style: dict[str, Any]
) -> list[str]:
    """Numbers take the colour of their rank, and each feature of labels gets a line of a key."""
    frames = [sample.feature_data(name) for name in sample.feature_names]
    ranks = np.column_stack(list(map(as_ranks, frames)))
    room = canvas.frame(ax)
    keyed = [
        k for k, data in enumerate(frames) if np.isnan(ranks[:, k]).all() and _has_labels(data)
    ]
    keyed = keyed[: int(_KEY_SHARE * room.cell[1] / room.em)]
    ranked = np.flatnonzero(~np.isnan(ranks).all(axis=0))
    plain = np.setdiff1d(np.arange(len(frames)), [*keyed, *ranked])
    notes = ["Hollow: missing."] * bool(np.isnan(ranks[:, ranked]).any())
    if len(plain):
        ax.scatter(sample.values[:, plain], heights[:, plain], color=canvas.NEUTRAL, **style)
        notes.append("Grey: no single data value.")
    if len(ranked):
        x, y, c = (each[:, ranked].ravel() for each in (sample.values, heights, ranks))
        dots = dots_by_number(ax, x, y, c, vmin=0, vmax=1, **style)
        canvas.color_bar(ax, dots, "Data value: low → high").set_ticks([])
    table, most = [], int(np.clip(room.cell[0] / room.em / _EMS_A_LABEL, 3, len(_LABEL_COLORS)))
    for k in keyed:
        levels, names = as_levels(frames[k], most)
        colors = [
            canvas.NEUTRAL if name == "missing" else color
            for name, color in zip(names, _LABEL_COLORS, strict=False)
        ]
        dots_by_level(ax, sample.values[:, k], heights[:, k], levels, colors, **style)
        marks = zip(level_marks(colors), names, strict=True)
        table.append([(None, f"{words.name(sample.feature_names[k])}:"), *marks])
    if table:
        columns = list(zip_longest(*table, fillvalue=(None, "")))
        handles, names = map(list, zip(*chain(*columns), strict=True))
        canvas.legend(ax, handles, names, above=True, columns=len(columns))
    return notes


def _has_labels(data: pd.DataFrame) -> bool:
    """A column of labels or a one-hot block, and not a sum or a group of measurements."""
    columns = range(data.shape[1])
    return data.notna().any(axis=None) and all(
        as_continuous(data.iloc[:, [k]]) is None for k in columns
    )


def _offsets(bins: Any) -> Floats:
    """Dots in one bin stack outwards, to each side in turn, from −1 to 1."""
    order = np.argsort(bins, kind="stable")
    place = np.empty(len(bins), dtype=int)
    place[order] = np.arange(len(bins)) - np.searchsorted(bins[order], bins[order])
    steps = (place + 1) // 2 * np.where(place % 2, 1, -1)
    return steps / max(np.abs(steps).max(), 4)


def draw_heatmap(explanation: Explanation, by: Any, max_features: int, ax: Axes | None) -> Axes:
    shown = explanation.fold(strongest_features(explanation, max_features))
    labels = words.feature_labels(shown)
    split = None if by is None else RowLabels.of(explanation, by, "by")
    groups, names = split.groups() if split else (np.zeros(len(shown), dtype=int), [""])
    ranked = np.argsort(shown.predictions, kind="stable")
    blocks = [ranked[groups[ranked] == k] for k in range(len(names))]
    # Groups are equally wide, so that a small one can be seen and named.
    width = min(_HEATMAP_ROWS // len(blocks), max(map(len, blocks)))
    rows = np.concatenate([block[_evenly(len(block), width)] for block in blocks])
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
        ax.axhline(line - 0.5, color=canvas.ink(0), linewidth=canvas.frame(ax).em / 8)
    if split:
        names = ["\n(".join(name.rsplit(" (", 1)) for name in names]
        canvas.name_ticks(ax.xaxis, names, (np.arange(len(names)) + 0.5) * width - 0.5)
        for k in range(1, len(names)):
            ax.axvline(k * width - 0.5, color=canvas.ink(), linewidth=0.8)
        xlabel = f"Rows by {split.title or 'group'}, then by prediction"
    else:
        ticks = _evenly(len(rows), min(len(rows), _TICKS))
        ax.set_xticks(ticks, _distinct_numbers(shown.predictions[rows[ticks]]))
        xlabel = "Rows, in the order of their predictions (marked)"
    extend = "both" if sizes.max() > limit else "neither"
    canvas.color_bar(ax, image, words.value_label(shown), extend=extend)
    notes = words.error_notes(shown, bars=False) + words.caveats(shown, labels)
    if (count := len(np.unique(rows))) < len(shown):
        notes.insert(0, f"{count} of {len(shown):,} rows are drawn, evenly spaced by rank.")
    return canvas.caption(ax, "Shapley values across rows", words.subtitle(shown), xlabel, notes)


def _evenly(size: int, count: int) -> np.ndarray:
    return np.rint(np.linspace(0, size - 1, count)).astype(int)


def _distinct_numbers(numbers: np.ndarray) -> list[str]:
    """The fewest digits that tell the numbers apart."""
    for digits in range(3, 11):
        texts = [words.number(number, digits) for number in numbers]
        if len(set(texts)) == len(set(numbers)):
            break
    return texts
