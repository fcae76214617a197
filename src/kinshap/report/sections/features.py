"""The sections on features: their importance, their effects and their dependence."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from markupsafe import Markup

from kinshap.plots import words
from kinshap.plots.bars import draw_importance
from kinshap.report.figures import embed
from kinshap.report.page import Section
from kinshap.report.subject import Subject
from kinshap.studies.feature_clusters import DEFAULT_THRESHOLD, feature_clusters

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LINES, _LINES_OF_SEVERAL = 12, 8
_MAX_LISTED = 1000
_SCATTERS, _SCATTER_INCHES = 4, (4.9, 3.7)
_FEWEST_ROWS, _MOST_ROWS = 30, 5000
_MOST_FEATURES = 30


def lines_drawn(subject: Subject) -> int:
    """How many features a figure names."""
    return _LINES_OF_SEVERAL if subject.several else _LINES


def importance_section(subject: Subject) -> Section:
    lines = lines_drawn(subject)
    has_all = subject.n_features <= lines + 1
    # A bar for the sum of the rest would dwarf the others in a wide table.
    features = subject.ranking if has_all else subject.ranking[:lines]
    shown = subject.explanation[:, features]
    if len(subject.drawn) < len(subject.outputs):
        shown = shown[:, :, subject.drawn]
    drawn = np.ix_(features, np.array(subject.drawn))
    bars = subject.sizes[drawn], subject.size_errors[drawn], subject.unit, len(features)
    figure = embed(
        partial(draw_importance, shown, *bars, None, subject.n_rows),
        "Bar chart of feature importance",
    )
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


def clusters_section(subject: Subject) -> Section:
    title = "Which features go together"
    features = subject.with_data[:_MOST_FEATURES]
    if subject.n_rows < _FEWEST_ROWS or len(features) < 2:
        return subject.section("clusters", title, figure=None, fewest_rows=_FEWEST_ROWS)
    rows = np.sort(np.random.default_rng(0).permutation(len(subject.explanation))[:_MOST_ROWS])
    sample = subject.explanation[rows, features]
    clusters = feature_clusters(sample.data.rename(columns=str), groups=sample.feature_columns)
    names = clusters.feature_names
    return subject.section(
        "clusters",
        title,
        figure=embed(clusters.plot, "Dendrogram of the association between features"),
        clusters=[[names[k] for k in own] for own in clusters.members if len(own) > 1],
        threshold=DEFAULT_THRESHOLD,
        n_rows=len(rows),
        n_features=len(features),
    )


def choice_section(subject: Subject) -> Section:
    # Why a candidate wasn't scored stays out: such a message can quote rows and the model's errors.
    selection = subject.info.get("selection") or {}
    scores = selection.get("scores") or []

    def texts(value: str, error: str, sign: str = "") -> list[str]:
        numbers = np.array([[score[value], score[error]] for score in scores], dtype=float)
        return words.column(numbers[:, 0], numbers[:, 1], sign) if scores else []

    table = zip(
        scores,
        texts("mse_v", "std_error"),
        texts("difference", "difference_std_error", "+"),
        strict=True,
    )
    return subject.section(
        "choice",
        "The dependence model, and why it was chosen",
        selection=selection,
        members=subject.info.get("members") or [],
        table=list(table),
    )
