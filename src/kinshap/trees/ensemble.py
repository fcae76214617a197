"""The one form that every library's trees are loaded into."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kinshap._runtime.arrays import Bools, Floats, Ints

_FIELDS_OF_TYPE = {
    np.int64: ("roots", "left", "right", "feature", "rule", "set_starts", "first_output"),
    np.float64: ("threshold", "set_edges", "values", "cover", "offset"),
    np.bool_: ("missing_left",),
}


@dataclass(frozen=True, eq=False)
class Ensemble:
    """Binary trees over the encoded matrix of a `Schema`, as flat arrays over all nodes.

    The raw score is `offset` plus the sum of the reached leaves. Learning rates, DART weights and
    a forest's averaging are in the leaves. Each library's casting, comparison and category
    coding is folded into the splits, so that one rule routes a float64 value x:

    1. If `rule[node]` is -1: NaN goes left when `missing_left[node]`, and any other x goes left
       when `x <= threshold[node]`.
    2. Otherwise the split is a set, such as a set of categories. With `edges` the sorted
       `set_edges[set_starts[rule]:set_starts[rule + 1]]`, x goes left when an odd number of edges
       is below it (`edge < x`). NaN follows `missing_left` here too.
    """

    n_features: int
    roots: Ints
    """(trees,) Each tree's nodes are consecutive, reachable, and parents come before children."""
    left: Ints
    """(nodes,) -1 at a leaf."""
    right: Ints
    feature: Ints
    threshold: Floats
    missing_left: Bools
    rule: Ints
    set_starts: Ints
    set_edges: Floats
    values: Floats
    """(nodes, width) A leaf adds these to the outputs from its tree's `first_output` on."""
    first_output: Ints
    """(trees,)"""
    cover: Floats
    """(nodes,) The training weight that reached each node."""
    offset: Floats
    """(outputs,)"""

    def __post_init__(self) -> None:
        # Kernels are compiled for one type and one layout.
        for dtype, names in _FIELDS_OF_TYPE.items():
            for name in names:
                object.__setattr__(
                    self, name, np.require(getattr(self, name), dtype, ["C", "W", "A"])
                )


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
    by_node = "feature", "threshold", "missing_left", "rule", "values", "cover"
    taken: dict[str, Any] = {name: getattr(ensemble, name)[nodes] for name in by_node}
    return replace(ensemble, **taken, **structure)


def join_ensembles(ensembles: list[Ensemble], first_outputs: Ints, offset: Floats) -> Ensemble:
    """The trees of ensembles over the same features, whose outputs start at `first_outputs`."""
    fields: dict[str, list[Any]] = defaultdict(list, set_starts=[np.zeros(1, np.int64)])
    n_nodes = n_sets = n_edges = 0
    for ensemble, first_output in zip(ensembles, first_outputs, strict=True):
        for name in ("feature", "threshold", "missing_left", "values", "cover", "set_edges"):
            fields[name].append(getattr(ensemble, name))
        shifts = {"roots": n_nodes, "left": n_nodes, "right": n_nodes, "rule": n_sets}
        for name, shift in (shifts | {"first_output": first_output}).items():
            positions = getattr(ensemble, name)
            fields[name].append(np.where(positions < 0, -1, positions + shift))
        fields["set_starts"].append(ensemble.set_starts[1:] + n_edges)
        n_nodes, n_sets = n_nodes + len(ensemble.left), n_sets + len(ensemble.set_starts) - 1
        n_edges += len(ensemble.set_edges)
    joined = {name: np.concatenate(arrays) for name, arrays in fields.items()}
    return Ensemble(ensembles[0].n_features, **joined, offset=offset)
