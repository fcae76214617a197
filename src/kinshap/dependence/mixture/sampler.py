"""A fitted mixture, behind the contract of a sampler."""

from __future__ import annotations

from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtri

from kinshap._numba import aligned
from kinshap._runtime.arrays import Bools, Floats, Ints
from kinshap.dependence.background import Background
from kinshap.dependence.base import SHARED, Plan, Sampler, SamplingHints
from kinshap.dependence.draws import sobol_uniforms
from kinshap.dependence.mixture.algebra import Workspace, packed, to_lanes
from kinshap.dependence.mixture.components import Components, Estimator
from kinshap.dependence.mixture.decoding import make_decoder
from kinshap.dependence.mixture.filling import Draws, Prepared, Scratch, fill
from kinshap.dependence.mixture.moments import Rows
from kinshap.dependence.mixture.planning import (
    Conditionals,
    Joint,
    condition,
    invert,
    whole_vectors,
)
from kinshap.dependence.mixture.variables import Variables


class MixtureSampler(Sampler):
    def __init__(
        self,
        background: Background,
        variables: Variables,
        estimator: Estimator,
        components: Components,
        rows: Rows,
    ) -> None:
        self.background, self.variables = background, variables
        self._info = {"n_components": len(components), "mixture_rows": len(rows.counts)}
        n = len(variables)
        correlations = to_lanes(packed(components.correlations))
        precisions, log_roots = invert(correlations, n)
        gains = estimator.slices(components.probabilities)[1]
        gains = to_lanes(np.hstack([np.ones_like(components.means), gains]))
        self.joint = Joint(correlations, precisions, components.priors, log_roots, gains)
        self.tables = components.tables(linked=True)
        self._correlations = components.correlations
        self.decoder = make_decoder(background, variables, estimator, components, rows)
        self._n_normals = n + int(np.count_nonzero(self.decoder.missing_variable >= 0))
        # Weighing the components costs as much as many draws; 8 gave the least variance × time.
        self.usual_draws = (8 if len(components) > 1 else 4) * 2 ** int(np.log2(max(1, n / 64)))
        weighing = 0.24 * len(correlations) * n**2 * (1 + n / 400) / self.usual_draws
        n_missing = np.average((rows.slots == 0).sum(axis=1), weights=rows.counts)
        self.seconds_per_draw = 1e-9 * float(weighing + n * (4 + 3 * n_missing))

    @property
    def info(self) -> dict[str, Any]:
        return self._info

    @property
    def bytes_per_coalition(self) -> int:
        return self.joint.correlations.nbytes + super().bytes_per_coalition

    @cached_property
    def factors(self) -> Floats:
        return _factors(self._correlations, np.arange(len(self.variables)))

    def with_hints(self, hints: SamplingHints) -> Sampler:
        if hints.priority is None:
            return self
        sampler = copy(self)
        order = self.variables.by_priority(hints.priority)
        sampler.factors = _factors(self._correlations, order)
        return sampler

    def unreadable(self, rows: Floats) -> Bools:
        return self.variables.unreadable(rows)

    def prepare(self, rows: Floats) -> Prepared:
        scores, slots, levels = self.variables.read(rows, self.variables.readings)
        return Prepared(rows.T.copy(), scores, slots, levels, (slots == 0).any(axis=1))

    def plan(self, known: Bools, starts: Ints, streams: Floats) -> Plan:
        sources = self.variables.sources(known)
        shown = sources >= 0
        # Replicates of a coalition follow each other, and share its matrices.
        is_new = np.append(True, (shown[1:] != shown[:-1]).any(axis=1))
        order = np.ascontiguousarray(np.argsort(~shown[is_new], axis=1, kind="stable"))
        pairs = (np.diff(starts) + 1) // 2
        pair_starts = np.append(0, np.cumsum(pairs))
        draws = Draws(
            np.array(known, order="C"),
            sources,
            np.cumsum(is_new) - 1,
            starts.astype(int),
            pair_starts,
            _pair_uniforms(np.diff(starts), streams),
            ndtri(sobol_uniforms(pairs, streams, max(1, self._n_normals))).astype(np.float32),
        )
        return _MixturePlan(self, condition(self.joint, order, shown[is_new].sum(axis=1)), draws)


@dataclass(frozen=True, eq=False)
class _MixturePlan(Plan):
    sampler: MixtureSampler = field(metadata=SHARED)
    conditionals: Conditionals
    draws: Draws

    def fill(self, rows: Prepared, coalitions: slice, out: Floats) -> None:
        sampler = self.sampler
        first, last, _ = coalitions.indices(len(self.draws.known))
        n_components, n, _ = sampler.factors.shape
        fill(
            sampler.tables, sampler.factors, sampler.decoder, self.conditionals, self.draws, first,
            last, rows, Workspace.of(n), Scratch.of(len(rows.scores), n_components, n), out,
        )  # fmt: skip


def _pair_uniforms(counts: Ints, streams: Floats) -> Floats:
    """Each pair of draws gets a slice of the unit interval, and a last single draw half as much."""
    pairs = (counts + 1) // 2
    count, before = counts.repeat(pairs), (np.cumsum(pairs) - pairs).repeat(pairs)
    first = 2 * (np.arange(len(count)) - before)
    return (first + streams.repeat(pairs) * np.minimum(2, count - first)) / count


def _factors(correlations: Floats, order: Ints) -> Floats:
    """Cholesky factors in this order, with padded rows. LAPACK's change with its threads."""
    n_components, n, _ = correlations.shape
    factors = np.zeros((n_components, n, whole_vectors(n)))
    for i, variable in enumerate(order):
        earlier = factors[:, :i, :n]
        row = correlations[:, variable] - np.einsum("kj,kjm->km", earlier[:, :, variable], earlier)
        factors[:, i, :n] = row / np.sqrt(row[:, [variable]])
    singles = aligned(factors.shape, np.float32)
    singles[:] = factors
    return singles
