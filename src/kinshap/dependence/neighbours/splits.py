"""Choosing and testing a node's split, from histograms.

A row is one vector: its count of observations, and then its responses times that count. A split's
gain is the responses' sum of squares between its sides. Over permutations of the rows that is
about a multiple of a chi-square, which gives the test.
"""

from __future__ import annotations

import math

import numpy as np

from kinshap._numba import (
    LANES,
    add_scaled,
    load,
    lowest_bit,
    part_of_kernel,
    routine,
    splat,
    store,
)
from kinshap._runtime.arrays import Bools, Floats, Ints
from kinshap.dependence.neighbours.variables import MISSING_BIN, N_BINS

NO_SPLIT = -1
# The scratch matrix has a row for each bin, which is zero between uses, and then these.
_MEAN, _SPARE, _PRODUCTS = N_BINS, N_BINS + 1, N_BINS + 2
SCRATCH_ROWS = _PRODUCTS + LANES
_ROUNDING = 1e-9
_SHAPE_ROWS = 48


@routine
def choose_split(
    bins: Ints,
    is_category: Bools,
    variables: Ints,
    rows: Floats,
    own: Ints,
    alpha: float,
    least: float,
    scratch: Floats,
    sequence: Ints,
    keys: Floats,
) -> tuple[int, int]:
    """The variable that splits the node's `own` rows, and as bits the bins that go left."""
    least *= 1 - _ROUNDING
    count, variance = _centre(rows, own, 2 * least, scratch)
    if variance <= _ROUNDING**2:
        return NO_SPLIT, 0
    freedom = _freedom(rows, own, scratch)
    best, statistic, log_tests, chosen, chosen_bins, n_tested = -np.inf, 0.0, 0.0, NO_SPLIT, 0, 0
    for variable in variables:
        gain, left, log_cuts = _best_cut(
            bins[variable], is_category[variable], rows, own, count, least, scratch, sequence, keys
        )
        n_tested += gain > 0
        # About minus the log of the adjusted p-value, which favours no variable for its many cuts.
        merit = gain * freedom / variance / 2 - log_cuts
        if gain > 0 and merit > best:
            best, statistic, log_tests = merit, gain / variance, log_cuts
            chosen, chosen_bins = variable, left
    if n_tested and _tail(statistic, freedom) * n_tested <= alpha * math.exp(-log_tests):
        return chosen, chosen_bins
    return NO_SPLIT, 0


@part_of_kernel
def _centre(rows: Floats, own: Ints, fewest: float, scratch: Floats) -> tuple[float, float]:
    """A node's count and total variance, which is 0 if it is too small. Its mean is kept."""
    total = splat(0.0)
    for i in own:
        total = total + load(rows, (i, 0))
    store(scratch, (_MEAN, 0), total)
    count = scratch[_MEAN, 0]
    if count < fewest:
        return count, 0.0
    mean, squares = total * splat(1 / count), splat(0.0)
    store(scratch, (_MEAN, 0), mean)
    for i in own:
        centred = add_scaled(load(rows, (i, 0)), -rows[i, 0], mean)
        squares = add_scaled(squares, 1 / rows[i, 0], centred * centred)
    return count, _sum_responses(squares, scratch) / (count - 1)


