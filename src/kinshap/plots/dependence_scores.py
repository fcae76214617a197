"""Dependences' held-out scores."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from kinshap.plots import canvas, words
from kinshap.results.text import counted

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PAIRED = "Candidates share rows and coalitions, so their differences are more certain than this."
_UNCERTAIN = "An interval that reaches 0 can't be told apart from the best."


class ScorePlots:
    """`comparison.plot`. Each method draws on `ax`, or on a new figure, and returns the axes."""

    def __init__(self, scores: pd.DataFrame, info: Mapping[str, Any]) -> None:
        self._scores, self._info = scores, info

    def scores(self, *, ax: Axes | None = None) -> Axes:
        """Each candidate's MSE_v."""
        label = f"MSE_v ({self._info['scale']}, squared); lower is better"
        return self._draw("mse_v", "std_error", "Held-out error by dependence", label, _PAIRED, ax)

    __call__ = scores

    def differences(self, *, ax: Axes | None = None) -> Axes:
        """How far each candidate is behind the best, on the same rows and coalitions."""
        label = f"MSE_v above the best ({self._info['scale']}, squared)"
        title = "Distance to the best dependence"
        return self._draw("difference", "difference_std_error", title, label, _UNCERTAIN, ax)

    def _draw(
        self, column: str, error: str, title: str, label: str, note: str, ax: Axes | None
    ) -> Axes:
        values, errors = self._scores[column].to_numpy(), self._scores[error].to_numpy()
        ax = canvas.line_axes(ax, [words.wrapped(name) for name in self._scores["dependence"]])
        lines = np.arange(len(values))
        ax.barh(lines, values, 0.66, fc=canvas.NEUTRAL, lw=0)[0].set_facecolor(canvas.PALETTE[0])
        canvas.error_bars(ax, values, lines, errors)
        for line, text in enumerate(words.column(values, errors)):
            canvas.margin_text(ax, line, "best" if column == "difference" and not line else text)
        canvas.zero_line(ax)
        info = self._info
        subtitle = f"{counted(info['n_rows'], 'held-out row')} × {info['n_coalitions']} coalitions"
        return canvas.caption(ax, title, subtitle, label, ["Error bars are 95% intervals.", note])
