import pickle
import threading
from functools import partial

import joblib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import kendalltau
from sklearn.ensemble import GradientBoostingRegressor, HistGradientBoostingClassifier
from sklearn.linear_model import LinearRegression

import kinshap
from kinshap.methods import Divisive, Kernel
from kinshap.studies.stability.spread import Repeat, Spread, standard_deviation


def marginal(model, X, background, **options):
    return kinshap.stability(model, X, background, dependence="marginal", **{"n_jobs": 1} | options)


def by_size(study, column):
    return study.to_frame().pivot(index="size", columns="feature", values=column)


def test_an_additive_model_has_its_closed_form_up_to_the_whole_background(linear):
    study = marginal(linear.model, linear.X[:5], linear.X, sizes=[25, 400], repeats=600)
    expected = linear.unit / np.sqrt([[25], [400]])
    np.testing.assert_allclose(by_size(study, "value_std"), expected, rtol=0.09)
    base_std = (linear.X @ linear.slopes).std() / np.sqrt([25, 400])
    np.testing.assert_allclose(study.base_values()["base_std"], base_std, rtol=0.09)


@pytest.mark.parametrize("count", [2, 5])
def test_few_repeats_give_an_unbiased_spread(count):
    draws = np.random.default_rng(0).normal(size=(count, 20_000))
    assert standard_deviation(draws).mean() == pytest.approx(1, abs=0.015)
    spread = Spread.of(Repeat.of([line[:, None, None]], np.zeros(1)) for line in draws)
    assert spread.value_std.item() == pytest.approx(1, abs=0.015)


def test_noise_is_kept_out_of_values_importances_and_ranks():
    rng = np.random.default_rng(0)
    truths = [3.0, 2.0, 1.8, 1.0] + 0.1 * rng.normal(size=(4000, 1, 4))

    def study(noise):
        runs = truths[:, None] + noise * rng.normal(size=(4000, 2, 1, 4))
        spread = Spread.of(Repeat.of(pair[..., None], np.zeros(1)) for pair in runs)
        return spread.by_feature(slice(None))

    exact, noisy = study(0.0), study(0.25)
    np.testing.assert_allclose(noisy["computation_error"], 0.25 / np.sqrt(2), rtol=0.05)
    for name in ("value_std", "importance_std"):
        np.testing.assert_allclose(noisy[name], 0.1, rtol=0.15)
    np.testing.assert_allclose(noisy["rank_std"], exact["rank_std"], atol=0.06)


def test_the_error_of_a_rough_method_is_kept_out(linear):
    method = Kernel(n_coalitions=14, n_draws=60)
    options = {"sizes": [400], "repeats": 400, "method": method}
    frame = marginal(lambda X: X @ linear.slopes, linear.X[:2], linear.X, **options).to_frame()
    truth = linear.unit / 20
    assert frame["computation_error"].mean() > truth.mean()
    assert (frame["value_std"] ** 2).sum() == pytest.approx((truth**2).sum(), rel=0.35)


def test_small_resamples_stand_in_for_large_ones_where_marginal_values_are_sampled(linear):
    X, y = linear.X, linear.X[:, 2] > 0
    model = GradientBoostingRegressor(n_estimators=15, random_state=0).fit(X, bent(X) + X[:, 1])
    options = {"sizes": [400], "repeats": 150, "y": y, "balance": 0.8}
    drawn = marginal(model, X[:2], X, **options)
    derived = marginal(lambda rows: model.predict(rows), X[:2], X, **options)
    assert (drawn.info["scaled_from"], derived.info["scaled_from"]) == (None, 100)
    for name, tolerance in (("importance", 0.02), ("value_std", 0.2), ("importance_std", 0.2)):
        truth = drawn.to_frame()[name]
        np.testing.assert_allclose(derived.to_frame()[name], truth, atol=tolerance * truth.max())
    columns = ["base_value", "base_std"]
    np.testing.assert_allclose(
        derived.base_values()[columns], drawn.base_values()[columns], rtol=0.2
    )
    with pytest.raises(ValueError, match="No background of 400 rows was drawn"):
        derived.resample(400, 0)


def test_a_method_without_error_bars_has_finite_spreads(linear):
    options = {"sizes": [50], "repeats": 60, "method": Divisive()}
    frame = marginal(lambda X: X @ linear.slopes, linear.X[:2], linear.X, **options).to_frame()
    assert np.isfinite(frame["value_std"]).all() and (frame["value_std"] > 0).all()


