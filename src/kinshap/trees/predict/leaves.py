"""Adding up the leaves that the rows of a block have reached, a team of trees at a time.

Small trees' leaves are held in fixed point, finer than their library rounds, because one shuffle
looks a byte up for 32 or 64 rows. Other leaves are looked up row by row. Leaves with many outputs
are added as vectors, to scores that are laid out by row.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from kinshap._numba import LANES, aligned, load, routine, store
from kinshap._numba.tables import (
    DIGITS,
    HAS_BYTE_TABLES,
    PAGE,
    PAIRS,
    TABLE_ROWS,
    add_entries,
    move_sums,
)
from kinshap._runtime.arrays import Floats, Ints

BLOCK = 1024
STRIDE = BLOCK + 64  # Lanes that are a power of two apart would evict each other.
TEAM = 8
WIDE = 16
"""From so many outputs a leaf on, scores are (rows, outputs and a vector to spare)."""

_BIAS = 2**31
_MOST_SHUFFLES, _LEAVES_A_SHUFFLE = 6, 16
"""With more for each tree, row by row is as fast under AVX2. AVX-512 takes the same choice, which
keeps the values the same."""
_MOST_SUMMED = 256 // TEAM  # So many teams' digits fit in 16 bits.


class FloatLeaves(NamedTuple):
    starts: Ints
    """(teams, TEAM) Where each tree begins in `values`."""
    outputs: Ints
    """(teams,)"""
    values: Floats
    """(width, leaves + 1) The last one is 0, for the empty places of a team. Wide leaves are
    (leaves + 1, width in whole vectors)."""
    is_wide: bool


class FixedLeaves(NamedTuple):
    """Each of a leaf's values is one or two words of 32 bits, times their units."""

    teams: Ints
    """(teams, 4) The first page, the pages a tree, the output, and the number of teams whose sums
    go to the scores after this one."""
    pages: Ints
    """(width × words, bytes) As `add_entries` reads them."""
    units: Floats
    """(words,)"""


