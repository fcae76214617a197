"""Folding what happens to a value before a split into the split itself.

Each function takes trees that read y and returns trees that read x, for one kind of map from x to
y. So a loader calls them in the reverse of the order in which its library treats the input.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from kinshap._runtime.arrays import Bools, Floats, Ints
from kinshap.tables import Schema
from kinshap.tables.quantities import Quantity
from kinshap.trees.ensemble import Ensemble


class Routes(NamedTuple):
    """Splits in one form: the lowest values go one way, and every edge changes the side."""

    nodes: Ints
    starts_left: Bools
    missing_left: Bools
    owner: Ints
    """Each edge's position in `nodes`. Edges are sorted by this, then by value."""
    edges: Floats

    def goes_left(self, values: Floats) -> Bools:
        """(nodes, values)"""
        order = np.argsort(values)
        flips = np.zeros((len(self.nodes), len(values) + 1), np.uint8)
        first_above = np.searchsorted(values[order], self.edges, side="right")
        np.add.at(flips, (self.owner, first_above), np.uint8(1))
        flipped = flips.cumsum(axis=1, dtype=np.uint8)[:, np.argsort(order)] % 2 == 1
        left = flipped ^ self.starts_left[:, None]
        return np.where(np.isnan(values), self.missing_left[:, None], left)

    def through_steps(self, edges: Floats, numbers: Floats, missing: float = np.nan) -> Routes:
        """For y = numbers[the count of edges below x], and y = missing where x is NaN."""
        left = self.goes_left(np.append(numbers, missing))
        return Routes.from_table(self.nodes, edges, left[:, :-1], left[:, -1])

    def through_labels(self, numbers: Floats, missing: float = np.nan) -> Routes:
        """For y = numbers[x]."""
        numbers = numbers if len(numbers) else np.array([missing])
        return self.through_steps(label_edges(len(numbers)), numbers, missing)

    def through_points(
        self, points: Floats, numbers: Floats, other: float = np.nan, missing: float = np.nan
    ) -> Routes:
        """For y = numbers[k] where x is the k-th of the sorted points, and y = other elsewhere."""
        edges = np.column_stack([below(points), points]).ravel()
        steps = np.full(len(edges) + 1, other)
        steps[1::2] = numbers
        return self.through_steps(edges, steps, missing)

    @staticmethod
    def from_table(nodes: Ints, edges: Floats, left: Bools, missing_left: Bools) -> Routes:
        """From the (nodes, edges + 1) sides of the stretches between edges."""
        owner, position = np.nonzero(left[:, 1:] != left[:, :-1])
        return Routes(nodes, left[:, 0], missing_left, owner, edges[position])


def below(values: Any) -> Floats:
    return np.nextafter(np.asarray(values, dtype=float), -np.inf)


def label_edges(n_labels: int) -> Floats:
    return np.arange(n_labels - 1) + 0.5


def routes_of(ensemble: Ensemble, nodes: Ints) -> Routes:
    rule = ensemble.rule[nodes]
    first = ensemble.set_starts[rule]
    counts = np.where(rule < 0, 1, ensemble.set_starts[rule + 1] - first)
    owner = np.repeat(np.arange(len(nodes)), counts)
    positions = (first - np.cumsum(counts) + counts)[owner] + np.arange(len(owner))
    edges, in_set = ensemble.threshold[nodes[owner]], rule[owner] >= 0
    edges[in_set] = ensemble.set_edges[positions[in_set]]
    return Routes(nodes, rule < 0, ensemble.missing_left[nodes], owner, edges)


def routes_by_feature(ensemble: Ensemble, features: Iterable[int]) -> dict[int, Routes]:
    """The splits on each of these features that has any."""
    if not (features := list(features)):
        return {}
    wanted = np.zeros(ensemble.n_features, dtype=bool)
    wanted[features] = True
    nodes = np.flatnonzero((ensemble.left >= 0) & wanted[ensemble.feature])
    nodes = nodes[np.argsort(ensemble.feature[nodes], kind="stable")]
    used, starts = np.unique(ensemble.feature[nodes], return_index=True)
    groups = zip(used.tolist(), np.split(nodes, starts)[1:], strict=True)
    return {feature: routes_of(ensemble, group) for feature, group in groups}


def reroute(ensemble: Ensemble, changes: Iterable[Routes]) -> Ensemble:
    """Replace splits. Children swap sides where that makes a split fit the ensemble's rule."""
    if not (changes := list(changes)):
        return ensemble
    nodes, starts_left, missing_left, _, edges = map(np.concatenate, zip(*changes, strict=True))
    counts = np.concatenate([np.bincount(c.owner, minlength=len(c.nodes)) for c in changes])
    is_set, ends = counts > 1, np.cumsum(counts)
    swap = starts_left == is_set
    fields = "left", "right", "threshold", "missing_left", "rule"
    new = {name: getattr(ensemble, name).copy() for name in fields}
    swapped = nodes[swap]
    new["left"][swapped], new["right"][swapped] = ensemble.right[swapped], ensemble.left[swapped]
    new["missing_left"][nodes] = missing_left ^ swap
    new["threshold"][nodes] = np.append(edges, np.inf)[np.where(counts == 1, ends - 1, -1)]
    new["rule"][nodes] = np.where(is_set, len(ensemble.set_starts) - 2 + np.cumsum(is_set), -1)
    set_ends = len(ensemble.set_edges) + np.cumsum(counts[is_set])
    new["set_starts"] = np.concatenate([ensemble.set_starts, set_ends])
    new["set_edges"] = np.concatenate([ensemble.set_edges, edges[np.repeat(is_set, counts)]])
    return replace(ensemble, **new)


