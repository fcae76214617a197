"""The report on a stability study."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from os import PathLike
from typing import Any

from markupsafe import Markup

from kinshap.io.atomic import atomic_write
from kinshap.report.figures import embed
from kinshap.report.page import Section, fill, render_page
from kinshap.results.text import question
from kinshap.studies.stability import Stability, TrainingStability

_FEATURES_DRAWN, _FEATURES_LISTED = 8, 100


def write_stability_report(
    study: Stability | TrainingStability,
    path: str | PathLike[str],
    *,
    embedding: bool = False,
    command: str | None = None,
    title: str | None = None,
    notes: Iterable[str] = (),
) -> None:
    """Write one HTML file that needs no network. It appears whole or not at all.

    Parameters
    ----------
    study : the result of `stability` or `training_stability`
        What to report.
    path : str or path
        The file to write.
    embedding : bool, default False
        Add the UMAP pictures, which need the "stability" extra and take a while.
    command, title, notes
        As in `write_report`.

    Examples
    --------
    >>> import tempfile
    >>> import kinshap, numpy as np
    >>> X = np.random.default_rng(0).normal(size=(40, 2))
    >>> options = {"sizes": [10, 20], "repeats": 4, "dependence": "marginal", "n_jobs": 1}
    >>> study = kinshap.stability(lambda X: X.sum(axis=1), X[:3], X, **options)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_stability_report(study, f"{folder}/stability.html")
    """
    refits = isinstance(study, TrainingStability)
    shared = {"info": study.info, "asked": question(study.info), "refits": refits}

    def part(name: str, **context: Any) -> Markup:
        return fill(f"stability/{name}.html", **shared, unit=study.repeat_key, **context)

    with atomic_write(path) as file:
        summary, plot = study.summary(), study.plot
        series = [
            dict(zip(study.series_keys, keys, strict=True))
            for keys, _ in summary.groupby(study.series_keys, sort=False)
        ]
        lines = [line for which in series for line in _lines(study.select(summary, **which))]
        spread = embed(
            plot.spread, "The spread of the explanation against the number of rows", for_phones=True
        )
        sections = [
            Section("size", "Spread against size", part("size", figure=spread, lines=lines))
        ]
        if isinstance(study, TrainingStability):
            figure = embed(study.plot, "Each setting’s score against its spread")
            body = part("scores", figure=figure, lines=lines, names=study.score_names)
            sections.append(Section("scores", "Score against stability", body))
        else:
            largest = _largest(study.base_values())
            sections.append(Section("base", "The base value", part("base", lines=_lines(largest))))
        features = part("features", groups=_feature_groups(study, series))
        pictures = _figures(plot.embedding, "UMAP embedding", series) if embedding else []
        clusters = part("clusters", lines=_lines(study.cluster_scores()), figures=pictures)
        sections += [
            Section("features", "Importance and rank of each feature", features),
            Section("clusters", "Do importances cluster by size?", clusters),
            Section("method", "How the study was run", part("method", command=command)),
        ]
        notes = [notes] if isinstance(notes, str) else list(notes)
        needed = study.needed_size() if isinstance(study, Stability) else None
        lead = part("lead", findings=study.findings(), notes=notes, needed=needed)
        file.write(render_page(title or "Stability of a model’s explanation", lead, sections))


def _feature_groups(study: Stability | TrainingStability, series: list[dict[str, str]]) -> Any:
    """Each series's pictures, and its features at the largest size."""
    frame = _largest(study.to_frame()).sort_values("rank", kind="stable")
    importance, ranks = (
        _figures(partial(draw, max_features=_FEATURES_DRAWN), name, series)
        for name, draw in (("Importance", study.plot.importance), ("Ranks", study.plot.ranks))
    )
    tables = [_lines(study.select(frame, **which).head(_FEATURES_LISTED)) for which in series]
    return list(zip(series, importance, ranks, tables, strict=True))


def _figures(draw: Any, name: str, series: list[dict[str, str]]) -> list[Markup]:
    return [
        embed(partial(draw, **which), f"{name} by size, for {', '.join(which.values())}")
        for which in series
    ]


def _largest(frame: Any) -> Any:
    return frame[frame["size"] == frame["size"].max()]


def _lines(frame: Any) -> list[dict[str, Any]]:
    return frame.to_dict("records")
