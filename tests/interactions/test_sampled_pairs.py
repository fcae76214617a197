"""Sampled pairs against known games, the coverage of their errors, and the choice of pairs."""

import tracemalloc
from functools import partial

import numpy as np
import pytest
import truth
import xgboost
from sklearn.linear_model import LinearRegression
from sklearn.tree import DecisionTreeRegressor

import kinshap

marginal = partial(kinshap.interactions, dependence="marginal", n_jobs=1)


def saturating(X):
    return np.tanh(X @ np.cos(np.arange(X.shape[1])) / 2 + X[:, 0] * X[:, 1] / 2)


def quadratic(X):
    return X @ np.cos(np.arange(X.shape[1])) + X[:, 0] * X[:, 1] - X[:, 2] * X[:, 3]


def gaussian_truth(rows, mean, covariance):
    """For `quadratic`."""

    def payoff(known):
        slopes = covariance[:, known] @ np.linalg.inv(covariance[np.ix_(known, known)])
        left = covariance - slopes @ covariance[known]
        return quadratic(mean + (rows - mean)[:, known] @ slopes.T) + left[0, 1] - left[2, 3]

    return np.moveaxis(truth.matrix_by_definition(payoff, len(mean)), 2, 0)


def coverage(results, expected):
    """That of the pairs, and that of the main effects."""
    covered = np.mean([abs(r.values - expected) <= 1.96 * r.std_errors for r in results], (0, 1))
    return covered[np.triu_indices(len(covered), 1)].mean(), covered.diagonal().mean()


@pytest.mark.parametrize("n", [2, 3, 4, 7])
def test_enumeration_equals_the_definition(n):
    X, weights = truth.correlated(12, n), np.arange(1.0, 13)

    def both(T):
        return np.column_stack([saturating(T), T.prod(axis=1)])

    found = marginal(both, X[:2], X, weights=weights)
    expected = truth.marginal(both, X[:2], X, weights, matrices=True)
    np.testing.assert_allclose(found.values, expected, atol=1e-12)
    assert not found.std_errors.any()


def test_marginal_intervals_cover():
    X = truth.correlated(400, 8)
    expected = truth.marginal(saturating, X[:4], X, matrices=True)
    results = [marginal(saturating, X[:4], X, tolerance=0.03, seed=seed) for seed in range(25)]
    assert all(0.93 <= share <= 0.98 for share in coverage(results, expected))
    assert all(result.std_errors.all() for result in results)


@pytest.mark.parametrize("n", [6, 9])
def test_conditional_intervals_cover(n):
    X = truth.correlated(2000, n)
    expected = gaussian_truth(X[:4], X.mean(axis=0), np.cov(X.T, bias=True))
    run = partial(kinshap.interactions, quadratic, X[:4], X, dependence="gaussian", n_jobs=1)
    results = [run(tolerance=0.02, seed=seed) for seed in range(100)]
    assert all(0.93 <= share <= 0.98 for share in coverage(results, expected))


def test_the_default_counts_the_fit_and_covers_the_population():
    X = truth.correlated(1500, 5)
    found = kinshap.interactions(quadratic, X[:30], X, n_jobs=1)
    population = np.cov(truth.correlated(400_000, 5, seed=1).T)
    assert min(coverage([found], gaussian_truth(X[:30], np.zeros(5), population))) > 0.9
    assert np.median(found.std_errors / found.sampling_errors) > 1.5
    assert found.std_errors.mean() < 0.3 * np.abs(found.values).mean()
    np.testing.assert_allclose(found.values.sum(axis=2), found.explanation.values, atol=1e-12)