@pytest.mark.parametrize("kind", ["trees", "gaussian", "groups"])
def test_every_figure_equals_a_loop_over_explain(linear, kind):
    X, model, options = linear.X, linear.model, {"dependence": "marginal"}
    if kind == "gaussian":
        options = {"dependence": "gaussian"}
    else:
        target = X[:, 0] * X[:, 1] + X[:, 2] + 4 * X[:, 3]
        model = GradientBoostingRegressor(n_estimators=15, random_state=0).fit(X, target)
        options["groups"] = {"pair": ["x0", "x3"]} if kind == "groups" else None
    study = kinshap.stability(model, X[:6], X, sizes=[8], repeats=4, top_k=1, **options)
    loop = [kinshap.explain(model, X[:6], X[study.resample(8, k)], **options) for k in range(4)]
    values, c4 = np.array([each.values for each in loop]), np.sqrt(8 / (3 * np.pi))
    importances, frame = np.abs(values).mean(axis=1), study.to_frame()
    assert list(frame["feature"]) == loop[0].feature_names
    np.testing.assert_allclose(frame["value_std"], values.std(0, ddof=1).mean(0) / c4, rtol=1e-6)
    np.testing.assert_allclose(frame["importance"], importances.mean(0), rtol=1e-6)
    np.testing.assert_allclose(frame["importance_std"], importances.std(0, ddof=1) / c4, rtol=1e-6)
    ranks = (-importances).argsort().argsort() + 1
    assert list(frame["rank_low"]) == list(ranks.min(0))
    assert list(frame["rank_high"]) == list(ranks.max(0))
    pairs = [(a, b) for k, a in enumerate(importances) for b in importances[:k]]
    (line,) = study.summary().itertuples()
    assert line.kendall_tau == pytest.approx(np.mean([kendalltau(*pair)[0] for pair in pairs]))
    assert line.top_k_overlap == pytest.approx(
        np.mean([a.argmax() == b.argmax() for a, b in pairs])
    )


def test_weight_two_is_the_row_twice_and_zero_leaves_it_out(linear):
    X, weights = linear.X[:60], np.tile([2, 0, 1], 20)
    y = np.arange(60) % 2
    weighted = marginal(linear.model, X[:3], X, weights=weights, y=y, repeats=3)
    repeated = marginal(linear.model, X[:3], X.repeat(weights, 0), y=y.repeat(weights), repeats=3)
    pd.testing.assert_frame_equal(weighted.to_frame(), repeated.to_frame())
    assert weights[weighted.resample(60, 0)].all()


def test_fractional_weights_set_the_distribution_and_the_effective_size(linear):
    weights = np.exp(linear.X[:, 0]) / 7
    study = marginal(linear.model, linear.X[:1], linear.X, weights=weights, sizes=1.0, repeats=500)
    size = round(weights.sum() ** 2 / (weights**2).sum())
    spreads = np.sqrt(np.diag(np.cov(linear.X.T, aweights=weights, ddof=0)) / size)
    expected = np.abs(linear.slopes) * spreads
    np.testing.assert_allclose(by_size(study, "value_std").loc[size], expected, rtol=0.1)


def test_balance_shifts_the_base_value_apart_from_the_spread(linear):
    X, outputs = linear.X, linear.X @ linear.slopes
    y = np.where(outputs > np.quantile(outputs, 0.85), "ill", "well")
    options = {"y": y, "balance": [None, "balanced", 0.3], "sizes": [200], "repeats": 300}
    study = marginal(linear.model, X[:2], X, **options)
    ill, well, frame = y == "ill", y == "well", study.to_frame()
    for label, share in (("balanced", 0.5), ("0.3", 0.3)):
        (line,) = study.select(study.base_values(), balance=label).itertuples()
        mean = share * outputs[ill].mean() + (1 - share) * outputs[well].mean()
        assert (line.base_value, line.base_shift) == pytest.approx((mean, mean - outputs.mean()))
        within = share * X[ill].var(axis=0) + (1 - share) * X[well].var(axis=0)
        expected = np.abs(linear.slopes) * np.sqrt(within / 200)
        np.testing.assert_allclose(
            frame[frame["balance"] == label]["value_std"], expected, rtol=0.13
        )
    assert study.base_values()["base_shift"][0] == 0
    assert "fills that balance up to 120 rows" in repr(study)


