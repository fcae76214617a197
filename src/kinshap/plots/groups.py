"""Plots of differences: between groups of rows, and between two models on the same rows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from kinshap.plots import canvas, words
from kinshap.plots.bars import draw_steps
from kinshap.plots.data import strongest, strongest_features
from kinshap.results.text import counted, printable, question
from kinshap.tables.schema import listed

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from kinshap.comparisons.groups import GroupComparison
    from kinshap.explanation import Explanation

_MOST_GROUPS = 24
_HATCHES = ("", "////", "....", "xxxx")


class GroupPlots:
    """`comparison.plot`. Each method draws on `ax`, or on a new figure, and returns the axes."""

    def __init__(self, comparison: GroupComparison) -> None:
        self._comparison = comparison

    def waterfall(
        self,
        group: Any = None,
        *,
        max_features: int = 10,
        output: int | str | None = None,
        ax: Axes | None = None,
    ) -> Axes:
        """The steps from the reference's mean prediction to one group's.

        Parameters
        ----------
        group : label, optional
            By default the one that is furthest from the reference.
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
        >>> import kinshap
        >>> X = [[0.0, 0.0], [2.0, 0.0], [1.0, 4.0], [1.0, 6.0]]
        >>> result = kinshap.explain(lambda X: X.sum(axis=1), X, X, dependence="marginal")
        >>> ax = result.compare_groups(["a", "a", "b", "b"]).plot.waterfall("b")
        """
        comparison, at = self._comparison, self._output(output)
        others, means = list(comparison.groups[1:]), comparison.mean_predictions[at]
        if group is not None and group not in others:
            raise ValueError(
                f"group is {group!r}, but those compared with the reference are {listed(others)}."
            )
        k = int(np.abs(means[1:] - means[0]).argmax()) if group is None else others.index(group)
        values, errors = comparison.differences[at][k], comparison.std_errors[at][k]
        kept = strongest(np.abs(values), max_features)
        labels = [words.wrapped(comparison.feature_names[j]) for j in kept]
        steps, notes = (values[kept], errors[kept]), comparison.notes()
        if rest := len(values) - len(kept):
            labels.append(counted(rest, "other feature"))
            steps = np.append(steps[0], np.delete(values, kept).sum()), np.append(steps[1], 0)
            notes.append("The other features' sum has no interval here: combine them to get one.")
        names = [printable(label, 24) for label in (comparison.reference, others[k])]
        sizes = (comparison.sizes[0], comparison.sizes[k + 1])
        ends = [f"{name} ({counted(n, 'row')})" for name, n in zip(names, sizes, strict=True)]
        ax = draw_steps(ax, [ends[0], *labels, ends[1]], means[[0, k + 1]], *steps, len(kept))
        (total,) = words.column(means[[k + 1]] - means[0], comparison.total_errors[at][[k]], "+")
        title = f"From {names[0]} to {names[1]}: {total}"
        return self._caption(ax, title, "Mean prediction", at, notes)

    __call__ = waterfall

    def bar(
        self, *, max_features: int = 8, output: int | str | None = None, ax: Axes | None = None
    ) -> Axes:
        """Each feature's share in every group, side by side.

        Parameters
        ----------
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
        >>> import kinshap
        >>> X = [[0.0, 0.0], [2.0, 0.0], [1.0, 4.0], [1.0, 6.0]]
        >>> result = kinshap.explain(lambda X: X.sum(axis=1), X, X, dependence="marginal")
        >>> ax = result.compare_groups(["a", "a", "b", "b"]).plot.bar()
        """
        comparison, at = self._comparison, self._output(output)
        values, errors = comparison.differences[at], comparison.std_errors[at]
        groups = np.sort(strongest(np.abs(values).sum(axis=1), _MOST_GROUPS))
        kept = strongest(np.abs(values).max(axis=0), max_features)
        labels = [words.wrapped(comparison.feature_names[j]) for j in kept]
        ax = canvas.line_axes(ax, labels, float(np.clip(0.12 + 0.12 * len(groups), 0.34, 2)))
        height, handles = 0.8 / len(groups), []
        for place, k in enumerate(groups):
            lines = np.arange(len(kept)) + (place - (len(groups) - 1) / 2) * height
            turn, color = divmod(place, len(canvas.PALETTE))
            style: dict[str, Any] = {"fc": canvas.PALETTE[color], "hatch": _HATCHES[turn]}
            handles.append(ax.barh(lines, values[k, kept], height, ec="white", lw=0, **style))
            canvas.error_bars(ax, values[k, kept], lines, errors[k, kept])
        canvas.zero_line(ax)
        canvas.legend(ax, handles, [printable(comparison.groups[k + 1], 24) for k in groups])
        hidden = {"feature": values.shape[1] - len(kept), "group": len(values) - len(groups)}
        notes = [f"Not shown: {counted(n, f'other {noun}')}." for noun, n in hidden.items() if n]
        title = f"Differences from {printable(comparison.reference, 24)}"
        what = "Share of the difference in mean prediction"
        return self._caption(ax, title, what, at, comparison.notes() + notes)

    def _output(self, output: int | str | None) -> Any:
        """The index that picks the output from an array's last axis."""
        names = list(self._comparison.output_names)
        if output in names:
            output = names.index(str(output))
        if output not in range(len(names)) and (output is not None or names[1:]):
            raise ValueError(
                f"This plot shows one output. Pass output= with one of {listed(names)}."
            )
        return (..., output or 0) if self._comparison.differences.ndim == 3 else (...,)

    def _caption(self, ax: Axes, title: str, what: str, at: Any, notes: list[str]) -> Axes:
        info = self._comparison.info
        asked, output = question(info), self._comparison.output_names[(*at, 0)[1]]
        parts = [f"{asked[0].upper()}{asked[1:]} Shapley values"]
        parts += [f"output: {printable(output, 30)}"] * (output != "output")
        parts += [f"by {printable(info['by'], 30)}"] * bool(info["by"])
        return canvas.caption(
            ax, title, words.APART.join(parts), f"{what} ({info['scale']})", notes
        )


