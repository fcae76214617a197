"""Spending a budget of evaluations on coalitions, size by size.

Evaluations go to many coalitions with few draws each, in proportion to a size's weight in the
values and to the noise that its unknown features bring. Sizes with few coalitions are enumerated.
"""

from __future__ import annotations

from itertools import chain, combinations
from math import comb
from typing import NamedTuple

import numpy as np

from kinshap._runtime.arrays import Bools
from kinshap.methods.regression import Stratum

_FREEDOM = 32
"""Replicates to spread over an enumerated stratum at least, so that its variance is well known."""
_FREEDOM_OF_FEW = 2400
"""Over players²: in few dimensions a run's error is skewed, and takes more replicates to see."""
_REPLICATED = 0.25
"""The share of a large stratum's units that get a second replicate."""
_SPARSE_SAMPLE = 0.15
"""Below this share of a stratum, a sample is as good as one with replacement."""


class _Share(NamedTuple):
    size: int
    n_units: int
    replicates: int
    draws: tuple[int, int]
    n_single: int = 0

    @property
    def cost(self) -> int:
        return ((self.n_units - self.n_single) * self.replicates + self.n_single) * sum(self.draws)


def count_pairs(n_players: int, size: int) -> int:
    """The number of complementary pairs whose smaller coalition has this size."""
    return comb(n_players, size) // (2 if 2 * size == n_players else 1)


def all_strata(n_players: int, draws: int = 1, replicates: int = 1) -> list[Stratum]:
    """Every coalition, with the same draws."""
    shares = [
        _Share(size, count_pairs(n_players, size), replicates, (draws, draws))
        for size in range(1, n_players // 2 + 1)
    ]
    return [_stratum(n_players, share, np.random.default_rng(0), True) for share in shares]


def sampled_strata(
    n_players: int,
    budget: int,
    draws: int | None,
    rng: np.random.Generator,
    most_draws: int,
    *,
    enumerate_all: bool = False,
) -> list[Stratum]:
    """Paired strata that cost at most `budget`, with `draws` to `most_draws` a replicate.

    `draws` is None where payoffs have no noise. The budget has to allow a few units a size, or
    with `enumerate_all` two replicates of every coalition.
    """
    sizes = np.arange(1, n_players)
    # Neyman allocation, with a noise variance in proportion to the number of unknown players.
    need = 1 / np.sqrt(sizes * (n_players - sizes) if draws is None else sizes)
    need *= budget / need.sum()
    if draws is None and 2**n_players - 2 <= budget:
        return all_strata(n_players)
    while True:
        shares = [
            _share(n_players, size, (need[size - 1], need[-size]), draws, most_draws, enumerate_all)
            for size in range(1, n_players // 2 + 1)
        ]
        if sum(share.cost for share in shares) <= budget:
            return [_stratum(n_players, share, rng, draws is None) for share in shares]
        need *= 0.96


def _share(
    n_players: int,
    size: int,
    need: tuple[float, float],
    draws: int | None,
    most_draws: int,
    enumerate_all: bool,
) -> _Share:
    n_pairs = min(count_pairs(n_players, size), 2**62)
    small, large = (need[0] / 2, need[0] / 2) if 2 * size == n_players else need
    affordable = (small + large) / (2 * (draws or 1))
    if draws is None:
        return _Share(size, min(n_pairs, max(2, round(affordable))), 1, (1, 1))
    if affordable <= _SPARSE_SAMPLE * n_pairs and not enumerate_all:
        return _Share(size, max(2, round(affordable)), 1, (draws, draws))
    if affordable < n_pairs + _n_replicated(n_pairs) / 2 and not enumerate_all:
        n_units = max(affordable / 2, min(affordable - _FREEDOM, affordable / (1 + _REPLICATED)))
        n_units = min(n_pairs, max(2, round(n_units)))
        return _Share(size, n_units, 2, (draws, draws), n_units - _n_replicated(n_units))
    # One long run of Sobol points beats two short ones, so only some units are replicated.
    n_runs = max(n_pairs + _n_replicated(n_pairs), _FREEDOM, _FREEDOM_OF_FEW / n_players**2)
    each = _power_of_two(small / n_runs, draws, most_draws)
    both = (each, _power_of_two(large / n_runs, draws, most_draws))
    if n_pairs + _n_replicated(n_pairs) == n_runs and each < most_draws:
        return _Share(size, n_pairs, 2, both, n_pairs - _n_replicated(n_pairs))
    return _Share(size, n_pairs, 2 * max(1, round((small + large) / n_pairs / sum(both) / 2)), both)


def _n_replicated(n_units: int) -> int:
    return min(n_units, max(_FREEDOM, round(_REPLICATED * n_units)))


def _power_of_two(wanted: float, least: int, most: int) -> int:
    """Sobol points are balanced in runs of a power of two."""
    return max(least, min(most, 2 ** round(np.log2(max(wanted, 1)))))


def _stratum(n_players: int, share: _Share, rng: np.random.Generator, noiseless: bool) -> Stratum:
    size, n_units, replicates, draws, n_single = share
    n_pairs, is_middle = count_pairs(n_players, size), 2 * size == n_players
    if replicates > 1 or n_pairs <= 8 * n_units:
        coalitions = _first_coalitions(n_players, size, n_pairs)
        if n_units < n_pairs or n_single:
            coalitions = coalitions[rng.choice(n_pairs, n_units, replace=False)]
        taken = n_units / n_pairs if noiseless or replicates > 1 else 0.0
    else:
        coalitions, taken = random_coalitions(n_players, np.full(n_units, size), rng), 0.0
    weight = (1 if is_middle else 2) / (size * (n_players - size))
    return Stratum(coalitions, weight, draws, replicates, taken, not is_middle, n_single)


def _first_coalitions(n_players: int, size: int, count: int) -> Bools:
    """In lexical order, so half of the middle size holds one coalition of each pair."""
    members = chain.from_iterable(combinations(range(n_players), size))
    coalitions = np.zeros((count, n_players), dtype=bool)
    np.put_along_axis(
        coalitions, np.fromiter(members, int, count * size).reshape(-1, size), True, 1
    )
    return coalitions


def random_coalitions(n_players: int, sizes: np.ndarray, rng: np.random.Generator) -> Bools:
    """Independent, uniform coalitions of the given sizes."""
    return rng.permuted(np.arange(n_players) < sizes[:, None], axis=1)
