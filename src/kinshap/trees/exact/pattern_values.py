"""From the background's counted patterns to each row's Shapley values.

Take a term w, a row that misses q of its slots and a background row that misses p. If they share
a missed slot, no coalition reaches the node. Otherwise each of the p slots gains
w (p - 1)! q! / (p + q)!, and each of the q slots loses w p! (q - 1)! / (p + q)!. That is worked out
once for each pair of distinct patterns, and rows look their pattern up.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from kinshap._numba import (
    LANES,
    SCAN,
    WORD,
    add_one_scaled,
    add_scaled,
    count_bits,
    disjoint,
    gather_pairs,
    kernel,
    load,
    lowest_bit,
    part_of_kernel,
    splat,
    store,
)
from kinshap._numba.tables import HAS_AVX512, add_from_16, add_from_32, add_from_64
from kinshap._runtime.arrays import Floats, Ints
from kinshap.trees.exact.patterns import Counts, Room, descend, find_distinct
from kinshap.trees.exact.steps import Block

_BITS_OF_BYTE = (np.arange(256)[:, None] >> np.arange(LANES) & 1).astype(np.float64)
_SURE_HITS = 4
_SPILL = 4 * LANES
MOST_STORED_SLOTS = 8
_MOST_SHUFFLED = 64
"""With AVX-512, so many patterns' values for one slot are looked up in registers."""


class Tables(NamedTuple):
    """The values of every pattern, stored for the terms that have few slots."""

    starts: Ints
    """(steps,) Where a step's table begins, or -1."""
    values: Floats
    filled: bool

    @classmethod
    def unfilled(cls, steps: Any, most_slots: int) -> Tables:
        """Room that one call of `add_values` fills."""
        sizes = table_sizes(steps, most_slots)
        starts = np.where(sizes > 0, np.cumsum(sizes) - sizes, -1)
        return cls(starts, np.empty(sizes.sum() + _SPILL), False)


NO_TABLES = Tables(np.empty(0, np.int64), np.empty(0), True)


def table_sizes(steps: Any, most_slots: int) -> Ints:
    """(steps,) The floats that each step's stored table takes."""
    n_slots = steps["n_slots"].astype(np.int64)
    stored = steps["has_term"] & (n_slots <= most_slots)
    return stored * (n_slots + n_slots % 2 << n_slots * stored)


def add_values(
    run: Any, counts: Counts, tables: Tables, block: Block, room: Room, n_slots: int, out: Floats
) -> None:
    """Add a run's values to `out`: (outputs, players and one for waste, padded rows)."""
    _, n_words, n_rows = room.masks.shape
    scratch = (
        np.empty((n_words, max(n_rows + 1, 1 << MOST_STORED_SLOTS)), np.uint32),
        np.empty(len(counts.weights) + _SURE_HITS, np.uint32),
        np.empty(n_rows * (n_slots + 1) + _SPILL),
        np.empty(n_slots + 1, np.int64),
        np.zeros(_MOST_SHUFFLED),
    )
    constants = _shapley_weights(n_slots), _BITS_OF_BYTE
    _add_values(run, counts, tables, block, room, constants, scratch, out)


@lru_cache(maxsize=8)
def _shapley_weights(n_slots: int) -> Floats:
    """[q, p] holds the gain and the loss."""
    q, p = np.ogrid[: n_slots + 1, : n_slots + 1]
    beta = np.cumprod(np.maximum(p, 1) / (p + q + 1), axis=1)  # p! q! / (p + q + 1)!
    weights = np.zeros((n_slots + 1, n_slots + 1, 2))
    weights[:, 1:, 0], weights[1:, :, 1] = beta[:, :-1], beta[:-1]
    return weights


@kernel(cache=True)
def _add_values(
    run: Any,
    counts: Counts,
    tables: Tables,
    block: Block,
    room: Room,
    constants: Any,
    scratch: Any,
    out: Floats,
) -> None:
    steps, terms, edges, start, stop = run
    patterns, hits, own_table, players, column = scratch
    masks, n_rows, waste = room.masks, block.n_rows, out.shape[1] - 1
    at = start - steps[start].position
    while at < stop:
        step = steps[at]
        own, after = max(at - start, 0), max(min(at + step.size, stop) - start, 0)
        first, last = counts.starts[own], counts.starts[own + 1]
        if first == counts.starts[after]:
            at += step.size
            continue
        descend(step, edges, block, masks)
        players[step.slot] = step.player
        if at >= start and last > first:
            level, n_slots = np.int64(step.level), np.int64(step.n_slots)
            stored = len(tables.starts) > 0 and tables.starts[own] >= 0
            table = tables.values[tables.starts[own] :] if stored else own_table
            entries = masks[level, 0]
            if stored or (n_slots < WORD and 8 << n_slots <= n_rows):
                n_patterns = 1 << int(n_slots)
                for pattern in range(n_patterns):
                    patterns[0, pattern] = pattern
            else:
                n_patterns = find_distinct(room, level, n_rows, n_slots, patterns, np.int64(0))
                entries = room.entries
            stride = n_slots + (n_slots & 1)
            for pattern in range(0 if stored and tables.filled else n_patterns):
                n_hits = _find_hits(counts.patterns, first, last, patterns, pattern, n_slots, hits)
                _weigh(counts, hits, n_hits, patterns, pattern, n_slots, stride, constants, table)
            players[n_slots] = waste
            for output in range(terms.shape[1]):
                term, into = terms[at, output], step.first_output + output
                if term == 0:
                    continue
                found = table, n_patterns, n_slots, entries, n_rows
                add_table(found, term, players, into, column, out)
        at += 1