def code_sets(
    nodes: Ints, owner: Ints, codes: Ints, missing_left: Bools, *, members_left: bool, floor: float
) -> Routes:
    """Splits on sets of truncated values. Code 0 takes the values above `floor`."""
    stride = codes.max(initial=0) + 2
    keys = owner * stride + codes
    keys, counts = np.unique(np.concatenate([keys, keys + 1]), return_counts=True)
    owner, codes = np.divmod(keys[counts == 1], stride)
    edges = np.where(codes == 0, floor, below(codes))
    return Routes(nodes, np.full(len(nodes), not members_left), missing_left, owner, edges)


def through_rising(ensemble: Ensemble, highest: Callable[[Floats], Floats]) -> Ensemble:
    """For a map that keeps order on all features: highest(t) is the largest x with y <= t."""
    splits, threshold = np.flatnonzero(ensemble.left >= 0), ensemble.threshold.copy()
    # Small parts stay in the cache through all the passes of `highest`.
    for part in np.array_split(splits, len(splits) // 8192 + 1):
        threshold[part] = highest(threshold[part])
    return replace(ensemble, threshold=threshold, set_edges=highest(ensemble.set_edges))


def through_cast(ensemble: Ensemble, dtype: Any) -> Ensemble:
    """For rounding all features to a narrower float."""
    return through_rising(ensemble, lambda edges: _highest_before_cast(edges, np.dtype(dtype)))


def through_missing_range(ensemble: Ensemble, splits: Bools, low: float, high: float) -> Ensemble:
    """For y = NaN where low < x <= high, at the marked nodes."""
    nodes, starts_left, missing_left, owner, edges = routes_of(ensemble, np.flatnonzero(splits))
    outside = (edges < low) | (edges > high)
    owners, kept = [owner[outside]], [edges[outside]]
    for end, passed in ((low, edges < low), (high, edges <= high)):
        side = starts_left ^ (np.bincount(owner[passed], minlength=len(nodes)) % 2 == 1)
        owners.append(np.flatnonzero(side != missing_left))
        kept.append(np.full(len(owners[-1]), end))
    owner, edges = np.concatenate(owners), np.concatenate(kept)
    order = np.lexsort((edges, owner))
    return reroute(ensemble, [Routes(nodes, starts_left, missing_left, owner[order], edges[order])])


def through_decoding(ensemble: Ensemble, schema: Schema, recoded: Mapping[int, Floats]) -> Ensemble:
    """For `schema.decode`. Labels are read as numbers, unless `recoded` has a column's numbers."""
    columns = schema.columns
    labelled = {k: column.labels for k, column in enumerate(columns) if column.labels is not None}
    changes = [
        routes.through_labels(recoded[k] if k in recoded else np.asarray(labelled[k], dtype=float))
        for k, routes in routes_by_feature(ensemble, labelled).items()
    ]
    return through_column_types(reroute(ensemble, changes), schema)


def through_column_types(ensemble: Ensemble, schema: Schema) -> Ensemble:
    """For the rounding of narrow floats, dates and decimals in `schema.decode`."""
    changes = []
    for dtype in map(np.dtype, (np.float16, np.float32)):
        narrow = np.array([c.labels is None and c.number_dtype == dtype for c in schema.columns])
        if narrow.any():
            nodes = np.flatnonzero(narrow[ensemble.feature] & (ensemble.left >= 0))
            routes = routes_of(ensemble, nodes)
            changes.append(routes._replace(edges=_highest_before_cast(routes.edges, dtype)))
    quantities = {k: c.quantity for k, c in enumerate(schema.columns) if c.quantity is not None}
    for k, routes in routes_by_feature(ensemble, quantities).items():
        changes.append(routes._replace(edges=_highest_before_rounding(routes.edges, quantities[k])))
    return reroute(ensemble, changes)


def _highest_before_rounding(edges: Floats, quantity: Quantity) -> Floats:
    """Halfway from the last value of the type at or below each edge to the next one."""
    (lowest, highest), step, edges = quantity.bounds, quantity.step, edges.copy()
    coarse = (edges > lowest) & (edges < highest) & (step > 4 * np.abs(np.spacing(edges)))
    if coarse.any():
        near = quantity.snap(edges[coarse])
        edges[coarse] = near + np.where(near > edges[coarse], -step, step) / 2
    return edges


def _highest_before_cast(edges: Floats, dtype: np.dtype[Any]) -> Floats:
    beyond = 2.0 ** np.finfo(dtype).maxexp
    with np.errstate(over="ignore", invalid="ignore"):
        low = (edges + 0.0).astype(dtype)
        low = _step(low, -(low > edges).view(np.int8))
        high = _step(low, low < np.inf)
        middle = np.maximum(low, -beyond, dtype=float) + np.minimum(high, beyond, dtype=float)
        middle /= 2
        return _step(middle, -(middle.astype(dtype) > low).view(np.int8))


def _step(floats: Floats, steps: Any) -> Floats:
    """Several times as fast as np.nextafter. The steps are -1, 0 or 1, and none may pass zero."""
    bits = floats.view(f"i{floats.itemsize}")
    return (bits + steps * (bits >> 8 * floats.itemsize - 1 | 1)).view(floats.dtype)
