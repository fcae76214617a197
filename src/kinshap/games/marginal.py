"""Walks through a marginal game, where a step changes one player's columns and nothing else."""

from __future__ import annotations

from itertools import product
from math import ceil

import numpy as np

from kinshap._runtime.arrays import Floats, Ints
from kinshap._runtime.workers import slices
from kinshap.dependence.marginal import MarginalSampler
from kinshap.game import Walks
from kinshap.games.model import ModelGame
from kinshap.models import Evaluator, Model
from kinshap.models.compiled.additive import AdditiveEvaluator
from kinshap.models.compiled.walks import Stages

_BLOCK_ROWS = 32
_BATCH_CELLS = 2**19
"""A batch stays in the processor's cache, unless the calls would then be too many."""
_LEAST_BATCH = 2048
_MOST_CELLS = 2**22
_TILES_A_BLOCK = 8
_BATCHES_A_BLOCK = 4
"""Steps that change nothing drop out, and a user's model should still get full batches."""


class MarginalGame(ModelGame):
    sampler: MarginalSampler
    skips_steps = True

    def steps(self, walks: Walks, rows: Ints, progress: float = 0.0) -> Floats:
        players = np.arange(self.n_players) if walks.watched is None else walks.watched
        is_watched = np.bincount(players, minlength=self.n_players) > 0
        orders = np.empty_like(walks.ranks)
        np.put_along_axis(orders, walks.ranks, np.arange(self.n_players), axis=1)
        own = np.ascontiguousarray(self.rows[rows])
        donors = np.ascontiguousarray(self.sampler.drawn(walks.streams))
        owners = np.where(self.players.of_column < 0, self.n_players, self.players.of_column)
        walker: _BySamples | _ByTerms = (
            _ByTerms(self.model, own, donors, owners, self.n_players)
            if isinstance(self.model, AdditiveEvaluator)
            else _BySamples(self.model, own, donors, owners)
        )
        steps = np.empty((walks.n_steps, len(orders), len(rows), self.full.shape[1]))

        def walk(block: tuple[slice, slice]) -> float:
            some, part = block
            stages = Stages.find(own[some], donors[part], walker.owners, orders[part], is_watched)
            found = stages.steps(walker.outputs(stages, some, part), self.full[rows[some]], players)
            steps[:, part, some] = found[: len(steps)]
            return found[0].size / steps[0].size

        samples_a_walk = max(walks.n_evaluations // len(orders), self.n_players // 8)
        n_walks = max(1, walker.block_samples // samples_a_walk)
        height = ceil(len(rows) / ceil(len(rows) / min(n_walks, _BLOCK_ROWS)))
        blocks = product(slices(len(rows), height), slices(len(orders), n_walks // height))
        for share in (self.workers.stream if self.model.thread_safe else map)(walk, blocks):
            self.workers.advance(progress * share)
        return steps


class _BySamples:
    """Writes out each sample for the model."""

    def __init__(self, model: Evaluator, rows: Floats, donors: Floats, owners: Ints) -> None:
        self.model, self.rows, self.donors, self.owners = model, rows, donors, owners
        self.by_row = isinstance(model, Model) and model.input_schema.is_row_major
        cached = max(_BATCH_CELLS // len(owners), min(_LEAST_BATCH, _MOST_CELLS // len(owners)))
        self.batch = min(model.batch_rows, cached)
        self.block_samples = self.batch * (1 if model.thread_safe else _BATCHES_A_BLOCK)

    def outputs(self, stages: Stages, some: slice, part: slice) -> Floats:
        ends, n_samples = (self.rows[some], self.donors[part]), int(stages.firsts[-1])
        batches = slices(n_samples, ceil(n_samples / ceil(n_samples / self.batch)))
        samples = (stages.samples(*ends, self.owners, batch, self.by_row) for batch in batches)
        return np.concatenate(list(map(self.model.predict, samples)))


class _ByTerms:
    """Swaps one player's terms in the sum, so a step costs the same however wide the table is."""

    def __init__(
        self, form: AdditiveEvaluator, rows: Floats, donors: Floats, owners: Ints, nobody: int
    ) -> None:
        self.form, self.block_samples = form, min(form.batch_rows, _TILES_A_BLOCK * form.tile_rows)
        self.rows = form.terms.ends(form.model.select_inputs(rows))
        self.donors = form.terms.ends(form.model.select_inputs(donors))
        read = form.model.inputs[form.terms.is_read]
        self.owners = np.full(len(owners), nobody)
        self.owners[read] = owners[read]

    def outputs(self, stages: Stages, some: slice, part: slice) -> Floats:
        form = self.form
        ends = [array[some] for array in self.rows] + [array[part] for array in self.donors]
        sums = form.terms.along(stages, self.owners[form.model.inputs], ends)
        return np.concatenate([form.finish(sums[t]) for t in slices(len(sums), form.tile_rows)])
