"""Explanations as the terminal shows them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from kinshap.cli.run import Run
from kinshap.explanation import Explanation
from kinshap.plots.words import column
from kinshap.results.text import counted, printable, question

_LINES = 10
_ASKS = {
    "conditional": "what did knowing each feature tell us?",
    "marginal": "what did the model do with each feature?",
}


def summarise(run: Run, explanation: Explanation, **about: Any) -> None:
    """End the run with the explanation's summary. `about` is more for scripts."""
    ranked = explanation.importance().sort_values("importance", ascending=False, kind="stable")
    run.finish(_record(explanation, ranked) | about, *_blocks(explanation, ranked))


def _record(explanation: Explanation, ranked: pd.DataFrame) -> dict[str, Any]:
    """The summary for scripts."""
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


def _blocks(explanation: Explanation, ranked: pd.DataFrame) -> list[Any]:
    """The summary for people."""
    info = explanation.info
    asks = f": {_ASKS[info['question']]}" if info["question"] in _ASKS else "."
    heading = (
        f"Explained {counted(len(explanation), 'row')} × {counted(explanation.shape[1], 'feature')}"
        f" on the {info['scale']} scale. The values are {question(info)}{asks}"
    )
    top = ranked.head(_LINES)
    labels = [[printable(name, 40) for name in names] for names in top.index.to_frame().to_numpy()]
    header = [*(str(name).title() for name in top.index.names), "Mean |value| ± 95% error"]
    lines = [[*label, size] for label, size in zip(labels, with_errors(top), strict=True)]
    more = [[f"and {len(ranked) - _LINES:,} more"]] if len(ranked) > _LINES else []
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
