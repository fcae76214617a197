"""Rows with values that a dependence can't condition on."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kinshap._runtime.arrays import Bools, Floats, Ints
from kinshap.dependence.base import SHARED, Plan, Sampler


class BlindSampler(Sampler):
    """Reveals some columns to the model, but learns nothing from them about the others.

    That is all that can be done with, say, a gap in a column whose background has none.
    """

    def __init__(self, seeing: Sampler, columns: Ints) -> None:
        self.seeing, self.columns = seeing, columns
        self.background, self.usual_draws = seeing.background, seeing.usual_draws
        self.identity = columns.tobytes()

    @property
    def bytes_per_coalition(self) -> int:
        return self.seeing.bytes_per_coalition

    def prepare(self, rows: Floats) -> tuple[Any, Floats]:
        readable = rows.copy()
        readable[:, self.columns] = self.background.matrix[0, self.columns]
        return self.seeing.prepare(readable), rows[:, self.columns].T

    def plan(self, known: Bools, starts: Ints, streams: Floats) -> Plan:
        informative = known.copy()
        informative[:, self.columns] = False
        plan = self.seeing.plan(informative, starts, streams)
        return _BlindPlan(self.columns, plan, known[:, self.columns], np.diff(starts), plan.weights)


@dataclass(frozen=True, eq=False)
class _BlindPlan(Plan):
    columns: Ints = field(metadata=SHARED)
    plan: Plan
    known: Bools
    draws: Ints
    weights: Floats | None = field(default=None)

    def fill(self, rows: tuple[Any, Floats], coalitions: slice, out: Floats) -> None:
        prepared, values = rows
        self.plan.fill(prepared, coalitions, out)
        known = np.repeat(self.known[coalitions], self.draws[coalitions], axis=0)
        for k, column in enumerate(self.columns):
            out[column, known[:, k]] = values[k]


def for_row(sampler: Sampler, unreadable: Bools) -> Sampler:
    """The sampler for rows whose values in these columns it can't read."""
    return BlindSampler(sampler, np.flatnonzero(unreadable)) if unreadable.any() else sampler