@part_of_kernel
def _freedom(rows: Floats, own: Ints, scratch: Floats) -> float:
    """Satterthwaite's degrees of freedom of a chance gain, from evenly spaced rows."""
    for a in range(LANES):
        store(scratch, (_PRODUCTS + a, 0), splat(0.0))
    for k in range(0, len(own), 1 + len(own) // _SHAPE_ROWS):
        i = own[k]
        centred = add_scaled(load(rows, (i, 0)), -rows[i, 0], load(scratch, (_MEAN, 0)))
        store(scratch, (_SPARE, 0), centred * splat(1 / rows[i, 0]))
        for a in range(1, LANES):
            products = load(scratch, (_PRODUCTS + a, 0))
            store(scratch, (_PRODUCTS + a, 0), add_scaled(products, scratch[_SPARE, a], centred))
    trace, squares = 0.0, splat(0.0)
    for a in range(1, LANES):
        products = load(scratch, (_PRODUCTS + a, 0))
        trace += scratch[_PRODUCTS + a, a]
        squares = squares + products * products
    return trace**2 / _sum_responses(squares, scratch) if trace > _ROUNDING**2 else 1.0


@part_of_kernel
def _sum_responses(vector: Floats, scratch: Floats) -> float:
    store(scratch, (_SPARE, 0), vector)
    total = 0.0
    for a in range(1, LANES):
        total += scratch[_SPARE, a]
    return total


@part_of_kernel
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
    taken = np.int64(0)
    for i in own:
        level = bins[i]
        taken |= 1 << level
        store(scratch, (level, 0), load(scratch, (level, 0)) + load(rows, (i, 0)))
    n_taken, rest = np.int64(0), taken
    while rest:
        sequence[n_taken] = lowest_bit(rest)
        n_taken, rest = n_taken + 1, rest & (rest - 1)
    if is_category and n_taken > 2:
        _order_levels(scratch, sequence, n_taken, keys)
    has_missing = not is_category and taken >> MISSING_BIN != 0
    mean = load(scratch, (_MEAN, 0))
    best, best_bins, best_count, n_cuts = 0.0, 0, 0.0, 0
    # The missing bin comes last, so starting one before the first puts it on the left.
    for first in range(-1 if has_missing and n_taken > 2 else 0, 1):
        total, left, left_count = splat(0.0), 0, 0.0
        for k in range(first, first + n_taken - 1):
            last = sequence[k] if k >= 0 else MISSING_BIN
            total = total + load(scratch, (last, 0))
            left, left_count = left | 1 << last, left_count + scratch[last, 0]
            if left_count >= least and count - left_count >= least:
                n_cuts += 1
                excess = add_scaled(total, -left_count, mean)
                squares = _sum_responses(excess * excess, scratch)
                gain = squares * count / (left_count * (count - left_count))
                if gain > best:
                    best, best_bins, best_count = gain, left, left_count
    for k in range(n_taken):
        store(scratch, (sequence[k], 0), splat(0.0))
    if best == 0:
        return 0.0, 0, 0.0
    left = _place_empty_bins(best_bins, taken, is_category, 2 * best_count >= count)
    return best, left, (n_taken - 2) * math.log(2) if is_category else math.log(n_cuts)


@part_of_kernel
def _order_levels(scratch: Floats, sequence: Ints, n_taken: int, keys: Floats) -> None:
    """Sort categories by their means, along the direction of the one that stands out most."""
    lead, most = 0, -1.0
    for k in range(n_taken):
        level, squares = sequence[k], 0.0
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


@part_of_kernel
def _place_empty_bins(left: int, taken: int, is_category: bool, left_is_larger: bool) -> int:
    """Numbers that the node lacks go to the nearer side, and other bins to the larger."""
    if is_category:
        return left | ~taken if left_is_larger else left
    missing = 1 << MISSING_BIN
    missing_side = left & missing if taken & missing else missing * left_is_larger
    numbers, others = left & ~missing, taken & ~left & ~missing
    if not others:
        return missing_side | (missing - 1)
    if not numbers:
        return missing_side
    above = below = lowest_bit(others)
    while not numbers >> below & 1:
        below -= 1
    return missing_side | ((2 << (above + below) // 2) - 1)


@part_of_kernel
def _tail(mean_square: float, freedom: float) -> float:
    """The chance that a chi-square over its degrees of freedom is above this (Wilson, Hilferty)."""
    variance = 2 / (9 * freedom)
    return math.erfc((mean_square ** (1 / 3) - 1 + variance) / math.sqrt(2 * variance)) / 2
