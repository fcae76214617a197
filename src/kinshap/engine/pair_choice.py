"""Which pairs are estimated: all, those that are named, or the strongest on the background.

The choice never looks at the rows to explain, so a row's results don't depend on the others.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from pandas.api.types import is_list_like

from kinshap._runtime.arrays import Floats, Ints
from kinshap._runtime.workers import slices
from kinshap.engine.planner import PlannedRows
from kinshap.engine.problem import Problem
from kinshap.engine.routes import Route
from kinshap.methods import Auto, Exact, Kernel, Permutation
from kinshap.methods.base import check_count
from kinshap.methods.pairs import MAX_ENUMERATED, interacting
from kinshap.tables.players import column_name
from kinshap.tables.schema import listed

MAX_PAIRS = 5000
_EXACT_SEARCH, _SAMPLED_SEARCH = (512, 200), (64, 32)
"""The background rows of the search for the strongest pairs, and the features that it pairs up."""
_SEARCH_EVALUATIONS = 2**15
_SEARCH_TOLERANCE = 0.02
_BLOCK_ROWS = 64


def read_pairs(given: Any, problem: Problem) -> Ints | int:
    """(pairs, 2) players, or the number of pairs to search for. Refuses what is past a limit."""
    names, method = problem.players.names, problem.method
    if type(method) not in (Auto, Exact, Kernel, Permutation):
        raise ValueError(f'method="{method.name}" gives no interactions. Leave method out.')
    if isinstance(method, Exact) and len(names) > MAX_ENUMERATED:
        raise ValueError(
            f'Interactions by method="exact" take at most {MAX_ENUMERATED} features, and there are '
            f"{len(names):,}. Leave method out: trees are exact without it."
        )
    n_pairs = n_all = len(names) * (len(names) - 1) // 2
    if is_list_like(given):
        named = dict.fromkeys(_read_pair(pair, names) for pair in given)
        n_pairs = len(named)
    elif given is not None:
        check_count("pairs", given, least=1)
        n_pairs = min(int(given), n_all)
    if not n_pairs:
        cause = "pairs is empty" if n_all else "There is only one feature"
        raise ValueError(f"{cause}, so nothing can interact. Use kinshap.explain.")
    if n_pairs > MAX_PAIRS:
        raise ValueError(
            f"That is {n_pairs:,} pairs of {len(names):,} features, and the limit is "
            f"{MAX_PAIRS:,}. Ask for the strongest with pairs=50, name the pairs that you want, "
            "or join columns into groups."
        )
    if is_list_like(given):
        return np.array(list(named))
    return n_pairs if n_pairs < n_all else _all_pairs(np.arange(len(names)))


def _read_pair(pair: Any, names: tuple[str, ...]) -> tuple[int, ...]:
    members = [column_name(member, names) for member in pair] if is_list_like(pair) else []
    if len(members) != 2 or members[0] == members[1]:
        raise ValueError(
            f"pairs holds {pair!r}, which is not two different features. Pass a list such as "
            '[("age", "income")], or a number.'
        )
    if unknown := [name for name in members if name not in names]:
        raise ValueError(
            f"pairs names {listed(unknown)}, which is no feature. Choose from {listed(names)}."
        )
    return tuple(sorted(map(names.index, members)))


def _all_pairs(players: Ints) -> Ints:
    return players[np.column_stack(np.triu_indices(len(players), 1))]


def strongest_pairs(route: Route, count: int) -> Ints:
    """By their mean size on some background rows, among the features that interact most."""
    problem = route.problem
    background, seed = problem.background, problem.stopping.seed
    drawn = np.random.default_rng(seed).choice(
        len(background.weights), _EXACT_SEARCH[0], p=background.weights
    )
    rows = _planned(route, drawn)
    n_rows, n_players = _EXACT_SEARCH if rows.has_exact_pairs else _SAMPLED_SEARCH
    rows, n_players = rows.take(np.arange(n_rows)), max(n_players, int(2 * count**0.5) + 1)
    units = np.where(problem.scale > 0, problem.scale, 1)

    def sizes(values: Floats) -> Floats:
        return (np.abs(values) / units).sum(axis=(0, 2))

    players = np.arange(len(problem.players))
    if len(players) > n_players:
        if rows.has_exact_pairs:
            scores = sizes(rows.solve().values)
        else:
            game = problem.game(rows.matrix, rows.predictions, compiled=all(rows.reproduced))
            scores = sizes(interacting(game, seed))
        players = np.sort(np.argsort(-scores, kind="stable")[:n_players])
    pairs = _all_pairs(players)
    if not rows.has_exact_pairs:
        cap = max(_SEARCH_EVALUATIONS, 64 * len(pairs), 64 * len(problem.players))
        rough = problem.with_method(Auto(), tolerance=_SEARCH_TOLERANCE, max_evaluations=cap)
        rows = rows.under(rough)
    strengths = np.zeros(len(pairs))
    for part in slices(n_rows, _BLOCK_ROWS):
        found = rows.take(np.arange(n_rows)[part]).solve_pairs(pairs)
        # Without its error taken off, a noisy pair would pass for a strong one.
        squares = (found.values**2 - found.std_errors**2)[:, -len(pairs) :]
        strengths += sizes(np.sqrt(np.maximum(squares, 0)))
    return pairs[np.argsort(-strengths, kind="stable")[:count]]


def _planned(route: Route, rows: Ints) -> PlannedRows:
    matrix = np.asfortranarray(route.problem.background.matrix[rows])
    outputs = route.problem.outputs[rows]
    return PlannedRows(route, matrix, outputs, route.reproduces(matrix, outputs))
