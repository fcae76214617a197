"""The sections on differences: between groups or periods, and from another model."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from kinshap.comparisons.groups import GroupComparison
from kinshap.explanation import Explanation
from kinshap.plots import words
from kinshap.report.bars import bar_chart, stands_out, waterfall, without_rounding
from kinshap.report.figures import embed
from kinshap.report.page import Section
from kinshap.report.subject import Subject
from kinshap.results.provenance import check_same_scale

_MOST_WATERFALLS, _MOST_LINES, _MOST_STEPS, _CAUSES = 4, 60, 20, 12


def groups_section(subject: Subject, comparison: Any) -> Section:
    found = _compared(subject, comparison, "comparison")
    return subject.section("groups", "Why groups get different predictions", noun="group", **found)


def drift_section(subject: Subject, drift: Any) -> Section:
    found = _compared(subject, drift, "drift")
    return subject.section("drift", "Why predictions drift", "groups", noun="period", **found)


def _compared(subject: Subject, comparison: GroupComparison, option: str) -> dict[str, Any]:
    if not isinstance(comparison, GroupComparison):
        raise TypeError(f"{option} must be what explanation.compare_groups returns.")
    check_same_scale(subject.info, comparison.info, "share a report")
    names, outputs = comparison.feature_names, comparison.output_names
    means = comparison.mean_predictions.reshape(-1, len(outputs))
    shape = len(means) - 1, len(names), len(outputs)
    gaps, gap_errors, shares, share_errors = without_rounding(
        subject.sizes.max(),
        means[1:] - means[0],
        comparison.total_errors.reshape(-1, len(outputs)),
        comparison.differences.reshape(shape),
        comparison.std_errors.reshape(shape),
    )
    is_clear, is_cause = stands_out(gaps, gap_errors), stands_out(shares, share_errors)
    # A small group can have the largest difference by chance, so those that are clear come first.
    largest = np.lexsort((-np.abs(gaps).ravel(), ~is_clear.ravel()))[:_MOST_WATERFALLS]
    shown = []
    for k, output in zip(*np.unravel_index(largest, gaps.shape), strict=True):
        group, cells = comparison.groups[k + 1], np.s_[k, :, output]
        ends = {
            f"From {comparison.reference}": means[0, output],
            f"To {group}": means[k + 1, output],
        }
        causes = np.argsort(-np.abs(shares[cells]), kind="stable")
        shown.append(
            {
                "group": group,
                "output": outputs[output],
                "gap": words.column(gaps[k, [output]], gap_errors[k, [output]], "+")[0],
                "is_clear": is_clear[k, output],
                "causes": [names[each] for each in causes if is_cause[cells][each]],
                "bars": waterfall(names, shares[cells], share_errors[cells], ends, _MOST_STEPS),
            }
        )
    totals = comparison.totals()[:_MOST_LINES]
    levels, differences, errors = (
        totals[name].to_numpy() for name in ("mean_prediction", "difference", "std_error")
    )
    texts = [words.level(level, levels) for level in levels], words.column(differences, errors, "+")
    verdicts = [None] * len(outputs) + is_clear.ravel().tolist()
    return {
        "comparison": comparison,
        "table": list(zip(totals.to_dict("records"), *texts, verdicts, strict=False)),
        "n_lines": means.size,
        "shown": shown,
        "n_gaps": gaps.size,
        "n_clear": is_clear.sum(),
        "is_known": not np.isnan(gap_errors).any(),
    }


def challenger_section(subject: Subject, ours: Explanation, challenger: Explanation) -> Section:
    (output,) = subject.strongest_outputs(1)
    difference = ours - challenger
    gaps = np.abs(difference.predictions.reshape(len(ours), -1)[:, output])
    shown = (each[:, output] for each in difference._totals.shown())
    gaps, sizes, errors = without_rounding(subject.sizes[:, output].max(), gaps, *shown)
    top = np.argsort(-sizes, kind="stable")[:_CAUSES]
    draw = partial(ours.plot.disagreements, challenger, output=output)
    return subject.section(
        "challenger",
        "Where another model disagrees",
        bars=bar_chart([subject.labels[k] for k in top], sizes[top], errors[top], signed=False),
        is_clear=stands_out(sizes, errors)[top[0]],
        is_known=not np.isnan(errors).any(),
        figure=embed(draw, "The rows on which the models differ most", for_phones=True),
        model=challenger.info.get("model"),
        output=subject.outputs[output],
        mean=gaps.mean(),
        most=gaps.max(),
    )
