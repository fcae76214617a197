"""Going through many trees at once, a level at a time."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from kinshap._runtime.arrays import Ints
from kinshap.trees.ensemble import Ensemble


class Levels:
    """The nodes below some roots. Each level runs tree by tree, and from left to right."""

    def __init__(self, ensemble: Ensemble, roots: Ints) -> None:
        self._n_nodes = len(ensemble.left)
        self.nodes = [roots]
        self.families: list[tuple[Ints, Ints, Ints]] = []
        """Each level's splits, their left children and their right children."""
        while len(parents := self.nodes[-1][ensemble.left[self.nodes[-1]] >= 0]):
            left, right = ensemble.left[parents], ensemble.right[parents]
            self.families.append((parents, left, right))
            self.nodes.append(np.column_stack([left, right]).ravel())

    def count_leaves(self) -> tuple[Ints, Ints]:
        """Each node's number of leaves, and the number of its tree's leaves to their left."""
        n_leaves, first_leaf = np.ones(self._n_nodes, np.int64), np.zeros(self._n_nodes, np.int64)
        for parents, left, right in reversed(self.families):
            n_leaves[parents] = n_leaves[left] + n_leaves[right]
        for parents, left, right in self.families:
            first_leaf[left] = first_leaf[parents]
            first_leaf[right] = first_leaf[parents] + n_leaves[left]
        return n_leaves, first_leaf


def take_nodes(ensemble: Ensemble, nodes: Ints, **structure: Any) -> Ensemble:
    """These nodes' splits and values, in trees of a new structure."""
    by_node = "feature", "threshold", "gap_left", "rule", "values", "cover"
    taken: dict[str, Any] = {name: getattr(ensemble, name)[nodes] for name in by_node}
    return replace(ensemble, **taken, **structure)
