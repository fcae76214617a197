"""Which features matter, and in which direction."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from markupsafe import Markup

from kinshap.explanation import Explanation
from kinshap.plots import words
from kinshap.report.figures import embed
from kinshap.report.page import Section
from kinshap.report.subject import Subject

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LINES, _LINES_OF_SEVERAL = 12, 8
_MAX_LISTED = 1000
_SCATTERS, _SCATTER_INCHES = 4, (4.9, 3.7)


def lines_drawn(subject: Subject) -> int:
    """How many features a figure names."""
    return _LINES_OF_SEVERAL if subject.several else _LINES


def importance_section(subject: Subject) -> Section:
    lines = lines_drawn(subject)
    has_all = subject.n_features <= lines + 1
    # A bar for the sum of the rest would dwarf the others in a wide table.
    source = _importance_as_a_row(subject) if subject.n_sampled else subject.explanation
    shown = source[:, subject.ranking if has_all else subject.ranking[:lines]]
    if len(subject.drawn) < len(subject.outputs):
        shown = shown[:, :, subject.drawn]
    figure = embed(partial(shown.plot.bar, max_features=lines), "Bar chart of feature importance")
    listed = subject.ranking[:_MAX_LISTED]
    cells = np.ix_(listed, np.array(subject.drawn))
    texts = words.column(subject.sizes[cells].ravel(), subject.size_errors[cells].ravel())
    labels = [subject.labels[k] for k in listed]
    table = list(zip(labels, np.reshape(texts, (len(listed), -1)).tolist(), strict=True))
    return subject.section(
        "importance",
        "Which features matter most",
        figure=figure,
        table=[] if has_all and not subject.several else table,
    )


def _importance_as_a_row(subject: Subject) -> Explanation:
    """One row whose own importance, with its errors, is that of all rows."""
    row = subject.explanation[0]
    return Explanation(
        values=subject.sizes.reshape(row.shape),
        std_errors=subject.size_errors.reshape(row.shape),
        base_values=row.base_values,
        predictions=row.predictions,
        converged=[True],
        n_evaluations=[0],
        feature_names=row.feature_names,
        output_names=row.output_names,
        feature_columns=row.feature_columns,
        n_omitted=row.n_omitted,
        data=row.data,
        info=row.info,
    )


def effects_section(subject: Subject) -> Section:
    plot, lines = subject.explanation.plot, lines_drawn(subject)
    swarms = {
        subject.outputs[k]: embed(
            partial(_with_pixel_dots, plot.beeswarm, max_features=lines, output=k),
            f"Beeswarm plot of each row’s values for the output {subject.outputs[k]}",
        )
        for k in subject.drawn
    }
    main = subject.with_data[:_SCATTERS] if subject.n_rows > 1 else []
    scatters = [_scatter(subject, feature) for feature in main]
    return subject.section(
        "effects", "How features move the prediction", swarms=swarms, scatters=scatters
    )


def _scatter(subject: Subject, feature: int) -> Markup:
    output = int(subject.sizes[feature].argmax())
    return embed(
        partial(_with_pixel_dots, subject.explanation.plot.scatter, feature=feature, output=output),
        f"Scatter plot of the values of {subject.features[feature]} against its data",
        _SCATTER_INCHES,
    )


def _with_pixel_dots(plot: Callable[..., Axes], **options: Any) -> Axes:
    """As shapes, dots would carry each person's exact data, in an order that links the plots."""
    ax = plot(**options)
    for artist in ax.collections:
        artist.set_rasterized(True)
    return ax
