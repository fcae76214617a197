"""Spreads from resamples of one background, against those of new samples from its population."""

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression

import kinshap
from kinshap.dependence import Committee
from kinshap.studies.stability.spread import standard_deviation

OPTIONS = {"dependence": "empirical", "tolerance": 0.02, "n_jobs": 1}


def population(n, rng):
    X = rng.normal(size=(n, 3))
    X[:, 1] = 0.7 * (X[:, 0] + X[:, 1])
    X[:, 2] = 0.5 * X[:, 0] ** 2 + 0.6 * X[:, 2]
    return X


def model(X):
    return np.tanh(X[:, 0]) + 0.5 * X[:, 1] + 0.5 * X[:, 2]


def test_neighbours_vary_as_much_as_among_new_rows():
    rng = np.random.default_rng(0)
    rows, backgrounds = population(16, rng), [population(300, rng) for _ in range(40)]
    fresh = [kinshap.explain(model, rows, each, **OPTIONS).values for each in backgrounds]
    studies = [
        kinshap.stability(model, rows, each, sizes=1.0, repeats=5, seed=seed, **OPTIONS)
        for seed, each in enumerate(backgrounds[:8])
    ]
    spread = np.mean([study.to_frame()["value_std"] for study in studies])
    assert spread == pytest.approx(standard_deviation(np.array(fresh)).mean(), rel=0.08)


def test_heavy_weights_are_not_listed_as_neighbours():
    X = population(100, np.random.default_rng(0))
    options = OPTIONS | {"weights": np.full(100, 10**9)}
    study = kinshap.stability(model, X[:8], X, sizes=1.0, repeats=2, **options)
    whole = kinshap.explain(model, X[:8], X, **options).importance()["importance"]
    np.testing.assert_allclose(study.to_frame()["importance"], whole, rtol=0.05)


def test_a_committee_varies_as_much_as_among_new_samples():
    rng = np.random.default_rng(0)
    rows, *backgrounds = rng.normal(size=(101, 200, 3)) @ rng.normal(size=(3, 3))
    linear = LinearRegression().fit(rows, rows @ [1, -2, 0.5])
    options = {"dependence": Committee(["gaussian"], [1]), "n_jobs": 1}
    fresh = [kinshap.explain(linear, rows, each, **options).values for each in backgrounds]
    studies = [kinshap.stability(linear, rows, b, sizes=1.0, **options) for b in backgrounds[:4]]
    spread = np.mean([study.to_frame()["value_std"] for study in studies])
    assert spread == pytest.approx(standard_deviation(np.array(fresh)).mean(), rel=0.12)
    assert not studies[0].to_frame()["computation_error"].any()
