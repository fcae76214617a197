"""A tree as a sum of smaller ones, each with a run of its leaves and 0 everywhere else."""

from __future__ import annotations

import numpy as np

from kinshap._runtime.arrays import Bools, Ints
from kinshap.trees.ensemble import Ensemble, Levels, take_nodes


def cut_into_pieces(ensemble: Ensemble, chosen: Bools, run: int) -> tuple[Ensemble, Ints]:
    """The chosen trees in runs of `run` leaves and the others whole, and each node's original.

    A piece also has a zero leaf for each branch that leads away from its run.
    """
    n_leaves, first_leaf = Levels(ensemble, ensemble.roots).count_leaves()
    spans = np.where(chosen, run, n_leaves[ensemble.roots])
    counts = -(-n_leaves[ensemble.roots] // spans)
    tree = np.repeat(np.arange(len(counts)), counts)
    low = (np.arange(len(tree)) - np.searchsorted(tree, tree)) * spans[tree]
    high = low + spans[tree]
    levels = []
    nodes, piece = ensemble.roots[tree], np.arange(len(tree))
    while len(nodes):
        first = first_leaf[nodes]
        inside = (first < high[piece]) & (first + n_leaves[nodes] > low[piece])
        splits = inside & (ensemble.left[nodes] >= 0)
        levels.append((nodes, piece, inside, splits))
        nodes = np.column_stack([ensemble.left[nodes], ensemble.right[nodes]])[splits].ravel()
        piece = np.repeat(piece[splits], 2)
    nodes, piece, inside, splits = map(np.concatenate, zip(*levels, strict=True))
    order = np.argsort(piece, kind="stable")
    position = np.argsort(order)
    # In the order of the levels, the children of the splits follow the roots in pairs.
    left = np.full(len(nodes), -1)
    left[splits] = position[len(tree) :: 2]
    left = left[order]
    pieces = take_nodes(
        ensemble,
        nodes[order],
        roots=position[: len(tree)],
        left=left,
        right=np.where(left < 0, -1, left + 1),
        first_output=ensemble.first_output[tree],
    )
    pieces.values[~inside[order]] = 0
    return pieces, nodes[order]
