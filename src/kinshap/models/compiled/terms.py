"""Reading a sum of one term a column off a model, by changing one column at a time.

The model's parts say what kind each term is, and its own margin gives the numbers.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd

from kinshap._runtime.arrays import Floats, Ints
from kinshap._runtime.calling import probing
from kinshap._runtime.workers import slices
from kinshap.dependence import Background
from kinshap.models.compiled.base import ROUNDING, CompiledModel
from kinshap.models.model import Model
from kinshap.models.pipelines.tracing import Trace
from kinshap.models.probes import answer, snap, with_one_change
from kinshap.tables import Column
from kinshap.trees.loaders import Unrepresentable

NEAR_SLOT, FAR_SLOT, MISSING_SLOT, LISTED_SLOT = range(4)
LABEL, WHOLE, SINGLE, DOUBLE = range(4)
_MOST_PROBE_CELLS = 2**23
_FAR = 1024
"""A slope is read this many ranges away, where the model's rounding matters least."""
_SKIPPED, _TAKEN, _ENCODED_MISSING, _UNLISTED_NUMBERS, _PLAIN_MISSING, _UNSEEN = range(6)
"""Batches of probes. One refused value spoils its batch, so those of a likely fate go together."""


class ColumnTerms(CompiledModel):
    """An output that is a plain sum over the columns, each of whose terms may be any function.

    It asks the model for each distinct value, so it serves exact values and not sampling.
    """

    name = "additive"
    thread_safe = False
    batch_rows = 1024
    seconds_per_row = 1e-5

    def __init__(self, model: Model, background: Floats, start: Floats, scale: Floats) -> None:
        super().__init__(model, background.shape[1], np.arange(len(model.inputs)))
        self.reference, self.start, self._scale = background[0], start, scale
        """The background's first row, and its outputs."""

    def terms(self, rows: Floats) -> Floats:
        """(rows, columns, outputs) What each value adds to the reference row's output."""
        found = [pd.factorize(values, use_na_sentinel=False) for values in rows.T]
        counts = [len(distinct) for _, distinct in found]
        columns = np.repeat(np.arange(len(found)), counts)
        changes = self._changes(columns, np.concatenate([distinct for _, distinct in found]))
        firsts = np.cumsum(counts) - counts
        return changes[np.column_stack([codes for codes, _ in found]) + firsts]

    def mean_terms(self, background: Background) -> Floats:
        """(columns, outputs) The terms' weighted means over this background, or a part of it."""
        return background.mean(self.terms(np.asarray(background.matrix)))

    def predict(self, matrix: Floats) -> Floats:
        return self.start + self.terms(matrix).sum(axis=1)

    def predict_with_tolerance(self, matrix: Floats) -> tuple[Floats, Floats]:
        terms = self.terms(matrix)
        sizes = np.abs(terms).sum(axis=1) + np.abs(self.start) + self._scale
        return self.start + terms.sum(axis=1), ROUNDING * sizes

    def _changes(self, columns: Ints, values: Floats) -> Floats:
        """The change in output when each of these columns in turn takes its value."""
        changes = []
        for part in slices(len(values), 2**22 // len(self.reference)):
            probes = with_one_change(self.reference, columns[part], values[part])
            outputs = self.model.predict_table(probes, "the background with one change")
            unchanged = values[part] == self.reference[columns[part]]
            changes.append(np.where(unchanged[:, None], 0.0, outputs - self.start))
        return np.concatenate(changes)


class LinearTerms(ColumnTerms):
    """The terms are slopes times values, so one probe a column finds them all."""

    name = "linear"

    def __init__(self, model: Model, background: Floats, start: Floats, scale: Floats) -> None:
        super().__init__(model, background, start, scale)
        lowest, highest = background.min(axis=0), background.max(axis=0)
        far = np.where(highest - self.reference >= self.reference - lowest, highest, lowest)
        far = np.where(lowest == highest, self.reference == 0, far)
        self.slopes = self._changes(np.arange(len(far)), far) / (far - self.reference)[:, None]
        """(columns, outputs)"""

    def terms(self, rows: Floats) -> Floats:
        # Infinity in an unread column gives NaN, which sends its row down the general path.
        with np.errstate(invalid="ignore"):
            return (rows - self.reference)[:, :, None] * self.slopes

    def mean_terms(self, background: Background) -> Floats:
        first = background.matrix[0]
        mean = np.where(background.constant, first, background.mean(background.matrix))
        return self.terms(mean[None])[0]


class Slots(NamedTuple):
    """Each column has a run of slots: two points of its line, NaN, and the values it lists."""

    types: Ints
    bounds: Floats
    firsts: Ints
    values: Floats


def read_terms(
    margin: Model, effects: frozenset[Trace], background: Floats
) -> tuple[Slots, Floats, Floats]:
    """The slots, the first row's margins, and what each slot adds to them: NaN if it is refused.

    Raises `Unrepresentable` unless each term is a line with some listed exceptions.
    """
    columns = margin.input_schema.columns
    points: list[list[float]] = [[] for _ in columns]
    for effect in effects:
        if effect.kind not in ("same", "linear", "table"):
            name = columns[effect.source].name
            raise Unrepresentable(f"The model's term for {name!r} is neither a line nor a table.")
        points[effect.source] += effect.points
    listed = sum(map(len, points)) + sum(len(c.labels) for c in columns if c.labels is not None)
    if (listed + LISTED_SLOT * len(columns)) * len(columns) > _MOST_PROBE_CELLS:
        raise Unrepresentable("The model has too many columns and labels to read its terms.")
    runs = list(map(_slots, columns, points, background.T))
    counts = [len(values) for values, _ in runs]
    values, batches = map(np.concatenate, zip(*runs, strict=True))
    probes = with_one_change(background[0], np.repeat(np.arange(len(columns)), counts), values)
    with probing():
        # A Pipeline's call is slow however few the rows, and one with encoders often takes all.
        hopeful = [batches > _SKIPPED] * bool(listed and (batches > _TAKEN).any())
        for asked in [*hopeful, batches == _TAKEN]:
            plain = answer(margin.predict_inputs, np.vstack([background[0], probes[asked]]))
            if plain is not None:
                break
        else:
            raise Unrepresentable("The model refuses the rows from which kinshap reads its terms.")
        changes = np.full((len(values), plain.shape[1]), np.nan)
        changes[asked] = plain[1:] - plain[0]
        for batch in np.unique(batches[~asked & (batches > _TAKEN)]):
            if (found := answer(margin.predict_inputs, probes[batches == batch])) is not None:
                changes[batches == batch] = found - plain[0]
    types = np.array([_type(column) for column in columns])
    bounds = np.array([column.bounds for column in columns], dtype=float)
    return Slots(types, bounds, np.cumsum([0, *counts]), values), plain[0], changes


def _slots(column: Column, points: list[float], seen: Floats) -> tuple[Floats, Ints]:
    """A column's values, and the batch in which each is put to the model."""
    numbers = seen[~np.isnan(seen)]
    listed: Floats
    if column.labels is not None:
        line, listed = [0.0, 0.0], np.arange(len(column.labels), dtype=float)
        line_batch, missing_batch = _SKIPPED, _ENCODED_MISSING
    else:
        listed = np.unique(snap(np.array(points), column)) if points else np.empty(0)
        line = _two_points(column, numbers, set(listed))
        line_batch = _UNLISTED_NUMBERS if points else _TAKEN
        missing_batch = _ENCODED_MISSING if points else _PLAIN_MISSING
    missing_batch = (
        _TAKEN if len(numbers) < len(seen) else missing_batch if column.takes_missing else _SKIPPED
    )
    present = set(np.unique(numbers)) if len(listed) else set()
    batches = [_TAKEN if value in present else _UNSEEN for value in listed]
    return np.array([*line, np.nan, *listed]), np.array(
        [line_batch] * 2 + [missing_batch, *batches]
    )


def _two_points(column: Column, numbers: Floats, listed: set[float]) -> list[float]:
    """A number near the column's own, and one far from it, that no encoder lists."""
    centre = numbers[0] if len(numbers) else 0.0
    span = np.abs(numbers - centre).max(initial=0) or max(abs(centre), 1)
    tried = snap(centre + span * np.array([0, 2, -2, _FAR, -_FAR]), column).tolist()
    free = [point for point in tried if point not in listed]
    if len(set(free)) < 2:
        raise Unrepresentable(f"An encoder lists nearly every number that {column.name!r} holds.")
    return [free[0], max(free, key=lambda point: abs(point - free[0]))]


def _type(column: Column) -> int:
    if column.kind != "real":
        return LABEL if column.kind == "category" else WHOLE
    if column.number_dtype not in (np.float32, np.float64):
        raise Unrepresentable(f"The column {column.name!r} is of type {column.number_dtype}.")
    return SINGLE if column.number_dtype == np.float32 else DOUBLE