@part_of_kernel
def _find_hits(
    counted: Ints, first: int, last: int, patterns: Ints, pattern: int, n_slots: int, hits: Ints
) -> int:
    """List the entries that share no missed slot with a pattern."""
    n_hits, lowest = 0, patterns[0, pattern]
    for entry in range(first, last, SCAN):
        bits = disjoint(counted, (0, entry), lowest)
        if n_slots > WORD:
            for word in range(1, (n_slots + WORD - 1) // WORD):
                bits &= disjoint(counted, (word, entry), patterns[word, pattern])
        bits &= ~np.uint64(0) >> np.uint64(max(entry + SCAN - last, 0))
        place = n_hits
        n_hits += count_bits(bits)
        # Writing a few places too many is cheaper than a branch that can't be predicted.
        while True:
            for extra in range(_SURE_HITS):
                hits[np.uint64(place + extra)] = entry + lowest_bit(bits)
                bits &= bits - np.uint64(1)
            place += _SURE_HITS
            if place >= n_hits:
                break
    return n_hits


@part_of_kernel
def _weigh(
    counts: Counts,
    hits: Ints,
    n_hits: int,
    patterns: Ints,
    pattern: int,
    n_slots: int,
    stride: int,
    constants: Any,
    table: Floats,
) -> None:
    """Write a pattern's value for each slot. The next pattern overwrites what spills over."""
    shapley, bits_of = constants
    n_missed = 0
    for part in range((n_slots + WORD - 1) // WORD):
        n_missed += count_bits(patterns[part, pattern])
    q = np.uint64(n_missed)
    for slot in range(0, n_slots, 2 * LANES):
        word, shift = np.uint64(slot // WORD), slot % WORD
        low = high = splat(0.0)
        loss = 0.0
        for hit in range(n_hits):
            entry = hits[hit]
            weight, p = counts.weights[entry], counts.n_missed[entry]
            gain, mask = weight * shapley[q, p, 0], counts.patterns[word, entry] >> shift
            loss += weight * shapley[q, p, 1]
            low = add_scaled(low, gain, load(bits_of, (mask & 255, 0)))
            high = add_scaled(high, gain, load(bits_of, (mask >> LANES & 255, 0)))
        mask, cell = patterns[word, pattern] >> shift, pattern * stride + slot
        store(table, (cell,), add_scaled(low, -loss, load(bits_of, (mask & 255, 0))))
        high = add_scaled(high, -loss, load(bits_of, (mask >> LANES & 255, 0)))
        store(table, (cell + LANES,), high)


@part_of_kernel
def add_table(
    found: Any, term: float, targets: Ints, output: int, column: Floats, out: Floats
) -> None:
    """Add each row's line of a table to the targets. Odd lines are padded, and so are `targets`."""
    table, n_patterns, width, entries, n_rows = found
    stride = width + (width & 1)
    if HAS_AVX512 and n_patterns <= _MOST_SHUFFLED and 4 * n_patterns <= n_rows:
        for k in range(width):
            for pattern in range(n_patterns):
                column[np.uint64(pattern)] = table[np.uint64(pattern * stride + k)]
            totals = output, targets[k], 0
            if n_patterns <= 16:
                add_from_16(out, totals, term, column, 0, entries, 0, n_rows)
            elif n_patterns <= 32:
                add_from_32(out, totals, term, column, 0, entries, 0, n_rows)
            else:
                add_from_64(out, totals, term, column, 0, entries, 0, n_rows)
    else:
        _look_up(table, stride, entries, n_rows, term, targets, output, out)


@part_of_kernel
def _look_up(
    table: Floats,
    stride: int,
    entries: Ints,
    n_rows: int,
    term: float,
    players: Ints,
    output: int,
    out: Floats,
) -> None:
    for slot in range(0, stride, 2):
        one, other = players[slot], players[slot + 1]
        if n_rows == 1:
            for side in range(2):
                cell = np.uint64(output), np.uint64(other if side else one), 0
                value = table[np.uint64(entries[0] * stride + slot + side)]
                out[cell] = add_one_scaled(out[cell], term, value)
            continue
        for row in range(0, n_rows, LANES):
            even, odd = gather_pairs(table, (slot,), stride, entries, (row,))
            store(out, (output, one, row), add_scaled(load(out, (output, one, row)), term, even))
            store(out, (output, other, row), add_scaled(load(out, (output, other, row)), term, odd))
