from itertools import product
from math import comb

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.ensemble import HistGradientBoostingRegressor

import kinshap
from kinshap.dependence import DEPENDENCES, Committee, Empirical, Gaussian, NotApplicable

COVARIANCE = 0.7 ** np.abs(np.subtract.outer(range(4), range(4)))
SLOPES = np.array([1.0, -2.0, 0.5, 3.0])
TRUE = Gaussian(mean=np.zeros(4), covariance=COVARIANCE)


def normal(n_rows, seed=0):
    return np.random.default_rng(seed).multivariate_normal(np.zeros(4), COVARIANCE, n_rows)


def linear(X):
    return X @ SLOPES


def curved(X):
    return X[:, 0] * X[:, 1] + X[:, 3]


def over_coalitions(loss):
    """The mean over coalitions of every size from 1 to 3, each size counting the same."""
    hidden = [np.array(each) for each in product([False, True], repeat=4) if 0 < sum(each) < 4]
    return sum(loss(each) / (3 * comb(4, each.sum())) for each in hidden)


def conditional_variance(hidden):
    return (
        SLOPES[hidden]
        @ np.linalg.inv(np.linalg.inv(COVARIANCE)[hidden][:, hidden])
        @ SLOPES[hidden]
    )


def marginal_variance(hidden):
    return (SLOPES * hidden) @ COVARIANCE @ (SLOPES * hidden)


def test_scores_and_errors_match_the_closed_form():
    best, worst = over_coalitions(conditional_variance), over_coalitions(marginal_variance)
    misses = []
    for seed in range(30):
        frame = kinshap.compare_dependence(
            linear, normal(2000, seed), ["marginal", TRUE], max_rows=256, seed=seed, n_jobs=1
        ).to_frame()
        assert list(frame.dependence) == ["gaussian", "marginal"]
        found = [*frame.mse_v, frame.difference[1]]
        errors = [*frame.std_error, frame.difference_std_error[1]]
        misses.append((np.array(found) - [best, worst, worst - best]) / errors)
    assert (np.abs(np.mean(misses, axis=0)) < 0.6).all()
    assert ((np.std(misses, axis=0) > 0.6) & (np.std(misses, axis=0) < 1.35)).all()


def test_the_noise_of_the_draws_is_taken_out():
    # Here a mean of draws is very noisy, and the score is half the variance of the second column.
    X = np.random.default_rng(0).standard_normal((40_000, 2))
    true = Gaussian(mean=np.zeros(2), covariance=np.eye(2))
    frame = kinshap.compare_dependence(
        lambda X: np.sign(np.cos(999 * X[:, 1])), X, [true], max_rows=8000
    ).to_frame()
    assert frame.mse_v[0] == pytest.approx(0.5, abs=0.005)


def test_candidates_share_rows_and_coalitions():
    X = normal(200)
    alone = kinshap.compare_dependence(curved, X, "copula").to_frame()
    both = kinshap.compare_dependence(curved, X, ["copula", "marginal", "copula"]).to_frame()
    assert list(both.dependence) == ["copula", "copula #3", "marginal"]
    assert both.mse_v[0] == both.mse_v[1] == alone.mse_v[0]
    assert both.difference_std_error[1] == 0


def test_scores_are_in_squared_units_and_average_the_outputs():
    X = normal(100)
    one = kinshap.compare_dependence(curved, X, ["copula"]).to_frame()
    two = kinshap.compare_dependence(lambda X: np.outer(curved(X), [1, 7]), X, ["copula"])
    np.testing.assert_allclose(two.to_frame().iloc[:, 1:], 25 * one.iloc[:, 1:])


def test_duplicates_are_weights_and_do_not_flatter_nearest_rows():
    X, nearest = np.random.default_rng(0).standard_normal((150, 4)), [Empirical(n_neighbours=1)]
    repeated = kinshap.compare_dependence(linear, np.vstack([X, X]), nearest).to_frame()
    weighted = kinshap.compare_dependence(linear, X, nearest, weights=np.full(150, 2)).to_frame()
    pd.testing.assert_frame_equal(repeated, weighted)
    assert repeated.mse_v[0] > 0.5 * np.square(SLOPES).sum()