def draw_disagreements(difference: Explanation, max_features: int, ax: Axes | None) -> Axes:
    """One line a row, on which the features' parts of the difference are stacked."""
    kept = strongest_features(difference, min(max_features, len(canvas.PALETTE) - 1))
    shown = difference.fold(kept)
    labels, parts = words.feature_labels(shown), shown.values
    colors = [*canvas.PALETTE[: len(kept)], canvas.NEUTRAL][: len(labels)]
    # What is left is the difference in base values, and that of any features sliced away.
    if np.abs(rest := shown.predictions - parts.sum(axis=1)).max() > 1e-5 * np.abs(parts).max():
        labels.append("base value and the rest" if shown.n_omitted else "base value")
        parts, colors = np.column_stack([parts, rest]), [*colors, canvas.FAINT]
    ax = canvas.line_axes(ax, [f"Row {words.cell(label)}" for label in shown.index])
    ax.use_sticky_edges = False
    lines, handles = np.arange(len(shown)), []
    above, below = np.zeros((2, len(shown)))
    for part, color in zip(parts.T, colors, strict=True):
        handles.append(ax.barh(lines, part, 0.62, np.where(part > 0, above, below), fc=color, lw=0))
        above, below = above + part.clip(min=0), below + part.clip(max=0)
    (marks,) = ax.plot(shown.predictions, lines, "D", color=canvas.INK, markersize=5)
    canvas.zero_line(ax)
    canvas.legend(ax, [*handles, marks], [*labels, "difference"])
    notes = words.error_notes(shown, bars=False) + words.caveats(shown, labels)
    xlabel = words.value_label(shown, "This prediction less the other")
    return canvas.caption(
        ax, "Where the models disagree most", words.subtitle(shown), xlabel, notes
    )