@pytest.mark.parametrize("model", [LinearRegression(), DecisionTreeRegressor(max_depth=3)])
@pytest.mark.parametrize("dependence", ["gaussian", kinshap.dependence.Committee(["gaussian"])])
def test_no_shortcut_for_a_model_changes_conditional_pairs(model, dependence):
    X = truth.correlated(500, 3)
    model.fit(X, X.sum(axis=1))
    found, plain = (
        kinshap.interactions(each, X[:3], X, dependence=dependence, tolerance=0.01)
        for each in (model, lambda T: model.predict(T))
    )
    np.testing.assert_allclose(found.values, plain.values, atol=0.05)
    assert np.abs(np.triu(found.values, 1)).max() > 0.2


def test_redundant_features_interact_in_an_additive_model_and_the_outputs_say_so():
    X = truth.correlated(3000, 2, correlation=0.8)
    run = partial(kinshap.interactions, lambda T: T.sum(axis=1), np.ones((1, 2)), X)
    conditional, plain = run(dependence="gaussian"), run(dependence="marginal")
    np.testing.assert_allclose(conditional.values[0, 0, 1], -0.8, atol=0.06)
    assert abs(plain.values[0, 0, 1]) < 1e-12
    assert "even in an additive model" in repr(conditional)
    assert "redundancy" in str(conditional.top_pairs()) and "redundancy" in str(
        conditional.to_frame()
    )
    assert "additive" not in repr(plain) and "redundancy" not in str(plain.top_pairs())


@pytest.mark.parametrize("dependence", ["marginal", "gaussian"])
def test_sampling_stops_at_the_tolerance_whatever_the_batch(dependence):
    X = truth.correlated(300, 14)
    options = {"dependence": dependence, "tolerance": 0.02}
    found = kinshap.interactions(quadratic, X[:5], X, n_jobs=2, **options)
    assert found.converged.all()
    assert np.triu(found.std_errors, 1).max() <= 0.02 * quadratic(X).std()
    alone = kinshap.interactions(quadratic, X[3:4], X, n_jobs=1, **options)
    np.testing.assert_allclose(alone.values, found.values[3:4], atol=1e-12)
    plain = kinshap.explain(quadratic, X[:5], X, **options)
    np.testing.assert_allclose(found.explanation.values, plain.values, atol=1e-12)
    np.testing.assert_allclose(found.explanation.std_errors, plain.std_errors, atol=1e-12)


def test_settled_pairs_are_left_out_and_absent_ones_are_zero():
    X = truth.correlated(3000, 20)
    found = marginal(quadratic, X[:2], X)
    expected = (X[:2, 0, None] - X[:, 0]) * (X[:2, 1, None] - X[:, 1])
    assert (
        abs(found.values[:, 0, 1] - expected.mean(axis=1) / 2) < 4 * found.std_errors[:, 0, 1]
    ).all()
    assert np.abs(np.triu(found.values, 1)[:, :, 4:]).max() < 1e-12
    assert found.n_evaluations.max() < 250_000


def test_the_cap_holds_for_values_and_pairs_together():
    X = truth.correlated(300, 10)
    with pytest.warns(kinshap.ConvergenceWarning, match="max_evaluations=5,000"):
        found = marginal(saturating, X[:2], X, max_evaluations=5000, tolerance=0.001)
    assert found.n_evaluations.max() <= 5000 and not found.converged.any()
    with pytest.raises(ValueError, match="45 pairs takes 368 evaluations"):
        marginal(saturating, X[:2], X, max_evaluations=100)


def test_a_constant_column_sits_out_unless_the_row_differs():
    background = truth.correlated(10, 4) * [1, 0, 1, 1]
    X = background[:2] + np.array([[0, 0, 0, 0], [0, 1, 0, 0]])
    expected = truth.marginal(saturating, X, background, matrices=True)
    np.testing.assert_allclose(marginal(saturating, X, background).values, expected, atol=1e-12)


