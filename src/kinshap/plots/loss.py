"""The plot of each feature's importance for the loss."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from kinshap.plots import canvas, words
from kinshap.plots.data import strongest
from kinshap.plots.options import styled
from kinshap.results.text import counted

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from kinshap.studies.loss_importance import LossImportance


class LossPlots:
    """`importance.plot`, which can also be called itself."""

    def __init__(self, result: LossImportance) -> None:
        self._result = result

    @styled
    def bar(self, *, max_features: int = 12, ax: Axes | None = None) -> Axes:
        """What each feature takes off the loss, with its 95% interval.

        Parameters
        ----------
        max_features : int
            How many of the strongest features are shown, whether they help or hurt.

        Examples
        --------
        >>> import kinshap
        >>> X, y = [[0.0, 0.0], [2.0, 4.0], [1.0, 2.0]], [0, 6, 3]
        >>> result = kinshap.loss_importance(lambda X: X.sum(axis=1), X, y, dependence="marginal")
        >>> ax = result.plot.bar()
        """
        result = self._result
        kept = strongest(np.abs(result.values), max_features)
        kept = kept[np.argsort(-result.values[kept], kind="stable")]
        values, errors, lines = result.values[kept], result.std_errors[kept], np.arange(len(kept))
        labels = np.take(words.feature_labels(result.rows), kept).tolist()
        ax = canvas.line_axes(ax, labels)
        ax.barh(lines, values, 0.66, color=np.where(values < 0, canvas.RAISES, canvas.LOWERS))
        canvas.error_bars(ax, values, lines, errors)
        canvas.zero_line(ax)
        for line, text in enumerate(words.column(values, errors)):
            canvas.margin_text(ax, line, text)
        notes = words.for_error_bars(result.notes()) + [words.UNREAD_NOTE] * any(
            words.UNREAD in each for each in labels
        )
        if rest := len(result.values) - len(kept):
            notes.append(f"Not shown: {counted(rest, 'other feature')}.")
        xlabel = f"Mean {words.name(result.info['scale'])}"
        return canvas.caption(
            ax, "Importance for the loss", words.subtitle(result.rows), xlabel, notes
        )

    __call__ = bar
