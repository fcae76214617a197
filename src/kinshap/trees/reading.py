"""An ensemble's raw scores, read straight off its nodes.

This needs no plan and little compiling, so it is the cheapest way to check a few thousand rows.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from kinshap._numba import kernel
from kinshap._runtime.arrays import Floats, Ints
from kinshap.trees.bins import as_columns
from kinshap.trees.ensemble import Ensemble

_BLOCK = 512


def read_scores(ensemble: Ensemble, matrix: Floats) -> Floats:
    """(rows, features) values to (outputs, rows) scores."""
    e, columns = ensemble, as_columns(matrix, ensemble.n_features)
    scores = np.repeat(e.offset[:, None], len(matrix), axis=1)
    _add_leaves(
        (e.roots, e.first_output, e.left, e.right, e.feature, e.rule, e.set_starts),
        (e.threshold, e.gap_left, e.set_edges, e.values),
        columns,
        np.empty((3, _BLOCK), np.uint32),
        scores,
    )
    return scores


@kernel(cache=True)
def _add_leaves(structure: Any, numbers: Any, columns: Floats, room: Ints, scores: Floats) -> None:
    """A block of rows goes down a level at a time, so that no step waits for the one before."""
    roots, first_output, left, right, feature, rule, set_starts = structure
    threshold, gap_left, set_edges, values = numbers
    for tree in range(len(roots)):
        for start in range(0, columns.shape[1], _BLOCK):
            size = columns.shape[1] - start if start + _BLOCK > columns.shape[1] else _BLOCK
            for k in range(size):
                room[0, k], room[1, k] = k, roots[tree]
            walking = size
            while walking:
                n_splits = 0
                for k in range(walking):
                    row, node = room[0, k], room[1, k]
                    value = columns[np.uint32(feature[node]), np.uint64(start + row)]
                    goes_left = value <= threshold[node]
                    if len(set_starts) > 1 and rule[node] >= 0:
                        goes_left = False
                        for edge in range(set_starts[rule[node]], set_starts[rule[node] + 1]):
                            goes_left ^= set_edges[edge] < value
                    if value != value:
                        goes_left = gap_left[node]
                    child = right[node] + goes_left * (left[node] - right[node])
                    room[1, k] = node = np.uint32(node if left[node] < 0 else child)
                    n_splits += left[node] >= 0
                # Dropping finished rows costs as much as a pass, so wait until a third are.
                if 3 * n_splits <= 2 * walking:
                    kept = np.uint64(0)
                    for k in range(walking):
                        row, node = room[0, k], room[1, k]
                        room[2, row], room[0, kept], room[1, kept] = node, row, node
                        kept += np.uint64(left[node] >= 0)
                    walking = n_splits
            for output in range(values.shape[1]):
                into = np.uint64(first_output[tree] + output)
                for k in range(size):
                    scores[into, np.uint64(start + k)] += values[room[2, k], output]
