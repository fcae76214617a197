"""The section with the waterfalls of a few rows, and what the report tells of any row."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from kinshap._runtime.arrays import Floats, Ints
from kinshap.explanation import Explanation
from kinshap.plots import words
from kinshap.report.bars import waterfall
from kinshap.report.page import Section
from kinshap.report.subject import Subject, by_output
from kinshap.results.text import printable, row_residuals
from kinshap.tables.schema import listed

_LONGEST_LABEL, _MOST_STEPS = 200, 100
MAX_WATERFALLS = 50
MISSING_TEXTS = ["", "partly missing", "missing"]


def row_label(label: Hashable) -> str:
    text = ", ".join(map(str, label)) if isinstance(label, tuple) else str(label)
    fits = len(text) <= _LONGEST_LABEL and text.isprintable()
    return text if fits else printable(text, _LONGEST_LABEL)


def missing_codes(rows: Explanation) -> Ints:
    """(rows, features) Places in `MISSING_TEXTS`. A group of columns can be partly missing."""
    is_missing = rows._data.isna().to_numpy(dtype=bool)
    codes = np.zeros(rows.shape[:2], np.int8)
    if is_missing.any():
        for k, name in enumerate(rows.feature_names):
            own = is_missing[:, rows._data_positions([name])]
            codes[:, k] = own.any(axis=1) * (1 + own.all(axis=1))
    return codes


def data_texts(rows: Explanation, row_data: bool) -> tuple[Ints, list[str]]:
    """(rows, features) Places in a list of texts: the data, or else only what is missing."""
    if not row_data:
        return missing_codes(rows), MISSING_TEXTS
    texts = np.full(rows.shape[:2], "", dtype=object)
    for k, name in enumerate(rows.feature_names):
        if columns := list((data := rows.feature_data(name)).columns):
            texts[:, k] = [words.cells(columns, cells) for cells in data.itertuples(index=False)]
    codes, distinct = pd.factorize(texts.ravel(), sort=True)
    return codes.reshape(texts.shape), distinct.tolist()


def remainders(rows: Explanation) -> Floats:
    """(rows, outputs) What the values lack to add up, or 0 where that is only rounding."""
    lacking = rows.predictions - rows.base_values - rows.values.sum(axis=1)
    return by_output(np.where(row_residuals(rows) > 0, lacking, 0), rows)


def named_rows(index: pd.Index, wanted: Sequence[Hashable]) -> dict[int, str]:
    """The positions of the rows with these labels, which need no reason to be drawn."""
    found = [index.to_flat_index().get_indexer_for([label]) for label in wanted]
    if missing := [label for label, places in zip(wanted, found, strict=True) if places[0] < 0]:
        raise ValueError(
            f"rows has {listed(missing)}, but no explained row has such an index label. The labels "
            f"begin with {listed(index[:5].tolist())}."
        )
    chosen = {int(position): "" for places in found for position in places}
    if len(chosen) > MAX_WATERFALLS:
        raise ValueError(
            f"rows names {len(chosen):,} rows, and a report has at most {MAX_WATERFALLS} "
            "waterfalls. Name fewer: the table of rows opens the others."
        )
    return chosen


def telling_rows(subject: Subject) -> dict[int, str]:
    """The positions of the rows that get waterfalls by default, each with the reason for it."""
    if subject.n_rows == 1:
        return {0: ""}
    if subject.rival_outputs:
        scores, what = subject.predictions.max(axis=1), "prediction for a row’s leading output"
    else:
        (output,) = subject.strongest_outputs(1)
        scores, what = subject.predictions[:, output], "prediction"
    order = np.argsort(scores, kind="stable")
    median = "sample’s median" if subject.n_sampled else "median"
    places = {len(order) - 1: "highest", (len(order) - 1) // 2: median, 0: "lowest"}
    return {int(order[place]): f"the {name} {what}" for place, name in places.items()}


def waterfalls_section(subject: Subject, rows: Explanation, chosen: dict[int, str]) -> Section:
    shown = []
    for position, reason in chosen.items():
        row = rows[position]
        leading = int(row.predictions.argmax())
        output = leading if subject.rival_outputs else subject.strongest_outputs(1)[0]
        values, errors, base, prediction = (
            by_output(array, row)[0, ..., output]
            for array in (row.values, row.std_errors, row.base_values, row.predictions)
        )
        (codes,), texts = data_texts(row, subject.row_data)
        labels, data = subject.labels, [texts[code] for code in codes]
        if remainder := remainders(row)[0, output]:
            labels, data = [*labels, subject.remainder], [*data, ""]
            values, errors = np.append(values, remainder), np.append(errors, 0)
        ends = {"Base value": float(base), "Prediction": float(prediction)}
        shown.append(
            {
                "label": row_label(row.index.tolist()[0]),
                "reason": reason,
                "output": subject.outputs[output],
                "bars": waterfall(labels, values, errors, ends, _MOST_STEPS, data),
            }
        )
    return subject.section("waterfalls", "Single rows, step by step", shown=shown)
