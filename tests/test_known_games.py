"""Every method with every dependence. A new entry in either table is tested here at once."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import product

import numpy as np
import pytest
import truth

import kinshap
from kinshap.dependence import DEPENDENCES
from kinshap.methods import METHODS

every_dependence = pytest.mark.parametrize("dependence", DEPENDENCES)
every_method = pytest.mark.parametrize("method", METHODS)
QUADRATIC = truth.Quadratic(4)
BIASED = 0.5
"""The error that a biased method may have, as a share of the values' size."""
APPROXIMATE = {"empirical": 0.65, "ctree": 0.4, "cluster_gaussian": 0.9}
"""The error of models that only approximate a normal, as a share of that of marginal values."""


def is_biased(explanation):
    return np.isnan(explanation.std_errors).all()


@cache
def gaussian_case():
    background = truth.correlated(3000, 4)
    return 0.8 * truth.correlated(6, 4, seed=1), background


@every_method
@every_dependence
def test_independent_features_share_each_product_equally(method, dependence):
    levels = [-1.5, -0.5, 0.5, 1.5]
    background = np.array(list(product(levels, repeat=4)))
    X = background[[7, 100, 250]]
    explanation = kinshap.explain(
        lambda T: 3 + 2 * T[:, 0] + T[:, 1] * T[:, 2],
        X,
        background,
        method=method,
        dependence=dependence,
    )
    half = X[:, 1] * X[:, 2] / 2
    expected = np.column_stack([2 * X[:, 0], half, half, np.zeros(3)])
    truth.assert_adds_up(explanation, 3 + 2 * X[:, 0] + 2 * half)
    np.testing.assert_allclose(explanation.base_values, 3)
    if is_biased(explanation):
        assert np.abs(explanation.values - expected).mean() < 0.25 * np.abs(expected).mean()
    else:
        truth.assert_within_errors(explanation, expected, slack=0.01)
        assert explanation.converged.all()


@every_method
@every_dependence
def test_a_quadratic_model_on_correlated_normals(method, dependence):
    X, background = gaussian_case()
    explanation = kinshap.explain(
        QUADRATIC, X, background, method=method, dependence=dependence, tolerance=0.01
    )
    truth.assert_adds_up(explanation, QUADRATIC(X))
    conditional = QUADRATIC.gaussian_values(X, background)
    marginal = truth.marginal(QUADRATIC, X, background)
    if is_biased(explanation):
        own = marginal if DEPENDENCES[dependence].question == "marginal" else conditional
        assert np.abs(explanation.values - own).mean() < BIASED * np.abs(own).mean()
    elif dependence == "marginal":
        truth.assert_within_errors(explanation, marginal)
    elif DEPENDENCES[dependence].question == "marginal":
        error = np.abs(explanation.values - marginal).mean()
        assert error < np.abs(explanation.values - conditional).mean()
    elif dependence == "gaussian":
        truth.assert_within_errors(explanation, conditional)
    else:
        error = np.abs(explanation.values - conditional).mean()
        assert error < APPROXIMATE.get(dependence, 0.2) * np.abs(marginal - conditional).mean()


@pytest.mark.parametrize("method", ["exact", "kernel", "permutation"])
@every_dependence
def test_intervals_cover_the_values_of_the_fitted_game(method, dependence):
    background, X = np.tanh(truth.correlated(200, 4)), np.tanh(truth.correlated(6, 4, seed=1))
    explainer = kinshap.Explainer(QUADRATIC, background, dependence=dependence, method=method)

    def run(**stopping):
        return explainer._with_problem(explainer.problem.with_method(**stopping))(X)

    fine = run(tolerance=0.01, seed=99)
    runs = [run(tolerance=0.04, seed=seed) for seed in range(12)]
    off = np.array([np.abs(each.values - fine.values) for each in runs])
    errors = np.array([np.hypot(each.sampling_errors, fine.sampling_errors) for each in runs])
    assert (off <= 1.96 * errors + 1e-9).mean() >= 0.89
    assert errors.mean() <= 2.5 * off.mean() + 1e-9


@every_method
@every_dependence
def test_a_row_is_the_same_alone_in_a_batch_and_on_any_threads(method, dependence):
    background = truth.correlated(200, 4)
    X = truth.correlated(150, 4, seed=2)
    options = {"method": method, "dependence": dependence, "tolerance": 0.03}
    batch = kinshap.explain(QUADRATIC, X, background, n_jobs=3, **options)
    explainer = kinshap.Explainer(QUADRATIC, background, n_jobs=1, **options)
    for rows in ([149], [140, 3, 77]):
        few = explainer(X[rows])
        # The test model's own sums may round by batch.
        np.testing.assert_allclose(few.values, batch.values[rows], rtol=0, atol=1e-12)
        np.testing.assert_allclose(few.std_errors, batch.std_errors[rows], rtol=0, atol=1e-12)
        np.testing.assert_array_equal(few.n_evaluations, batch.n_evaluations[rows])


@pytest.mark.parametrize("dependence", [*DEPENDENCES, "auto"])
def test_seeds_agree_within_their_errors(dependence):
    background = np.abs(truth.correlated(300, 4))
    first, second = (
        kinshap.explain(QUADRATIC, background[:5], background, dependence=dependence, seed=seed)
        for seed in (1, 2)
    )
    allowed = 4 * np.hypot(first.sampling_errors, second.sampling_errors)
    assert (np.abs(first.values - second.values) <= allowed).all()


