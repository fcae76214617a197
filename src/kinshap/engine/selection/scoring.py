"""MSE_v: the mean of (f(x) − v(S, x))² over held-out rows x and coalitions S.

The true conditional distribution minimises it (Frye and others, 2021), so it ranks dependences
without knowing the truth.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from kinshap._runtime.arrays import Floats
from kinshap._runtime.workers import Workers
from kinshap.dependence import Background, Dependence, NotApplicable, Sampler
from kinshap.dependence.base import FIT_SEED
from kinshap.engine.problem import Problem
from kinshap.engine.selection.held_out import BLOCK_COALITIONS, Block, HeldOut
from kinshap.game import Request
from kinshap.models import Evaluator

_CONTROL_ROWS = 8


class ModelFailure(ValueError):
    """The model raised an error, or gave no number, for rows that a dependence drew."""


class Mean(NamedTuple):
    value: float
    std_error: float


@dataclass(eq=False)
class Candidate:
    """A dependence, and its losses on the first so many blocks."""

    dependence: Dependence
    samplers: dict[int, Sampler] = field(default_factory=dict)
    losses: list[Floats] = field(default_factory=list)
    """One (coalitions, rows) array a block."""
    whole: Sampler | None = None
    """Its fit to the whole background, if that was made ahead."""


@dataclass(frozen=True, eq=False)
class Scorer:
    """Scores candidates on the same rows, coalitions and random streams."""

    problem: Problem
    model: Evaluator
    held_out: HeldOut
    workers: Workers
    n_draws: int
    """For one row and coalition, over both streams."""
    output_weights: Floats
    most_training_rows: int | None = None

    def extend(self, candidate: Candidate, n_blocks: int) -> None:
        """Score the first `n_blocks` blocks. Raises `NotApplicable` or `ModelFailure`."""
        blocks = self.held_out.blocks[len(candidate.losses) : n_blocks]
        for fold in sorted({block.fold for block in blocks} - set(candidate.samplers)):
            candidate.samplers[fold] = self._fit(candidate, self._training(fold))

        def score(block: Block) -> Floats:
            return self._losses(candidate.samplers[block.fold], block)

        each = self.workers.stream if self.model.thread_safe else map
        for losses in each(score, blocks):
            candidate.losses.append(losses)
            self.workers.advance(losses.shape[1])

    def fit_ahead(self, candidate: Candidate) -> None:
        """With a thread to spare, fit the whole background beside the first fold."""
        if self.workers.n_threads > 1:
            with suppress(NotApplicable):
                candidate.samplers[0], candidate.whole = self.workers.map(
                    lambda rows: self._fit(candidate, rows),
                    [self._training(0), self.problem.background],
                )

    def _fit(self, candidate: Candidate, rows: Background) -> Sampler:
        return candidate.dependence.fit(rows, FIT_SEED).with_hints(self.problem.hints.take())

    def _training(self, fold: int) -> Background:
        return self.held_out.training(fold, self.most_training_rows)

    def evaluations(self, start: int, stop: int) -> int:
        """What some blocks cost one candidate."""
        n_rows = sum(len(block.rows) for block in self.held_out.blocks[start:stop])
        return n_rows * BLOCK_COALITIONS * self.n_draws

    def mse_v(self, candidate: Candidate) -> Mean:
        return self._mean(candidate.losses)

    def difference(self, candidate: Candidate, other: Candidate) -> Mean:
        """The first's score less the second's, on the blocks that both have."""
        return self._mean([a - b for a, b in zip(candidate.losses, other.losses, strict=False)])

    def _losses(self, sampler: Sampler, block: Block) -> Floats:
        """The product of two independent residuals: their square, less the noise of the draws."""
        problem = self.problem
        rows, outputs = problem.background.matrix[block.rows], problem.outputs[block.rows]
        draws = np.full(block.streams.size, self.n_draws // 2)
        request = Request(np.repeat(block.coalitions, 2, axis=0), draws, block.streams.ravel())
        game = replace(problem, sampler=sampler).game(rows, outputs)
        game.model = Guarded(game.model, problem)
        with Workers(shared=False):
            residuals = outputs - game.payoffs(request, np.arange(len(rows)))
        return (residuals[0::2] * residuals[1::2] * self.output_weights).sum(axis=2)

    def _mean(self, losses: list[Floats]) -> Mean:
        """The error is clustered both by row and by pair of coalitions."""
        blocks = self.held_out.blocks[: len(losses)]
        rows = np.concatenate([block.observations for block in blocks])
        cells = np.hstack(losses).reshape(BLOCK_COALITIONS // 2, 2, -1).sum(axis=1)
        cells /= BLOCK_COALITIONS
        weights = self.held_out.weights[rows]
        weights = weights / weights.sum()
        value = float((cells * weights).sum())
        deviations = (cells - value / len(cells)) * weights
        unit = np.abs(deviations).max() or 1.0
        deviations /= unit
        starts = np.cumsum([0, *(len(block.rows) for block in blocks[:-1])])
        row_sums = np.bincount(np.unique(rows, return_inverse=True)[1], deviations.sum(axis=0))
        by_row = _variance_of_sum(row_sums.astype(float))
        by_pair = _variance_of_sum(np.add.reduceat(deviations, starts, axis=1))
        variance = max(by_row + by_pair - _variance_of_sum(deviations), by_row, by_pair)
        return Mean(value, float(unit * np.sqrt(variance)))


def _variance_of_sum(deviations: Floats) -> float:
    return float(np.square(deviations).sum()) * deviations.size / max(deviations.size - 1, 1)


class Guarded:
    """Tells a model's refusal of some draws from its other errors, which reach the user.

    A refusal is repeatable: the model fails on the same rows twice, and answers in between for
    rows of the background.
    """

    def __init__(self, model: Evaluator, problem: Problem) -> None:
        self._model, self._real_rows = model, problem.background.matrix[:_CONTROL_ROWS]
        self.thread_safe, self.batch_rows = model.thread_safe, model.batch_rows
        self.walker = model.walker

    def predict(self, matrix: Floats) -> Floats:
        with np.errstate(all="ignore"):
            try:
                outputs = self._model.predict(matrix)
            except Exception as error:
                if isinstance(error, MemoryError | OSError) or not self._refuses(matrix, error):
                    raise
                raise ModelFailure(f"The model fails on the rows that it draws: {error}") from error
        if not np.isfinite(outputs).all():
            raise ModelFailure("The model returns NaN or infinity for the rows that it draws.")
        return outputs

    def _refuses(self, matrix: Floats, first: Exception) -> bool:
        self._model.predict(self._real_rows)
        try:
            self._model.predict(matrix)
        except type(first):
            self._model.predict(self._real_rows)
            return True
        return False
