"""Growing conditional inference trees from histograms.

A row is one vector: its count of observations, and then its responses times that count. A split's
gain is the responses' sum of squares between its sides. Over permutations of the rows that is
about a multiple of a chi-square, which gives the test.
"""

from __future__ import annotations

import math

import numpy as np
from numba import njit

from kinshap.arrays import Bools, Floats, Ints
from kinshap.dependence.donor_codes import GAP_BIN, N_BINS
from kinshap.dependence.donors import Finder, Runs
from kinshap.trees.lanes import (
    LANES,
    add,
    add_scaled,
    load,
    lowest_bit,
    multiply,
    splat,
    store,
)

LEAF = -1
N_RESPONSES = LANES - 1
# The rows of the scratch matrix that follow the histogram's bins.
_MEAN, _SQUARES, _PRODUCTS = N_BINS, N_BINS + 1, N_BINS + 2
_ROUNDING = 1e-9


@njit(cache=True, nogil=True, error_model="numpy")
def grow_trees(
    bins: Ints,
    is_category: Bools,
    responses: Floats,
    shares: Floats,
    size: float,
    alpha: float,
    least: float,
    known: Bools,
    finder: Finder,
    runs: Runs,
    roots: Ints,
    nodes: Ints,
    members: Ints,
) -> int:
    """Write each run's tree into the last three arrays, and return the number of nodes."""
    width = shares.shape[1]
    rows, scratch = np.empty((width, LANES)), np.zeros((_PRODUCTS + LANES, LANES))
    right, sequence, keys = np.empty(width, np.uint16), np.empty(N_BINS, np.int64), np.empty(N_BINS)
    least *= 1 - _ROUNDING
    n_nodes = 0
    for run in range(len(roots)):
        part, coalition, order = runs.parts[run], runs.coalitions[run], members[run]
        variables = finder.variables[coalition, : finder.counts[coalition]]
        table, part_bins = responses[part % len(responses)], bins[part]
        n_rows = _respond(part_bins, table, known[coalition], shares[part], size, rows, order)
        roots[run] = node = n_nodes
        n_nodes = _add_leaf(nodes, n_nodes, 0, n_rows)
        while node < n_nodes:
            start, stop = np.int64(nodes[node, 2]), np.int64(nodes[node, 3])
            own = order[start:stop]
            count, scale, freedom = _describe(rows, own, 2 * least, scratch)
            best, chosen, chosen_bins, n_tests = np.inf, LEAF, 0, 0
            for variable in variables[: len(variables) if scale > 0 else 0]:
                gain, left, log_cuts = _best_cut(
                    part_bins[variable], is_category[variable], rows, own, count, least,
                    scratch, sequence, keys,
                )  # fmt: skip
                if gain > 0:
                    n_tests += 1
                    log_p = _log_tail(gain / scale, freedom) + log_cuts
                    if log_p < best:
                        best, chosen, chosen_bins = log_p, variable, left
            if n_tests and best + math.log(n_tests) <= math.log(alpha):
                middle = start + _partition(part_bins[chosen], chosen_bins, own, right)
                nodes[node, 0], nodes[node, 1], nodes[node, 2] = chosen, chosen_bins, n_nodes
                n_nodes = _add_leaf(nodes, _add_leaf(nodes, n_nodes, start, middle), middle, stop)
            node += 1
    return n_nodes


@njit(inline="always")
def _add_leaf(nodes: Ints, node: int, start: int, stop: int) -> int:
    nodes[node, 0], nodes[node, 1], nodes[node, 2], nodes[node, 3] = LEAF, 0, start, stop
    return node + 1


@njit(nogil=True)
def _respond(
    bins: Ints, table: Floats, known: Bools, shares: Floats, size: float, rows: Floats, order: Ints
) -> int:
    """Set each row's vector from its unknown variables, and count the rows before the padding."""
    n_rows = 0
    for i in range(len(shares)):
        store(rows, (i, 0), splat(0.0))
        rows[i, 0], order[i] = 1.0, i
        n_rows += shares[i] > 0
    for variable in range(len(known)):
        if not known[variable]:
            for i in range(n_rows):
                term = load(table, (variable, bins[variable, i], 0))
                store(rows, (i, 0), add(load(rows, (i, 0)), term))
    for i in range(n_rows):
        store(rows, (i, 0), multiply(load(rows, (i, 0)), splat(shares[i] * size)))
    return n_rows


@njit(nogil=True, error_model="numpy")
def _describe(
    rows: Floats, own: Ints, fewest: float, scratch: Floats
) -> tuple[float, float, float]:
    """A node's count, and the scale and degrees of freedom of a chance gain (Satterthwaite).

    The scale is 0 if the node can't be split. Its mean is left in `scratch`.
    """
    total = splat(0.0)
    for i in own:
        total = add(total, load(rows, (i, 0)))
    store(scratch, (_MEAN, 0), total)
    count = scratch[_MEAN, 0]
    if count < fewest:
        return count, 0.0, 0.0
    mean = multiply(total, splat(1 / count))
    store(scratch, (_MEAN, 0), mean)
    for a in range(LANES):
        store(scratch, (_PRODUCTS + a, 0), splat(0.0))
    for i in own:
        centred = add_scaled(load(rows, (i, 0)), -rows[i, 0], mean)
        store(scratch, (_SQUARES, 0), multiply(centred, splat(1 / rows[i, 0])))
        for a in range(1, LANES):
            products = load(scratch, (_PRODUCTS + a, 0))
            store(scratch, (_PRODUCTS + a, 0), add_scaled(products, scratch[_SQUARES, a], centred))
    trace, squares = 0.0, 0.0
    for a in range(1, LANES):
        trace += scratch[_PRODUCTS + a, a]
        for b in range(1, LANES):
            squares += scratch[_PRODUCTS + a, b] ** 2
    if trace <= _ROUNDING**2 * count:
        return count, 0.0, 0.0
    return count, squares / trace / (count - 1), trace**2 / squares


