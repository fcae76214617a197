"""Random ensembles, and their Shapley values by plain enumeration of coalitions."""

from itertools import product
from math import factorial

import numpy as np

from kinshap._runtime.workers import Workers
from kinshap.trees.ensemble import Ensemble

GRID = np.arange(-3.0, 4.0)


def explain(engine, rows, n_threads=1):
    with Workers(n_threads) as workers:
        return engine.values(rows, workers)


def random_rows(rng, n_rows, n_features, gaps=0.1):
    """Rows on the grid of the thresholds, so that ties are common."""
    rows = rng.choice(
        np.concatenate([GRID, GRID, GRID + 0.5, [-np.inf, np.inf]]), (n_rows, n_features)
    )
    rows[rng.random(rows.shape) < gaps] = np.nan
    return np.asfortranarray(rows)


def build_ensemble(trees, n_features, first_output=None, offset=(0.0,)):
    """A leaf is {"value", "cover"}. A split is {"feature", "left", "right"} with "threshold" or
    "edges", and perhaps "missing_left"."""
    nodes, left, right, roots = [], [], [], []

    def add(node):
        at = len(nodes)
        nodes.append(dict(node))
        left.append(-1)
        right.append(-1)
        if "left" in node:
            left[at], right[at] = add(node["left"]), add(node["right"])
            nodes[at]["cover"] = nodes[left[at]]["cover"] + nodes[right[at]]["cover"]
        return at

    roots = [add(tree) for tree in trees]
    sets = [node["edges"] for node in nodes if "edges" in node]
    is_set = np.array(["edges" in node for node in nodes])
    width = np.size(nodes[-1]["value"])
    return Ensemble(
        n_features=n_features,
        roots=np.array(roots),
        left=np.array(left),
        right=np.array(right),
        feature=np.array([node.get("feature", -1) for node in nodes]),
        threshold=np.array([node.get("threshold", np.nan) for node in nodes], float),
        missing_left=np.array([node.get("missing_left", False) for node in nodes]),
        rule=np.where(is_set, np.cumsum(is_set) - 1, -1),
        set_starts=np.cumsum([0, *map(len, sets)]),
        set_edges=np.concatenate([np.empty(0), *sets]),
        values=np.array(
            [np.broadcast_to(node.get("value", np.nan), width) for node in nodes], float
        ),
        first_output=np.zeros(len(trees), int) if first_output is None else first_output,
        cover=np.array([node["cover"] for node in nodes], float),
        offset=np.array(offset, float),
    )


def random_ensemble(rng, n_features, *, n_trees=3, depth=4, n_outputs=1, width=1, stop=0.2):
    """Gaps, sets, repeated features, equal leaves, empty leaves and single-leaf trees all occur."""

    def grow(remaining):
        if remaining == 0 or rng.random() < stop:
            value = rng.normal(size=width) if rng.random() < 0.7 else rng.integers(2, size=width)
            return {"value": value, "cover": rng.uniform(0.1, 9) * (rng.random() < 0.8)}
        split = {"feature": rng.integers(n_features), "missing_left": rng.random() < 0.5}
        if rng.random() < 0.25:
            split["edges"] = np.sort(rng.choice(GRID, rng.integers(5), replace=False))
        else:
            split["threshold"] = rng.choice(GRID)
        return {**split, "left": grow(remaining - 1), "right": grow(remaining - 1)}

    first_output = rng.integers(n_outputs - width + 1, size=n_trees)
    trees = [grow(depth) for _ in range(n_trees)]
    return build_ensemble(trees, n_features, first_output, rng.normal(size=n_outputs))


def chain(features, leaves, covers):
    """A tree in which a 1 in the k-th of `features` leaves the chain, for the k-th leaf."""
    node = {"value": leaves[-1], "cover": covers[-1]}
    for k in reversed(range(len(features))):
        leaf = {"value": leaves[k], "cover": covers[k]}
        node = {"feature": features[k], "threshold": 0.5, "left": node, "right": leaf}
    return build_ensemble([node], max(features) + 1)


def goes_left(ensemble, node, values):
    rule = ensemble.rule[node]
    if rule < 0:
        left = values <= ensemble.threshold[node]
    else:
        edges = ensemble.set_edges[ensemble.set_starts[rule] : ensemble.set_starts[rule + 1]]
        left = (edges < values[:, None]).sum(axis=1) % 2 == 1
    return np.where(np.isnan(values), ensemble.missing_left[node], left)


def raw_score(ensemble, rows, known=None):
    """(rows, outputs) A feature that isn't `known` follows both children by their cover."""
    total = np.tile(ensemble.offset, (len(rows), 1))
    for root, first in zip(ensemble.roots, ensemble.first_output, strict=True):
        waiting = [(root, np.ones(len(rows)))]
        while waiting:
            node, reach = waiting.pop()
            left, right, feature = ensemble.left[node], ensemble.right[node], ensemble.feature[node]
            if left < 0:
                leaf = ensemble.values[node]
                total[:, first : first + len(leaf)] += reach[:, None] * leaf
            elif reach.any():
                both = ensemble.cover[left] + ensemble.cover[right]
                share = ensemble.cover[left] / both if both else 0.5
                if known is None or known[feature]:
                    share = goes_left(ensemble, node, rows[:, feature])
                waiting += [(left, reach * share), (right, reach * (1 - share))]
    return total


def enumerate_values(payoff, player_of_feature, n_players):
    """(rows, players, outputs) from `payoff(known features)`, which is (rows, outputs)."""
    values = 0
    for members in map(np.array, product([False, True], repeat=n_players)):
        size = members.sum()
        orders = [
            factorial(size - 1) * factorial(n_players - size)
            if member
            else -factorial(size) * factorial(n_players - size - 1)
            for member in members
        ]
        shares = np.array(orders) / factorial(n_players)
        values = values + payoff(members[player_of_feature])[:, None] * shares[:, None]
    return values


def random_case(seed):
    """A generator, an ensemble, each feature's player and the number of players."""
    rng = np.random.default_rng(seed)
    n_features, n_players, n_outputs = rng.integers(1, 8), rng.integers(1, 7), rng.integers(1, 4)
    ensemble = random_ensemble(
        rng,
        n_features,
        n_trees=rng.integers(1, 4),
        depth=rng.integers(1, 7),
        n_outputs=n_outputs,
        width=rng.choice([1, n_outputs]),
    )
    return rng, ensemble, rng.integers(n_players, size=n_features), int(n_players)
