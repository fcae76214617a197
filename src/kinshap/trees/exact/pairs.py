"""Exact interactions of pairs in trees, on the same steps and counts as the Shapley values.

Each result is half of a pair's Shapley interaction index.

Marginal: take a term w, a row that misses q of its slots, and a background row that misses p
others. With a of the pair among the q and the rest among the p, its index gains
(-1)^a w (p + a - 2)! (q - a)! / (p + q - 1)!.

`tree_path`: with g = (h - z) / f as in `path`, the index gains the integral of w g g' times the
product of all f. A step changes one player's g, so it credits that player's pairs with the players
above it, which costs the depth and not its square.
"""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from kinshap._numba import (
    LANES,
    WORD,
    add_scaled,
    aligned,
    choose,
    count_bits,
    kernel,
    load,
    part_of_kernel,
    splat,
    store,
)
from kinshap._runtime.arrays import Floats, Ints
from kinshap._runtime.workers import Workers
from kinshap.trees.exact.marginal import MarginalTreeValues
from kinshap.trees.exact.path import (
    _GAIN_LOST,
    _GAIN_MET,
    _INVERSE,
    _ROWS_A_PASS,
    _SLOPE,
    PathTreeValues,
    _bits,
    _pass_down,
    _product,
    _quadrature,
    _set_factors,
)
from kinshap.trees.exact.pattern_values import (
    _BITS_OF_BYTE,
    _MOST_SHUFFLED,
    _SURE_HITS,
    _find_hits,
    _shapley_weights,
    add_table,
)
from kinshap.trees.exact.patterns import Counts, Room, descend, find_distinct
from kinshap.trees.exact.sparse_marginal import SparseMarginalValues
from kinshap.trees.exact.steps import Block, condition, missed_rows, padded

_MARGINAL_ROWS, _PATH_ROWS = 4096, 512
"""The rows of a task. The pairs of one path stay in the processor's cache."""
_GROUP = 3
"""So many points of the quadrature are added at once."""


def values_and_pairs(
    algorithm: MarginalTreeValues | SparseMarginalValues | PathTreeValues,
    pairs: Ints,
    rows: Floats,
    workers: Workers,
) -> Floats:
    """(rows, players and then pairs, outputs) in the algorithm's game."""
    if not isinstance(algorithm, SparseMarginalValues):
        return _TreePairs(algorithm, pairs).values(rows, workers)
    (n_players, n_outputs), read = algorithm._shape, algorithm._players
    kept = np.flatnonzero(np.isin(pairs, read).all(axis=1))
    own, terms = read.searchsorted(pairs[kept]), np.append(read, n_players + kept)
    values, narrow = (
        np.zeros((len(rows), n_players + len(pairs), n_outputs)),
        algorithm._narrow(rows),
    )
    for block in algorithm._blocks:
        with workers.counting(share := algorithm._share(block)):
            values[:, terms] += share * values_and_pairs(
                algorithm._against(block), own, narrow, workers
            )
    return values


