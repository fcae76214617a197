"""Extensions of matplotlib that keep ticks, and a figure's plots, apart."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
from matplotlib.figure import Figure, SubplotParams
from matplotlib.layout_engine import TightLayoutEngine
from matplotlib.ticker import Locator

from kinshap.plots import lettering

_MARKUP = re.compile(r"\\[a-z]+|[${}]")
"""The settings may have numbers set as mathematics."""


class SpacedTicks(Locator):
    """Another locator's ticks, or every second or third of them where their labels would touch."""

    def __init__(self, ticks: Locator) -> None:
        self._ticks = ticks
        self._last: tuple[Any, Any] = (None, None)

    def __call__(self) -> Any:
        axis: Any = self.axis
        low, high = sorted(axis.get_view_interval())
        ticks, slack = np.asarray(self._ticks(), dtype=float), 1e-9 * (high - low)
        ticks = ticks[(ticks >= low - slack) & (ticks <= high + slack)]
        # matplotlib asks dozens of times in one drawing.
        size = axis.majorTicks[0].label1.get_size()
        state = (*ticks, low, high, *axis.axes.bbox.size, size, axis.major.formatter)
        if state != self._last[0]:
            self._last = state, self._spaced(ticks) if len(ticks) > 1 else ticks
        return self._last[1]

    def _spaced(self, ticks: Any) -> Any:
        axis: Any = self.axis
        starts, ends = self._spans(ticks, axis.major.formatter)
        is_free = np.ones(len(ticks), dtype=bool)
        # A labelled minor tick, such as "missing", goes before its neighbours.
        if len(minor := getattr(axis.minor.locator, "locs", ())):
            for start, end in zip(*self._spans(minor, axis.minor.formatter), strict=True):
                is_free &= (ends <= start) | (starts >= end)
        free = np.flatnonzero(is_free)
        anchor = int(np.abs(ticks[free]).argmin()) if len(free) else 0
        for step in range(1, len(free) + 1):
            kept = free[anchor % step :: step]
            order = kept[np.argsort(starts[kept])]
            if (starts[order[1:]] >= ends[order[:-1]]).all():
                return ticks[kept]
        return ticks[free]

    def _spans(self, ticks: Any, formatter: Any) -> Any:
        """Where each label starts and ends along the axis, in points, with a little air."""
        axis: Any = self.axis
        scaled = axis.get_transform().transform(np.r_[axis.get_view_interval(), ticks])
        is_x, font = axis.axis_name == "x", axis.majorTicks[0].label1.get_fontproperties()
        length = axis.axes.bbox.size[0 if is_x else 1] * 72 / axis.axes.figure.dpi
        places = (scaled[2:] - scaled[0]) / (scaled[1] - scaled[0]) * length
        texts = [_MARKUP.sub("", text) for text in formatter.format_ticks(ticks)]
        em = font.get_size_in_points()
        sizes = [lettering.width(text, font) if is_x else em for text in texts]
        reach = (np.array(sizes) + 0.4 * em) / 2
        return places - reach, places + reach

    def set_params(self, **options: Any) -> None:
        self._ticks.set_params(**options)

    def tick_values(self, vmin: float, vmax: float) -> Any:
        return self._ticks.tick_values(vmin, vmax)

    def nonsingular(self, v0: float, v1: float) -> Any:
        return self._ticks.nonsingular(v0, v1)

    def view_limits(self, vmin: float, vmax: float) -> Any:
        return self._ticks.view_limits(vmin, vmax)


class RoomForLabels(TightLayoutEngine):
    """A tight layout for a figure that has none. It gives way once the user places anything."""

    def __init__(self) -> None:
        super().__init__(pad=0.6, h_pad=1.2, w_pad=1.2)
        self._margins = vars(SubplotParams()).copy()

    def execute(self, fig: Figure) -> None:
        if vars(fig.subplotpars) == self._margins and all(map(_is_on_plain_grid, fig.axes)):
            # Wrapped text takes its height from its width, which the first pass settles.
            for _ in range(2):
                super().execute(fig)
            self._margins = vars(fig.subplotpars).copy()


def _is_on_plain_grid(ax: Any) -> bool:
    if (place := ax.get_subplotspec()) is None or not ax.get_in_layout():
        return False
    grid = place.get_topmost_subplotspec().get_gridspec()
    return ax.figure.figure is ax.figure and not grid.locally_modified_subplot_params()