@settings(derandomize=True, deadline=None, max_examples=15)
@given(st.integers(2, 60), st.integers(2, 4), st.integers(0, 99))
def test_a_balanced_resample_has_its_size_and_equal_classes(linear, size, n_classes, seed):
    y = np.minimum(np.arange(60) // 5, n_classes - 1)
    options = {"y": y, "balance": "balanced", "sizes": size, "repeats": 2, "seed": seed}
    rows = marginal(linear.model, linear.X[:1], linear.X[:60], **options).resample(size, 1)
    assert len(rows) == size and np.ptp(np.bincount(y[rows], minlength=n_classes)) <= 1


def test_the_smallest_size_is_honest_when_none_is_enough(linear):
    study = marginal(linear.model, linear.X[:1], linear.X, sizes=[25, 100, 400], repeats=200)
    at_one_row = linear.unit.max() / (linear.X @ linear.slopes).std()
    assert study.smallest_size(at_one_row / 7) == 100
    assert study.smallest_size(10.0) == 25
    assert study.smallest_size() is None and "extrapolated from the tried sizes" in repr(study)
    assert study.estimated_size() == pytest.approx((at_one_row / 0.01) ** 2, rel=0.25)


def test_a_conditional_spread_is_extrapolated_at_its_own_rate(linear, monkeypatch):
    options = {"dependence": "gaussian", "sizes": [25, 400], "repeats": 2}
    study = kinshap.stability(linear.model, linear.X[:1], linear.X, **options)
    monkeypatch.setattr(study, "_precisions", lambda _: [0.04, 0.02])
    assert study.estimated_size(0.01) == pytest.approx(6400, abs=1)
    monkeypatch.setattr(study, "_precisions", lambda _: [0.005, 0.02])
    assert study.smallest_size(0.01) is None and study.estimated_size(0.01) == np.inf
    assert "it takes about" not in repr(study)


def test_several_outputs_keep_one_line_a_feature(linear):
    X = linear.X
    model = LinearRegression().fit(X, np.column_stack([X @ linear.slopes, 1000 * X[:, 0]]))
    study = marginal(model, X[:3], X, sizes=[20, 50], repeats=5)
    alone = marginal(linear.model, X[:3], X, sizes=[20, 50], repeats=5)
    pd.testing.assert_frame_equal(study.to_frame("y0"), alone.to_frame())
    both = (study.to_frame(0)["value_std"] + study.to_frame(1)["value_std"]) / 2
    np.testing.assert_allclose(study.to_frame()["value_std"], both)
    worst = np.maximum(study.summary(0)["precision"], study.summary(1)["precision"])
    np.testing.assert_allclose(study.summary()["precision"], worst)
    with pytest.raises(ValueError, match="'y0', 'y1'"):
        study.to_frame("y2")


@pytest.mark.parametrize("dependence", ["auto", "marginal", "mixture", "empirical", "ctree"])
def test_resamples_may_lose_a_category_or_make_a_column_constant(patients, dependence):
    X, y = patients
    model = HistGradientBoostingClassifier(max_iter=5, max_depth=3).fit(X, y)
    rows = X[X["ward"] == "c"][:2]
    options = {"sizes": [2, 9], "repeats": 3, "n_jobs": 1, "dependence": dependence}
    study = kinshap.stability(model, rows, X[:80], **options)
    assert study.info["dependence"] != "auto"
    assert np.isfinite(study.to_frame().select_dtypes("number")).all(axis=None)
    assert study.to_frame()["value_std"].sum() > 0


@pytest.mark.parametrize("dependence", ["gaussian", "copula", "cluster_gaussian"])
def test_a_resample_that_looks_one_hot_or_constant_by_chance(dependence):
    X = (np.random.default_rng(0).random((100, 3)) < 0.3).astype(float)
    options = {"groups": {"both": ["x0", "x1"]}, "sizes": [2, 4], "repeats": 6, "n_jobs": 1}
    study = kinshap.stability(
        lambda A: A.prod(1), np.ones((1, 3)), X, dependence=dependence, **options
    )
    assert np.isfinite(study.to_frame()["value_std"]).all()


def test_a_constant_model_and_unused_features_have_no_spread(linear):
    frame = marginal(lambda X: X[:, 0], linear.X[:3], linear.X, sizes=[20], repeats=4).to_frame()
    assert frame["value_std"][0] > 0 and np.allclose(frame["value_std"][1:], 0)
    assert list(frame["rank_low"]) == [1, 2, 2, 2] and list(frame["rank_high"]) == [1, 4, 4, 4]
    flat = marginal(lambda X: np.ones(len(X)), linear.X[:3], linear.X, sizes=[20], repeats=4)
    assert flat.smallest_size() == 20 and not flat.to_frame()["value_std"].any()


def bent(X):
    return np.tanh(X[:, 0] * X[:, 3]) + X @ np.full(4, 0.1)


@pytest.mark.parametrize("backend", ["multiprocessing", "threading"])
def test_any_workers_give_the_same_result(linear, backend):
    options = {"sizes": [30, 200], "repeats": 5, "method": "permutation", "tolerance": 0.05}
    model = partial(np.prod, axis=1)
    serial = marginal(model, linear.X[:3], linear.X, **options)
    with joblib.parallel_config(backend, n_jobs=2):
        parallel = marginal(model, linear.X[:3], linear.X, n_jobs=None, **options)
    pd.testing.assert_frame_equal(serial.to_frame(), parallel.to_frame(), check_exact=True)
    assert repr(pickle.loads(pickle.dumps(parallel))) == repr(serial)


def test_a_size_does_not_depend_on_the_others(linear):
    both, one = (marginal(linear.model, linear.X[:3], linear.X, sizes=s) for s in ([9, 50], 50))
    assert by_size(both, "value_std").loc[50].equals(by_size(one, "value_std").loc[50])


def test_defaults_span_the_background_and_say_when_rows_are_sampled(linear, capsys):
    study = marginal(linear.model, linear.X, None, max_rows=7, repeats=2, progress=True)
    assert list(study.summary()["size"]) == [25, 50, 100, 200, 400]
    assert len(study.rows) == 7 and "A random 7 of the 400 rows" in repr(study)
    assert "100%" in capsys.readouterr().err


def test_a_model_that_cannot_be_pickled_is_told_the_fix(linear):
    lock = threading.Lock()
    with pytest.raises(TypeError, match="n_jobs=1"):
        marginal(lambda X: X[:, 0] + lock.locked(), linear.X[:1], linear.X, n_jobs=2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sizes": [10, 401]}, "background has 400 rows"),
        ({"sizes": [1]}, "at least 2 rows"),
        ({"sizes": [2.5]}, "whole numbers"),
        ({"sizes": "all"}, "whole numbers"),
        ({"sizes": []}, "empty"),
        ({"repeats": 1}, "at least 2"),
        ({"repeats": 10**9}, "limit"),
        ({"precision": 0}, "positive"),
        ({"balance": "balanced"}, "needs y"),
        ({"balance": "smote", "y": np.arange(400) % 2}, "Choose"),
        ({"y": np.zeros(400)}, "single class"),
        ({"y": np.arange(400) % 2, "weights": np.arange(400) % 2}, "single class"),
        ({"y": np.arange(400) == 0}, "one distinct row"),
        ({"y": np.linspace(0, 1, 400)}, "look like classes"),
        ({"y": np.arange(5)}, "400 rows"),
        ({"y": np.r_[np.nan, np.arange(399) % 2]}, "missing in 1"),
        ({"dependence": "tree_path"}, "never reads the background"),
    ],
)
def test_bad_input_is_refused_before_the_model_is_called(linear, options, message):
    with pytest.raises(ValueError, match=message):
        kinshap.stability(lambda X: pytest.fail("called"), linear.X[:2], linear.X, **options)


