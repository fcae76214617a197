"""Large trees, walked by a block of rows in turn, so that no step waits for the one before."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from kinshap.arrays import Bools, Floats, Ints
from kinshap.trees.bins import Bins, Guide, bin_run
from kinshap.trees.ensemble import Ensemble
from kinshap.trees.evaluator_sets import SetTables

_BLOCK = 2048
_STRIDE = _BLOCK + 16  # Lanes that are a power of two apart would evict each other.
_LEAF = 2**31 - 1


class WalkPlan(NamedTuple):
    recipes: Ints
    """(lanes, 3) A lane of bins: its feature, that feature's gap bin, and what replaces it."""
    goes_right: Ints
    nodes: Ints
    """(nodes, 4) Where the lane begins, the limit, the left child, and the row of `values`.

    The roots come first, and a right child follows its sibling. A leaf is its own child. A set
    has a negative limit: the complement of 8 × its table's start + its bit.
    """
    values: Floats
    first_output: Ints


def plan_walk(ensemble: Ensemble, bins: Bins, sets: SetTables, chosen: Bools) -> WalkPlan:
    """The plan for the chosen trees."""
    sizes = np.diff(ensemble.roots, append=len(ensemble.left))
    splits = np.flatnonzero(np.repeat(chosen, sizes) & (ensemble.left >= 0))
    roots = ensemble.roots[chosen]
    children = np.column_stack([ensemble.left[splits], ensemble.right[splits]])
    order = np.concatenate([roots, children.ravel()])
    position = np.empty(len(ensemble.left), np.int64)
    position[order] = np.arange(len(order))
    limit, number = bins.rank[splits], sets.number[splits]
    is_set = number >= 0
    limit[is_set] = ~(8 * sets.starts[number[is_set] // 8] + number[is_set] % 8)
    key = 2 * ensemble.feature[splits] + (ensemble.gap_left[splits] & ~is_set)
    used = np.bincount(key) > 0
    feature, gap_left = np.divmod(np.flatnonzero(used), 2)
    gap_bin = bins.gap_bin[feature]
    nodes = np.zeros((len(order), 4), np.int32)
    nodes[:, 1], nodes[:, 2], nodes[:, 3] = _LEAF, np.arange(len(order)), order
    lane = np.cumsum(used)[key] - 1
    nodes[position[splits], :3] = np.column_stack([lane * _STRIDE, limit, position[children[:, 0]]])
    return WalkPlan(
        np.column_stack([feature, gap_bin, np.where(gap_left, 0, gap_bin)]),
        sets.goes_right,
        nodes.ravel(),
        np.require(ensemble.values, np.float64, ["C", "W"]),
        ensemble.first_output[chosen].astype(np.int64),
    )


@njit(cache=True, nogil=True, error_model="numpy")
def add_walked(columns: Floats, guide: Guide, plan: WalkPlan, scores: Floats) -> None:
    """Add the plan's trees to the (outputs, rows) scores."""
    recipes, goes_right, nodes, values, first_output = plan
    run = np.empty(_BLOCK, np.uint32)
    lanes = np.empty(max(1, len(recipes)) * _STRIDE, np.int32)
    reached, walking = np.empty(_BLOCK, np.uint32), np.empty(_BLOCK, np.uint32)
    for start in range(0, columns.shape[1], _BLOCK):
        size = min(_BLOCK, columns.shape[1] - start)
        for lane in range(len(recipes)):
            if lane == 0 or recipes[lane, 0] != recipes[lane - 1, 0]:
                bin_run(columns, recipes[lane, 0], start, size, guide, run)
            gap_bin, gap = recipes[lane, 1], recipes[lane, 2]
            for row in range(size):
                lanes[lane * _STRIDE + row] = gap if run[row] == gap_bin else run[row]
        for tree in range(len(first_output)):
            _walk(nodes, goes_right, lanes, tree, size, walking, reached)
            for k in range(values.shape[1]):
                totals = scores[first_output[tree] + k]
                for row in range(size):
                    leaf = np.uint32(nodes[np.uint64(4 * reached[row] + 3)])
                    totals[np.uint64(start + row)] += values[leaf, k]


@njit(nogil=True)
def _walk(
    nodes: Ints, goes_right: Ints, lanes: Ints, root: int, size: int, walking: Ints, reached: Ints
) -> None:
    for row in range(size):
        walking[row], reached[row] = row, root
    while size:
        left = np.uint64(0)
        for k in range(size):
            walker = walking[k]
            node = _descend(nodes, goes_right, lanes, walker, np.uint64(reached[walker]))
            child = _descend(nodes, goes_right, lanes, walker, node)
            reached[walker], walking[left] = child, walker
            left += np.uint64(child != node)
        size = np.int64(left)  # type: ignore[assignment]


@njit(inline="always")
def _descend(nodes: Ints, goes_right: Ints, lanes: Ints, row: Any, node: Any) -> Any:
    at = np.uint64(4) * node
    level = lanes[np.uint64(np.uint32(nodes[at]) + row)]
    limit = nodes[at + np.uint64(1)]
    right = np.uint64(level > limit)
    if limit < 0:
        right = np.uint64((goes_right[np.uint64((~limit >> 3) + level)] >> (~limit & 7)) & 1)
    return np.uint32(nodes[at + np.uint64(2)]) + right
