"""A fast form of a model whose margin is a sum of one term a column, for sampling."""

from __future__ import annotations

import threading
from typing import NamedTuple

import numpy as np
from numba import njit

from kinshap.arrays import Floats, Ints
from kinshap.calling import probing
from kinshap.models import Model, make_predictor
from kinshap.models.structure import is_affine, is_affine_or_encoded, link_name
from kinshap.models.wrappers import split_steps
from kinshap.routes.additive import ROUNDING, with_one_change
from kinshap.routes.base import Setting
from kinshap.tables import Column
from kinshap.trees.links import Link
from kinshap.trees.pipeline_tracing import Unfoldable, trace_columns
from kinshap.trees.verification import answer, snap, takes_gaps
from kinshap.workers import slices

_MOST_PROBE_CELLS = 2**23
_MOST_OUTPUTS = 16
"""With more, the model's own matrix product is as fast."""
_FAR = 1024
"""A slope is read this many ranges away, where the model's rounding matters least."""
_NEAR_SLOT, _FAR_SLOT, _GAP_SLOT, _LISTED_SLOT = range(4)
_LABEL, _WHOLE, _SINGLE, _DOUBLE = range(4)
_SKIPPED, _TAKEN, _ENCODED_GAPS, _UNLISTED_NUMBERS, _PLAIN_GAPS, _UNSEEN = range(6)
"""Batches of probes. One refused value spoils its batch, so those of a likely fate go together."""
_OWN_PREDICT = threading.Lock()


class _Terms(NamedTuple):
    """Each column has a run of slots: two points of its line, a gap, and the values it lists."""

    types: Ints
    bounds: Floats
    firsts: Ints
    values: Floats
    changes: Floats
    """(outputs, slots) What each value adds to `start`: NaN where the model gave no answer."""
    start: Floats


class AdditiveEvaluator:
    """The model's parts say what kind each term is, and its own margin gives the numbers."""

    thread_safe = True
    batch_rows = 16384

    def __init__(self, setting: Setting, terms: _Terms, link: Link) -> None:
        self.model, self.scale, self.terms, self.link = setting.model, setting.scale, terms, link

    @classmethod
    def load(cls, setting: Setting) -> AdditiveEvaluator | None:
        """None unless the model has this form, and the form gives its background's predictions."""
        model, matrix = setting.model, setting.background.matrix
        link = link_name(model.predictor)
        if link is None or setting.outputs.shape[1] > _MOST_OUTPUTS:
            return None
        margin = model.for_predictor(make_predictor(model.predictor.model, "raw"))
        try:
            evaluator = cls(setting, _read_terms(margin, model.select_inputs(matrix)), Link(link))
        except (Unfoldable, ValueError):
            return None
        parts = slices(len(matrix), cls.batch_rows)
        agrees = all(evaluator.agrees(matrix[part], setting.outputs[part]) for part in parts)
        return evaluator if agrees else None

    def predict(self, matrix: Floats) -> Floats:
        outputs = self._outputs(matrix)
        if not np.isfinite(outputs).all():
            # The model itself answers, or refuses, a value that has no term.
            unknown = ~np.isfinite(outputs).all(axis=1)
            with _OWN_PREDICT:
                outputs[unknown] = self.model.predict(np.asfortranarray(matrix[unknown]))
        return outputs

    def agrees(self, matrix: Floats, predictions: Floats) -> bool:
        ours, allowed = self._outputs(matrix), ROUNDING * (np.abs(predictions) + self.scale)
        return ours.shape == allowed.shape and bool((np.abs(ours - predictions) <= allowed).all())

    def _outputs(self, matrix: Floats) -> Floats:
        columns = np.require(self.model.select_inputs(matrix).T, float, ["C", "W"])
        margins = np.repeat(self.terms.start[:, None], len(matrix), axis=1)
        _add_terms(columns, *self.terms[:-1], margins)
        return self.link(margins)


def _read_terms(margin: Model, background: Floats) -> _Terms:
    columns = margin.input_schema.columns
    points = _encoded_numbers(margin)
    listed = sum(map(len, points)) + sum(len(c.labels) for c in columns if c.labels is not None)
    if (listed + _LISTED_SLOT * len(columns)) * len(columns) > _MOST_PROBE_CELLS:
        raise Unfoldable
    runs = list(map(_slots, columns, points, background.T))
    counts = [len(values) for values, _ in runs]
    values, batches = map(np.concatenate, zip(*runs, strict=True))
    probes = with_one_change(background[0], np.repeat(np.arange(len(columns)), counts), values)
    with probing():
        rows = np.vstack([background[0], probes[batches == _TAKEN]])
        if (plain := answer(margin.predict_inputs, rows)) is None:
            raise Unfoldable
        changes = np.full((plain.shape[1], len(values)), np.nan)
        changes[:, batches == _TAKEN] = (plain[1:] - plain[0]).T
        for batch in np.unique(batches[batches > _TAKEN]):
            if (found := answer(margin.predict_inputs, probes[batches == batch])) is not None:
                changes[:, batches == batch] = (found - plain[0]).T
    types = np.array([_type(column) for column in columns])
    bounds = np.array([column.bounds for column in columns], dtype=float)
    return _Terms(types, bounds, np.cumsum([0, *counts]), values, changes, plain[0])


