"""The loss whose minimum, for a given model, is at that model's Shapley values.

The paper's loss is the mean of (v(S) − v(none) − Σ_S φ)² over pairs of a coalition and its
complement. A pair's loss is the sum of two squares: half the difference of its residuals, and half
their sum. The second holds no φ but their total. It is a penalty on interactions and nothing else.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from kinshap.via.network import ValueNetwork


class Played(NamedTuple):
    scores: Tensor
    misallocation: Tensor
    interaction: Tensor


def draw_coalitions(n_rows: int, n_pairs: int, n_players: int, device: torch.device) -> Tensor:
    """(pairs, rows, players, 1) zeros and ones, from the Shapley kernel."""
    sizes = torch.arange(1, n_players, device=device)
    chances = (1 / (sizes * (n_players - sizes))).cumsum(0)
    uniforms = torch.rand(n_pairs, n_rows, 1, device=device) * chances[-1]
    keys = torch.rand(n_pairs, n_rows, n_players, device=device)
    # A random order's inverse is a random order too.
    return (keys.argsort(-1) <= torch.searchsorted(chances, uniforms))[..., None].float()


def play(network: ValueNetwork, inputs: Tensor, donors: Tensor | None, n_pairs: int) -> Played:
    """Mask each row with its own donor or, without donors, with the baseline.

    The difference between the shares of a row and of its donor is fitted to the game between the
    two. Over donors, that puts the shares less their mean at the marginal Shapley values.
    """
    own = network.embed(inputs)
    other = network.embedded_baseline() if donors is None else network.embed(donors)
    known = draw_coalitions(len(own), n_pairs, own.shape[1], own.device)
    kept = known * (own - other)
    # One pass, so that batch normalisation treats masked and whole rows alike.
    passes = [own, other, (other + kept).flatten(0, 1), (own - kept).flatten(0, 1)]
    shares = network.shares(torch.cat(passes)).split([len(rows) for rows in passes])
    full, empty = shares[0].sum(1), shares[1].sum(1)
    inside, outside = (part.sum(1).unflatten(0, (n_pairs, -1)) for part in shares[2:])
    values = network.without_nulls(shares[0] - shares[1], own)
    difference = (inside - outside) / 2 - ((known - 0.5) * values).sum(2)
    total = (inside + outside - full - empty) / 2
    return Played(full + network.shift, difference.square().mean(), total.square().mean())
