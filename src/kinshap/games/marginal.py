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
from kinshap.models.walks import Stages

_BLOCK_ROWS = 32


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
        walker = self.model.walker(own, donors, owners, self.n_players)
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
