"""Pictures of results. matplotlib is imported only when one is drawn."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from kinshap.plots import bar, beeswarm, beside, heatmap, image, scatter, waterfall
from kinshap.plots.selection import one_output, one_row

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from kinshap.explanation import Explanation

__all__ = ["Plots"]


class Plots:
    """`explanation.plot`. Each method draws on `ax`, or on a new figure, and returns the axes.

    Features past `max_features` are summed into one more line. `row`, `feature` and `output` are
    positions or names.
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
        """The steps from the base value to one row's prediction."""
        return waterfall.draw(one_output(one_row(self._explanation, row), output), max_features, ax)

    def bar(
        self, *, max_features: int = 12, output: int | str | None = None, ax: Axes | None = None
    ) -> Axes:
        """Each feature's mean absolute value, for every output unless one is named."""
        shown = self._explanation if output is None else one_output(self._explanation, output)
        return bar.draw(shown, max_features, ax)

    def beeswarm(
        self, *, max_features: int = 12, output: int | str | None = None, ax: Axes | None = None
    ) -> Axes:
        """A dot for each row and feature, coloured by the feature's data value."""
        return beeswarm.draw(one_output(self._explanation, output), max_features, ax)

    def scatter(
        self,
        feature: int | str | None = None,
        *,
        color: int | str | None = None,
        output: int | str | None = None,
        ax: Axes | None = None,
    ) -> Axes:
        """One feature's values (by default the most important's) against its data.

        `color` names a feature whose data colours the dots.
        """
        return scatter.draw(one_output(self._explanation, output), feature, color, ax)

    def heatmap(
        self, *, max_features: int = 12, output: int | str | None = None, ax: Axes | None = None
    ) -> Axes:
        """Values by feature and row, with rows in the order of their predictions."""
        return heatmap.draw(one_output(self._explanation, output), max_features, ax)

    def image(
        self, images: Any, row: Any = 0, output: int | str | None = None, ax: Axes | None = None
    ) -> Axes:
        """One image beside its map of values, by default for the class with the highest score.

        `images` are those that were explained, the same slice of them, or the row's own image.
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
        """Two explanations' importances, or one row's values, and where credit moves."""
        pair = [one_output(each, output) for each in (self._explanation, other)]
        if row is not None:
            pair = [one_row(each, row) for each in pair]
        return beside.draw(pair, row is not None, max_features, ax)
