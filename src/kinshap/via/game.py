"""A network's own game, for kinshap's estimators to solve."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from kinshap._runtime.arrays import Floats, Ints
from kinshap._runtime.workers import current_workers, slices
from kinshap.game import Game, Request
from kinshap.via.network import ValueNetwork

_GOLDEN = (5**0.5 - 1) / 2


class NetworkGame(Game):
    """v(S) is the score with the other players at the baseline, or its mean over the background."""

    def __init__(self, network: ValueNetwork, inputs: Tensor, background: Tensor | None) -> None:
        self._network, self._inputs, self._background = network, inputs, background
        self.n_players = network.body.n_players
        self.full = network.over_rows(network.scores, inputs).double().numpy()
        self.empty = np.broadcast_to(network.base.double().cpu().numpy(), self.full.shape)
        self.scale = np.zeros(self.full.shape[1])
        if background is not None:
            self.exact_draws = None

    @torch.no_grad()
    def payoffs(self, request: Request, rows: Ints) -> Floats:
        network, n_coalitions = self._network, len(request.coalitions)
        draws = np.ones(n_coalitions, int) if request.draws is None else request.draws
        totals = np.zeros((n_coalitions, len(rows), len(self.scale)))
        for run in slices(n_coalitions, network.block_rows // draws.max()):
            owners = np.repeat(np.arange(run.stop - run.start), draws[run])
            known = torch.tensor(request.coalitions[run][owners])[..., None]
            filling, luck = network.embedded_baseline(), torch.zeros(())
            if self._background is not None and request.streams is not None:
                turns = np.arange(len(owners)) - (np.cumsum(draws[run]) - draws[run])[owners]
                uniforms = (request.streams[run][owners] + turns * _GOLDEN) % 1
                donors = torch.tensor((uniforms * len(self._background)).astype(int))
                filling = network.embed(self._background[donors])
                # Learned values average 0 over the background, good or bad. So taking the donor's
                # away biases nothing, and removes most of the noise.
                luck = (network.values(filling).cpu() * ~known).sum(1)
            known = known.to(filling.device)
            for part in slices(len(rows), network.block_rows // len(owners)):
                own = network.embed(self._inputs[rows[part]])
                masked = torch.where(known, own[:, None], filling).flatten(0, 1)
                scores = network.scores(masked).cpu().unflatten(0, (len(own), -1)) - luck
                np.add.at(totals[run, part], owners, scores.transpose(0, 1).numpy())
            current_workers().advance(len(rows) * (run.stop - run.start) / n_coalitions)
        return totals / draws[:, None, None]