def test_threads_change_nothing():
    X = normal(300)
    model = HistGradientBoostingRegressor(max_iter=5).fit(X, curved(X))
    one, three = (kinshap.compare_dependence(model, X, max_rows=64, n_jobs=n) for n in (1, 3))
    pd.testing.assert_frame_equal(one.to_frame(), three.to_frame(), check_exact=True)
    assert set(one.to_frame().dependence) == set(DEPENDENCES)


def test_candidates_that_do_not_apply_are_listed_or_refused():
    X = pd.DataFrame(normal(100), columns=list("abcd")).assign(d=lambda X: X.d > 0)
    comparison = kinshap.compare_dependence(lambda X: X.a * X.d, X)
    assert set(comparison.skipped) == {"gaussian", "cluster_gaussian", "copula"}
    assert "'d'" in comparison.skipped["copula"]
    assert all(name in repr(comparison) for name in DEPENDENCES)
    with pytest.raises(NotApplicable, match="'d'"):
        kinshap.compare_dependence(lambda X: X.a * X.d, X, ["copula"])


def test_one_gap_rules_out_the_copula_though_it_is_held_out():
    X = normal(100)
    for row in range(0, 100, 10):
        gapped = X.copy()
        gapped[row, 0] = np.nan
        with pytest.raises(NotApplicable):
            kinshap.compare_dependence(lambda X: X[:, 1], gapped, ["copula"], max_rows=20)


def test_a_model_that_fails_on_draws_skips_that_candidate():
    X = np.exp(normal(100))
    comparison = kinshap.compare_dependence(lambda X: linear(np.log(X)), X)
    assert "NaN" in comparison.skipped["gaussian"]
    with pytest.raises(ValueError, match=r"gaussian can't be scored.*NaN"):
        kinshap.compare_dependence(lambda X: linear(np.log(X)), X, ["gaussian"])


@pytest.mark.parametrize(
    ("n_rows", "options", "message"),
    [
        (9, {}, "too few distinct rows"),
        (50, {"groups": {"all": range(4)}}, "Fewer than two features"),
        (50, {"candidates": []}, "candidates is empty"),
        (50, {"candidates": ["auto"]}, 'Choose one of "marginal"'),
        (50, {"max_rows": 3}, "max_rows"),
        (50, {"n_coalitions": 0}, "n_coalitions"),
    ],
)
def test_bad_input_is_named(n_rows, options, message):
    with pytest.raises(ValueError, match=message):
        kinshap.compare_dependence(linear, normal(n_rows), **options)


def test_plots_draw_the_frame():
    comparison = kinshap.compare_dependence(curved, normal(100), ["marginal", "copula"])
    frame = comparison.to_frame()
    for draw, column in [(comparison.plot, "mse_v"), (comparison.plot.differences, "difference")]:
        ax = Figure(dpi=30).subplots()
        assert draw(ax=ax) is ax
        assert [bar.get_width() for bar in ax.patches] == list(frame[column])
        assert [label.get_text() for label in ax.get_yticklabels()] == list(frame.dependence)


def test_a_committee_is_fitted_and_weighed_without_the_rows_that_score_it():
    seen = []

    class Spy(Gaussian):
        def fit(self, background, seed):
            seen.append(set(background.matrix[:, 0]))
            return super().fit(background, seed)

    def rows_of_fits(candidate):
        seen.clear()
        kinshap.compare_dependence(linear, normal(200), [candidate], max_rows=40, n_jobs=1)
        return list(seen)

    folds, halves = rows_of_fits(Spy()), rows_of_fits(Committee([Spy()]))
    assert all(any(half <= fold for fold in folds) for half in halves)
    assert len(halves) > len(folds)


def test_a_committee_of_true_members_scores_as_the_truth():
    frame = kinshap.compare_dependence(linear, normal(400), [TRUE, Committee([TRUE])]).to_frame()
    assert set(frame["dependence"]) == {"gaussian", "committee"}
    assert frame["difference"].max() < min(4 * frame["difference_std_error"].max(), 0.1)
