"""What every loader does with a library's node arrays."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from kinshap.arrays import Bools, Floats, Ints
from kinshap.trees.ensemble import Ensemble
from kinshap.trees.levels import Levels, take_nodes
from kinshap.trees.links import Link

SINGLE = float(np.finfo(np.float32).eps)
DOUBLE = 16 * float(np.finfo(np.float64).eps)


class Unrepresentable(Exception):
    """A tree model that the tree engine can't reproduce exactly. The message is for users."""


@dataclass(frozen=True, eq=False)
class Loaded:
    ensemble: Ensemble
    link: Link
    precision: float = DOUBLE
    """The relative rounding error of the library's own arithmetic."""
    absent_is_gap: bool = False
    """The library tells a sparse table's absent entries from its stored zeros."""


def assemble(
    n_features: int,
    sizes: Any,
    *,
    left: Ints,
    right: Ints,
    feature: Ints,
    threshold: Floats,
    gap_left: Any,
    values: Floats,
    cover: Any,
    first_output: Any,
    offset: Any,
) -> Ensemble:
    """Trees of `sizes` nodes, laid end to end. Children count from their own tree's root."""
    roots = np.cumsum(sizes, dtype=np.int64) - sizes
    shift, is_leaf = np.repeat(roots, sizes), left < 0
    return Ensemble(
        n_features=n_features,
        roots=roots,
        left=np.where(is_leaf, -1, left + shift),
        right=np.where(is_leaf, -1, right + shift),
        feature=np.where(is_leaf, 0, feature).astype(np.int64),
        threshold=np.where(is_leaf, 0, threshold).astype(float),
        gap_left=np.asarray(gap_left, dtype=bool),
        rule=np.full(len(left), -1),
        set_starts=np.zeros(1, np.int64),
        set_edges=np.zeros(0),
        values=np.where(is_leaf[:, None], values.reshape(len(left), -1), 0).astype(float),
        first_output=np.broadcast_to(first_output, len(roots)).astype(np.int64),
        cover=np.asarray(cover, dtype=float),
        offset=np.array(offset, dtype=float).ravel(),
    )


def keep_reachable(ensemble: Ensemble, kept_trees: Bools) -> Ensemble:
    """The kept trees without their pruned nodes, and with parents before children."""
    levels = Levels(ensemble, ensemble.roots[kept_trees]).nodes
    nodes = np.concatenate(levels)
    nodes = nodes[np.argsort(np.searchsorted(ensemble.roots, nodes, "right"), kind="stable")]
    position = np.full(len(ensemble.left) + 1, -1)
    position[nodes] = np.arange(len(nodes))
    return take_nodes(
        ensemble,
        nodes,
        roots=position[levels[0]],
        left=position[ensemble.left[nodes]],
        right=position[ensemble.right[nodes]],
        first_output=ensemble.first_output[kept_trees],
    )


def check_columns(needed: int, given: int) -> None:
    if needed != given:
        raise Unrepresentable(f"The model reads {needed} columns, and the table has {given}.")


def check_form(ensemble: Ensemble) -> None:
    """Kernels don't check bounds, so a misread format must stop here."""
    n_nodes = len(ensemble.left)
    parents = np.flatnonzero(ensemble.left >= 0)
    sizes = np.diff(ensemble.roots, append=n_nodes)
    ends = np.repeat(ensemble.roots + sizes, sizes)[parents]
    children = np.stack([ensemble.left[parents], ensemble.right[parents]])
    last_output = ensemble.first_output + ensemble.values.shape[1]
    sound = (
        len(ensemble.roots) > 0
        and len(ensemble.cover) == len(ensemble.gap_left) == n_nodes
        and np.all((children > parents) & (children < ends))
        and np.all(np.bincount(np.append(children, ensemble.roots), minlength=n_nodes) == 1)
        and np.all((ensemble.feature >= 0) & (ensemble.feature < ensemble.n_features))
        and np.all((ensemble.first_output >= 0) & (last_output <= len(ensemble.offset)))
        and np.isfinite(ensemble.values).all()
        and np.isfinite(ensemble.offset).all()
        and not np.isnan(ensemble.threshold).any()
    )
    if not sound:
        raise Unrepresentable("The model's trees are stored in a form that kinshap doesn't know.")


def positions_of(labels: Any, known: Any) -> Floats:
    """Each label's first position among the known ones, or NaN."""
    position = {label: k for k, label in reversed(list(enumerate(known)))}
    return np.array([position.get(label, np.nan) for label in labels], dtype=float)


def unpack_sets(words: Ints, counts: Ints) -> tuple[Ints, Ints]:
    """The set and the code of each member of bit sets that take `counts` 32-bit words each."""
    bits = np.flatnonzero(np.unpackbits(words.astype("<u4").view(np.uint8), bitorder="little"))
    owner = np.repeat(np.arange(len(counts)), counts)[bits // 32]
    return owner, bits - 32 * (np.cumsum(counts) - counts)[owner]
