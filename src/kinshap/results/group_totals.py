"""What a comparison needs of each group's rows. The totals of parts add up."""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from kinshap._runtime.arrays import Floats, Ints
from kinshap._runtime.workers import slices
from kinshap.results.axes import row_labels
from kinshap.results.population import RowMoments, SubjectSums
from kinshap.results.uncertainty import BLOCK_CELLS, ErrorSum

if TYPE_CHECKING:
    from kinshap.explanation import Explanation

MAX_GROUPS = 1000
MISSING = "missing"
BASE, REMAINDER, PREDICTION = -3, -2, -1
"""The places of the terms that follow the features."""

_BLOCKS_A_SUM = 64
"""Sums by subject are long, so they are added up less often."""


@dataclass(frozen=True, eq=False)
class GroupTotals:
    sample: Any
    """The `RowMoments` or the `SubjectSums` of the terms."""
    errors: ErrorSum
    """Of the sum of each feature's values."""

    @classmethod
    def of(cls, explanation: Explanation, rows: Ints, is_exact: bool) -> GroupTotals:
        size, subjects = BLOCK_CELLS // explanation.values[0].size, explanation.subjects
        if subjects is None:
            blocks = (rows[block] for block in slices(len(rows), size))
            sample: Any = reduce(add, (RowMoments.of(_terms(explanation, own)) for own in blocks))
        else:
            blocks = (rows[block] for block in slices(len(rows), size * _BLOCKS_A_SUM))
            sums = (SubjectSums.of(_terms(explanation, own), subjects[own]) for own in blocks)
            sample = reduce(add, sums)
        errors = ErrorSum.zero(explanation.shape[1:])
        for block in [] if is_exact else slices(len(rows), size):
            errors += explanation._errors[rows[block]].sum(0)
        return cls(sample, errors)

    def __add__(self, other: GroupTotals) -> GroupTotals:
        return GroupTotals(self.sample + other.sample, self.errors + other.errors)

    def against(self, reference: GroupTotals) -> tuple[Floats, Floats]:
        """(terms, ...) The differences in mean, and their standard errors."""
        own = self.errors * (1 / self.sample.n_rows)
        own += reference.errors * (-1 / reference.sample.n_rows)
        differences = self.sample.mean - reference.sample.mean
        errors = np.zeros_like(differences)
        errors[:BASE] = own.total
        members = (own.draws, own.worst_cases)
        errors[REMAINDER] = ErrorSum(*([a.sum(axis=0) for a in each] for each in members)).total
        return differences, np.hypot(errors, self.sample.error(reference.sample))


def _terms(explanation: Explanation, rows: Ints) -> Floats:
    values = explanation.values.take(rows, axis=0)
    base, prediction = explanation.base_values[rows], explanation.predictions[rows]
    remainder = prediction - base - np.einsum("rf...->r...", values)
    return np.concatenate([values, np.stack([base, remainder, prediction], axis=1)], axis=1)


def group_labels(explanation: Explanation, by: Any, role: str = "by") -> pd.Series:
    """`by` is a column, an index level, a feature, "part", or the labels themselves."""
    if isinstance(by, str) and by not in explanation._column_at:
        if len(columns := explanation.feature_columns.get(by, [])) == 1:
            return row_labels(explanation._data, columns[0], role).rename(by)
        if by == "part" and (keys := explanation.part_keys) is not None:
            return keys.reset_index(drop=True)
    return row_labels(explanation._data, by, role)


def add_groups(totals: dict[Any, GroupTotals], explanation: Explanation, labels: pd.Series) -> None:
    """Add some rows to the totals of their groups. Rows without a label go under None."""
    codes, distinct = pd.factorize(labels)
    found = [None, *distinct.tolist()]
    if len(totals.keys() | found[1:]) > MAX_GROUPS:
        raise ValueError(
            f"by has over {MAX_GROUPS:,} groups, which is the limit. Put numbers or dates into "
            "bands first, for instance with pandas.cut."
        )
    # A stable sort of 16-bit keys is a radix sort, so this stays linear.
    order = np.argsort(codes.astype(np.int16), kind="stable")
    ends, is_exact = np.cumsum(np.bincount(codes + 1)), explanation._errors.is_exact
    for label, rows in zip(found, np.split(order, ends[:-1]), strict=False):
        if len(rows):
            own = GroupTotals.of(explanation, rows, is_exact)
            totals[label] = totals[label] + own if label in totals else own
