"""The sections on differences: between groups of rows, and from another model."""

from __future__ import annotations

from functools import partial

import numpy as np

from kinshap.comparisons.groups import GroupComparison
from kinshap.explanation import Explanation
from kinshap.plots import words
from kinshap.report.figures import embed
from kinshap.report.page import Section
from kinshap.report.subject import Subject
from kinshap.results.provenance import check_same_scale

_MOST_WATERFALLS, _MOST_LINES = 4, 60


def groups_section(subject: Subject, comparison: GroupComparison) -> Section:
    if not isinstance(comparison, GroupComparison):
        raise TypeError("comparison must be what explanation.compare_groups returns.")
    check_same_scale(subject.info, comparison.info, "share a report")
    others, outputs = comparison.groups[1:], comparison.output_names
    means = comparison.mean_predictions.reshape(-1, len(outputs))
    sizes = np.abs(means[1:] - means[0])
    largest = np.sort(np.argsort(-sizes.ravel(), kind="stable")[:_MOST_WATERFALLS])
    figures = [
        embed(
            partial(comparison.plot.waterfall, others[group], output=int(output)),
            f"Waterfall from the group {comparison.reference} to {others[group]}",
        )
        for group, output in zip(*np.unravel_index(largest, sizes.shape), strict=True)
    ]
    totals = comparison.totals()[:_MOST_LINES]
    levels, differences, errors = (
        totals[name].to_numpy() for name in ("mean_prediction", "difference", "std_error")
    )
    texts = [words.level(level, levels) for level in levels], words.column(differences, errors, "+")
    return subject.section(
        "groups",
        "Why groups get different predictions",
        comparison=comparison,
        table=list(zip(totals.to_dict("records"), *texts, strict=True)),
        n_lines=means.size,
        figures=figures,
        has_all=len(figures) == sizes.size,
    )


def challenger_section(subject: Subject, ours: Explanation, challenger: Explanation) -> Section:
    (output,) = subject.strongest_outputs(1)
    difference = ours - challenger
    sizes = np.abs(difference.predictions.reshape(len(ours), -1)[:, output])
    figures = [
        embed(
            partial(difference.plot.bar, output=output), "Bar chart of the causes of differences"
        ),
        embed(
            partial(ours.plot.disagreements, challenger, output=output),
            "The rows on which the models differ most",
        ),
    ]
    return subject.section(
        "challenger",
        "Where another model disagrees",
        figures=figures,
        model=challenger.info.get("model"),
        output=subject.outputs[output],
        mean=sizes.mean(),
        most=sizes.max(),
    )
