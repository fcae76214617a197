"""The one form that every library's trees are loaded into."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kinshap._runtime.arrays import Bools, Floats, Ints

_FIELDS_OF_TYPE = {
    np.int64: ("roots", "left", "right", "feature", "rule", "set_starts", "first_output"),
    np.float64: ("threshold", "set_edges", "values", "cover", "offset"),
    np.bool_: ("gap_left",),
}


@dataclass(frozen=True, eq=False)
class Ensemble:
    """Binary trees over the encoded matrix of a `Schema`, as flat arrays over all nodes.

    The raw score is `offset` plus the sum of the reached leaves. Learning rates, DART weights and
    a forest's averaging are in the leaves. Each library's casting, comparison and category
    coding is folded into the splits, so that one rule routes a float64 value x:

    1. If `rule[node]` is -1: NaN goes left when `gap_left[node]`, and any other x goes left when
       `x <= threshold[node]`.
    2. Otherwise the split is a set, such as a set of categories. With `edges` the sorted
       `set_edges[set_starts[rule]:set_starts[rule + 1]]`, x goes left when an odd number of edges
       is below it (`edge < x`). NaN follows `gap_left` here too.
    """

    n_features: int
    roots: Ints
    """(trees,) Each tree's nodes are consecutive, reachable, and parents come before children."""
    left: Ints
    """(nodes,) -1 at a leaf."""
    right: Ints
    feature: Ints
    threshold: Floats
    gap_left: Bools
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
