"""Drawing samples: a component by its weight given the row, its factors, and then every score."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from kinshap._numba import keep_compact, kernel
from kinshap._numba.singles import (
    WIDTH,
    count_reached,
    larger,
    load,
    load_lane,
    running_sums,
    smaller,
    splat,
    store,
    where_less,
)
from kinshap._runtime.arrays import Floats, Ints
from kinshap.dependence.mixture.algebra import (
    COALITION,
    Packed,
    Workspace,
    exponentiate,
    factorise,
    unwhiten,
    weigh,
)
from kinshap.dependence.scores import TABLE_ENTRIES


class Draws(NamedTuple):
    """A plan's coalitions, and its randomness by mirrored pair of draws."""

    sources: Ints
    """(coalitions, variables) The reading that shows each variable, or -1."""
    starts: Ints
    first_pair: Ints
    uniforms: Floats
    """They rise within a coalition, and choose the component."""
    normals: Floats
    """(pairs, whole vectors) For the variables, and then for the factors."""


@kernel(cache=True)
def draw_entries(
    model: Packed,
    margins: Floats,
    draws: Draws,
    first: int,
    last: int,
    scores: Floats,
    slots: Ints,
    work: Workspace,
    weights: Floats,
    chosen: Ints,
    entries: Floats,
) -> None:
    """Write each sample's component into `chosen`, and its variables' entries into `entries`.

    `margins` are those of the `Decoder`. Samples run through the rows of one draw after another.
    """
    keep_compact()
    sources, starts, first_pair, uniforms, normals = draws
    variables, matrices, pulls = work
    n_groups, n, rank, _ = model.loadings.shape
    (n_components, n_vectors, size, _), n_rows = margins.shape, len(scores)
    noises, zero = n_groups * rank, np.int64(0)
    for coalition in range(first, last):
        known = zero
        for variable in range(n):
            variables[0, known], variables[1, known] = variable, sources[coalition, variable]
            known += sources[coalition, variable] >= 0
        factorise(model.loadings, work, known, np.int64(COALITION), zero, n_groups)
        start, count = starts[coalition] - starts[first], starts[coalition + 1] - starts[coalition]
        for row in range(n_rows):
            level = weigh(model, scores, slots, row, known, known, zero, n_groups, work, weights)
            exponentiate(weights, n_groups)
            total, solved = splat(0.0), -1
            for group in range(n_groups):
                store(weights, group, total + running_sums(load(weights, group)))
                total = load_lane(weights, group, WIDTH - 1)
            for half in range((count + 1) >> 1):
                pair, draw, passed = first_pair[coalition] + half, 2 * half, zero
                wanted = uniforms[pair] * weights[n_groups - 1, WIDTH - 1]
                for group in range(n_groups):
                    passed += count_reached(weights, (group, 0), WIDTH, wanted)
                component = min(int(passed), n_components - 1)
                group, lane = component // WIDTH, component % WIDTH
                white = pair * (normals.shape[1] // WIDTH)
                for a in range(rank):
                    store(pulls, noises + a, load_lane(normals, white, n + a))
                for k in range(1 + (group != solved)):
                    unwhiten(matrices, level, group, pulls, group if k else n_groups)
                means, solved = group * rank, group
                for v in range(n_vectors):
                    at = (component * n_vectors + v) * size
                    centre, away = splat(0.0), load(margins, at + rank) * load(normals, white + v)
                    for a in range(rank):
                        loading = load(margins, at + a)
                        centre = centre + loading * load_lane(pulls, means + a, lane)
                        away = away + loading * load_lane(pulls, noises + a, lane)
                    at += rank + 1
                    for side in range(min(2, count - draw)):
                        score = centre + splat(1 - 2 * side) * away
                        entry = load(margins, at) + load(margins, at + 1) * score
                        entry = smaller(larger(entry, load(margins, at + 2)), load(margins, at + 3))
                        # What spills into a point mass is mirrored back out of it.
                        low, high = load(margins, at + 6), load(margins, at + 7)
                        below = larger(smaller(entry, low + low - entry), splat(0.0))
                        above = smaller(
                            larger(entry, high + high - entry), splat(TABLE_ENTRIES - 1)
                        )
                        entry = where_less(load(margins, at + 5), score, above, low + splat(0.5))
                        entry = where_less(score, load(margins, at + 4), below, entry)
                        sample = (start + draw + side) * n_rows + row
                        store(entries, sample * (entries.shape[1] // WIDTH) + v, entry)
                        chosen[np.uintp(sample)] = component