@pytest.mark.parametrize("options", [{}, {"dependence": "gaussian"}, {"method": "exact"}])
def test_named_pairs_are_those_of_the_whole_matrix(options):
    X, options = truth.correlated(300, 9), {"dependence": "marginal"} | options
    expected = truth.marginal(quadratic, X[:2], X, matrices=True)
    if options["dependence"] == "gaussian":
        expected = gaussian_truth(X[:2], X.mean(axis=0), np.cov(X.T, bias=True))
    found = kinshap.interactions(quadratic, X[:2], X, pairs=[("x1", 0), (2, 3), (0, 1)], **options)
    assert found.pairs == [("x0", "x1"), ("x2", "x3")]
    cells = np.s_[:, [0, 1, 2], [1, 0, 3]]
    assert (abs(found.values - expected)[cells] <= 4 * found.std_errors[cells] + 1e-12).all()
    assert np.isnan(found.values[:, 0, 2]).all() and "Not all pairs" in repr(found)
    np.testing.assert_allclose(np.nansum(found.values, axis=2), found.explanation.values)


def test_the_strongest_pairs_are_found_among_many_stronger_main_effects():
    X, slopes = np.random.default_rng(0).normal(size=(200, 110)), np.full(110, 3.0)
    slopes[[5, 17, 50, 109]] = 0

    def model(T):
        return T @ slopes + T[:, 17] * T[:, 50] + 0.5 * T[:, 5] * T[:, 109]

    found = marginal(model, X[:2], X, pairs=2, tolerance=0.02)
    assert found.pairs == [("x17", "x50"), ("x5", "x109")]


def test_wide_trees_need_no_memory_for_all_pairs():
    X = np.random.default_rng(0).normal(size=(1000, 300))
    model = xgboost.XGBRegressor(n_estimators=10, max_depth=3, max_bin=16, n_jobs=1)
    model.fit(X, (X[:, 17] > 0) * (X[:, 250] > 0))
    marginal(model, X[:1], X[:2], pairs=[(0, 1)])
    tracemalloc.start()
    found = marginal(model, X, X, pairs=3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.top_pairs(1)[["feature", "partner"]].to_numpy().tolist() == [["x17", "x250"]]
    assert peak < 1000 * 44_850 * 8 / 3


@pytest.mark.parametrize(
    ("n", "options", "message"),
    [
        (300, {}, "44,850 pairs of 300 features, and the limit is 5,000"),
        (300, {"pairs": 6000}, "the limit is 5,000"),
        (17, {"method": "exact"}, "at most 16 features"),
        (3, {"method": "divisive"}, "gives no interactions"),
        (3, {"method": "amortized"}, "gives no interactions"),
        (3, {"order": [["x0"]]}, "no order"),
        (3, {"pairs": []}, "pairs is empty"),
        (3, {"pairs": 0}, "at least 1"),
        (3, {"pairs": "x0"}, "pairs is 'x0'"),
        (3, {"pairs": ("x0", "x1")}, "not two different features"),
        (3, {"pairs": [("x0", 0)]}, "not two different features"),
        (3, {"pairs": [("x0", "age")]}, "'age', which is no feature"),
        (1, {}, "only one feature"),
    ],
)
def test_bad_input_is_refused_before_the_dependence_is_fitted(n, options, message):
    class Unfitted(kinshap.dependence.Marginal):
        def fit(self, background, seed):
            pytest.fail("The dependence was fitted.")

    X = np.random.default_rng(0).normal(size=(40, n))
    with pytest.raises(ValueError, match=message):
        kinshap.interactions(lambda T: T[:, 0], X, dependence=Unfitted(), **options)


def test_pairs_that_are_too_many_to_fit_to_each_other_keep_honest_errors(monkeypatch):
    monkeypatch.setattr("kinshap.methods.pairs._MOST_FITTED", 0)
    X = truth.correlated(1500, 10)
    committee = kinshap.dependence.Committee(["gaussian"])
    found = kinshap.interactions(quadratic, X[:20], X, dependence=committee, tolerance=0.02)
    expected = gaussian_truth(X[:20], np.zeros(10), np.cov(truth.correlated(200_000, 10, seed=1).T))
    assert min(coverage([found], expected)) > 0.9
    assert np.median(found.std_errors / found.sampling_errors) < 2.5
