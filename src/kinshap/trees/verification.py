"""Checking loaded trees against the model's own predictions, on rows that try every rule."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from kinshap.arrays import Floats, Ints
from kinshap.tables import Column, Schema
from kinshap.trees.bins import Bins
from kinshap.trees.loaders import Unrepresentable

_ROWS = 128
_MOST_LABELS = 2048
_MOST_HALVINGS = 4
_LARGEST_PROBE = 1e30
"""Edges beyond this only set gaps apart, and some libraries refuse values so large."""


def verify(
    agrees: Callable[[Floats, Floats], bool],
    predict: Callable[[Floats], Floats],
    schema: Schema,
    background: Floats,
    bins: Bins | None,
) -> None:
    """Raise Unrepresentable unless `agrees` with `predict` on the probes that the model answers.

    The background only seeds the probes. Whoever has its predictions checks it, and all of it.
    """
    rng = np.random.default_rng(0)
    plain = background[rng.choice(len(background), min(len(background), _ROWS), replace=False)]
    counts = [len(column.labels) for column in schema.columns if column.labels is not None]
    base = np.resize(plain, (max(_ROWS, min(max(counts, default=0), _MOST_LABELS)), plain.shape[1]))
    edgy, gappy = np.array(base), np.array(base)
    for k, column in enumerate(schema.columns):
        values = _telling_values(column, np.zeros(0) if bins is None else bins.edges_of(k), rng)
        if len(values):
            edgy[:, k] = np.resize(values, len(base))
        if takes_gaps(column):
            gappy[rng.random(len(base)) < 0.25, k] = np.nan
    every_row = np.concatenate([edgy, gappy])
    if (expected := answer(predict, every_row)) is not None:
        cases = [(every_row, expected)]
    else:
        cases = []
        for changed in (edgy, gappy):
            cases += _accepted(predict, base, changed, np.arange(base.shape[1]), _MOST_HALVINGS)
    if not cases:
        # A model that answers no probe may answer nothing, and then its error is the reason.
        cases = [(plain, predict(np.asfortranarray(plain)))]
    if not all(agrees(rows, expected) for rows, expected in cases):
        raise Unrepresentable("The trees as kinshap reads them don't give the model's predictions.")


def answer(function: Callable[[Floats], Any], rows: Floats) -> Any:
    """What the user's model gives for these rows, or None if it refuses them."""
    try:
        return function(np.asfortranarray(rows))
    except Exception:
        return None


def takes_gaps(column: Column) -> bool:
    return getattr(column.dtype, "kind", "O") not in "biu" or not isinstance(column.dtype, np.dtype)


def snap(values: Floats, column: Column) -> Floats:
    """Nearby numbers that the column holds."""
    values = np.clip(values, *column.bounds)
    if column.kind == "integer":
        return np.floor(values) + 0.0
    return values.astype(column.number_dtype).astype(float) + 0.0


def neighbour(values: Floats, column: Column, direction: int) -> Floats:
    """The column's next number upwards (1) or downwards (-1)."""
    if column.kind == "integer":
        return snap(values + direction, column)
    dtype = column.number_dtype
    with np.errstate(over="ignore"):
        moved = np.nextafter(values.astype(dtype), dtype.type(direction * np.inf))
    return snap(moved.astype(float), column)


def _telling_values(column: Column, edges: Floats, rng: np.random.Generator) -> Floats:
    """Every label, or numbers at and beside the edges, in random order."""
    if column.labels is not None:
        return rng.permutation(len(column.labels)).astype(float)
    edges = edges[np.abs(edges) < min(_LARGEST_PROBE, column.bounds[1])]
    if not len(edges):
        return edges
    edges = rng.permutation(edges)[: _ROWS // 4]
    near = snap(edges, column)
    values = [near, neighbour(near, column, 1), neighbour(near, column, -1), np.zeros(1)]
    if column.kind == "real":
        # Samplers don't round to the column's type.
        values += [edges, np.nextafter(edges, np.inf)]
    return rng.permutation(np.concatenate(values)) + 0.0


def _accepted(
    predict: Callable[[Floats], Floats], base: Floats, changed: Floats, columns: Ints, halvings: int
) -> Iterator[tuple[Floats, Floats]]:
    """Rows with as many of the changed columns as the model takes, and its predictions."""
    rows = np.array(base)
    rows[:, columns] = changed[:, columns]
    if (expected := answer(predict, rows)) is not None:
        yield rows, expected
    elif halvings and len(columns) > 1:
        for half in np.array_split(columns, 2):
            yield from _accepted(predict, base, changed, half, halvings - 1)
