"""Explanations as the terminal shows them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from kinshap.explanation import Explanation
from kinshap.plots.words import column
from kinshap.results.text import counted, printable, question

_LINES = 10
_ASKS = {
    "conditional": "what did knowing each feature tell us?",
    "marginal": "what did the model do with each feature?",
}


def record(explanation: Explanation) -> dict[str, Any]:
    """The summary for scripts."""
    ranked = explanation.importance().sort_values("importance", ascending=False, kind="stable")
    info = {
        key: value for key, value in explanation.info.items() if key not in ("command", "notes")
    }
    return {
        "rows": len(explanation),
        "converged_rows": int(explanation.converged.sum()),
        "features": explanation.feature_names,
        "outputs": explanation.output_names,
        "importance": ranked.reset_index().to_dict("records"),
        "info": info,
    }


def blocks(explanation: Explanation) -> list[Any]:
    """The summary for people."""
    info, importance = explanation.info, explanation.importance()
    asks = f": {_ASKS[info['question']]}" if info["question"] in _ASKS else "."
    heading = (
        f"Explained {counted(len(explanation), 'row')} × {counted(explanation.shape[1], 'feature')}"
        f" on the {info['scale']} scale. The values are {question(info)}{asks}"
    )
    top = importance.sort_values("importance", ascending=False, kind="stable").head(_LINES)
    labels = top.index.to_frame().map(lambda name: printable(name, 40)).to_numpy().tolist()
    header = [*(str(name).title() for name in top.index.names), "Mean |value| ± 95% error"]
    lines = [[*label, size] for label, size in zip(labels, with_errors(top), strict=True)]
    more = [[f"and {len(importance) - _LINES:,} more"]] if len(importance) > _LINES else []
    return [heading, [header, *lines, *more]]


def with_errors(importance: pd.DataFrame) -> list[str]:
    errors = np.nan_to_num(importance["std_error"].to_numpy())
    return column(importance["importance"].to_numpy(), errors)


def find_rows(index: pd.Index, wanted: Sequence[str] | None) -> list[Any] | None:
    """The index labels that --row names."""
    if not wanted:
        return None
    from kinshap.report.sections.waterfalls import MAX_WATERFALLS

    if (count := index.astype(str).isin(wanted).sum()) > MAX_WATERFALLS:
        raise ValueError(
            f"--row names {count:,} rows, and a report draws {MAX_WATERFALLS} at most."
        )
    by_text = {str(label): label for label in index}
    for text in wanted:
        if text not in by_text:
            raise ValueError(
                f"--row {text} is not among the explained rows, whose labels begin with "
                f"{str(index[0])!r}. Give a value of --id, or without one a number from 0."
            )
    return [by_text[text] for text in dict.fromkeys(wanted)]