def plan_leaves(
    values: Floats, sizes: Ints, outputs: Ints, precision: float
) -> tuple[FloatLeaves | None, FixedLeaves | None]:
    """One of the two forms of (leaves, width) values, for (teams, TEAM) trees of these sizes."""
    starts = np.where(sizes > 0, np.cumsum(sizes).reshape(sizes.shape) - sizes, len(values))
    if (width := values.shape[1]) >= WIDE:
        by_leaf = aligned((len(values) + 1, width + -width % LANES), np.float64)
        by_leaf[:-1, :width] = values
        return FloatLeaves(starts.astype(np.uint64), outputs, by_leaf, True), None
    padded = np.append(values, np.zeros_like(values[:1]), axis=0).T
    floats = FloatLeaves(starts.astype(np.uint64), outputs, np.ascontiguousarray(padded), False)
    n_shuffles = -(-sizes.max(axis=1) // _LEAVES_A_SHUFFLE)
    if HAS_BYTE_TABLES and n_shuffles.max() <= _MOST_SHUFFLES:
        units = _units(floats.values, starts, sizes, outputs, precision)
        if 0 < len(units) * n_shuffles.mean() <= _MOST_SHUFFLES:
            return None, _fix(floats.values, starts, sizes, outputs, units)
    return floats, None


def _units(values: Floats, starts: Ints, sizes: Ints, outputs: Ints, precision: float) -> Floats:
    """The fewest that round less than the library does on adding a usual leaf; or none."""
    largest = np.abs(values).max()
    if not 1e-200 < largest < 1e200:
        return np.zeros(0)
    # Lone huge leaves must not hide the others, so a tree's usual leaf is the median of three.
    places = np.arange(3)[:, None, None] * (sizes - 1) // 2 * (sizes > 0)
    middle = np.sort(np.abs(values[:, starts + places]), axis=1)[:, 1]
    usual = min(middle[:, outputs == k].max(axis=(1, 2)).min() for k in np.unique(outputs))
    units = np.ldexp(1.0, np.frexp(largest * (1 + 1e-6))[1] - np.array([31, 62]))
    fine = np.flatnonzero(units <= precision * usual / 4)
    return units[: fine[0] + 1 if len(fine) else 0]


def _fix(values: Floats, starts: Ints, sizes: Ints, outputs: Ints, units: Floats) -> FixedLeaves:
    n_pages = -(-sizes.max(axis=1) // PAGE)
    pages_of_tree = np.repeat(n_pages, TEAM)
    first_page = np.cumsum(pages_of_tree) - pages_of_tree
    tree = np.repeat(np.arange(sizes.size), pages_of_tree)
    page = np.arange(len(tree)) - first_page[tree]
    leaf = page[:, None] * PAGE + np.arange(PAGE)
    is_leaf = leaf < sizes.ravel()[tree, None]
    rest = values[:, np.where(is_leaf, starts.ravel()[tree, None] + leaf, -1)]
    words = []
    for unit in units:
        whole = np.rint(rest / unit)
        rest = rest - whole * unit
        words.append((whole + _BIAS).astype("<u4"))
    entries = np.ascontiguousarray(np.stack(words, axis=1)).reshape(-1, len(tree), PAGE)
    entries[:, 1:] ^= entries[:, :-1] * (page[1:, None] > 0)
    digits = entries.view(np.uint8).reshape(len(entries), -1, PAGE, DIGITS).swapaxes(2, 3)
    n_summed = (np.arange(len(outputs)) - np.searchsorted(outputs, outputs)) % _MOST_SUMMED + 1
    is_last = np.append(n_summed[1:] == 1, True)
    teams = np.column_stack([first_page[::TEAM], n_pages, outputs, n_summed * is_last])
    pages = aligned(digits.shape, np.uint8)
    pages[:] = digits
    return FixedLeaves(teams, pages.reshape(len(entries), -1), units)


def room_for_sums(leaves: FixedLeaves | None) -> Ints:
    n_words = 0 if leaves is None else len(leaves.pages)
    return aligned((n_words, BLOCK // TABLE_ROWS, DIGITS, 2, PAIRS), np.uint16)


@routine
def add_fixed(
    leaves: FixedLeaves, team: int, states: Ints, sums: Ints, start: int, size: int, scores: Floats
) -> None:
    teams, pages, units = leaves
    first, n_pages, n_summed = teams[team, 0] * DIGITS * PAGE, teams[team, 1], teams[team, 3]
    for word in range(len(pages)):
        unit, output = units[word % len(units)], teams[team, 2] + word // len(units)
        for row in range(0, size, TABLE_ROWS):
            into = (word, row // TABLE_ROWS, 0, 0, 0)
            add_entries(sums, into, pages, (word, first), n_pages, TEAM, states, (row,), STRIDE)
            if n_summed:
                move_sums(scores, (output, start + row), sums, into, n_summed * TEAM * _BIAS, unit)


@routine
def add_floats(
    leaves: FloatLeaves, team: int, states: Ints, start: int, size: int, scores: Floats
) -> None:
    starts = leaves.starts
    if leaves.is_wide:
        for row in range(size):
            for k in range(0, leaves.values.shape[1], LANES):
                total = load(leaves.values, (starts[team, 0] + np.uint8(states[row]), k))
                for tree in range(1, TEAM):
                    leaf = starts[team, tree] + np.uint8(states[row + tree * STRIDE])
                    total = total + load(leaves.values, (leaf, k))
                place = start + row, leaves.outputs[team] + k
                store(scores, place, load(scores, place) + total)
        return
    a0, a1, a2, a3 = starts[team, 0], starts[team, 1], starts[team, 2], starts[team, 3]
    a4, a5, a6, a7 = starts[team, 4], starts[team, 5], starts[team, 6], starts[team, 7]
    for k in range(len(leaves.values)):
        values, totals = leaves.values[k], scores[leaves.outputs[team] + k]
        for row in range(size):
            totals[np.uint64(start + row)] += (
                (values[a0 + np.uint8(states[row])] + values[a1 + np.uint8(states[row + STRIDE])])
                + values[a2 + np.uint8(states[row + 2 * STRIDE])]
                + values[a3 + np.uint8(states[row + 3 * STRIDE])]
                + values[a4 + np.uint8(states[row + 4 * STRIDE])]
                + values[a5 + np.uint8(states[row + 5 * STRIDE])]
                + values[a6 + np.uint8(states[row + 6 * STRIDE])]
                + values[a7 + np.uint8(states[row + 7 * STRIDE])]
            )
