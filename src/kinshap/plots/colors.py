"""Rows told apart by a feature, or by any labels: the `color=` and `by=` of plots."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from kinshap._runtime.arrays import Floats, Ints
from kinshap.plots import canvas, words
from kinshap.plots.data import as_continuous, as_levels, feature_data, set_ticks
from kinshap.results.group_totals import group_labels
from kinshap.results.text import counted

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from kinshap.explanation import Explanation

_MOST_GROUPS = 12
_DASHES = ("-", "--", ":", "-.")


@dataclass(frozen=True)
class RowLabels:
    """One label or number a row, or the several columns of a feature that is a group."""

    data: pd.DataFrame
    title: str
    has_levels: bool

    @classmethod
    def of(cls, explanation: Explanation, given: Any, role: str) -> RowLabels:
        """`given` is a feature, or anything that `compare_groups` takes."""
        is_name = isinstance(given, str) and given in explanation.feature_names
        if is_name or isinstance(given, int | np.integer):
            feature = explanation[:, given]
            data = feature_data(feature)
            return cls(data, words.axis_label(feature), as_continuous(data) is None)
        labels = group_labels(explanation, given, role)
        data = labels.to_frame()
        # A few numbers that are passed as labels are codes, such as those of sites.
        has_levels = as_continuous(data) is None or labels.nunique() <= len(canvas.MARKERS)
        return cls(data, "" if labels.name is None else words.with_unit(labels.name), has_levels)

    def __getitem__(self, rows: Ints) -> RowLabels:
        return replace(self, data=self.data.iloc[rows])

    def groups(self) -> tuple[Ints, list[str]]:
        """Each row's group, and the groups' names with their sizes."""
        levels, names = as_levels(self.data, len(self.data))
        if len(names) > _MOST_GROUPS:
            raise ValueError(
                f"by has {len(names):,} groups, and a plot can show {_MOST_GROUPS}. Merge some, "
                "or put numbers or dates into bands, for instance with pandas.cut."
            )
        sizes = zip(names, np.bincount(levels), strict=True)
        return levels, [f"{name} ({counted(size, 'row')})" for name, size in sizes]


def dots_by_level(ax: Axes, x: Floats, y: Floats, levels: Ints, colors: Any, **style: Any) -> None:
    """All in one collection, so that dots lie in the order of their rows and not level on level."""
    from matplotlib.colors import to_rgba_array
    from matplotlib.markers import MarkerStyle

    shapes = [
        each.get_path().transformed(each.get_transform())
        for each in map(MarkerStyle, canvas.MARKERS)
    ]
    dots = ax.scatter(x, y, c=to_rgba_array(colors)[levels], **style)
    dots.set_paths([shapes[level % len(shapes)] for level in levels])


def dots_by_number(ax: Axes, x: Floats, y: Floats, numbers: Any, **style: Any) -> Any:
    """A dot without a number is hollow, since in print a grey one would pass for a number."""
    is_missing = np.isnan(numbers)
    if is_missing.any():
        style |= {"edgecolors": canvas.ink(0.5), "linewidths": 0.45 * is_missing}
    colors = canvas.low_to_high().with_extremes(bad="none")
    return ax.scatter(x, y, c=numbers, cmap=colors, plotnonfinite=True, **style)


def level_marks(colors: list[Any]) -> list[Any]:
    """A legend's handles for `dots_by_level`."""
    from matplotlib.lines import Line2D

    return [
        Line2D([], [], ls="", marker=canvas.MARKERS[k % len(canvas.MARKERS)], c=color, ms=5, mew=0)
        for k, color in enumerate(colors)
    ]


def draw_dots(ax: Axes, x: Floats, y: Floats, rows: RowLabels, **style: Any) -> list[str]:
    """Dots in their rows' colours, with a legend or a colour bar. It gives the notes on them."""
    if rows.has_levels:
        levels, names = as_levels(rows.data, len(canvas.MARKERS))
        colors = list(map(canvas.color, range(len(names))))
        dots_by_level(ax, x, y, levels, colors, **style)
        canvas.legend(ax, level_marks(colors), names, rows.title)
        return []
    dots = dots_by_number(ax, x, y, as_continuous(rows.data), **style)
    return _color_scale(ax, dots, rows, "Hollow")


def draw_lines(ax: Axes, points: Floats, rows: RowLabels, **style: Any) -> list[str]:
    """`draw_dots` for (rows, points, 2) lines."""
    from matplotlib.collections import LineCollection
    from matplotlib.lines import Line2D

    ax.add_collection(lines := LineCollection(list(points), **style))
    if not rows.has_levels:
        lines.set(array=as_continuous(rows.data), cmap=canvas.low_to_high())
        return _color_scale(ax, lines, rows, "Grey")
    levels, names = as_levels(rows.data, len(canvas.MARKERS))
    looks: list[Any] = [(canvas.color(k), _DASHES[k % len(_DASHES)]) for k in range(len(names))]
    lines.set(color=[looks[k][0] for k in levels], linestyle=[looks[k][1] for k in levels])
    canvas.legend(ax, [Line2D([], [], c=c, ls=ls, lw=1) for c, ls in looks], names, rows.title)
    return []


def _color_scale(ax: Axes, marks: Any, rows: RowLabels, missing_look: str) -> list[str]:
    numbers: Any = as_continuous(rows.data)
    # A few outliers would otherwise leave all the other rows one colour.
    low, high = np.nanquantile(numbers, [0.02, 0.98])
    marks.set_clim((low, high) if low < high else (np.nanmin(numbers), np.nanmax(numbers)))
    bar = canvas.color_bar(ax, marks, rows.title, extend="both" if low < high else "neither")
    set_ticks(bar.ax.yaxis, rows.data.iloc[:, 0])
    return (
        [f"{missing_look}: {rows.title or 'the label'} is missing."]
        if np.isnan(numbers).any()
        else []
    )