@njit(nogil=True, error_model="numpy")
def _best_cut(
    bins: Ints,
    is_category: bool,
    rows: Floats,
    own: Ints,
    count: float,
    least: float,
    scratch: Floats,
    sequence: Ints,
    keys: Floats,
) -> tuple[float, int, float]:
    """A variable's largest gain, the bins that go left, and the log of the cuts on offer."""
    taken = 0
    for i in own:
        taken |= 1 << bins[i]
        store(scratch, (bins[i], 0), add(load(scratch, (bins[i], 0)), load(rows, (i, 0))))
    n_taken, rest = 0, taken
    while rest:
        sequence[n_taken] = lowest_bit(rest)
        n_taken, rest = n_taken + 1, rest & (rest - 1)
    if is_category and n_taken > 2:
        _order_levels(scratch, sequence, n_taken, keys)
    has_gap = not is_category and taken >> GAP_BIN != 0
    mean = load(scratch, (_MEAN, 0))
    best, best_bins, best_count, n_cuts = 0.0, 0, 0.0, 0
    # The gap comes last in the sequence, so starting one before the first puts it on the left.
    for first in range(-1 if has_gap and n_taken > 2 else 0, 1):
        total, left, left_count = splat(0.0), 0, 0.0
        for k in range(first, first + n_taken - 1):
            last = sequence[k] if k >= 0 else GAP_BIN
            total = add(total, load(scratch, (last, 0)))
            left, left_count = left | 1 << last, left_count + scratch[last, 0]
            if left_count >= least and count - left_count >= least:
                n_cuts += 1
                excess = add_scaled(total, -left_count, mean)
                store(scratch, (_SQUARES, 0), multiply(excess, excess))
                squares = 0.0
                for a in range(1, LANES):
                    squares += scratch[_SQUARES, a]
                gain = squares * count / (left_count * (count - left_count))
                if gain > best:
                    best, best_bins, best_count = gain, left, left_count
    for k in range(n_taken):
        store(scratch, (sequence[k], 0), splat(0.0))
    if best == 0:
        return 0.0, 0, 0.0
    left = _place_empty_bins(best_bins, taken, is_category, 2 * best_count >= count)
    return best, left, (n_taken - 2) * math.log(2) if is_category else math.log(n_cuts)


@njit(nogil=True, error_model="numpy")
def _order_levels(scratch: Floats, sequence: Ints, n_taken: int, keys: Floats) -> None:
    """Sort categories by their means, along the direction of the one that stands out most."""
    lead, most = 0, -1.0
    for level in sequence[:n_taken]:
        squares = 0.0
        for a in range(1, LANES):
            squares += (scratch[level, a] - scratch[level, 0] * scratch[_MEAN, a]) ** 2
        if squares / scratch[level, 0] > most:
            lead, most = level, squares / scratch[level, 0]
    for k in range(n_taken):
        level, key = sequence[k], 0.0
        for a in range(1, LANES):
            key += scratch[level, a] * (scratch[lead, a] - scratch[lead, 0] * scratch[_MEAN, a])
        key /= scratch[level, 0]
        at = k
        while at and keys[at - 1] > key:
            keys[at], sequence[at] = keys[at - 1], sequence[at - 1]
            at -= 1
        keys[at], sequence[at] = key, level


@njit(nogil=True)
def _place_empty_bins(left: int, taken: int, is_category: bool, left_is_larger: bool) -> int:
    """Numbers that the node lacks go to the nearer side, categories and gaps to the larger."""
    if is_category:
        return left | ~taken if left_is_larger else left
    gap = 1 << GAP_BIN
    gap_side = left & gap if taken & gap else gap * left_is_larger
    numbers, others = left & ~gap, taken & ~left & ~gap
    if not others:
        return gap_side | (gap - 1)
    if not numbers:
        return gap_side
    above = below = lowest_bit(others)
    while not numbers >> below & 1:
        below -= 1
    return gap_side | ((2 << (above + below) // 2) - 1)


@njit(nogil=True, error_model="numpy")
def _log_tail(statistic: float, freedom: float) -> float:
    """The log of a chi-square's upper tail (Wilson and Hilferty)."""
    variance = 2 / (9 * freedom)
    z = ((statistic / freedom) ** (1 / 3) - 1 + variance) / math.sqrt(variance)
    if z > 20:
        return -z * z / 2 - math.log(z * math.sqrt(2 * math.pi))
    return math.log(math.erfc(z / math.sqrt(2)) / 2)


@njit(nogil=True)
def _partition(bins: Ints, left: int, own: Ints, right: Ints) -> int:
    """Move the rows that go left to the front, keeping the order of both sides."""
    n_left = 0
    for k in range(len(own)):
        i = own[k]
        own[n_left], right[k - n_left] = i, i
        n_left += left >> bins[i] & 1
    for k in range(n_left, len(own)):
        own[k] = right[k - n_left]
    return n_left
