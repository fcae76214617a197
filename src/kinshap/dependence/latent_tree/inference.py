"""Belief propagation on a tree of hidden states, for the fit and for the draws.

Kernels take `BLOCK` rows through one variable at a time, so that its tables stay in the cache.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from kinshap._numba import aligned, kernel, routine
from kinshap._runtime.arrays import Bools, Floats, Ints
from kinshap.dependence.latent_tree.binning import Decoder
from kinshap.dependence.latent_tree.vectors import (
    TILE,
    add,
    count_below,
    divide,
    matmul,
    multiply,
    pick,
)

BLOCK = 32
LONGEST_RUN = 32
"""The draws that share one pass up the tree."""


class Tree(NamedTuple):
    """Each variable has a hidden state, which its bin and its children's states depend on."""

    order: Ints
    """(variables,) Parents before their children."""
    parents: Ints
    """(variables,) The root's is the number of variables, which is always in state 0."""
    emissions: Floats
    """(bins, states) P(bin | state) / P(bin)."""
    down: Floats
    """(variables, parent's states, states) P(state | parent's state)."""
    up: Floats
    """The same, transposed."""


class Room(NamedTuple):
    """What the kernels write. Each array has one more entry for the root's parent."""

    beliefs: Floats
    """(variables + 1, BLOCK, states) The likelihood of the subtree's known bins. The last is 1."""
    scales: Floats
    """(variables + 1, BLOCK) What makes the beliefs sum to 1."""
    sources: Ints
    """(variables + 1,) Each variable, or the last entry if nothing in its subtree is known."""
    wanted: Bools
    """(variables + 1,) Whether anything in the subtree is unknown."""
    messages: Floats
    """(variables + 1, BLOCK, states) The beliefs, for each state of the parent."""

    @classmethod
    def of(cls, tree: Tree) -> Room:
        shape = (len(tree.order) + 1, BLOCK, tree.emissions.shape[1])
        beliefs, messages = aligned((2, *shape), np.float32)
        beliefs[-1] = 1
        sources, wanted = np.zeros(shape[0], np.int64), np.zeros(shape[0], bool)
        return cls(beliefs, np.ones(shape[:2], np.float32), sources, wanted, messages)


@routine
def _pass_up(tree: Tree, readers: Ints, bins: Ints, top: int, height: int, room: Room) -> None:
    """`readers` has each variable's column of `bins`, (rows, columns), or -1 if it is unknown."""
    order, parents, emissions, _, up = tree
    beliefs, scales, sources, wanted, messages = room
    none, size = len(order), emissions.shape[1]
    for node in range(none):
        sources[node], wanted[node] = none, readers[node] < 0
    for step in range(none):
        node = order[none - 1 - step]
        parent, reader = parents[node], readers[node]
        wanted[parent] |= wanted[node]
        if reader >= 0:
            source, sources[node] = sources[node], node
            for row in range(height):
                scales[node, row] = multiply(
                    beliefs, (node, row, 0), beliefs, (source, row, 0),
                    emissions, (bins[top + row, reader], 0), scales[source, row], size,
                )  # fmt: skip
        if parent != none and sources[node] != none:
            source, sources[parent] = sources[parent], parent
            for row in range(0, height, TILE):
                at = (node, row, 0)
                matmul(messages, at, beliefs, at, size, 1, up, (node, 0, 0), size, size)
            for row in range(height):
                scales[parent, row] = multiply(
                    beliefs, (parent, row, 0), beliefs, (source, row, 0),
                    messages, (node, row, 0), scales[source, row] * scales[node, row], size,
                )  # fmt: skip


@kernel(cache=True)
def count_states(
    tree: Tree, readers: Ints, bins: Ints, room: Room, emitted: Floats, moved: Floats
) -> None:
    """The E step on whole blocks of rows. It leaves the last block's posteriors in `beliefs`.

    It adds expected counts to `emitted`, and those divided by `down` to `moved`.
    """
    order, parents, emissions, down, _ = tree
    beliefs, _, _, _, messages = room
    none, size = len(order), emissions.shape[1]
    spare = (none, 0, 0)
    for top in range(0, len(bins), BLOCK):
        _pass_up(tree, readers, bins, top, len(messages[0]), room)
        for node in order:
            parent, own = parents[node], (node, 0, 0)
            if parent == none:
                for row in range(BLOCK):
                    at = (node, row, 0)
                    scale = multiply(messages, spare, beliefs, at, down, own, 1, size)
                    multiply(beliefs, at, beliefs, at, down, own, scale, size)
            else:
                divide(messages, own, beliefs, (parent, 0, 0), messages, own, BLOCK * size)
                for state in range(0, size, TILE):
                    at = (node, 0, state)
                    matmul(messages, spare, messages, at, 1, size, beliefs, own, BLOCK, size)
                    add(moved, (node, state, 0), messages, spare, TILE * size)
                for row in range(0, BLOCK, TILE):
                    at = (node, row, 0)
                    matmul(messages, (none, row, 0), messages, at, size, 1, down, own, size, size)
                multiply(beliefs, own, beliefs, own, messages, spare, 1, BLOCK * size)
            for row in range(BLOCK):
                add(emitted, (bins[top + row, node], 0), beliefs, (node, row, 0), size)


@kernel(cache=True)
def draw_rows(
    tree: Tree, cumulative: Floats, decoder: Decoder, known: Bools, readers: Ints, runs: Ints,
    uniforms: Floats, values: Floats, bins: Ints, room: Room, states: Ints, out: Floats,
) -> None:  # fmt: skip
    """Sample states from the root down, and then each unknown column's bin and value.

    `cumulative` is (states, bins) P(this bin or an earlier one | state). A run is a coalition, a
    first draw and a count. `uniforms` is (draws, 2, variables + 1): for states, and for bins.
    """
    order, parents, emissions, down, _ = tree
    variables, first_bins, first_quantiles, n_quantiles, tables, quantiles = decoder
    beliefs, _, sources, wanted, _ = room
    size = emissions.shape[1]
    for run in range(len(runs)):
        coalition, first, count = runs[run, 0], runs[run, 1], runs[run, 2]
        for top in range(0, len(bins), BLOCK):
            height = min(BLOCK, len(bins) - top)
            _pass_up(tree, readers[coalition], bins, top, height, room)
            for node in order:
                parent, source = parents[node], sources[node]
                for draw in range(count if wanted[node] else 0):
                    uniform = uniforms[first + draw, 0, node]
                    for row in range(height):
                        at = (node, states[parent, draw, row], 0)
                        states[node, draw, row] = pick(
                            down, at, beliefs, (source, row, 0), uniform, size
                        )
            for column in range(len(variables)):
                node, table = variables[column], tables[column]
                start, width = first_bins[node], first_bins[node + 1] - first_bins[node]
                for draw in range(count):
                    target = out[column, first + draw]
                    if known[coalition, column]:
                        for row in range(height):
                            target[np.uint64(top + row)] = values[column, np.uint64(top + row)]
                        continue
                    uniform = uniforms[first + draw, 1, node]
                    # The low bits say next to nothing about the bin, and choose within it.
                    within = np.float32(np.uint32(uniform * 2**23) % 2**11) * np.float32(2**-11)
                    for row in range(height):
                        line = (states[node, draw, row], start)
                        found = np.uint64(start + count_below(cumulative, line, uniform, width))
                        place = first_quantiles[found] + int(within * n_quantiles[found])
                        target[np.uint64(top + row)] = quantiles[np.uint64(table + place)]
