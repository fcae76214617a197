"""Half of the Shapley interaction index of some pairs of players.

The index is the mean of v(S + i + j) − v(S + i) − v(S + j) + v(S), where S has a uniform size and
uniform members. As for Shapley values, there are two designs. Where a draw is a background row,
four payoffs on one draw cancel all but the pair's own noise. Elsewhere draws cancel little, so
every payoff serves every pair.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from kinshap._runtime.arrays import Bools, Floats, Ints
from kinshap._runtime.linalg import product
from kinshap.game import Game, Request
from kinshap.methods.adaptive.design import Combined, Design
from kinshap.methods.adaptive.schedule import Schedule, run_until_converged
from kinshap.methods.base import Estimate, Stopping
from kinshap.methods.exact import exact_cost, whole_background_budget
from kinshap.methods.fit_error import N_ERROR_DRAWS
from kinshap.methods.regression import RegressionDesign, Stratum
from kinshap.methods.strata import all_strata, sampled_strata

MAX_ENUMERATED = 16
_PILOT_CIRCLES, _FEWEST_CIRCLES = (16, 64), 4
_PILOT_EVALUATIONS, _LARGEST_EVALUATIONS = 4096, 2**20
_WORTH_SKIPPING = 0.15
"""A pair alone costs four times its share of a whole circle, which serves all the others too."""
_MOST_FITTED, _UNITS_TO_FIT = 600, 10
_MOST_LEAK = 0.5
"""Past this, fitting the pairs to each other adds more noise than it removes."""
_INFLUENCE_CELLS = 2**22
_SEARCH_DRAWS = 16


def estimate_pairs(game: Game, pairs: Ints, stopping: Stopping, enumerate_all: bool) -> Estimate:
    """`pairs` is (pairs, 2). With `enumerate_all`, no error comes from the choice of coalitions."""
    n_players = game.n_players
    cost = exact_cost(game) if n_players <= MAX_ENUMERATED else np.inf
    exact = partial(_Strata.of_pairs, all_strata, game, pairs)
    usual = min(stopping.cap, stopping.usual_evaluations)
    if cost <= (whole_background_budget(stopping) if enumerate_all else usual):
        rows, design = np.arange(len(game.full)), exact()
        return Estimate.exact(design.run(game, rows, progress=len(rows))[0], int(cost))
    if game.exact_draws and not enumerate_all:
        schedule = _circles(game, pairs, stopping)
    else:
        schedule = _strata(game, pairs, stopping, enumerate_all)
    schedule = replace(schedule, key=(schedule.key, pairs.tobytes()), exact=(cost, exact))
    schedule = replace(schedule, n_terms=len(pairs), of_empty=1 / (2 * n_players - 2))
    return run_until_converged(game, stopping, schedule)


def _check_affordable(cost: int, n_pairs: int, stopping: Stopping) -> None:
    if cost > stopping.cap:
        raise ValueError(
            f"An error bar for {n_pairs:,} pairs takes {cost:,} evaluations a row, and "
            f"max_evaluations leaves them {stopping.cap:,}. Raise it, or ask for fewer pairs."
        )


def _circles(game: Game, pairs: Ints, stopping: Stopping) -> Schedule:
    each = 2 * _n_arcs(game.n_players, len(pairs))
    _check_affordable(_FEWEST_CIRCLES * each, len(pairs), stopping)

    def build(budget: int, rng: np.random.Generator) -> Design:
        # The Shapley values' designs have the same seed, and their errors have to be independent.
        rng, n_strata = rng.spawn(1)[0], budget // (2 * each)
        seats = np.tile(np.arange(game.n_players, dtype=np.int32), (2 * n_strata, 1))
        streams: Floats = (np.arange(2 * n_strata) // 2 + rng.random(2 * n_strata)) / n_strata
        weights: Floats = np.ones(len(streams))
        if game.hints.importance_sample:
            streams, weights = game.hints.importance_sample(streams)
        return _Circles.of(rng.permuted(seats, axis=1), streams, weights, pairs)

    circles = int(np.clip(1 / max(stopping.bound, 1e-9), *_PILOT_CIRCLES))
    pilot = max(_PILOT_EVALUATIONS, circles * each)
    # An event moves half of an index by half of its size, so half a circle counts as a walk.
    walk = each // 2
    return Schedule("circles", pilot, build, skips=True, largest=_LARGEST_EVALUATIONS, walk=walk)


def _n_arcs(n_players: int, n_pairs: int) -> int:
    """Those of one circle: four for each pair, or all that there are and the empty one."""
    return min(4 * n_pairs, n_players * (n_players - 1) // 2 + 1)


@dataclass(frozen=True, eq=False)
class _Arcs:
    """Coalitions: the players between two cuts of a circle, and then all the others."""

    seats: Ints
    """(circles, players)"""
    cuts: Ints
    """(2, circles or 1, arcs) A cut lies just before the seat of its number."""

    def __len__(self) -> int:
        return 2 * len(self.seats) * self.cuts.shape[2]

    def __getitem__(self, run: slice, /) -> Bools:
        places = np.arange(*run.indices(len(self)))
        circles, arcs = np.divmod(places >> 1, self.cuts.shape[2])
        one, other = self.cuts[:, circles % self.cuts.shape[1], arcs, None]
        seats = self.seats[circles]
        return (seats >= one) ^ (seats >= other) ^ (places[:, None] & 1 == 1)


@dataclass(eq=False)
class _Circles(Design):
    """The players sit in a circle at random, and each circle has one draw.

    Those who sit between two players, on either side, are a sample of S and its complement. Arcs
    serve neighbouring pairs too, so all pairs cost two evaluations each. Draws are stratified, two
    per stratum, and their difference gives the variance.
    """

    request: Request
    seats: Ints
    streams: Floats
    weights: Floats
    """(circles,) These make up for draws that favour rare rows."""
    pairs: Ints

    @classmethod
    def of(cls, seats: Ints, streams: Floats, weights: Floats, pairs: Ints) -> _Circles:
        n_circles, n = seats.shape
        if _n_arcs(n, len(pairs)) == 4 * len(pairs):
            cuts = _corners(seats, pairs).reshape(2, n_circles, -1)
        else:
            cuts = np.pad(np.tril_indices(n, -1), ((0, 0), (1, 0))).astype(np.int32)[:, None]
        arcs = _Arcs(seats, cuts)
        request = Request(arcs, np.ones(len(arcs), np.int32), streams.repeat(2 * cuts.shape[2]))
        return cls(request, seats, streams, weights, pairs)

    def watching(self, pairs: Ints) -> Design | None:
        if 4 * len(pairs) > _WORTH_SKIPPING * _n_arcs(self.seats.shape[1], len(self.pairs)):
            return None
        return _Circles.of(self.seats, self.streams, self.weights, self.pairs[pairs])

    def combine(self, observed: Floats, empty: Floats, full: Floats) -> Combined:
        n_circles, arcs = len(self.seats), observed[::2] + observed[1::2]
        if len(arcs) < 4 * len(self.pairs) * n_circles:
            ends = _corners(self.seats, self.pairs)
            low, high = np.minimum(*ends), np.maximum(*ends)
            # Two cuts in one place give the empty arc, wherever that is.
            places = (1 + high * (high - 1) // 2 + low) * (low < high)
            arcs = arcs[places + np.arange(0, len(arcs), len(arcs) // n_circles)[:, None, None]]
        a, b, c, d = arcs.reshape(n_circles, 4, -1).swapaxes(0, 1)
        shares = ((a - c) + (b - d)) * (self.weights[:, None] / (4 * n_circles))
        errors = shares[::2] - shares[1::2]
        errors *= _widening(errors)
        draws = [_total(errors[k::N_ERROR_DRAWS]) for k in range(N_ERROR_DRAWS)]
        totals = _total(shares), _total(np.square(errors)), np.stack(draws)
        return Combined(*(total.reshape(*total.shape[:-1], -1, len(full)) for total in totals))


def _corners(seats: Ints, pairs: Ints) -> Ints:
    """(2, circles, 4, pairs) The cuts of the arcs with both or neither of a pair, then with one."""
    before = np.stack([seats.take(side, axis=1) for side in pairs.T])
    after = np.where(before + 1 < seats.shape[1], before + 1, 0)
    one, other = (before[0], after[0]) * 2, (after[1], before[1], before[1], after[1])
    return np.stack([np.stack(one, axis=1), np.stack(other, axis=1)])


def _widening(errors: Floats) -> Floats:
    """Student's t over the normal at 95%, to second order, on Satterthwaite's degrees of freedom.

    A pair often matters in only a few draws, which then are all that its variance rests on.
    """
    largest = np.abs(errors).max(axis=0)
    squares = np.square(errors / np.where(largest > 0, largest, 1))
    inverse = _total(np.square(squares)) / (3 * np.maximum(_total(squares), 1) ** 2)
    inverse = np.maximum(inverse, 1 / len(errors))
    return 1 + 1.21 * inverse + 1.44 * inverse**2


def _total(parts: Floats) -> Floats:
    return product(np.ones((1, len(parts))), parts)[0]


def _strata(game: Game, pairs: Ints, stopping: Stopping, enumerate_all: bool) -> Schedule:
    n = game.n_players
    units = 2**n if enumerate_all else 8 * n
    draws = max(1, min(game.hints.usual_draws, stopping.cap // (2 * units)))
    _check_affordable(2 * draws * units, len(pairs), stopping)
    most_units = max(units, _INFLUENCE_CELLS // len(pairs))

    def build(budget: int, rng: np.random.Generator) -> Design:
        # Past the coalitions that memory holds, each takes more draws.
        each = max(draws, 2 ** int(np.ceil(np.log2(budget / (2 * most_units)))))
        strata = partial(
            sampled_strata,
            budget=budget,
            draws=draws if enumerate_all else each,
            rng=(rng := rng.spawn(1)[0]),
            most_draws=game.hints.most_draws,
            enumerate_all=enumerate_all,
        )
        return _Strata.of_pairs(strata, game, pairs, rng)

    ample = min(2**n, _UNITS_TO_FIT * len(pairs)) if len(pairs) <= _MOST_FITTED else 0
    pilot = max(_PILOT_EVALUATIONS, 3 * draws * max(units, ample))
    return Schedule(("strata", enumerate_all), pilot, build)


class _Strata(RegressionDesign):
    """Coalitions by size, as for Shapley values, each with its own weight in each pair's index.

    Shapley values rest on the difference of a coalition and its complement, and pairs on their
    mean. Where there are enough coalitions, the pairs are fitted to each other too, which makes
    the estimate exact for a game that has nothing but pairs.
    """

    @classmethod
    def of_pairs(
        cls,
        make: Callable[[int], list[Stratum]],
        game: Game,
        pairs: Ints,
        rng: np.random.Generator | None = None,
    ) -> RegressionDesign:
        """Without `rng`, the payoffs are exact."""
        # The mean of the smallest coalitions counts, against that of none and all.
        strata = [replace(s, centred=k > 0) for k, s in enumerate(make(game.n_players))]
        parts = [_weights_and_regressors(stratum, pairs) for stratum in strata]
        weights, regressors = map(np.concatenate, zip(*parts, strict=True))
        influence = np.ascontiguousarray(weights.T)
        if any(stratum.taken < 1 for stratum in strata):
            crosstalk = product(influence, regressors) if len(pairs) <= _MOST_FITTED else None
            if crosstalk is not None and _mean_leak(crosstalk) <= _MOST_LEAK:
                influence = product(np.linalg.inv(crosstalk), influence)
            else:
                regressors = np.zeros(regressors.shape)
        return cls.with_influence(
            strata,
            regressors,
            influence,
            rng or np.random.default_rng(0),
            game.shares,
            rng is None,
        )

    def combine(self, observed: Floats, empty: Floats, full: Floats) -> Combined:
        signs = np.concatenate([np.repeat([1.0, -1.0], s.n_cells // 2) for s in self.strata])
        nothing = np.zeros_like(full)
        found = super().combine((observed - (empty + full) / 2) * signs[:, None], nothing, nothing)
        if found.deviations is None or self.regressors.any():
            return found
        # With nothing fitted, a member's residuals give its values and not its deviations.
        return found._replace(deviations=found.deviations - found.values)

    def _steady(self, errors: Floats, variances: Floats) -> None:
        """The sum of a player's pairs rests on one unit, so its stand-in gets the right size."""
        alone = slice(len(self.strata[0].coalitions))
        errors[alone] = np.copysign(np.sqrt(variances[alone]), errors[alone])


