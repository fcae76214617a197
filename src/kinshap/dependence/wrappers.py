"""Samplers that are made of other samplers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kinshap._runtime.arrays import Bools, Floats, Ints
from kinshap.dependence.background import Background
from kinshap.dependence.base import SHARED, Plan, Sampler, SamplingHints
from kinshap.dependence.draws import sobol_uniforms


class IndependentParts(Sampler):
    """Each sampler's background has its own columns alone, and every column is in one part.

    The last part is the main one.
    """

    def __init__(
        self,
        background: Background,
        columns: list[Ints],
        samplers: Sequence[Sampler],
        info: dict[str, Any],
    ) -> None:
        self.background, self._info = background, info
        self.parts = list(zip(columns, samplers, strict=True))
        self.usual_draws = max(sampler.usual_draws for sampler in samplers)
        self.seconds_per_draw = sum(sampler.seconds_per_draw for sampler in samplers)

    @property
    def info(self) -> dict[str, Any]:
        names = self.background.schema.names
        apart = [[names[k] for k in columns] for columns, _ in self.parts[:-1]]
        return self._info | {"modelled_apart": apart + self._info.get("modelled_apart", [])}

    @property
    def bytes_per_coalition(self) -> int:
        return sum(sampler.bytes_per_coalition for _, sampler in self.parts)

    def with_hints(self, hints: SamplingHints) -> Sampler:
        samplers = [sampler.with_hints(hints.select(own)) for own, sampler in self.parts]
        columns = [own for own, _ in self.parts]
        return IndependentParts(self.background, columns, samplers, self._info)

    def unreadable(self, rows: Floats) -> Bools:
        found = np.empty(rows.shape, dtype=bool)
        for columns, sampler in self.parts:
            found[:, columns] = sampler.unreadable(rows[:, columns])
        return found

    def prepare(self, rows: Floats) -> list[Any]:
        return [sampler.prepare(rows[:, columns]) for columns, sampler in self.parts]

    def plan(self, known: Bools, starts: Ints, streams: Floats) -> Plan:
        uniforms = sobol_uniforms(np.ones(len(streams), int), streams, 2 * len(self.parts))
        own_streams, turns = np.split(uniforms.T, 2)
        plans = [
            sampler.plan(known[:, columns], starts, own)
            for (columns, sampler), own in zip(self.parts, own_streams, strict=True)
        ]
        # Every part spreads its draws in the same order, so each is turned by a random step.
        counts = np.diff(starts)
        first, count = starts[:-1].repeat(counts), counts.repeat(counts)
        steps = (turns * counts).astype(int).repeat(counts, axis=1)
        return _PartsPlan(self, plans, starts, first + (np.arange(starts[-1]) + steps) % count)


@dataclass(frozen=True, eq=False)
class _PartsPlan(Plan):
    sampler: IndependentParts = field(metadata=SHARED)
    plans: list[Plan]
    starts: Ints
    sources: Ints
    """(parts, draws) The part's own draw behind each draw."""

    def fill(self, rows: list[Any], coalitions: slice, out: Floats) -> None:
        first, last = self.starts[coalitions.start], self.starts[coalitions.stop]
        for k, (columns, _) in enumerate(self.sampler.parts):
            own = np.empty((len(columns), *out.shape[1:]))
            self.plans[k].fill(rows[k], coalitions, own)
            out[columns] = own[:, self.sources[k, first:last] - first]


class IgnoreColumns(Sampler):
    """Reveals some columns to the model, but learns nothing from them about the others.

    That is all that can be done with, say, a missing value in a column whose background has none.
    """

    def __init__(self, inner: Sampler, columns: Ints) -> None:
        self.inner, self.columns = inner, columns
        self.background, self.usual_draws = inner.background, inner.usual_draws
        self.identity = columns.tobytes()

    @property
    def bytes_per_coalition(self) -> int:
        return self.inner.bytes_per_coalition

    def with_hints(self, hints: SamplingHints) -> Sampler:
        return IgnoreColumns(self.inner.with_hints(hints), self.columns)

    def with_clusters(self, cluster_of_column: Ints) -> Sampler | None:
        inner = self.inner.with_clusters(cluster_of_column)
        return None if inner is None else IgnoreColumns(inner, self.columns)

    def prepare(self, rows: Floats) -> tuple[Any, Floats]:
        readable = rows.copy()
        readable[:, self.columns] = self.background.matrix[0, self.columns]
        return self.inner.prepare(readable), rows[:, self.columns].T

    def plan(self, known: Bools, starts: Ints, streams: Floats) -> Plan:
        informative = known.copy()
        informative[:, self.columns] = False
        plan = self.inner.plan(informative, starts, streams)
        return _IgnoringPlan(
            self.columns, plan, known[:, self.columns], np.diff(starts), plan.weights
        )


@dataclass(frozen=True, eq=False)
class _IgnoringPlan(Plan):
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
    return IgnoreColumns(sampler, np.flatnonzero(unreadable)) if unreadable.any() else sampler