class _TreePairs:
    def __init__(self, algorithm: MarginalTreeValues | PathTreeValues, pairs: Ints) -> None:
        self._algorithm, n_players = algorithm, algorithm._walk.n_players
        self._walk = replace(algorithm._walk, n_players=n_players + len(pairs))
        # Players outside all pairs share the last line, so that the table follows the pairs' size.
        paired, places = np.unique(pairs, return_inverse=True)
        line = np.full(n_players, len(paired))
        line[paired] = np.arange(len(paired))
        pair_at = np.full((len(paired) + 1,) * 2, -1, np.int32)
        first, second = places.reshape(-1, 2).T
        pair_at[first, second] = pair_at[second, first] = n_players + np.arange(len(pairs))
        self._index = line, pair_at

    def values(self, rows: Floats, workers: Workers) -> Floats:
        algorithm = self._algorithm
        is_path = isinstance(algorithm, PathTreeValues)
        run, most = (self._path, _PATH_ROWS) if is_path else (self._marginal, _MARGINAL_ROWS)
        rows = np.asfortranarray(algorithm._features(rows))
        return self._walk.add_runs(run, len(algorithm._bounds) - 1, rows, most, workers, False)

    def _steps(self, run: int) -> Any:
        walk, bounds = self._walk, self._algorithm._bounds
        return walk.steps, walk.terms, walk.edges, bounds[run], bounds[run + 1]

    def _zeros(self, block: Block) -> Floats:
        """One more term takes waste, and more rows keep terms in different sets of the cache."""
        shape = len(self._walk.mean), self._walk.n_players + 1, padded(block.n_rows) + LANES
        return aligned(shape, np.float64)

    def _marginal(self, run: int, block: Block) -> Floats:
        trees: Any = self._algorithm
        values, out = trees._run(run, block)[:, : trees._walk.n_players], self._zeros(block)
        out[:, : values.shape[1], : block.n_rows] = values[..., : block.n_rows]
        counts, n_slots = trees._kept.get(run) or trees._count(run), trees._n_slots
        room = Room.for_rows(block.n_rows, trees._n_levels, n_slots)
        _, n_words, n_rows = room.masks.shape
        most, side = min(n_slots**2 // 2, self._walk.n_players) + 2, padded(n_slots)
        scratch = (
            np.empty((n_words, n_rows + 1), np.uint32),
            np.empty(len(counts.weights) + _SURE_HITS, np.uint32),
            np.empty(n_rows * most),
            np.empty(n_slots, np.int64),
            np.empty((2, most), np.int64),
            aligned((side * side,), np.float64),
            np.zeros(_MOST_SHUFFLED),
        )
        constants = _pair_weights(n_slots), _BITS_OF_BYTE
        _add_marginal(self._steps(run), counts, block, room, self._index, constants, scratch, out)
        return out

    def _path(self, run: int, block: Block) -> Floats:
        trees: Any = self._algorithm
        depths, n_rows = int(trees._depth[run]) + 1, min(padded(block.n_rows), _ROWS_A_PASS)
        points, weights = _quadrature((int(trees._n_slots[run]) + 1) // 2)
        factors = np.zeros((depths, 6, len(points)))
        factors[0, _INVERSE] = 1.0
        shape = depths, n_rows // LANES, 1 + self._walk.terms.shape[1], len(points), LANES
        stack = aligned(shape, np.float64)
        changes = aligned((len(points) + _GROUP, n_rows // LANES, LANES), np.float64)
        stack[0] = 1.0
        missed = np.zeros((depths, n_rows // WORD), np.uint32)
        rule, out = (points, weights, factors, np.ones(depths)), self._zeros(block)
        scratch = stack, missed, np.empty((5, depths), np.int64), changes
        _add_path(self._steps(run), block, rule, self._index, scratch, out)
        return out


@lru_cache(maxsize=8)
def _pair_weights(n_slots: int) -> Floats:
    """[q, p, a] holds half of what the index gains."""
    # Given one of the pair, the other's Shapley weight among the rest is the pair's weight.
    shapley, weights = _shapley_weights(n_slots) / 2, np.zeros((n_slots + 1, n_slots + 1, 3))
    weights[:, 1:, 0], weights[1:, :, 2] = shapley[:, :-1, 0], shapley[:-1, :, 1]
    weights[1:, :, 1] = -shapley[:-1, :, 0]
    return weights


@kernel(cache=True)
def _add_marginal(
    run: Any,
    counts: Counts,
    block: Block,
    room: Room,
    index: Any,
    constants: Any,
    scratch: Any,
    out: Floats,
) -> None:
    steps, terms, edges, start, stop = run
    patterns, hits, table, lines, wanted, square, column = scratch
    (line_of, pair_at), n_rows, cells, pairs = index, block.n_rows, wanted[0], wanted[1]
    at = start - steps[start].position
    while at < stop:
        step = steps[at]
        own, after = max(at - start, 0), max(min(at + step.size, stop) - start, 0)
        first, last = counts.starts[own], counts.starts[own + 1]
        if first == counts.starts[after]:
            at += step.size
            continue
        descend(step, edges, block, room.masks)
        lines[step.slot] = line_of[step.player]
        level, n_slots, n_pairs = np.int64(step.level), np.int64(step.n_slots), 0
        side = (n_slots + LANES - 1) // LANES * LANES
        for slot in range(n_slots if at >= start and last > first else 0):
            for other in range(slot):
                pairs[n_pairs] = pair = pair_at[lines[other], lines[slot]]
                cells[n_pairs] = other * side + slot
                n_pairs += pair >= 0
        if n_pairs:
            entries = room.masks[level, 0]
            if n_slots < WORD and 8 << n_slots <= n_rows:
                n_patterns = 1 << int(n_slots)
                for pattern in range(n_patterns):
                    patterns[0, pattern] = pattern
            else:
                n_patterns = find_distinct(room, level, n_rows, n_slots, patterns, np.int64(0))
                entries = room.entries
            stride, pairs[n_pairs] = n_pairs + (n_pairs & 1), out.shape[1] - 1
            for pattern in range(n_patterns):
                n_hits = _find_hits(counts.patterns, first, last, patterns, pattern, n_slots, hits)
                _weigh(counts, hits, n_hits, patterns, pattern, side, constants, square)
                for k in range(n_pairs):
                    table[np.uint64(pattern * stride + k)] = square[np.uint64(cells[k])]
            for output in range(terms.shape[1]):
                term, into = terms[at, output], step.first_output + output
                if term != 0:
                    found = table, n_patterns, n_pairs, entries, n_rows
                    add_table(found, term, pairs, into, column, out)
        at += 1


@part_of_kernel
def _byte(patterns: Ints, entry: int, slot: int) -> Any:
    return np.uint64(patterns[np.uint64(slot // WORD), np.uint64(entry)] >> slot % WORD & 255)


@part_of_kernel
def _weigh(
    counts: Counts,
    hits: Ints,
    n_hits: int,
    patterns: Ints,
    pattern: int,
    side: int,
    constants: Any,
    square: Floats,
) -> None:
    """Write a pattern's value for each pair of slots into the upper half of a flat square."""
    weights, bits_of = constants
    n_missed = 0
    for word in range((side + WORD - 1) // WORD):
        n_missed += count_bits(patterns[word, pattern])
    q = np.uint64(n_missed)
    for left in range(0, side, LANES):
        own = load(bits_of, (_byte(patterns, pattern, left), 0))
        for top in range(0, left + LANES, LANES):
            corner, of_own = top * side + left, splat(0.0)
            for k in range(LANES):
                store(square, (corner + k * side,), of_own)
            for hit in range(n_hits):
                entry = hits[hit]
                weight, p = counts.weights[entry], counts.n_missed[entry]
                other = load(bits_of, (_byte(counts.patterns, entry, left), 0))
                mixed = splat(weight * weights[q, p, 1])
                of_own = of_own + add_scaled(mixed * other, weight * weights[q, p, 2], own)
                of_other = add_scaled(mixed * own, weight * weights[q, p, 0], other)
                _add_outer(
                    square, corner, side, bits_of, _byte(counts.patterns, entry, top), of_other
                )
            _add_outer(square, corner, side, bits_of, _byte(patterns, pattern, top), of_own)


@part_of_kernel
def _add_outer(
    square: Floats, corner: int, side: int, bits_of: Floats, byte: int, vector: Any
) -> None:
    """Add the vector to the lines of a tile that the byte's bits name."""
    for k in range(LANES):
        cell = (corner + k * side,)
        store(square, cell, add_scaled(load(square, cell), bits_of[byte, k], vector))


@kernel(cache=True)
def _add_path(run: Any, block: Block, rule: Any, index: Any, scratch: Any, out: Floats) -> None:
    steps, terms, edges, start, stop = run
    stack, missed, places, changes = scratch
    (line_of, pair_at), work = index, (rule[2], stack, missed)
    # By depth; by slot, its player and the depth of its last step; and by partner of a step.
    path, lines, latest, pairs, depths = places[0], places[1], places[2], places[3], places[4]
    for first_row in range(0, block.n_rows, _ROWS_A_PASS):
        n_vectors = (min(_ROWS_A_PASS, block.n_rows - first_row) + LANES - 1) // LANES
        at, depth = start - steps[start].position, 0
        while at < stop or depth > 0:
            if at >= stop or steps[at].depth <= depth:
                step, n_pairs = steps[path[depth]], 0
                for slot in range(step.n_slots):
                    pairs[n_pairs] = pair = pair_at[lines[slot], lines[step.slot]]
                    depths[n_pairs] = latest[slot]
                    n_pairs += pair >= 0
                partners, rows = (pairs, depths, n_pairs), (first_row, n_vectors)
                _pass_up(step, terms[path[depth]], rule, work, partners, rows, changes, out)
                latest[step.slot] = step.earlier
                depth -= 1
                continue
            step = steps[at]
            if at + step.size <= start:
                at += step.size
                continue
            for word in range((n_vectors * LANES + WORD - 1) // WORD):
                fails = missed_rows(condition(step), edges, block, first_row // WORD + word)
                missed[np.uint32(step.depth), word] = missed[step.earlier, word] | fails
            _set_factors(step, rule)
            if step.size > 1:
                _pass_down(step, terms, at, at >= start, work, n_vectors)
            depth += 1
            path[depth], lines[step.slot], latest[step.slot] = at, line_of[step.player], depth
            at += 1


@part_of_kernel
def _pass_up(
    step: Any,
    terms: Floats,
    rule: Any,
    work: Any,
    partners: Any,
    rows: Any,
    changes: Floats,
    out: Floats,
) -> None:
    """Credit the step's player and its pairs, and add its sums to its parent's."""
    (points, weights, _, _), (factors, stack, missed) = rule, work
    (pairs, depths, n_pairs), (first_row, n_vectors) = partners, rows
    depth, earlier, share, player = np.uint32(step.depth), step.earlier, step.share, step.player
    is_leaf, zero, of_lost = step.size == 1, splat(0.0), len(changes) - 1
    for output in range(len(terms)):
        term, into = splat(terms[output]), step.first_output + output
        for k in range(len(points)):
            met, lost = splat(factors[depth, _GAIN_MET, k]), splat(factors[depth, _GAIN_LOST, k])
            lost_slope, is_first = -0.5 / (1 - points[k]), k == 0
            for vector in range(n_vectors):
                state = before, now = _bits(missed, earlier, vector), _bits(missed, depth, vector)
                if is_leaf:
                    below = term * _product(factors, stack, depth, vector, k, state, share)
                else:
                    below = load(stack, (depth, vector, 1 + output, k, 0))
                parent = (depth - 1, vector, 1 + output, k, 0)
                store(stack, parent, load(stack, parent) + below)
                change = choose(before, zero, choose(now, lost, met)) * below
                store(changes, (k, vector, 0), change)
                cell = (into, player, first_row + vector * LANES)
                store(out, cell, load(out, cell) + change)
                so_far = zero if is_first else load(changes, (of_lost, vector, 0))
                store(changes, (of_lost, vector, 0), add_scaled(so_far, lost_slope, change))
        for partner in range(n_pairs):
            above, pair = depths[partner], pairs[partner]
            for k in range(0, len(points), _GROUP):
                a, b = _slope(factors, weights, above, k), _slope(factors, weights, above, k + 1)
                c, once = _slope(factors, weights, above, k + 2), splat(1.0 * (k == 0))
                for vector in range(n_vectors):
                    met = splat(a) * load(changes, (k, vector, 0))
                    met = add_scaled(met, b, load(changes, (k + 1, vector, 0)))
                    met = add_scaled(met, c, load(changes, (k + 2, vector, 0)))
                    lost = once * load(changes, (of_lost, vector, 0))
                    cell = (into, pair, first_row + vector * LANES)
                    gain = choose(_bits(missed, above, vector), lost, met)
                    store(out, cell, load(out, cell) + gain)


@part_of_kernel
def _slope(factors: Floats, weights: Floats, depth: int, k: int) -> float:
    """Half of g where the row meets a player's conditions, or 0 past the last point."""
    return factors[depth, _SLOPE, k] / (2 * weights[k]) if k < len(weights) else 0.0
