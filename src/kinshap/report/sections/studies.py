"""The sections on results that come from runs of their own: interactions, loss and stability."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from kinshap.report.bars import bar_chart, stands_out, without_rounding
from kinshap.report.figures import embed
from kinshap.report.page import Section
from kinshap.report.sections.features import scatter_figure
from kinshap.report.subject import Subject
from kinshap.results import text

_PAIRS, _PAIR_FIGURES, _FEATURES = 10, 2, 30


def interactions_section(subject: Subject, result: Any) -> Section:
    from kinshap.pairs import Interactions

    if not isinstance(result, Interactions):
        raise TypeError("interactions must be what kinshap.interactions returns.")
    terms, n_features = result.terms, len(result.feature_names)
    by_output = terms._totals.shown()
    output = int(by_output[0].sum(axis=0).argmax())
    strongest_alone = by_output[0][:n_features, output].max()
    sizes, errors = without_rounding(
        strongest_alone, *(each[n_features:, output] for each in by_output)
    )
    top = np.argsort(-sizes, kind="stable")[:_PAIRS]
    is_clear, names = stands_out(sizes, errors), terms.feature_names[n_features:]
    figures = [
        scatter_figure(
            partial(result.plot.pair, *result.pairs[k], output=output), f"The pair {names[k]}"
        )
        for k in top[:_PAIR_FIGURES]
        if is_clear[k]
    ]
    sources = text.error_sources(result.info, terms._totals.unit, not terms.std_errors.any())
    return subject.section(
        "interactions",
        "Which features act together",
        result=result,
        asked=text.question(result.info),
        output=result.output_names[output],
        bars=bar_chart([names[k] for k in top], sizes[top], errors[top], signed=False),
        is_clear=is_clear[top[0]],
        strongest_alone=strongest_alone,
        sources=sources,
        counts_redundancy=text.counts_redundancy(result.info),
        notes=text.history(terms.info) + text.assumption(result.info),
        figures=figures,
    )


def loss_section(subject: Subject, result: Any) -> Section:
    from kinshap.studies.loss_importance import LossImportance

    if not isinstance(result, LossImportance):
        raise TypeError("loss must be what kinshap.loss_importance returns.")
    values, errors = without_rounding(np.abs(result.values).max(), result.values, result.std_errors)
    names = np.array(result.feature_names, object)
    kept = np.argsort(-np.abs(values), kind="stable")[:_FEATURES]
    kept, order = kept[np.argsort(-values[kept], kind="stable")], np.argsort(-values, kind="stable")
    signs = (np.sign(values) * stands_out(values, errors))[order]
    return subject.section(
        "loss",
        "Which features improve the predictions",
        result=result,
        asked=text.question(result.info),
        bars=bar_chart(names[kept].tolist(), values[kept], errors[kept], signed=True),
        helpful=names[order][signs > 0].tolist(),
        harmful=names[order][signs < 0][::-1].tolist(),
    )


def stability_section(subject: Subject, study: Any) -> Section:
    from kinshap.studies.stability import Stability, TrainingStability

    if not isinstance(study, Stability | TrainingStability):
        raise TypeError("stability must be what kinshap.stability or training_stability returns.")
    return subject.section(
        "stability",
        "Would another sample tell the same story?",
        study=study,
        asked=text.question(study.info),
        refits=isinstance(study, TrainingStability),
        figure=embed(
            study.plot.spread,
            "The spread of the explanation against the number of rows",
            for_phones=True,
        ),
    )
