"""A user's tree model, loaded, checked against its own predictions, and fast to evaluate."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from kinshap._runtime.arrays import Floats, Ints
from kinshap._runtime.calling import probing
from kinshap.tables import Schema
from kinshap.trees.bins import Bins, distinct_edges
from kinshap.trees.ensemble import Ensemble
from kinshap.trees.links import IDENTITY
from kinshap.trees.loaders import Loaded, Unrepresentable, find_loader
from kinshap.trees.loaders.assembly import check_form
from kinshap.trees.pipeline import Transform, split_pipeline
from kinshap.trees.pipeline_folding import fold_transform
from kinshap.trees.pipeline_tracing import find_sources
from kinshap.trees.predict.evaluator import Evaluator, seconds_per_row, seconds_saved
from kinshap.trees.reading import read_scores
from kinshap.trees.verification import Case, probe

__all__ = ["TreeModel", "Unrepresentable", "load_trees"]

_MOST_UNFOLDED_SPARSE_COLUMNS = 500
"""Beyond this, making a transform's output dense costs more than the evaluator saves."""
_MOST_TRANSFORMED_CELLS = 2**27
"""Exact values hold the whole transformed background in memory."""
_SECONDS_ONCE, _SECONDS_A_CALL = 0.04, 0.01
"""How much longer a check may take, to spare the first call the evaluator's compilation."""


class TreeModel:
    """Trees and a link, behind a Pipeline's transform where that could not be folded in."""

    def __init__(
        self, loaded: Loaded, transform: Transform | None = None, sources: Ints | None = None
    ) -> None:
        """`sources` are the input columns of the transformed ones, if each has only one."""
        check_form(loaded.ensemble)
        self._loaded, self._transform = loaded, transform
        self.thread_safe = transform is None
        self.sources = np.arange(loaded.ensemble.n_features) if transform is None else sources
        self.ensemble: Ensemble | None = None if self.sources is None else loaded.ensemble
        """The trees, if each feature that they read comes from one column of the encoded matrix."""
        self.additive = self.ensemble is not None and loaded.link == IDENTITY
        """Whether the output is the ensemble's raw score."""
        self.seconds_per_row = seconds_per_row(loaded.ensemble)
        """One core's cost of a prediction, estimated from the model's shape."""
        if transform is not None:
            self.seconds_per_row += transform.seconds_per_row
        self.probes: list[Case] = []

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_scores"}

    @cached_property
    def _scores(self) -> Evaluator:
        ensemble = self._loaded.ensemble
        return Evaluator(ensemble, Bins.of(ensemble), self._loaded.precision)

    @cached_property
    def _rounding(self) -> tuple[Floats, float]:
        """The library's rounding error in each raw score, and the largest that a score can be."""
        ensemble = self._loaded.ensemble
        highest = np.maximum.reduceat(ensemble.values, ensemble.roots)
        largest = np.maximum(highest, -np.minimum.reduceat(ensemble.values, ensemble.roots))
        outputs = ensemble.first_output[:, None] + np.arange(largest.shape[1])
        reach = np.abs(ensemble.offset)
        np.add.at(reach, outputs, largest)
        # Each addition rounds a partial sum, and those errors add up like a random walk.
        spread = 2 + np.sqrt(np.bincount(outputs.ravel()).max())
        return self._loaded.precision * reach * spread, reach.max()

    def features(self, matrix: Floats) -> Floats:
        """What the trees read of these encoded rows."""
        return matrix if self._transform is None else self._transform.whole(matrix)

    def predict(self, matrix: Floats) -> Floats:
        """(rows, columns) encoded values to (rows, outputs), on the calling thread."""
        return self._outputs(self._scores, matrix)

    def read(self, matrix: Floats) -> Floats:
        """`predict` without the fast evaluator: slower for each row, but with nothing to set up."""
        return self._outputs(partial(read_scores, self._loaded.ensemble), matrix)

    def cheapest_for(self, n_rows: int, *, once: bool = False) -> Callable[[Floats], Floats]:
        """`predict` or `read`. Only exact values can do without the fast evaluator."""
        planned = not self.additive or "_scores" in vars(self)
        patience = _SECONDS_ONCE if once else _SECONDS_A_CALL
        worth_it = planned or seconds_saved(self._loaded.ensemble, n_rows) > patience
        return self.predict if worth_it else self.read

    def _outputs(self, scores_of: Callable[[Floats], Floats], matrix: Floats) -> Floats:
        if self._transform is None:
            return self._loaded.link(scores_of(matrix))
        scores = [scores_of(block) for block in self._transform.blocks(matrix)]
        return self._loaded.link(np.concatenate(scores, axis=1))

    def agrees(self, ours: Floats, expected: Floats) -> bool:
        """Whether the model's own predictions differ from ours by its rounding at most."""
        ensemble, link, precision = self._loaded.ensemble, self._loaded.link, self._loaded.precision
        if ours.shape != expected.shape:
            return False
        allowed, reach = self._rounding
        if link != IDENTITY:
            allowed = 2 * link.scale * allowed.max() * np.abs(ours) + 4 * precision * (
                1 + abs(ours)
            )
            if link.name in ("signed_square", "mean_and_variance"):
                allowed += precision * reach * len(ensemble.roots)
        return bool(np.all(np.abs(ours - expected) <= allowed))


