"""Counting the background's patterns with population counts, for shallow trees.

Each pattern of a step has the set of its rows, one bit a row. A step moves the rows that miss its
condition from one pattern to another, 512 rows at a time, so the cost of a row is tiny but grows
with the number of possible patterns.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from kinshap._numba import LANES, SCAN, WORD, aligned, count_bits, kernel, load, splat, store
from kinshap._numba.floats import count_lanes, sum_lanes
from kinshap._runtime.arrays import Floats, Ints
from kinshap.trees.exact.patterns import Counts
from kinshap.trees.exact.steps import Block, Walk, condition, missed_rows

_LANE_ROWS = 64
_VECTORS = 4
"""The vectors of rows in one pass over the steps. Their columns stay in the processor's cache."""
_MOST_SLOTS = 10
_MOST_PATTERNS = 128
"""The mean number for each step up to which this beats counting row by row, also under AVX2."""


class RowSets(NamedTuple):
    """The background in lanes of 64 rows of equal weight."""

    block: Block
    present: Ints
    """(lanes,) A bit for each row that is no padding."""
    weights: Floats
    """(lanes,)"""

    @staticmethod
    def pays(n_slots: Ints, weights: Floats) -> bool:
        """Whether steps with so many slots are best counted in this way."""
        if not len(n_slots) or n_slots.max() > _MOST_SLOTS:
            return False
        n_lanes = (-(-np.unique(weights, return_counts=True)[1] // _LANE_ROWS)).sum()
        n_padded = _whole_vectors(n_lanes) * _LANE_ROWS
        return bool(np.mean(1 << n_slots) * n_padded <= _MOST_PATTERNS * len(weights))

    @classmethod
    def of(cls, walk: Walk, background: Floats, weights: Floats) -> RowSets:
        order = np.argsort(weights, kind="stable")
        distinct, firsts, sizes = np.unique(weights[order], return_index=True, return_counts=True)
        n_lanes = -(-sizes // _LANE_ROWS)
        shifts = (np.cumsum(n_lanes) - n_lanes) * _LANE_ROWS - firsts
        places = np.arange(len(order)) + np.repeat(shifts, sizes)
        lane_weights = np.zeros(_whole_vectors(n_lanes.sum()))
        lane_weights[: n_lanes.sum()] = np.repeat(distinct, n_lanes)
        present = np.zeros(len(lane_weights) * _LANE_ROWS, dtype=bool)
        present[places] = True
        if len(distinct) > 1:
            rows = np.zeros(places[-1] + 1, np.intp)
            rows[places] = order
            background = background.T.take(rows, axis=1).T
        packed = np.packbits(present, bitorder="little").view(np.uint64)
        return cls(walk.block(background), packed, lane_weights)

    def count_patterns(self, run: Any, n_levels: int, n_slots: int) -> Counts:
        """The background's patterns at each term of a run."""
        steps, _, _, start, stop = run
        sizes = steps["has_term"][start:stop] << steps["n_slots"][start:stop].astype(np.int64)
        starts = np.concatenate([[0], np.cumsum(sizes)])
        patterns = np.empty((1, starts[-1] + SCAN), np.uint32)
        counts = Counts(starts, patterns, np.empty(starts[-1], np.uint16), np.zeros(starts[-1]))
        sets = aligned((n_levels, 1 << n_slots, _VECTORS, LANES), np.uint64)
        missing = aligned((_VECTORS * LANES,), np.uint64)
        _count(run, self, sets, missing, missing.view(np.uint32), counts)
        return counts


def _whole_vectors(n_lanes: int) -> int:
    return -(-n_lanes // LANES) * LANES


@kernel(cache=True)
def _count(run: Any, rows: RowSets, sets: Ints, missing: Ints, words: Ints, counts: Counts) -> None:
    """`words` are the halves of `missing`. `counts` begins with room for every pattern."""
    steps, _, edges, start, stop = run
    block, present, lane_weights = rows
    starts, patterns, n_missed, weights = counts
    for first in range(0, len(present) // LANES, _VECTORS):
        n_vectors = min(_VECTORS, len(present) // LANES - first)
        first_word = 2 * LANES * first
        n_words = min(len(words), (block.n_rows + WORD - 1) // WORD - first_word)
        for v in range(n_vectors):
            store(sets, v, load(present, first + v))
        at = start - steps[start].position
        while at < stop:
            step = steps[at]
            if at + step.size <= start:
                at += step.size
                continue
            test, bit, n_patterns = condition(step), 1 << step.slot, 1 << step.n_slots
            for word in range(np.uint64(n_words)):
                words[word] = missed_rows(test, edges, block, first_word + np.int64(word))
            own, parent = step.level, step.parent_level
            for half in range(n_patterns // 2):
                met = half + (half & -bit)
                for v in range(n_vectors):
                    before = load(sets, (parent, met, v, 0))
                    moved = before & load(missing, v)
                    store(sets, (own, met, v, 0), before ^ moved)
                    if step.earlier:
                        moved = moved | load(sets, (parent, met + bit, v, 0))
                    store(sets, (own, met + bit, v, 0), moved)
            for pattern in range(n_patterns if step.has_term and at >= start else 0):
                total = splat(0.0)
                for v in range(n_vectors):
                    sizes = count_lanes(load(sets, (own, pattern, v, 0)))
                    total = total + sizes * load(lane_weights, first + v)
                weights[np.uint64(starts[at - start] + pattern)] += sum_lanes(total)
            at += 1
    end = 0
    for term in range(len(starts) - 1):
        first, starts[term] = starts[term], end
        for pattern in range(starts[term + 1] - first):
            patterns[0, end], n_missed[end] = pattern, count_bits(pattern)
            weights[end] = weight = weights[first + pattern]
            end += weight != 0
    starts[-1] = end