def _mean_leak(crosstalk: Floats) -> float:
    """The squared error in all pairs' estimates that one pair of size 1 causes."""
    return float(np.square(crosstalk - np.eye(len(crosstalk))).sum()) / len(crosstalk)


def _weights_and_regressors(stratum: Stratum, pairs: Ints) -> tuple[Floats, Floats]:
    """(units, pairs) Each unit's weight in the result, and its payoff if that result is 1."""
    n_units, n = stratum.coalitions.shape
    size, known = int(stratum.coalitions[0].sum()), stratum.coalitions.view(np.uint8)
    n_known, rest = known[:, pairs[:, 0]] + known[:, pairs[:, 1]], n - size
    by_known = n / np.array([max(1, rest * (rest - 1)), -size * rest, max(1, size * (size - 1))])
    weights, regressors = by_known[n_known] / (1 + (size == rest)), -1.0 * (n_known == 1)
    if not stratum.centred:
        return weights / n_units, regressors
    unbiased = (1 - stratum.taken / n_units) / (n_units - 1)
    return (weights - weights.mean(axis=0)) * unbiased, regressors - regressors.mean(axis=0)


def interacting(game: Game, seed: int) -> Floats:
    """(rows, players, outputs) The size of the sum of each player's indices with all the others.

    That sum is what the player adds last less what it adds first, so it needs no pairs.
    """
    n, rows = game.n_players, np.arange(len(game.full))
    # Each player alone, and last of all no player.
    cuts = np.array([np.arange(n + 1), np.arange(1, n + 2)])
    arcs = _Arcs(np.arange(n)[None], cuts[:, None])
    n_streams, draws = (_SEARCH_DRAWS, 1) if game.exact_draws else (1, _SEARCH_DRAWS)
    sizes = np.zeros((n, *game.full.shape))
    for stream in np.random.default_rng(seed).random(n_streams):
        request = Request(arcs, np.full(len(arcs), draws), np.full(len(arcs), stream))
        payoffs = game.payoffs(request, rows)
        both_sides = payoffs[::2] + payoffs[1::2]
        sizes += np.abs(both_sides[:-1] - both_sides[-1])
    return sizes.swapaxes(0, 1) / n_streams
