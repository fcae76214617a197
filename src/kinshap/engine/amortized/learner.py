"""From a row and its prediction to learned values that add up."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from kinshap._runtime.arrays import Bools, Floats
from kinshap._runtime.linalg import product
from kinshap._runtime.workers import Workers, current_workers, slices
from kinshap.engine.amortized.encoding import BLOCK_ROWS, UNUSUAL_SHARE, RowEncoder
from kinshap.engine.amortized.examples import Examples
from kinshap.engine.amortized.network import train
from kinshap.engine.problem import Problem
from kinshap.models.compiled import TreeSum
from kinshap.models.compiled.trees import TreeEvaluator

_SAMPLE_ROWS = 8192


class Learned(NamedTuple):
    values: Floats
    """(rows, players, outputs)"""
    misses: Floats
    """(rows, outputs) By how much the network's own values missed their total."""
    usual: Bools
    """(rows,) Whether the row is like those that were learned from."""


class Learner:
    def __init__(self, problem: Problem, examples: Examples, rng: np.random.Generator) -> None:
        background, values = problem.background, examples.estimate.values
        self._base, self._scale = problem.base, np.where(problem.scale > 0, problem.scale, 1.0)
        self._first, trees = background.matrix[0].copy(), problem.compilation.trees
        self._trees = None if trees is None else _TreeGuesses(trees, problem)
        self._thread_safe = trees is None or trees.thread_safe
        sizes = np.sqrt(np.mean(values**2, axis=0))
        overall = np.sqrt(np.mean(sizes**2, axis=0))
        self._units = np.sqrt(sizes * overall)
        """Between a feature's own size and the usual one. A feature that never mattered stays 0."""
        self._inverse = inverse(self._units)
        self._shares = sizes * inverse(sizes.sum(axis=0))

        chosen = rng.choice(len(background.weights), _SAMPLE_ROWS, p=background.weights)
        sample = np.asfortranarray(background.matrix[chosen])
        self._encoder = RowEncoder(background, self._gains(problem.outputs), sample)
        n_guesses = 0 if trees is None else sizes.size
        n_others = self._encoder.n_inputs + len(self._base)
        inputs = np.empty((len(values), n_others + n_guesses), np.float32)
        for part in slices(len(values), BLOCK_ROWS):
            rows = examples.rows[part]
            encoded = self._encoder.encode(rows)[0]
            inputs[part] = self._inputs(encoded, rows, examples.predictions[part])[0]
        guesses = inputs[:, n_others:]
        targets = (values * self._inverse).reshape(len(values), -1)
        self._network = train(inputs, guesses, targets, rng)

        self._largest_miss = np.inf
        learned = self.predict(sample, problem.outputs[chosen])
        misses = self._relative(learned.misses[learned.usual])
        self._largest_miss = float(np.quantile(misses, 1 - UNUSUAL_SHARE, method="higher"))

    def predict(self, rows: Floats, predictions: Floats) -> Learned:
        each = current_workers().stream if self._thread_safe else map
        parts = slices(len(rows), BLOCK_ROWS)
        blocks = each(lambda part: self._predict(rows[part], predictions[part]), parts)
        return Learned(*map(np.concatenate, zip(*blocks, strict=True)))

    def _predict(self, rows: Floats, predictions: Floats) -> Learned:
        encoded, usual = self._encoder.encode(rows)
        # The trees were read in the background's types, which need not hold an unusual row.
        readable = rows if usual.all() else np.where(usual[:, None], rows, self._first)
        inputs, guesses = self._inputs(encoded, readable, predictions)
        values = self._network.predict(inputs, guesses).reshape(len(rows), *self._units.shape)
        values = values * self._units
        misses = predictions - self._base - sum_players(values)
        values += misses[:, None] * self._shares
        usual &= self._relative(misses) <= self._largest_miss
        return Learned(values, np.abs(misses), usual)

    def _inputs(self, encoded: Floats, rows: Floats, predictions: Floats) -> tuple[Floats, Floats]:
        guesses = np.empty((len(rows), 0))
        if self._trees is not None:
            guesses = (self._trees.values(rows) * self._inverse).reshape(len(rows), -1)
        return np.hstack([encoded, self._gains(predictions), guesses]), guesses

    def _gains(self, predictions: Floats) -> Floats:
        return (predictions - self._base) / self._scale

    def _relative(self, misses: Floats) -> Floats:
        return np.abs(misses / self._scale).max(axis=1)


class _TreeGuesses:
    """Path-dependent values, carried through the link. They know where the model's steps are."""

    def __init__(self, trees: TreeEvaluator, problem: Problem) -> None:
        self._paths, self._link = TreeSum(trees).tree_path(problem.players), trees.link
        self._is_sum = trees.is_plain_sum

    def values(self, rows: Floats) -> Floats:
        steps = self._paths.values(rows, Workers(shared=False))
        if self._is_sum:
            return steps
        # Simpson's rule for a player's step, from joining first to joining last.
        others = sum_players(steps)[:, None] - steps
        changes = []
        for place, weight in ((0, 1 / 6), (0.5, 4 / 6), (1, 1 / 6)):
            before = self._paths.base_values + place * others
            changes.append(weight * (self._outputs(before + steps) - self._outputs(before)))
        return changes[0] + changes[1] + changes[2]

    def _outputs(self, scores: Floats) -> Floats:
        return self._link(scores.reshape(-1, scores.shape[2]).T).reshape(*scores.shape[:2], -1)


def sum_players(values: Floats) -> Floats:
    """(rows, outputs) The sum over the second axis, in an order that no shape changes."""
    return product(np.ones((len(values), 1, values.shape[1])), values)[:, 0]


def inverse(sizes: Floats) -> Floats:
    """1 / sizes, and 0 for a size of 0."""
    return np.divide(1, sizes, out=np.zeros_like(sizes), where=sizes > 0)
