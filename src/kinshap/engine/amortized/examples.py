"""Rows with sampled values: many crude ones to learn from, and a few good ones to check on.

A crude estimate is unbiased, so its noise averages out over similar rows, provided that they don't
share their draws. So each batch has its own seed.
"""

from __future__ import annotations

from dataclasses import replace
from math import ceil
from typing import NamedTuple

import numpy as np

from kinshap._runtime.arrays import Floats, Ints
from kinshap._runtime.workers import slices
from kinshap.dependence import Background, Sampler
from kinshap.dependence.base import Member
from kinshap.engine.problem import Problem
from kinshap.games import ordered
from kinshap.games.row_groups import by_readable_columns
from kinshap.methods import Estimate
from kinshap.methods.fit_error import deal_members

HELD_OUT_ROWS = 256
_LEAST_FOLDS = 4
_BATCH_ROWS, _FEWEST_BATCHES, _HELD_OUT_BATCHES = 256, 32, 4
_CRUDE, _GOOD = 64, 2048
"""The evaluations for each player in a row."""
_LEAST_REAL = 0.25
_COALITIONS, _ROWS_A_DRAW = 4, 12


class Examples(NamedTuple):
    rows: Floats
    predictions: Floats
    estimate: Estimate


def sample_examples(
    problem: Problem, count: int, rng: np.random.Generator
) -> tuple[Examples, Examples]:
    """`count` rows to learn from, and held-out rows of other subjects."""
    background = problem.background
    n_folds = int(np.clip(background.n_units // HELD_OUT_ROWS, _LEAST_FOLDS, 10))
    held_out, *others = background.folds(n_folds, rng)
    return _crude(problem, np.sum(others, axis=0), count, rng), _good(problem, held_out, rng)


def _good(problem: Problem, weights: Floats, rng: np.random.Generator) -> Examples:
    marks = (rng.permutation(HELD_OUT_ROWS) + rng.random()) / HELD_OUT_ROWS
    chosen = np.cumsum(weights / weights.sum())[:-1].searchsorted(marks, side="right")
    rows, predictions = problem.background.matrix[chosen], problem.outputs[chosen]
    parts = slices(HELD_OUT_ROWS, HELD_OUT_ROWS // _HELD_OUT_BATCHES)
    return _solve([(problem, rows[part], predictions[part]) for part in parts], _GOOD, rng)


def _crude(problem: Problem, weights: Floats, count: int, rng: np.random.Generator) -> Examples:
    """One member of a committee plays a batch, on rows that it was not fitted to.

    To a model of neighbours, a row that it knows would give itself away.
    """
    background, sampler = problem.background, problem.sampler
    assert sampler is not None
    nothing = np.empty(0, dtype=int)
    members = sampler.members or (Member(sampler, 1.0, nothing, np.empty(0)),)
    sources = [_unseen_by(member, weights, background) for member in members]
    problems = [replace(problem, sampler=member.sampler) for member in members]
    partners = [
        members[int(np.argmax([own[other.rows].sum() for other in members]))] for own in sources
    ]
    n_batches = max(_FEWEST_BATCHES, ceil(count / _BATCH_ROWS))
    size = ceil(count / n_batches)
    n_real = round(size * np.clip(np.count_nonzero(weights) / count, _LEAST_REAL, 1))
    batches = []
    for k in deal_members(np.array([member.share for member in members]), n_batches, rng):
        n_varied = ceil((size - n_real) / _COALITIONS)
        real = background.matrix[rng.choice(len(weights), n_real + n_varied, p=sources[k])]
        varied = _redraw_some(problem, partners[k].sampler, real[n_real:], rng)
        rows = np.asfortranarray(np.concatenate([real[:n_real], *varied])[:size])
        batches.append((problems[k], rows, problem.compilation.evaluator.predict(rows)))
    return _solve(batches, _CRUDE, rng)


def _unseen_by(member: Member, weights: Floats, background: Background) -> Floats:
    unseen = weights.copy()
    if not background.repeats_by_chance:
        unseen[member.rows] = 0
    return unseen / unseen.sum() if unseen.any() else weights / weights.sum()


def _redraw_some(
    problem: Problem, sampler: Sampler, rows: Floats, rng: np.random.Generator
) -> list[Floats]:
    """New rows like the background's: these, with about half of their features drawn again."""
    players = problem.players
    varied: list[Floats] = []
    for part in slices(len(rows), _ROWS_A_DRAW):
        for some, own in by_readable_columns(sampler, sampler.unreadable(rows[part])):
            known = players.known_columns(rng.random((_COALITIONS, len(players))) < 0.5)
            plan = own.plan(known, np.arange(_COALITIONS + 1), rng.random(_COALITIONS))
            samples = np.empty((rows.shape[1], _COALITIONS, len(some)))
            prepared = own.prepare(np.asfortranarray(rows[part][some]))
            plan.fill(prepared, slice(0, _COALITIONS), samples)
            varied.append(samples.reshape(len(samples), -1).T)
    return varied


def _solve(
    batches: list[tuple[Problem, Floats, Floats]], evaluations: int, rng: np.random.Generator
) -> Examples:
    rows, predictions = (np.concatenate([batch[k] for batch in batches]) for k in (1, 2))
    first = batches[0][0]
    varies = np.bincount(first.players.of_column, ~first.background.constant) > 0
    players, terms = first.players.keep(varies), np.flatnonzero(varies)
    cap = min(first.stopping.cap, evaluations * len(players))
    estimate = Estimate.exact(np.zeros((len(rows), len(varies), predictions.shape[1])))
    done: Ints = np.array([-1])
    for problem, own_rows, own_predictions in batches:
        stopping = replace(first.stopping, max_evaluations=cap, seed=int(rng.integers(2**62)))
        game = problem.game(np.asfortranarray(own_rows), own_predictions, players)
        done = done[-1] + 1 + np.arange(len(own_rows))
        estimate.place(done, terms, ordered.solve(game, problem.method, stopping))
    return Examples(rows, predictions, estimate)
