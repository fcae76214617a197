"""Drawing samples: a component by its weight given the row, then its conditional normal."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from kinshap._numba import LANES, kernel, load, part_of_kernel, routine, splat32, store
from kinshap._runtime.arrays import Bools, Floats, Ints
from kinshap.dependence.mixture.algebra import (
    Workspace,
    factor_missing,
    find_missing,
    standardise,
    unwhiten,
    weigh,
)
from kinshap.dependence.mixture.decoding import Decoder, decode
from kinshap.dependence.mixture.planning import Conditionals, whole_vectors


class Prepared(NamedTuple):
    values: Floats
    """(columns, rows)"""
    scores: Floats
    """(rows, readings), as are the next two."""
    slots: Ints
    levels: Ints
    has_missing: Bools


class Draws(NamedTuple):
    """A plan's coalitions, and its randomness by mirrored pair of draws."""

    known: Bools
    sources: Ints
    """(coalitions, variables) The reading that shows each variable, or -1."""
    distinct: Ints
    """Each coalition's place in the conditionals."""
    starts: Ints
    first_pair: Ints
    uniforms: Floats
    """They rise within a coalition, and choose the component."""
    normals: Floats


class Scratch(NamedTuple):
    weights: Floats
    """(rows, groups, lanes)"""
    chosen: Ints
    passed: Floats
    """The weight of each row's components up to the chosen one."""
    means: Floats
    """(rows, unknown) in the chosen component."""
    noises: Floats
    """(components, unknown) for the pair in `noise_pair`."""
    noise_pair: Ints
    vectors: Floats
    latent: Floats
    """(2, rows, unknown) The standard scores of a pair of draws."""
    indices: Ints
    """(variables, rows)"""

    @classmethod
    def of(cls, n_rows: int, n_components: int, n: int) -> Scratch:
        width = whole_vectors(n)
        return cls(
            np.empty((n_rows, whole_vectors(n_components) // LANES, LANES), dtype=np.float32),
            np.zeros(n_rows, dtype=np.int64),
            np.empty(n_rows),
            np.zeros((n_rows, width), dtype=np.float32),
            np.zeros((n_components, width), dtype=np.float32),
            np.full(n_components, -1),
            np.zeros((2, width), dtype=np.float32),
            np.empty((2, n_rows, width), dtype=np.float32),
            np.empty((n, n_rows), dtype=np.int32),
        )


@kernel(cache=True)
def fill(
    tables: Floats,
    factors: Floats,
    decoder: Decoder,
    found: Conditionals,
    draws: Draws,
    first: int,
    last: int,
    rows: Prepared,
    work: Workspace,
    scratch: Scratch,
    out: Floats,
) -> None:
    n_rows = len(rows.scores)
    for coalition in range(first, last):
        own, sources = draws.distinct[coalition], draws.sources[coalition]
        order, known = found.order[own], found.n_known[own]
        for row in range(n_rows):
            scratch.chosen[row], scratch.passed[row], scratch.weights[row, 0, 0] = -1, 0.0, 1.0
            if len(factors) > 1:
                _read(rows, row, sources, order, known, work)
                weights = scratch.weights[row]
                weigh(tables, found.precisions[own], found.priors[own], known, known, work, weights)
        start = draws.starts[coalition] - draws.starts[first]
        count = draws.starts[coalition + 1] - draws.starts[coalition]
        for draw in range(count):
            if draw % 2 == 0:
                pair = draws.first_pair[coalition] + draw // 2
                _draw_pair(tables, factors, found, draws, coalition, pair, rows, work, scratch)
            decode(
                decoder, order, known, sources, draws.known[coalition], rows.values, rows.levels,
                scratch.chosen, scratch.latent[draw % 2], scratch.indices, start + draw, out,
            )  # fmt: skip


@routine
def _draw_pair(
    tables: Floats,
    factors: Floats,
    found: Conditionals,
    draws: Draws,
    coalition: int,
    pair: int,
    rows: Prepared,
    work: Workspace,
    scratch: Scratch,
) -> None:
    """Fill `scratch.chosen` and `scratch.latent` for every row."""
    own, sources = draws.distinct[coalition], draws.sources[coalition]
    order, known = found.order[own], found.n_known[own]
    n_vectors = (len(order) - known + LANES - 1) // LANES
    normals, uniform = draws.normals[pair], draws.uniforms[pair]
    inputs = scratch.vectors[0]
    for row in range(len(rows.scores)):
        component, passed = scratch.chosen[row], scratch.passed[row]
        while passed <= uniform and component < len(factors) - 1:
            component += 1
            passed += scratch.weights[row, component // LANES, component % LANES]
        group, lane = component // LANES, component % LANES
        slopes, mean = found.slopes[own, component], scratch.means[row]
        noise = scratch.noises[component]
        if scratch.noise_pair[component] != pair:
            scratch.noise_pair[component] = pair
            _noise(factors[component, 0], normals, slopes, order, known, scratch.vectors, noise)
        has_missing = False
        if rows.has_missing[row]:
            for k in range(known):
                has_missing |= rows.slots[row, sources[order[k]]] == 0
        n_missing = 0
        if has_missing or component != scratch.chosen[row]:
            _read(rows, row, sources, order, known, work)
            standardise(tables[group], known, work)
            if has_missing:
                n_missing = _draw_missing(
                    found.precisions[own, group], known, normals[len(order) :], work
                )
            for k in range(known):
                inputs[k] = work.standard[k, lane]
            _regress(slopes, inputs, known, n_vectors, mean)
        scratch.chosen[row], scratch.passed[row] = component, passed
        scales, stride = found.scales[own, component], found.scales.shape[3] // LANES
        for v in range(n_vectors):
            through_missing = splat32(0.0)
            for a in range(n_missing):
                slope = load(slopes, work.missing[a] * n_vectors + v)
                through_missing = through_missing + splat32(work.spare[a, lane]) * slope
            centre = load(scales, v) * load(mean, v)
            away = load(scales, v) * through_missing + load(scales, stride + v) * load(noise, v)
            store(scratch.latent[0, row], v, centre + away)
            store(scratch.latent[1, row], v, centre - away)


@part_of_kernel
def _read(
    rows: Prepared, row: int, sources: Ints, order: Ints, known: int, work: Workspace
) -> None:
    for k in range(known):
        source = sources[order[k]]
        work.scores[k], work.slots[k] = rows.scores[row, source], rows.slots[row, source]


@part_of_kernel
def _draw_missing(precision: Floats, known: int, normals: Floats, work: Workspace) -> int:
    """Put the means of the missing scores in `work.standard`, and noise in `work.spare`."""
    n_missing = find_missing(work, known)
    factor_missing(precision, known, n_missing, work)
    unwhiten(work.missing_factor, n_missing, work.missing_pull)
    for a in range(n_missing):
        store(work.standard, work.missing[a], load(work.missing_pull, a))
        store(work.spare, a, splat32(normals[a]))
    unwhiten(work.missing_factor, n_missing, work.spare)
    return n_missing


@routine
def _regress(matrix: Floats, inputs: Floats, n_inputs: int, n_vectors: int, out: Floats) -> None:
    """Four vectors at a time where there are so many, since a sum waits for its last term."""
    for v in range(0, n_vectors - 3, 4):
        a = b = c = d = splat32(0.0)
        for k in range(n_inputs):
            factor, entry = splat32(inputs[k]), k * n_vectors + v
            a, b = a + factor * load(matrix, entry), b + factor * load(matrix, entry + 1)
            c, d = c + factor * load(matrix, entry + 2), d + factor * load(matrix, entry + 3)
        store(out, v, a)
        store(out, v + 1, b)
        store(out, v + 2, c)
        store(out, v + 3, d)
    for v in range(n_vectors - n_vectors % 4, n_vectors):
        total = splat32(0.0)
        for k in range(n_inputs):
            total = total + splat32(inputs[k]) * load(matrix, k * n_vectors + v)
        store(out, v, total)


@part_of_kernel
def _noise(
    factor: Floats,
    normals: Floats,
    slopes: Floats,
    order: Ints,
    known: int,
    vectors: Floats,
    noise: Floats,
) -> None:
    """What an unconditional draw's known scores don't predict of its unknown ones."""
    n, inputs, draw = len(order), vectors[0], vectors[1]
    _regress(factor, normals, n, len(draw) // LANES, draw)
    for k in range(known):
        inputs[k] = draw[order[k]]
    _regress(slopes, inputs, known, (n - known + LANES - 1) // LANES, noise)
    for u in range(n - known):
        noise[u] = draw[order[known + u]] - noise[u]
