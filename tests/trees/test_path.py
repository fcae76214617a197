import pickle
from fractions import Fraction
from functools import partial
from math import comb

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from random_trees import (
    build_ensemble,
    chain,
    enumerate_values,
    explain,
    random_case,
    random_ensemble,
    random_rows,
    raw_score,
)

from kinshap.trees.exact import path
from kinshap.trees.exact.path import PathTreeValues


def engine_of(ensemble):
    return PathTreeValues(ensemble, np.arange(ensemble.n_features), ensemble.n_features)


@pytest.mark.parametrize("steps_a_run", [4, 4096])
@pytest.mark.parametrize("seed", range(40))
def test_equals_enumeration(seed, steps_a_run, monkeypatch):
    monkeypatch.setattr(path, "_STEPS_A_RUN", steps_a_run)
    rng, ensemble, players, n_players = random_case(seed)
    rows = random_rows(rng, rng.choice([1, 9, 32, 170]), ensemble.n_features)
    engine = PathTreeValues(ensemble, players, n_players)
    truth = enumerate_values(partial(raw_score, ensemble, rows), players, n_players)
    values = explain(engine, rows)
    assert_allclose(values, truth, atol=1e-12)
    assert not values[:, np.setdiff1d(range(n_players), players)].any()
    nothing = np.zeros(ensemble.n_features, bool)
    assert_allclose(engine.base_values, raw_score(ensemble, rows, nothing)[0], atol=1e-12)


def test_a_row_has_the_same_bits_alone_in_a_batch_and_on_threads():
    rng = np.random.default_rng(0)
    ensemble = random_ensemble(rng, 30, n_trees=20, depth=12, n_outputs=2)
    rows, engine = random_rows(rng, 1100, 30), engine_of(ensemble)
    batch = explain(engine, rows)
    assert_allclose(batch.sum(axis=1) + engine.base_values, raw_score(ensemble, rows), atol=1e-11)
    assert_array_equal(explain(pickle.loads(pickle.dumps(engine)), rows, 3), batch)
    for part in (slice(0, 1), slice(1097, 1100), slice(13, 50)):
        assert_array_equal(explain(engine, rows[part]), batch[part])


def exact_gain(meets, shares, player):
    """A player's value for a leaf of 1, summed over coalition sizes in rational arithmetic."""
    by_size = [Fraction(1)]
    for other, (known, unknown) in enumerate(zip(meets, shares, strict=True)):
        if other != player:
            pairs = zip([*by_size, 0], [0, *by_size], strict=True)
            by_size = [without * unknown + within * known for without, within in pairs]
    n = len(meets)
    mean = sum(total / (n * comb(n - 1, size)) for size, total in enumerate(by_size))
    return float((meets[player] - shares[player]) * mean)


@pytest.mark.parametrize("ones", [[], [0, 40, 99]])
def test_depth_100_equals_rational_arithmetic(ones):
    covers = np.random.default_rng(1).integers(1, 9, 101)
    covers[-1] = 300
    ensemble = chain(range(100), [0.0] * 100 + [1.0], covers)
    row = np.zeros((1, 100))
    row[0, ones] = 1
    shares = [Fraction(int(covers[k + 1 :].sum()), int(covers[k:].sum())) for k in range(100)]
    meets, players = [int(value == 0) for value in row[0]], [0, 1, 40, 63, 98, 99]
    truth = [exact_gain(meets, shares, player) for player in players]
    assert_allclose(explain(engine_of(ensemble), row)[0, players, 0], truth, rtol=1e-10)


def test_without_cover_a_child_gets_nothing_and_two_children_get_half_each():
    engine = engine_of(chain([0, 1], [1.0, 10.0, 20.0], [5, 0, 0]))
    assert_allclose(engine.base_values, [1])
    # Knowing the first feature gives 15, the second 1, and both 20.
    assert_allclose(explain(engine, np.zeros((1, 2)))[0, :, 0], [16.5, 2.5])


def test_a_tree_of_over_32767_nodes():
    rng = np.random.default_rng(3)
    ensemble = random_ensemble(rng, 2, n_trees=1, depth=15, stop=0)
    rows = random_rows(rng, 5, 2)
    truth = enumerate_values(partial(raw_score, ensemble, rows), np.arange(2), 2)
    assert_allclose(explain(engine_of(ensemble), rows), truth, atol=1e-11)


def test_a_single_leaf_goes_into_the_base_value():
    engine = engine_of(build_ensemble([{"value": 2.0, "cover": 0}], 2, offset=[0.5]))
    assert_array_equal(engine.base_values, [2.5])
    assert_array_equal(explain(engine, np.zeros((4, 2))), np.zeros((4, 2, 1)))