def _encoded_numbers(margin: Model) -> list[list[float]]:
    """For each column, the numbers that an encoder tells apart. All others lie on one line."""
    points: list[list[float]] = [[] for _ in margin.inputs]
    if not is_affine(margin.predictor):
        if not is_affine_or_encoded(margin.predictor):
            raise Unfoldable
        for trace in set(
            trace_columns(split_steps(margin.predictor.model)[0], margin.input_schema)
        ):
            points[trace.source] += trace.points
    return points


def _slots(column: Column, points: list[float], seen: Floats) -> tuple[Floats, Ints]:
    """A column's values, and the batch in which each is put to the model."""
    numbers = seen[~np.isnan(seen)]
    listed: Floats
    line: Floats
    if column.labels is not None:
        line, listed = np.zeros(2), np.arange(len(column.labels), dtype=float)
        line_batch, gap_batch = _SKIPPED, _ENCODED_GAPS
    else:
        listed = np.unique(snap(np.array(points), column))
        centre = numbers[0] if len(numbers) else 0.0
        span = np.abs(numbers - centre).max(initial=0) or max(abs(centre), 1)
        line = snap(centre + span * np.array([0, 2, -2, _FAR, -_FAR]), column)
        line = line[~np.isin(line, listed)]
        if len(set(line)) < 2:
            raise Unfoldable
        line = line[[0, np.abs(line - line[0]).argmax()]]
        line_batch = _UNLISTED_NUMBERS if points else _TAKEN
        gap_batch = _ENCODED_GAPS if points else _PLAIN_GAPS
    gap_batch = (
        _TAKEN if len(numbers) < len(seen) else gap_batch if takes_gaps(column) else _SKIPPED
    )
    batches = np.where(np.isin(listed, numbers), _TAKEN, _UNSEEN)
    return np.hstack([line, np.nan, listed]), np.hstack(
        [line_batch, line_batch, gap_batch, batches]
    )


def _type(column: Column) -> int:
    if column.kind != "real":
        return _LABEL if column.kind == "category" else _WHOLE
    if column.number_dtype not in (np.float32, np.float64):
        raise Unfoldable
    return _SINGLE if column.number_dtype == np.float32 else _DOUBLE


@njit(cache=True, nogil=True)
def _add_terms(
    columns: Floats,
    types: Ints,
    bounds: Floats,
    firsts: Ints,
    values: Floats,
    changes: Floats,
    margins: Floats,
) -> None:
    """Adds the columns' terms in order. A value that its column's type can't hold gives NaN."""
    n_rows = columns.shape[1]
    slots, distances = np.empty(n_rows, np.uint32), np.empty(n_rows)
    for c in range(len(columns)):
        column, own, kind = columns[c], values[firsts[c] : firsts[c + 1]], types[c]
        lowest, highest, near, n_slots = bounds[c, 0], bounds[c, 1], own[_NEAR_SLOT], len(own)
        if kind == _LABEL:
            for i in range(n_rows):
                code = column[i]
                slot = _LISTED_SLOT + code if 0 <= code < n_slots - _LISTED_SLOT else _NEAR_SLOT
                slots[i] = np.int32(_GAP_SLOT if np.isnan(code) else slot)
            for k in range(len(margins)):
                sums, terms = margins[k], changes[k, firsts[c] :]
                for i in range(n_rows):
                    sums[i] += terms[slots[i]]
            continue
        n_off_line = 0
        for i in range(n_rows):
            x = np.float64(np.float32(column[i])) if kind == _SINGLE else column[i]
            fits = (x >= lowest) & (x <= highest) & ((kind != _WHOLE) | (x == np.floor(x)))
            distances[i] = x - near if fits else np.nan
            n_off_line += not fits
        on_line = n_off_line == 0 and n_slots == _LISTED_SLOT
        for i in range(0 if on_line else n_rows):
            x = np.float64(np.float32(column[i])) if kind == _SINGLE else column[i]
            slot, last = _LISTED_SLOT, n_slots - 1
            while slot < last:
                middle = (slot + last) // 2
                slot, last = (middle + 1, last) if own[middle] < x else (slot, middle)
            listed = slot < n_slots and own[slot] == x
            slots[i] = slot if listed else _GAP_SLOT if np.isnan(x) else _NEAR_SLOT
        for k in range(len(margins)):
            sums, terms = margins[k], changes[k, firsts[c] :]
            level = terms[_NEAR_SLOT]
            slope = (terms[_FAR_SLOT] - level) / (own[_FAR_SLOT] - near)
            if on_line:
                for i in range(n_rows):
                    sums[i] += level + slope * distances[i]
            else:
                for i in range(n_rows):
                    sums[i] += terms[slots[i]] if slots[i] else level + slope * distances[i]
