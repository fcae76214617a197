"""Pictures of results. matplotlib is imported only when one is drawn."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from kinshap.plots import all_rows, bars, groups, image, over_time, scatter
from kinshap.plots.data import one_output, one_row
from kinshap.results.arithmetic import furthest_apart

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from kinshap.explanation import Explanation

__all__ = ["Plots"]


class Plots:
    """`explanation.plot`. Each method draws on `ax`, or on a new figure, and returns the axes.

    Features past `max_features` are summed into one more line.

    Parameters
    ----------
    explanation : Explanation
        What to draw.

    Examples
    --------
    >>> import kinshap
    >>> X = [[0.0, 0.0], [2.0, 4.0]]
    >>> result = kinshap.explain(lambda X: X.sum(axis=1), X, X, dependence="marginal")
    >>> ax = result.plot.bar()
    """

    def __init__(self, explanation: Explanation) -> None:
        if not len(explanation):
            raise ValueError("This explanation has no rows to draw. Select at least one.")
        self._explanation = explanation

    def waterfall(
        self,
        row: Any = 0,
        *,
        max_features: int = 10,
        output: int | str | None = None,
        ax: Axes | None = None,
    ) -> Axes:
        """The steps from the base value to one row's prediction.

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
        >>> import kinshap
        >>> X = [[0.0, 0.0], [2.0, 4.0]]
        >>> result = kinshap.explain(lambda X: X.sum(axis=1), X, X, dependence="marginal")
        >>> ax = result.plot.waterfall(1)
        """
        return bars.draw_waterfall(
            one_output(one_row(self._explanation, row), output), max_features, ax
        )

    def bar(
        self, *, max_features: int = 12, output: int | str | None = None, ax: Axes | None = None
    ) -> Axes:
        """Each feature's mean absolute value, for every output unless one is named.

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
        >>> X = [[0.0, 0.0], [2.0, 4.0]]
        >>> result = kinshap.explain(lambda X: X.sum(axis=1), X, X, dependence="marginal")
        >>> ax = result.plot.bar()
        """
        shown = self._explanation if output is None else one_output(self._explanation, output)
        return bars.draw_bar(shown, max_features, ax)

    def beeswarm(
        self, *, max_features: int = 12, output: int | str | None = None, ax: Axes | None = None
    ) -> Axes:
        """A dot for each row and feature, coloured by the feature's data value.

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
        >>> X = [[0.0, 0.0], [2.0, 4.0]]
        >>> result = kinshap.explain(lambda X: X.sum(axis=1), X, X, dependence="marginal")
        >>> ax = result.plot.beeswarm()
        """
        return all_rows.draw_beeswarm(one_output(self._explanation, output), max_features, ax)

    def scatter(
        self,
        feature: int | str | None = None,
        *,
        color: int | str | None = None,
        output: int | str | None = None,
        ax: Axes | None = None,
    ) -> Axes:
        """One feature's values (by default the most important's) against its data.

        Parameters
        ----------
        feature : int or str, optional
            A position or a name.
        color : int or str, optional
            A feature whose data colours the dots. "auto" takes the one that best accounts for their
            vertical spread, which is usually its strongest partner.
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
        >>> X = [[0.0, 0.0], [2.0, 4.0]]
        >>> result = kinshap.explain(lambda X: X.sum(axis=1), X, X, dependence="marginal")
        >>> ax = result.plot.scatter("x0", color="x1")
        """
        return scatter.draw(one_output(self._explanation, output), feature, color, ax)

    def heatmap(
        self, *, max_features: int = 12, output: int | str | None = None, ax: Axes | None = None
    ) -> Axes:
        """Values by feature and row, with rows in the order of their predictions.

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
        >>> X = [[0.0, 0.0], [2.0, 4.0]]
        >>> result = kinshap.explain(lambda X: X.sum(axis=1), X, X, dependence="marginal")
        >>> ax = result.plot.heatmap()
        """
        return all_rows.draw_heatmap(one_output(self._explanation, output), max_features, ax)

    def over_time(self, row: Any = None, *, max_features: int = 6, ax: Axes | None = None) -> Axes:
        """For an explanation with `times`: each feature's importance, or one row's values, by time.

        Parameters
        ----------
        row : int or index label, optional
            Draw this row's values, in place of the importances.
        max_features : int
            How many of the strongest features are shown.
        ax : matplotlib.axes.Axes, optional
            Where to draw; by default on a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that it drew on.

        Examples
        --------
        >>> import kinshap, xgboost
        >>> X, days = [[0.0], [1.0]] * 9, [10, 40] * 9
        >>> data = xgboost.DMatrix(X, label_lower_bound=days, label_upper_bound=days)
        >>> model = xgboost.train({"objective": "survival:aft"}, data)
        >>> ax = kinshap.explain(model, X, X, times=[7, 30], dependence="marginal").plot.over_time()
        """
        shown = self._explanation if row is None else one_row(self._explanation, row)
        return over_time.draw(shown, row is not None, max_features, ax)

    def image(
        self, images: Any, row: Any = 0, output: int | str | None = None, ax: Axes | None = None
    ) -> Axes:
        """One image beside its map of values, by default for the class with the highest score.

        Parameters
        ----------
        images : array
            Those that were explained, the same slice of them, or the row's own image.
        row : int or index label, default 0
            The row to draw. An integer is a position.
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
        >>> import numpy as np
        >>> from kinshap.via import ViaSHAPImageClassifier
        >>> images = np.random.default_rng(0).random((24, 8, 8, 3))
        >>> model = ViaSHAPImageClassifier(width=2, superpixel=4, max_epochs=1, refine_steps=3)
        >>> result = model.fit(images, np.arange(24) % 2).explain(images[:1])
        >>> ax = result.plot.image(images[:1])
        """
        return image.draw(self._explanation, images, row, output, ax)

    def beside(
        self,
        other: Explanation,
        *,
        row: Any = None,
        max_features: int = 12,
        output: int | str | None = None,
        ax: Axes | None = None,
    ) -> Axes:
        """Two explanations' importances, or one row's values, and where credit moves.

        Parameters
        ----------
        other : Explanation
            On the same scale, such as the marginal values of the same rows.
        row : int or index label, optional
            Compare this row's values, in place of the importances.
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
        >>> X = [[0.0, 0.0], [2.0, 4.0]]
        >>> result = kinshap.explain(lambda X: X.sum(axis=1), X, X, dependence="marginal")
        >>> ax = result.plot.beside(result[:1])
        """
        pair = [one_output(each, output) for each in (self._explanation, other)]
        if row is not None:
            pair = [one_row(each, row) for each in pair]
        return bars.draw_beside(pair, row is not None, max_features, ax)

    def disagreements(
        self,
        other: Explanation,
        n_rows: int = 10,
        *,
        max_features: int = 5,
        output: int | str | None = None,
        ax: Axes | None = None,
    ) -> Axes:
        """The rows on which two models differ most, each split among the features that cause it.

        Parameters
        ----------
        other : Explanation
            Another model's, of the same rows and features on the same scale.
        n_rows : int, default 10
            How many rows are drawn.
        max_features : int
            How many features get a colour of their own, up to 6.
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
        >>> X = [[0.0, 0.0], [2.0, 4.0]]
        >>> champion = kinshap.explain(lambda X: X.sum(axis=1), X, X, dependence="marginal")
        >>> challenger = kinshap.explain(lambda X: X[:, 0], X, X, dependence="marginal")
        >>> ax = champion.plot.disagreements(challenger)
        """
        first, second = (one_output(each, output) for each in (self._explanation, other))
        return groups.draw_disagreements(furthest_apart(first, second, n_rows)[1], max_features, ax)