def load_trees(
    model: Any, schema: Schema, raw: bool, predict: Callable[[Floats], Floats], background: Floats
) -> TreeModel | None:
    """The model as a TreeModel, or None if it is no tree model.

    `predict` is the model's own prediction on encoded rows: the margin if `raw`. Raises
    Unrepresentable for a tree model that can't be reproduced exactly.
    """
    steps, final = split_pipeline(model)
    if (loader := find_loader(final)) is None:
        return None
    try:
        with probing():
            transform = Transform.of(steps, schema, background) if steps else None
            loaded = loader(final, schema if transform is None else transform.output, raw)
            loaded = _for_positive_class(loaded, final)
            _refuse_stored_zeros(loaded, background if transform is None else transform.sample)
            trees = _join(loaded, transform, background)
            _verify(trees, predict, schema, background)
    except Unrepresentable:
        raise
    except Exception as error:
        raise Unrepresentable(
            f"kinshap could not read the trees of this {type(final).__name__} "
            f"({type(error).__name__}: {str(error).partition(chr(10))[0][:200]})."
        ) from error
    return trees


def _verify(
    trees: TreeModel, predict: Callable[[Floats], Floats], schema: Schema, background: Floats
) -> None:
    # Behind a transform, the edges are not values of the table's own columns.
    edges: list[Floats] = [np.zeros(0)] * len(schema.columns)
    if trees.thread_safe and trees.ensemble is not None:
        edges = distinct_edges(trees.ensemble)
    trees.probes = probe(predict, schema, background, edges)
    evaluate = trees.cheapest_for(len(background), once=True)
    if not all(trees.agrees(evaluate(rows), expected) for rows, expected in trees.probes):
        raise Unrepresentable("The trees as kinshap reads them don't give the model's predictions.")


def _for_positive_class(loaded: Loaded, model: Any) -> Loaded:
    """A classifier of two classes that was trained as a multiclass one has one output too."""
    if loaded.link.name != "softmax" or len(getattr(model, "classes_", ())) != 2:
        return loaded
    return replace(loaded, link=replace(loaded.link, positive_only=True))


def _refuse_stored_zeros(loaded: Loaded, rows: Floats) -> None:
    if loaded.absent_is_gap and np.signbit(rows[rows == 0]).any():
        raise Unrepresentable("The sparse table stores zeros, which this model tells from gaps.")


def _join(loaded: Loaded, transform: Transform | None, background: Floats) -> TreeModel:
    if transform is None:
        return TreeModel(loaded)
    if (folded := fold_transform(loaded.ensemble, transform, background)) is not None:
        return TreeModel(replace(loaded, ensemble=folded))
    output = transform.output
    if output.is_sparse and len(output.columns) > _MOST_UNFOLDED_SPARSE_COLUMNS:
        raise Unrepresentable("The Pipeline gives its trees a wide sparse table.")
    if any(column.labels is not None for column in output.columns):
        raise Unrepresentable("The Pipeline gives its trees categories that can't be traced.")
    fits = len(background) * len(output.columns) <= _MOST_TRANSFORMED_CELLS
    return TreeModel(loaded, transform, find_sources(transform) if fits else None)
