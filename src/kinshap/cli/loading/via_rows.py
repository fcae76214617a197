"""The rows for a ViaSHAP model's learned values, which need no background."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pandas as pd

from kinshap.cli.case import Case, model_columns, note_left_out, sampled
from kinshap.cli.loading.via_files import as_in_training, load_via, via_needs
from kinshap.cli.options import Computing, Output, Reading, Sources
from kinshap.cli.reading.files import Source
from kinshap.cli.reading.rows import survey_rows
from kinshap.cli.reading.sheet import match_name
from kinshap.cli.reading.tables import Tables
from kinshap.cli.run import Run

_INSTEAD = (
    "Leave it out, or add --dependence marginal or --dependence auto to have kinshap's estimators "
    "explain the model instead."
)


def learned_case(
    run: Run, sources: Sources, reading: Reading, computing: Computing, asked: Mapping[str, Any]
) -> Case:
    """`asked` holds the options for kinshap's estimators that were given."""
    assert sources.model is not None
    _refuse_what_training_fixed(sources, asked)
    with run.stage("Loading the model"):
        model = load_via(sources.model)
    if computing.output == Output.prediction and hasattr(model, "classes_"):
        raise ValueError(
            "A ViaSHAP classifier's learned values add up to its raw score, not to the "
            f"probability that --output prediction asks for. {_INSTEAD}"
        )
    with run.stage("Checking the rows"):
        source = Source(sources.rows, as_in_training(model, reading))
        tables = Tables(source, source, reading, run.warn)
        for sentence in source.first.notes:
            run.note(sentence)
        barred = tables.spelled(sources.ignore, "--ignore")
        barred += tables.spelled([sources.target] if sources.target else [], "--target")
        label = sources.id and match_name(sources.id, source.names)
        taken = {*barred, label, *source.first.index_columns}
        free = [name for name in source.names if name not in taken]
        columns = model_columns(run, source, model, free, barred, "raw")[1]
        needs = zip(columns.items(), via_needs(model, source.is_text), strict=True)
        wanted = {name: (column, need) for (name, column), need in needs}
        rows = survey_rows(source, sources.id, wanted, None, run.warn)
    left_out = note_left_out(run, tables.unread(*columns.values(), sources.id, sources.target))
    rows = sampled(run, rows, sources, computing.seed)
    return Case(model, rows, pd.DataFrame(), {}, left_out, None, None, tables)


def _refuse_what_training_fixed(sources: Sources, asked: Mapping[str, Any]) -> None:
    causes = {
        "background": "training fixed what rows are compared with",
        "weights": "training fixed what rows are compared with",
        "group": "training made each column a player of its own",
        "extra_feature": "training fixed the players",
        "tolerance": "training fixed their errors",
        "max_evaluations": "they take one forward pass",
    }
    given = {**vars(sources), **asked}
    for name, cause in causes.items():
        if given.get(name) not in (None, []):
            raise ValueError(
                f"--{name.replace('_', '-')} has no meaning for a ViaSHAP model's learned values: "
                f"{cause}. {_INSTEAD}"
            )
