"""What changes under marginal values, on the same rows."""

from __future__ import annotations

from functools import partial

import numpy as np
import pandas as pd

from kinshap._runtime.arrays import Bools, Ints
from kinshap.explanation import Explanation
from kinshap.report.excerpt import row_keys
from kinshap.report.figures import embed
from kinshap.report.page import Section
from kinshap.report.sections.features import lines_drawn
from kinshap.report.subject import Subject, by_output
from kinshap.results.uncertainty import Z95
from kinshap.tables.schema import listed

_MAX_FIGURES = 2
_ROUNDING, _TIED = 1e-4, 1e-9


def check_marginal(marginal: Explanation) -> None:
    if not isinstance(marginal, Explanation) or marginal.info["question"] != "marginal":
        raise ValueError('marginal must be an Explanation made with dependence="marginal".')
    if not len(marginal):
        raise ValueError("marginal has no rows. Explain at least one, or leave it out.")


def matching_rows(explanation: Explanation, marginal: Explanation) -> Explanation:
    """The rows of `explanation` that `marginal` explains, in its order."""
    sides = [(each.info["scale"], each.output_names) for each in (explanation, marginal)]
    if sides[0] != sides[1]:
        raise ValueError(
            f"The explanation has the scale and outputs {sides[0]}, and marginal has {sides[1]}. "
            "Explain the same model with the same output= in both."
        )
    same = explanation.index.equals(marginal.index)
    matched = explanation if same else explanation[_positions(explanation, marginal)]
    if not _agree(matched.predictions, marginal.predictions):
        raise ValueError(
            "marginal has other predictions for the rows with the same index labels. Explain the "
            "same rows with the same model, and keep their index when you sample them."
        )
    return matched


def _positions(explanation: Explanation, marginal: Explanation) -> Ints:
    keys, wanted = explanation.index, marginal.index
    if not keys.is_unique:
        columns = explanation.data.columns.intersection(marginal.data.columns)
        keys, wanted = (row_keys(each.data[columns]) for each in (explanation, marginal))
    firsts = np.flatnonzero(~keys.duplicated())
    found = keys[firsts].get_indexer(wanted)
    if (found < 0).any():
        raise ValueError(
            f"marginal has the rows {listed(marginal.index[found < 0].tolist())}, which the "
            "explanation lacks. Explain the same rows, or a sample of them with their index."
        )
    return firsts[found]


def _agree(first: np.ndarray, second: np.ndarray) -> bool:
    return bool(np.abs(first.ravel() - second.ravel()).max() <= _ROUNDING * np.abs(first).max())


def marginal_section(subject: Subject, pair: tuple[Explanation, Explanation] | None) -> Section:
    title = "What changes under marginal values"
    if pair is None or subject.question == "marginal":
        return subject.section("marginal", title, figures=[])
    ours, marginal = pair
    figures = [
        embed(
            partial(ours.plot.beside, marginal, max_features=lines_drawn(subject), output=k),
            f"Importance beside marginal importance for the output {subject.outputs[k]}",
        )
        for k in subject.strongest_outputs(_MAX_FIGURES)
    ]
    outputs = subject.listed_outputs(by_output(ours.predictions, ours))
    names = pd.Index(ours.feature_names).union(marginal.feature_names, sort=False)
    (first, could_be), (second, could_also_be) = (_strongest(e, outputs, names) for e in pair)
    return subject.section(
        "marginal",
        title,
        figures=figures,
        n_rows=len(ours),
        changed=(first != second).mean(),
        surely_changed=(~(could_be & could_also_be).any(axis=-1)).mean(),
        same_features=set(ours.feature_names) ^ set(marginal.feature_names) <= set(subject.unread),
        same_base=_agree(ours.base_values, marginal.base_values),
    )


def _strongest(explanation: Explanation, outputs: Ints, names: pd.Index) -> tuple[Ints, Bools]:
    """For (rows, lines) outputs: the strongest of `names`, and all that errors let be strongest."""
    cells = np.s_[np.arange(len(outputs))[:, None], :, outputs]
    sizes = np.abs(by_output(explanation.values, explanation)[cells])
    reach = np.nan_to_num(Z95 * by_output(explanation.std_errors, explanation)[cells], nan=np.inf)
    least = (sizes - reach).max(axis=-1, keepdims=True)
    places = names.get_indexer(pd.Index(explanation.feature_names))
    contenders = np.zeros((*outputs.shape, len(names)), dtype=bool)
    contenders[..., places] = sizes + reach >= least * (1 - _TIED)
    return places[sizes.argmax(axis=-1)], contenders
