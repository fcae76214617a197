"""Explanations as the terminal shows them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from kinshap.cli.run import Run
from kinshap.plots.words import column
from kinshap.results import learned
from kinshap.results.text import counted, printable, question
from kinshap.results.totals import Totals

_LINES = 10
_ASKS = {
    "conditional": "what did knowing each feature tell us?",
    "marginal": "what did the model do with each feature?",
    "baseline": "what did the model do with each feature's difference from its typical value?",
}


def summarise(run: Run, totals: Totals, **about: Any) -> None:
    """End the run with the explanation's summary. `about` is more for scripts."""
    ranked = totals.importance().sort_values("importance", ascending=False, kind="stable")
    run.finish(_record(totals, ranked) | about, *_blocks(totals, ranked))


def _record(totals: Totals, ranked: pd.DataFrame) -> dict[str, Any]:
    """The summary for scripts."""
    info = {key: value for key, value in totals.info.items() if key not in ("command", "notes")}
    return {
        "rows": totals.n_rows,
        "converged_rows": totals.n_converged,
        "features": totals.feature_names,
        "outputs": totals.output_names,
        "importance": ranked.reset_index().to_dict("records"),
        "info": info,
    }


def _blocks(totals: Totals, ranked: pd.DataFrame) -> list[Any]:
    """The summary for people."""
    info = totals.info
    asks = f": {_ASKS[info['question']]}" if info["question"] in _ASKS else "."
    heading = (
        f"Explained {counted(totals.n_rows, 'row')} × "
        f"{counted(len(totals.feature_names), 'feature')} on the {info['scale']} scale. "
        f"The values are {question(info)}{asks}"
    )
    top = ranked.head(_LINES)
    labels = [[printable(name, 40) for name in names] for names in top.index.to_frame().to_numpy()]
    header = [*(str(name).title() for name in top.index.names), "Mean |value| ± 95% error"]
    lines = [[*label, size] for label, size in zip(labels, with_errors(top), strict=True)]
    more = [[f"and {len(ranked) - _LINES:,} more"]] if len(ranked) > _LINES else []
    caveats = [learned.caveat(info)] if learned.is_learned(info) else []
    return [heading, *caveats, [header, *lines, *more]]


def with_errors(importance: pd.DataFrame) -> list[str]:
    errors = np.nan_to_num(importance["std_error"].to_numpy())
    return column(importance["importance"].to_numpy(), errors)


def find_rows(indexes: Iterable[pd.Index], wanted: Sequence[str] | None) -> list[Any] | None:
    """The index labels that --row names, among those of all parts."""
    if not wanted:
        return None
    from kinshap.report.sections.rows import MAX_WATERFALLS

    by_text, count, first = {}, 0, None
    for index in filter(len, indexes):
        first = str(index[0]) if first is None else first
        for label in index.tolist():
            if (text := str(label)) in wanted:
                by_text[text], count = label, count + 1
    if count > MAX_WATERFALLS:
        raise ValueError(
            f"--row names {count:,} rows, and a report draws {MAX_WATERFALLS} at most."
        )
    for text in wanted:
        if text not in by_text:
            raise ValueError(
                f"--row {text} is not among the explained rows, whose labels begin with "
                f"{first!r}. Give a value of --id, or without one a number from 0."
            )
    return [by_text[text] for text in dict.fromkeys(wanted)]
