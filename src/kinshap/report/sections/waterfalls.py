"""Single rows, step by step."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import partial

import numpy as np
import pandas as pd

from kinshap.explanation import Explanation
from kinshap.report.figures import embed
from kinshap.report.page import Section
from kinshap.report.sections.rows import row_label
from kinshap.report.subject import Subject
from kinshap.tables.schema import listed

MAX_WATERFALLS = 50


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
            "waterfalls. Name fewer: the table lists the reasons of the others."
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
    index = rows.index
    shown: list[dict[str, str]] = []
    for position, reason in chosen.items():
        leading = int(rows.predictions[position].argmax())
        output = leading if subject.rival_outputs else subject.strongest_outputs(1)[0]
        label = row_label(index[position : position + 1].tolist()[0])
        draw = partial(rows.plot.waterfall, position, output=output)
        figure = embed(draw, f"Waterfall {len(shown) + 1}: the row {label}")
        shown.append({"label": label, "reason": reason, "figure": figure})
    return subject.section("waterfalls", "Single rows, step by step", shown=shown)
