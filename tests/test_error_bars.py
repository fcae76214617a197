"""Standard errors mean what they say, after adaptive stopping too."""

import numpy as np
import pytest
import truth

import kinshap
from kinshap.methods import Kernel


def coverage(model, X, background, expected, seeds=25, **options):
    runs = [kinshap.explain(model, X, background, seed=seed, **options) for seed in range(seeds)]
    return np.mean([np.abs(run.values - expected) <= 1.96 * run.std_errors for run in runs]), runs


@pytest.mark.parametrize(
    ("n", "method"),
    [
        (3, "exact"),
        (7, "exact"),
        (12, "kernel"),
        (7, "permutation"),
        (7, Kernel(n_coalitions=60, n_draws=20, paired=False)),
    ],
)
def test_gaussian_intervals_cover(n, method):
    model, background = truth.Quadratic(n), truth.correlated(300, n)
    X = truth.correlated(6, n, seed=1)
    expected = model.gaussian_values(X, background)
    options = {"dependence": "gaussian", "method": method, "tolerance": 0.012}
    assert 0.91 <= coverage(model, X, background, expected, 400 // n, **options)[0] <= 0.985


@pytest.mark.parametrize("method", ["kernel", "permutation"])
def test_marginal_intervals_cover_for_values_and_importance(method):
    background, X = np.exp(truth.correlated(400, 6) / 2), np.exp(truth.correlated(8, 6, seed=1) / 2)

    def model(table):
        return np.tanh(truth.Quadratic(6)(table) / 3)

    expected = truth.marginal(model, X, background)
    options = {"dependence": "marginal", "method": method, "tolerance": 0.015}
    covered, runs = coverage(model, X, background, expected, 40, **options)
    assert 0.92 <= covered <= 0.985
    importances = [run.importance() for run in runs]
    true = np.abs(expected).mean(axis=0)
    assert np.mean([(i.importance - true).abs() <= 1.96 * i.std_error for i in importances]) >= 0.91


def test_a_row_stops_at_the_tolerance_and_hard_rows_get_more():
    background = truth.correlated(300, 8)
    X = np.vstack([np.zeros(8), np.full(8, 3.0)])
    model = truth.Quadratic(8)
    result = kinshap.explain(model, X, background, dependence="gaussian", method="permutation")
    assert result.converged.all()
    assert 0 < result.std_errors.max() <= 0.005 * model(background).std()
    assert result.n_evaluations[1] > result.n_evaluations[0]


@pytest.mark.parametrize("cap", [60, 300, 5000, 30_000])
@pytest.mark.parametrize("method", ["auto", "kernel", "permutation"])
@pytest.mark.parametrize("dependence", ["marginal", "gaussian"])
def test_the_cap_holds_and_warns_once(cap, method, dependence):
    background = truth.correlated(300, 10)
    options = {"method": method, "dependence": dependence, "max_evaluations": cap}
    with pytest.warns(kinshap.ConvergenceWarning, match="3 of 3 rows") as caught:
        result = kinshap.explain(
            truth.Quadratic(10), background[:3], background, tolerance=1e-9, **options
        )
    assert len(caught) == 1
    assert not result.converged.any()
    assert (cap / 2 <= result.n_evaluations).all()
    assert (result.n_evaluations <= cap).all()
    assert (result.std_errors > 0).all()
    truth.assert_adds_up(result)


def test_one_rare_row_is_not_missed_and_a_sampled_value_never_claims_to_be_exact():
    background = np.zeros((5000, 12))
    background[:, 1:] = truth.correlated(5000, 11)
    background[0, 0] = 1
    result = kinshap.explain(lambda T: T[:, 0], background[1:2], background, dependence="marginal")
    assert (result.std_errors > 0).all()
    truth.assert_within_errors(result, [[-1 / 5000] + [0] * 11])


def test_rare_flags_are_covered():
    rng = np.random.default_rng(0)
    background = np.column_stack([truth.correlated(4000, 8), rng.random((4000, 8)) < 0.004])
    slopes = np.repeat([1.0, 6.0], 8)
    expected = (background[:1] - background.mean(axis=0)) * slopes
    covered, _ = coverage(
        lambda T: T @ slopes, background[:1], background, expected, 40, dependence="marginal"
    )
    assert covered >= 0.92


def test_ignored_features_do_not_widen_the_error_of_a_sum():
    background = truth.correlated(3000, 24)
    result = kinshap.explain(
        lambda T: np.sin(T[:, :12].sum(axis=1)), background[:1], background, dependence="marginal"
    )
    rest = result.fold([0]).std_errors[0]
    assert rest[1] < 2 * rest[0]


def test_the_seed_fixes_the_values():
    background = truth.correlated(100, 5)
    first, again, other = (
        kinshap.explain(truth.Quadratic(5), background[:2], background, dependence="copula", seed=s)
        for s in (1, 1, 2)
    )
    assert first == again
    assert (first.values != other.values).all()


@pytest.mark.parametrize("method", ["auto", "kernel"])
def test_an_event_that_no_draw_meets_leaves_an_error(method):
    background = np.column_stack([np.arange(20_000) == 0, truth.correlated(20_000, 7)])
    background[1, 1], X = 9, np.array([[1.0] + [0] * 7])
    result = kinshap.explain(
        lambda T: (T[:, 0] == 1) & (T[:, 1] == 9),
        X,
        background,
        dependence="marginal",
        method=method,
    )
    assert result.converged.all()
    assert (result.std_errors > 0).all()
    truth.assert_within_errors(result, [[0.5 / 20_000, -0.5 / 20_000] + [0] * 6])


@pytest.mark.parametrize("cap", [100, 300, 700])
@pytest.mark.parametrize("method", ["auto", "permutation"])
def test_intervals_cover_on_a_few_hundred_evaluations(method, cap):
    background = truth.correlated(60, 10)

    def confident(table):
        return 1 / (1 + np.exp(6 - table @ (np.linspace(3, 0.1, 10) ** 2 / 3)))

    expected = truth.marginal(confident, background[:8], background)
    options = {"dependence": "marginal", "method": method, "max_evaluations": cap}
    with pytest.warns(kinshap.ConvergenceWarning):
        covered, _ = coverage(confident, background[:8], background, expected, **options)
    assert 0.92 <= covered <= 0.995


def test_features_that_seldom_matter_are_covered_by_a_pilot():
    rng = np.random.default_rng(0)
    background = (rng.random((2000, 40)) < np.repeat([0.5, 0.1], 20)).astype(float)
    X, weights = background[:12], np.geomspace(1, 0.02, 10)

    def model(T):
        return (T[:, :10] * T[:, 20:30] * T[:, 30:] * weights).sum(axis=1) + T[:, 10:20].sum(
            axis=1
        ) / 50

    expected = np.zeros(X.shape)
    expected[:, 10:20] = (X - background.mean(axis=0))[:, 10:20] / 50
    for k, weight in enumerate(weights):
        three = [k, 20 + k, 30 + k]
        found = truth.marginal(lambda T: T.prod(axis=1), X[:, three], background[:, three])
        expected[:, three] = weight * found
    options = {"dependence": "marginal", "tolerance": 0.1}
    assert coverage(model, X, background, expected, 20, **options)[0] >= 0.93
