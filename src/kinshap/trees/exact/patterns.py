"""Which conditions of a path each row misses, and the background's weight on each such pattern."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from kinshap._numba import (
    SCAN,
    WORD,
    aligned,
    copy_marked,
    count_bits,
    kernel,
    part_of_kernel,
    routine,
)
from kinshap._runtime.arrays import Floats, Ints
from kinshap.trees.exact.steps import Block, condition, missed_rows, padded

_MOST_DIRECT = 1 << 18
_MOST_TALLIED_SLOTS = 10
_TALLIES = 4
_MIX = np.uint64(0x9E3779B97F4A7C15)


class Counts(NamedTuple):
    """The background's distinct patterns at each term of a run. Values are linear in `weights`."""

    starts: Ints
    """(steps + 1,) Where each step's entries begin."""
    patterns: Ints
    """(words, entries and `SCAN` to spare) A bit a slot, set where a condition is missed."""
    n_missed: Ints
    weights: Floats

    def compact(self) -> Counts:
        """A copy without the unused room."""
        end = self.starts[-1]
        return Counts(
            self.starts,
            self.patterns[:, : end + SCAN].copy(),
            self.n_missed[:end].copy(),
            self.weights[:end].copy(),
        )


class Room(NamedTuple):
    """A task's working memory for the patterns of one block of rows."""

    masks: Ints
    """(levels, words, rows) Each row's pattern at the nodes on the stack. Level 0 stays clear."""
    entries: Ints
    """(rows,) Each row's place among the distinct patterns."""
    seen: Ints
    """A look-up table from patterns to entries. All clear between uses."""

    @classmethod
    def for_rows(cls, n_rows: int, n_levels: int, n_slots: int) -> Room:
        masks = aligned((n_levels, -(-n_slots // WORD), padded(n_rows)), np.uint32)
        table = max(4 * n_rows, min(_MOST_DIRECT, 256 * n_rows, 1 << n_slots))
        return cls(masks, np.zeros(padded(n_rows), np.uint32), np.zeros(table, np.uint32))


def count_patterns(
    run: Any,
    background: Block,
    weights: Floats,
    room: Room,
    capacity: int,
    only_for: Block | None = None,
) -> Counts:
    """Count the background at each term of a run, into at most `capacity` entries.

    With `only_for`, a block of one row, leave out the background rows that miss a condition which
    that row misses too: no mix of the two reaches the node. The other entries come out the same.
    """
    *_, start, stop = run
    n_levels, n_words, _ = room.masks.shape
    counts = Counts(
        np.zeros(stop - start + 1, np.int64),
        np.empty((n_words, capacity + SCAN), np.uint32),
        np.empty(capacity, np.uint16),
        np.empty(capacity),
    )
    alive = np.empty((1 if only_for is None else n_levels, background.n_rows), np.uint32)
    alive[0] = np.arange(background.n_rows)
    listing = alive, np.full(n_levels, background.n_rows)
    # For None, Numba compiles the kernel without its pruning.
    guide = None if only_for is None else (only_for, np.zeros((n_levels, n_words, 1), np.uint32))
    tallies = np.zeros((1 << _MOST_TALLIED_SLOTS, _TALLIES))
    _count(run, background, weights, guide, listing, room, tallies, counts)
    return counts


@part_of_kernel
def _misses(test: Any, edges: Floats, columns: Floats, row: int) -> int:
    """`missed_rows` for a single row: 1 if it fails the condition, else 0."""
    feature, first_edge, n_edges, flip, missing_flip, _ = test
    value = columns[feature, row]
    if n_edges == 1:
        odd = int(value > edges[np.uint64(first_edge)])
    else:
        odd = 0
        while odd < n_edges and value > edges[np.uint64(first_edge + odd)]:
            odd += 1
    return (odd ^ flip ^ missing_flip & np.isnan(value)) & 1


@part_of_kernel
def descend(step: Any, edges: Floats, block: Block, masks: Ints) -> None:
    """Every row's pattern at a step, from that at its parent."""
    level, parent_level, slot, test = step.level, step.parent_level, step.slot, condition(step)
    for word in range(masks.shape[1]):
        mark = np.int64(word == slot // WORD) << slot % WORD
        if block.n_rows == 1:
            own = mark * _misses(test, edges, block.columns, np.uint32(0))
            masks[level, word, 0] = masks[parent_level, word, 0] | own
            continue
        for rows in range(masks.shape[2] // WORD):
            fails, row = missed_rows(test, edges, block, rows), rows * WORD
            copy_marked(masks, (level, word, row), masks, (parent_level, word, row), fails, mark)


@routine
def find_distinct(
    room: Room, level: int, n_rows: int, n_slots: int, patterns: Ints, first: int
) -> int:
    """Write the distinct patterns from `first` on, in order of appearance, and count them."""
    masks, entries, seen = room
    depth, n_found = np.uint64(level), 0
    if n_slots < WORD and 1 << n_slots <= len(seen):
        for row in range(n_rows):
            mask = masks[depth, 0, row]
            known = seen[mask]
            patterns[0, np.uint64(first + n_found)] = mask
            n_found += known == 0
            seen[mask] = number = known + n_found * (known == 0)
            entries[row] = number - 1
        for entry in range(n_found):
            seen[patterns[0, np.uint64(first + entry)]] = 0
        return n_found
    size = 2
    while size < 2 * n_rows:
        size *= 2
    for row in range(n_rows):
        key = np.uint64(0)
        for word in range(masks.shape[1]):
            key = (key + masks[depth, word, row]) * _MIX
        place: Any = np.int64(key >> np.uint64(32))
        while True:
            cell = np.uint64(place & (size - 1))
            if seen[cell] == 0:
                for word in range(masks.shape[1]):
                    patterns[word, first + n_found] = masks[depth, word, row]
                n_found += 1
                seen[cell] = n_found
                break
            same = True
            for word in range(masks.shape[1]):
                same &= patterns[word, first + seen[cell] - 1] == masks[depth, word, row]
            if same:
                break
            place += 1
        entries[row] = seen[cell] - 1
    for used in range(size):
        seen[used] = 0
    return n_found


@part_of_kernel
def _descend_pruned(
    step: Any, edges: Floats, background: Block, guide: Any, listing: Any, masks: Ints
) -> None:
    (alive, n_alive), (guide_row, guide_masks) = listing, guide
    descend(step, edges, guide_row, guide_masks)
    level, parent, test = step.level, step.parent_level, condition(step)
    own, bit = np.uint32(step.slot // WORD), step.slot % WORD
    barred, kept = guide_masks[level, own, 0], np.uint64(0)
    feature, first_edge, n_edges, flip, missing_flip, _ = test
    if n_edges == 1 and masks.shape[1] == 1:
        # The usual case is nearly twice as fast with nothing left to decide inside its loop.
        threshold, flip, missing_flip = edges[first_edge], flip & 1 << bit, missing_flip & 1 << bit
        for at in range(n_alive[parent]):
            row = alive[parent, at]
            value = background.columns[feature, row]
            mark = (value > threshold) << bit ^ flip ^ np.isnan(value) * missing_flip
            mask = masks[parent, 0, at] | mark
            masks[level, 0, kept], alive[level, kept] = mask, row
            kept += np.uint64(mask & barred == 0)
    else:
        for at in range(n_alive[parent]):
            row = alive[parent, at]
            mask = masks[parent, own, at] | _misses(test, edges, background.columns, row) << bit
            for word in range(masks.shape[1]):
                masks[level, word, kept] = masks[parent, word, at]
            masks[level, own, kept], alive[level, kept] = mask, row
            kept += np.uint64(mask & barred == 0)
    n_alive[level] = kept


@kernel(cache=True)
def _count(
    run: Any,
    background: Block,
    row_weights: Floats,
    guide: Any,
    listing: Any,
    room: Room,
    tallies: Floats,
    counts: Counts,
) -> None:
    steps, _, edges, start, stop = run
    starts, patterns, n_missed, weights = counts
    masks, (alive, n_alive) = room.masks, listing
    pruned = len(alive) > 1
    at, end = start - steps[start].position, np.int64(0)
    while at < stop:
        step = steps[at]
        if at + step.size <= start:
            at += step.size
            continue
        if guide is not None:
            _descend_pruned(step, edges, background, guide, listing, masks)
        else:
            descend(step, edges, background, masks)
        level, n_slots = step.level, np.int64(step.n_slots)
        listed, n_rows, first = np.uint8(level * pruned), n_alive[level], end
        if step.has_term and at >= start and n_rows > 0:
            if n_slots <= _MOST_TALLIED_SLOTS and _TALLIES << n_slots <= background.n_rows:
                # Neighbours use different tallies, so that an addition needn't wait for the last.
                in_order = 0 if pruned else n_rows // _TALLIES
                for group in range(in_order):
                    for tally in range(_TALLIES):
                        near = np.uint64(group * _TALLIES + tally)
                        tallies[masks[level, 0, near], tally] += row_weights[near]
                for k in range(np.uint64(in_order * _TALLIES), np.uint64(n_rows)):
                    row = alive[listed, k]
                    tallies[masks[level, 0, k], row & np.uint32(_TALLIES - 1)] += row_weights[row]
                for mask in range(1 << n_slots):
                    weight = 0.0
                    for tally in range(_TALLIES):
                        weight += tallies[mask, tally]
                        tallies[mask, tally] = 0.0
                    patterns[0, end], weights[end] = mask, weight
                    end += weight != 0
            else:
                end += find_distinct(room, np.int64(level), n_rows, n_slots, patterns, first)
                for entry in range(first, end):
                    weights[np.uint64(entry)] = 0.0
                for at_row in range(n_rows):
                    place = np.uint64(first + room.entries[at_row])
                    weights[place] += row_weights[alive[listed, at_row]]
            for entry in range(np.uint64(first), np.uint64(end)):
                n_missed[entry] = count_bits(patterns[0, entry])
            for word in range(1, (n_slots + WORD - 1) // WORD):
                for entry in range(np.uint64(first), np.uint64(end)):
                    n_missed[entry] += count_bits(patterns[word, entry])
        following = at + (1 if n_rows > 0 else step.size)
        for passed in range(max(at, start), min(following, stop)):
            starts[passed - start + 1] = end
        at = following
