"""How features depend on each other, and which model of that was used."""

from __future__ import annotations

import numpy as np

from kinshap.plots import words
from kinshap.report.figures import embed
from kinshap.report.page import Section
from kinshap.report.subject import Subject
from kinshap.studies.feature_clusters import DEFAULT_THRESHOLD, feature_clusters

_FEWEST_ROWS, _MOST_ROWS = 30, 5000
_MOST_FEATURES = 30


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
        table=list(table),
    )
