"""Set splits as look-up tables over bins, eight distinct sets to a table."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from kinshap._runtime.arrays import Ints
from kinshap.trees.bins import Bins, edges_of_sets
from kinshap.trees.ensemble import Ensemble


class SetTables(NamedTuple):
    number: Ints
    """(nodes,) 8 × a set split's table + its bit, and -1 at other nodes."""
    feature: Ints
    """(tables,) In rising order."""
    starts: Ints
    """(tables,) Where each table begins in `goes_right`."""
    goes_right: Ints
    """A byte for each bin of each table, that of NaN included."""


def tabulate_sets(ensemble: Ensemble, bins: Bins) -> SetTables:
    number = np.full(len(ensemble.left), -1)
    is_set = (ensemble.left >= 0) & (ensemble.rule >= 0)
    owners, edges = edges_of_sets(ensemble)
    set_nodes, owner_features = np.flatnonzero(is_set), ensemble.feature[owners]
    set_features = ensemble.feature[set_nodes]
    features: list[int] = []
    tables: list[Ints] = []
    for feature in np.unique(set_features):
        nodes, own = set_nodes[set_features == feature], owner_features == feature
        known = bins.edges_of(feature)
        flips = np.zeros((len(nodes), len(known) + 2), np.uint8)
        places = np.searchsorted(nodes, owners[own]), np.searchsorted(known, edges[own]) + 1
        np.add.at(flips, places, np.uint8(1))
        right = flips.cumsum(axis=1, dtype=np.uint8) % 2 == 0
        right[:, -1] = ~ensemble.gap_left[nodes]
        whole_rows = right.view(f"V{right.shape[1]}")[:, 0]
        _, first, which = np.unique(whole_rows, return_index=True, return_inverse=True)
        number[nodes] = 8 * len(tables) + which
        tables.extend(np.packbits(right[first], axis=0, bitorder="little"))
        features.extend([feature] * (len(tables) - len(features)))
    starts = np.cumsum([0, *map(len, tables)])[:-1]
    goes_right = np.concatenate([*tables, np.zeros(0, np.uint8)])
    return SetTables(number, np.array(features, dtype=np.int64), starts, goes_right)
