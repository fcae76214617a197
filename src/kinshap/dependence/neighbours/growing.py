"""Growing a coalition's trees, and drawing from their leaves."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from kinshap._numba import LANES, aligned, kernel, load, part_of_kernel, splat, store
from kinshap._runtime.arrays import Bools, Floats, Ints
from kinshap.dependence.neighbours.sampler import Finder, Parts, Runs, pick_evenly
from kinshap.dependence.neighbours.splits import NO_SPLIT, SCRATCH_ROWS, choose_split
from kinshap.dependence.neighbours.variables import N_BINS

_SPLIT_ROWS = 96


class Forest(NamedTuple):
    """All that a coalition's trees depend on: one tree a part."""

    bins: Ints
    """(parts, variables, width)"""
    is_category: Bools
    responses: Floats
    """(tables, variables, bins, lanes) What a variable's bin adds to a row's responses."""
    size: float
    """The observations in a part."""
    alpha: float
    least: float


class Room(NamedTuple):
    """What growing a tree writes."""

    rows: Floats
    """(width, lanes) A row's vector, once it `has_vector`."""
    scratch: Floats
    weights: Floats
    indices: Ints
    """Seven lists of rows, of variables or of bins."""
    waiting: Ints
    """(nodes, 4) Where the members and the visitors of each node start and stop."""

    @classmethod
    def of(cls, forest: Forest, n_draws: int, n_visitors: int) -> Room:
        _, n_variables, width = forest.bins.shape
        longest = max(width, n_variables, n_visitors, n_draws + 1, N_BINS)
        return cls(
            aligned((width, LANES), float),
            aligned((SCRATCH_ROWS, LANES), float),
            np.empty(width),
            np.empty((7, longest), np.uint32),
            np.empty((n_visitors, 4), np.int64),
        )


@kernel(cache=True)
def draw_from_leaves(
    forest: Forest,
    parts: Parts,
    known: Bools,
    finder: Finder,
    runs: Runs,
    first: int,
    last: int,
    codes: Ints,
    room: Room,
    donors: Ints,
) -> None:
    """Grow each run's tree where the explained rows lead, and draw from their leaves.

    The rows decide only which branches are left ungrown. The last and longest rounds of sampling
    have few rows, and so cost a path rather than a tree.
    """
    rows, scratch, weights, indices, waiting = room
    members, visitors, spare, sequence = indices[0], indices[1], indices[2], indices[3]
    all_picks, unknown, has_vector = indices[4], indices[5], indices[6]
    for run in range(first, last):
        part, coalition = runs.parts[run], runs.coalitions[run]
        variables = finder.variables[coalition, : finder.counts[coalition]]
        bins, shares = forest.bins[part], parts.shares[part]
        table = forest.responses[part % len(forest.responses)]
        n_rows, n_unknown, n_visitors = 0, 0, codes.shape[1]
        for i in range(len(shares)):
            members[i], has_vector[i] = i, 0
            n_rows += shares[i] > 0
        for k in range(len(bins)):
            unknown[n_unknown] = k
            n_unknown += not known[coalition, k]
        for row in range(n_visitors):
            visitors[row] = row
        offset = runs.starts[run] - runs.starts[first]
        picks = all_picks[: runs.starts[run + 1] - runs.starts[run] + 1]
        n_waiting = 1
        waiting[0, 0], waiting[0, 1], waiting[0, 2], waiting[0, 3] = 0, n_rows, 0, n_visitors
        while n_waiting:
            n_waiting -= 1
            node = waiting[n_waiting]
            start, stop, begin, end = node[0], node[1], node[2], node[3]
            own, present = members[start:stop], visitors[begin:end]
            # Evenly spaced rows usually settle a large node's split. If they find none, all try.
            step = max(1, len(own) // _SPLIT_ROWS)
            while True:
                tested = spare[: len(own) // step]
                for k in range(len(tested)):
                    tested[k] = i = own[k * step]
                    if not has_vector[i]:
                        has_vector[i] = 1
                        _respond(bins, table, unknown, n_unknown, i, shares[i] * forest.size, rows)
                variable, left = choose_split(
                    bins, forest.is_category, variables, rows, tested,
                    forest.alpha, forest.least, scratch, sequence, weights,
                )  # fmt: skip
                if variable != NO_SPLIT or step == 1:
                    break
                step = 1
            if variable != NO_SPLIT:
                cut = start + _partition(bins[variable], left, own, spare)
                middle = begin + _partition(codes[variable], left, present, spare)
                if begin < middle:
                    node[1], node[3] = cut, middle
                    n_waiting += 1
                if middle < end:
                    node = waiting[n_waiting]
                    node[0], node[1], node[2], node[3] = cut, stop, middle, end
                    n_waiting += 1
                continue
            total = 0.0
            for k in range(len(own)):
                weights[k] = shares[own[k]]
                total += weights[k]
            pick_evenly(weights, len(own), total, runs.offsets[run], picks)
            for draw in range(len(picks) - 1):
                for row in present:
                    donors[offset + draw, row] = parts.rows[part, own[picks[draw]]]


@part_of_kernel
def _respond(
    bins: Ints, table: Floats, unknown: Ints, n_unknown: int, row: int, count: float, rows: Floats
) -> None:
    """Set a row's vector from its unknown variables."""
    total = splat(0.0)
    for k in range(n_unknown):
        total = total + load(table, (unknown[k], bins[unknown[k], row], 0))
    store(rows, (row, 0), total * splat(count))
    rows[row, 0] = count


@part_of_kernel
def _partition(bins: Ints, left: int, own: Ints, right: Ints) -> int:
    """Move the rows that go left to the front, keeping the order of both sides."""
    n_left = 0
    for k in range(len(own)):
        i = own[k]
        own[np.uint32(n_left)], right[np.uint32(k - n_left)] = i, i
        n_left += left >> bins[i] & 1
    for k in range(n_left, len(own)):
        own[k] = right[k - n_left]
    return n_left
