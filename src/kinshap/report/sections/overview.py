"""The summary, and what was explained."""

from __future__ import annotations

import numpy as np
from markupsafe import Markup

from kinshap.plots.words import level
from kinshap.report.page import Section, fill
from kinshap.report.subject import Subject
from kinshap.results.uncertainty import Z95

_LEADERS = 3


def lead(subject: Subject, notes: list[str]) -> Markup:
    sizes = subject.sizes.sum(axis=1)
    leaders = [k for k in subject.ranking[:_LEADERS] if sizes[k] > 0]
    return fill(
        "explanation/lead.html",
        subject=subject,
        notes=notes,
        leaders=[subject.labels[k] for k in leaders],
        share=1 - np.delete(sizes, leaders).sum() / (sizes.sum() or 1),
        widest=Z95 * subject.row_errors.max(),
    )


def scope_section(subject: Subject) -> Section:
    levels = {}
    for k in subject.drawn:
        predictions = subject.predictions[:, k]
        ends = np.array([subject.base_values[0, k], predictions.min(), predictions.max()])
        levels[subject.outputs[k]] = [level(end, ends) for end in ends]
    groups = {name: own for name, own in subject.explanation.feature_columns.items() if own}
    return subject.section("scope", "What was explained", levels=levels, groups=groups)
