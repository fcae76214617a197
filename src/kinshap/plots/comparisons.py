"""Plots of the comparisons between methods, and between dependences."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from kinshap.plots import canvas, words
from kinshap.plots.data import one_output, one_row, strongest_features
from kinshap.results.text import counted

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

    from kinshap.studies.method_comparison import MethodComparison

_MARKERS = "osD^vP"
_HATCHES = ("", "////", "....")
_PAIRED = "Candidates share rows and coalitions, so their differences are more certain than this."
_UNCERTAIN = "An interval that reaches 0 can't be told apart from the best."


class MethodPlots:
    """`comparison.plot`. Each method draws on `ax`, or on a new figure, and returns the axes."""

    def __init__(self, comparison: MethodComparison) -> None:
        self._comparison = comparison

    def error_against_time(self, *, ax: Axes | None = None) -> Axes:
        """Each method's MAE against its seconds. The lower left is best.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw; by default on a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that it drew on.

        Examples
        --------
        >>> import kinshap, numpy as np
        >>> X = np.random.default_rng(0).normal(size=(40, 2))
        >>> options = {"methods": ["permutation"], "dependence": "marginal"}
        >>> comparison = kinshap.compare_methods(lambda X: X.prod(axis=1), X[:2], X, **options)
        >>> ax = comparison.plot.error_against_time()
        """
        comparison = self._comparison
        scores, reference = comparison.to_frame(), comparison.reference
        ax = canvas.new_axes(ax, 9.0, max(4.6, 1.8 + 0.3 * len(scores)))
        size = np.abs(reference.values).mean() or 1.0
        exact = (scores["mae"] == 0).to_numpy()
        floor = scores["mae"][~exact].min() / 4 if not exact.all() else size / 1000
        handles = []
        for k, score in enumerate(scores.itertuples()):
            color, marker = _color(k), _MARKERS[k % len(_MARKERS)]
            error, fill = (floor, "white") if exact[k] else (score.mae, color)
            handles += ax.plot(score.seconds, error, marker, mfc=fill, mec=color, ms=8, mew=1.5)
        notes = [comparison.describe_reference()]
        if exact.any():
            notes.append("Hollow marks have no error, and are drawn at the bottom.")
        if noise := comparison.info["reference_error"]:
            ax.axhline(noise, color=canvas.MUTED, linewidth=0.8, linestyle="--")
            notes.append("The dashed line is the reference's own error.")
        ax.set(xscale="log", yscale="log")
        ax.margins(0.08)
        ax.grid(color=canvas.FAINT, linewidth=0.7)
        for axis in (ax.xaxis, ax.yaxis):
            _plain_log_ticks(axis)
        ylabel = words.value_label(reference, "Mean absolute error")
        ax.set_ylabel(ylabel, fontsize=9.5, color=canvas.INK, **canvas.PLAIN)
        canvas.legend(ax, handles, [words.wrapped(label) for label in scores["method"]])
        xlabel = f"Seconds for {counted(len(reference), 'row')}"
        return canvas.caption(ax, "Error against time", words.subtitle(reference), xlabel, notes)

    __call__ = error_against_time

    def row(
        self,
        row: Any = 0,
        *,
        max_features: int = 10,
        output: int | str | None = None,
        ax: Axes | None = None,
    ) -> Axes:
        """Each method's values for one row, as bars across the reference's.

        Parameters
        ----------
        row : int or index label, default 0
            The row to draw. An integer is a position.
        max_features : int
            How many of the strongest features are shown.
        output : int or str, optional
            The position or name of an output, where there are several.
        ax : matplotlib.axes.Axes, optional
            Where to draw; by default on a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that it drew on.

        Examples
        --------
        >>> import kinshap, numpy as np
        >>> X = np.random.default_rng(0).normal(size=(40, 2))
        >>> options = {"methods": ["permutation"], "dependence": "marginal"}
        >>> comparison = kinshap.compare_methods(lambda X: X.prod(axis=1), X[:2], X, **options)
        >>> ax = comparison.plot.row()
        """
        comparison = self._comparison
        whole = one_output(one_row(comparison.reference, row), output)
        kept = strongest_features(whole, max_features)
        truth, n_methods = whole.fold(kept), len(comparison.explanations)
        labels = words.row_labels(truth)
        ax = canvas.line_axes(ax, labels, float(np.clip(0.12 + 0.09 * n_methods, 0.34, 1.5)))
        lines, height = np.arange(len(labels)), 0.76 / n_methods
        handles: list[Any] = [
            ax.vlines(truth.values[0], lines - 0.44, lines + 0.44, canvas.INK, lw=1.4, zorder=4)
        ]
        for k, explanation in enumerate(comparison.explanations.values()):
            values = one_output(one_row(explanation, row), output).fold(kept).values[0]
            places = lines + (k - (n_methods - 1) / 2) * height
            hatch = _HATCHES[k // len(canvas.PALETTE) % len(_HATCHES)]
            handles.append(ax.barh(places, values, height, fc=_color(k), ec="w", lw=0, hatch=hatch))
        canvas.zero_line(ax)
        canvas.legend(ax, handles, ["reference", *map(words.wrapped, comparison.explanations)])
        title = f"Row {words.cell(whole.index[0])}: the methods side by side"
        notes = [comparison.describe_reference()]
        return canvas.caption(ax, title, words.subtitle(whole), words.value_label(whole), notes)


def _plain_log_ticks(axis: Axis) -> None:
    from matplotlib import ticker

    decades = np.ptp(np.log10(axis.get_view_interval()))
    steps = ticker.LogLocator(subs=(1, 2, 5) if decades < 3 else (1,))
    axis.set_major_locator(ticker.MaxNLocator(5) if decades < 0.8 else steps)
    axis.set_major_formatter(ticker.FuncFormatter(lambda value, _: words.number(value)))
    axis.set_minor_locator(ticker.NullLocator())


def _color(number: int) -> str:
    return canvas.PALETTE[number % len(canvas.PALETTE)]


class ScorePlots:
    """`comparison.plot`. Each method draws on `ax`, or on a new figure, and returns the axes."""

    def __init__(self, scores: pd.DataFrame, info: Mapping[str, Any]) -> None:
        self._scores, self._info = scores, info

    def scores(self, *, ax: Axes | None = None) -> Axes:
        """Each candidate's MSE_v.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw; by default on a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that it drew on.

        Examples
        --------
        >>> import kinshap, numpy as np
        >>> X = np.random.default_rng(0).normal(size=(40, 2))
        >>> options = {"candidates": ["marginal", "gaussian"]}
        >>> comparison = kinshap.compare_dependence(lambda X: X.sum(axis=1), X, **options)
        >>> ax = comparison.plot.scores()
        """
        label = f"MSE_v ({self._info['scale']}, squared); lower is better"
        return self._draw("mse_v", "std_error", "Held-out error by dependence", label, _PAIRED, ax)

    __call__ = scores

    def differences(self, *, ax: Axes | None = None) -> Axes:
        """How far each candidate is behind the best, on the same rows and coalitions.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw; by default on a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that it drew on.

        Examples
        --------
        >>> import kinshap, numpy as np
        >>> X = np.random.default_rng(0).normal(size=(40, 2))
        >>> options = {"candidates": ["marginal", "gaussian"]}
        >>> comparison = kinshap.compare_dependence(lambda X: X.sum(axis=1), X, **options)
        >>> ax = comparison.plot.differences()
        """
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