@every_dependence
def test_an_explainer_can_be_pickled_and_shared_between_threads(dependence):
    background = truth.correlated(200, 4)
    explainer = kinshap.Explainer(QUADRATIC, background, dependence=dependence, tolerance=0.03)
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(explainer, [background[:3]] * 3))
    results.append(pickle.loads(pickle.dumps(explainer))(background[:3]))
    for result in results[1:]:
        np.testing.assert_array_equal(result.values, results[0].values)


@every_dependence
def test_units_change_nothing_and_a_constant_gets_zero(dependence):
    background = np.column_stack([truth.correlated(200, 4), np.full(200, 0.1)])
    units, origin = np.array([1e-9, 1, 1e9, 3, 7]), np.array([0, -40, 0, 5, 0])
    options = {"dependence": dependence, "method": "kernel", "tolerance": 0.03}

    def model(table):
        return QUADRATIC(table[:, :4]) * table[:, 4]

    plain = kinshap.explain(model, background[:3], background, **options)
    moved = background * units + origin
    scaled = kinshap.explain(lambda T: model((T - origin) / units), moved[:3], moved, **options)
    np.testing.assert_allclose(scaled.values, plain.values, atol=1e-4)
    assert not plain.values[:, 4].any()
    assert not plain.std_errors[:, 4].any()


@every_dependence
def test_a_row_that_differs_in_a_constant_column_credits_it(dependence):
    background = np.column_stack([truth.correlated(200, 2), np.ones(200)])
    X = background[:2] + np.array([[0, 0, 0], [0, 0, 4]])
    explanation = kinshap.explain(lambda T: T.sum(axis=1), X, background, dependence=dependence)
    assert explanation.values[0, 2] == 0
    assert explanation.values[1, 2] == pytest.approx(4, abs=0.05)


@every_dependence
def test_weight_two_is_the_row_twice(dependence):
    background = truth.correlated(120, 4)
    weights = np.random.default_rng(0).integers(0, 4, 120)
    options = {"dependence": dependence, "method": "kernel", "tolerance": 0.03}
    weighted = kinshap.explain(QUADRATIC, background[:3], background, weights=weights, **options)
    repeated = kinshap.explain(QUADRATIC, background[:3], background.repeat(weights, 0), **options)
    np.testing.assert_allclose(weighted.values, repeated.values, atol=1e-12)
    mean = np.average(QUADRATIC(background), weights=weights)
    np.testing.assert_allclose(weighted.base_values, mean)


@pytest.mark.parametrize("dependence", ["gaussian", "copula", "mixture", "empirical", "ctree"])
def test_duplicate_columns_share_their_credit(dependence):
    background = truth.correlated(500, 2, correlation=0.0)[:, [0, 0, 1]]
    X = np.array([[1.0, 1.0, 0.3]])
    explanation = kinshap.explain(lambda T: T[:, 0], X, background, dependence=dependence)
    np.testing.assert_allclose(explanation.values[0, :2], 0.5, atol=0.12)


@pytest.mark.parametrize("method", ["auto", "exact", "kernel", "permutation"])
def test_groups_and_several_outputs_under_a_given_gaussian(method):
    background, X = truth.correlated(50, 5), truth.correlated(4, 5, seed=1)
    models = truth.Quadratic(5, seed=1), truth.Quadratic(5, seed=2)
    normal = {"mean": np.arange(5) / 10, "covariance": 0.5 + np.eye(5)}
    explanation = kinshap.explain(
        lambda T: np.column_stack([models[0](T), 100 * models[1](T)]),
        X,
        background,
        method=method,
        dependence=kinshap.dependence.Gaussian(**normal),
        groups={"ends": ["x0", 4]},
    )
    assert explanation.feature_names == ["ends", "x1", "x2", "x3"]
    expected = [
        model.gaussian_values(X, background, player_of_column=[0, 1, 2, 3, 0], **normal)
        for model in models
    ]
    truth.assert_within_errors(explanation, np.stack(expected, axis=2) * [1, 100])


def test_the_copula_recovers_a_normal_behind_skewed_columns():
    scores = truth.correlated(20_000, 4)
    X = 0.8 * truth.correlated(5, 4, seed=1)
    explanation = kinshap.explain(
        lambda T: QUADRATIC(np.log(T)), np.exp(X), np.exp(scores), dependence="copula"
    )
    truth.assert_within_errors(explanation, QUADRATIC.gaussian_values(X, scores), slack=0.02)


def test_marginal_values_equal_those_of_shap():
    import shap

    background, X = truth.correlated(60, 6), truth.correlated(4, 6, seed=1)

    def model(table):
        return np.tanh(truth.Quadratic(6)(table))

    theirs = shap.ExactExplainer(model, shap.maskers.Independent(background, max_samples=60))(X)
    ours = kinshap.explain(model, X, background, dependence="marginal")
    np.testing.assert_allclose(ours.values, theirs.values, atol=1e-10)
    assert ours.info["method"] == "exact"
    assert not ours.std_errors.any()