def test_a_rare_flag_keeps_its_spread_where_small_resamples_stand_in():
    X = np.random.default_rng(0).normal(size=(8000, 2))
    X[:, 1] = np.arange(8000) < 3
    slopes = np.array([0.5, 20])
    run = partial(marginal, lambda rows: rows @ slopes, X[5:7], X, sizes=[8000])
    found = np.array([run(seed=seed).to_frame()["value_std"] for seed in range(6)])
    ratios = found / (slopes * X.std(axis=0) / 8000**0.5)
    # One study's 20 repeats leave about a fifth of uncertainty.
    assert ratios.mean(axis=0) == pytest.approx(1, abs=0.2) and ratios.min() > 0.4


@pytest.mark.parametrize(
    ("given", "label"),
    [(True, "balanced"), ("Balanced", "balanced"), (False, "none"), ("0.3", "0.3")],
)
def test_a_balance_has_the_same_result_in_any_spelling(linear, given, label):
    run = partial(marginal, linear.model, linear.X[:2], linear.X, y=linear.X[:, 0] > 1, repeats=3)
    study = run(balance=given, sizes=[0.1, 1])
    assert study.to_frame().equals(run(balance=label, sizes=[40, 400]).to_frame())
    assert set(study.select(study.summary(), balance=given)["balance"]) == {label}


def test_the_index_of_y_counts_only_beside_a_table_that_has_one(linear):
    y = pd.Series(linear.X[:, 0] > 1, index=np.arange(400)[::-1])
    study = marginal(linear.model, linear.X[:2], linear.X, y=y, balance=True, sizes=9, repeats=2)
    by_class = pd.Series(linear.X @ linear.slopes).groupby(y.to_numpy()).mean()
    assert study.base_values()["base_value"].item() == pytest.approx(by_class.mean())
    with pytest.raises(ValueError, match="another order"):
        marginal(np.sum, pd.DataFrame(linear.X), None, y=y)
