"""What is explained is the user's own model on the user's own rows, under the right labels."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import truth
from catboost import CatBoost, CatBoostRanker
from lightgbm import LGBMClassifier, LGBMRegressor
from scipy import sparse
from scipy.stats import norm
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeRegressor
from xgboost import XGBRegressor

import kinshap

FRAME = pd.DataFrame(truth.correlated(80, 4), columns=["a", "b", "c", "loan amount"])
Y = truth.Quadratic(4)(FRAME)


def marginal(model, X, background=None, **options):
    return kinshap.explain(model, X, background, dependence="marginal", **options)


@pytest.mark.parametrize("model", [LinearRegression(), DecisionTreeRegressor()])
def test_a_model_that_was_refitted_is_refused(model):
    explainer = kinshap.Explainer(model.fit(FRAME, Y), FRAME, dependence="marginal")
    model.fit(FRAME, 10 - Y)
    with pytest.raises(ValueError, match="make a new Explainer"):
        explainer(FRAME[:2])


@pytest.mark.parametrize("last", [Ridge(), DecisionTreeRegressor()])
@pytest.mark.parametrize("in_background", [[], [None], [np.nan], [None, np.nan]])
def test_none_and_nan_stay_apart(in_background, last):
    def frame(labels):
        return pd.DataFrame({"job": pd.Series(labels, dtype=object), "town": "x"})

    X = frame([None, np.nan, "a", "b"])
    imputer = SimpleImputer(strategy="constant", fill_value="gap")
    model = make_pipeline(imputer, OneHotEncoder(), last).fit(X, [1, 5, 2, 3])
    background = frame(["a", "b", *in_background])
    explainer = kinshap.Explainer(model, background, dependence="marginal")
    result = pickle.loads(pickle.dumps(explainer))(X)
    truth.assert_adds_up(result, model.predict(X))
    np.testing.assert_allclose(result.base_values, model.predict(background).mean())
    np.testing.assert_allclose(explainer(X[1:2]).values, result.values[1:2])


def test_a_conversion_that_changes_the_prediction_is_refused():
    dense = FRAME.to_numpy().clip(0)
    model = XGBRegressor(n_estimators=5).fit(dense, 5.0 * (dense[:, 0] == 0))
    with pytest.raises(ValueError, match="both dense or both sparse"):
        marginal(model, sparse.csr_matrix(dense), dense)
    with pytest.raises(ValueError, match="same dtypes"):
        marginal(lambda T: T.a.astype(float) > 0.3, FRAME.assign(a=0.3), FRAME.astype("float32"))
    truth.assert_adds_up(marginal(truth.Quadratic(4), FRAME[:2], FRAME.astype("float32")), Y[:2])


def test_positions_count_the_columns_that_the_user_sees():
    model = LinearRegression().fit(FRAME, Y)
    background = FRAME.assign(sex=Y > 0, id=0)[["id", *FRAME, "sex"]].astype(float)
    result = marginal(
        model, background.to_numpy(), background, groups={"g": [1, 2]}, extra_features=[5]
    )
    assert result.feature_columns == {"g": ["a", "b"]}
    assert result.feature_names == ["g", "c", "loan amount", "sex"]
    truth.assert_adds_up(result, model.predict(FRAME))


@pytest.mark.parametrize("last", [Ridge(), DecisionTreeRegressor(max_depth=3)])
def test_a_column_that_the_pipeline_drops_is_left_out(last):
    table = FRAME.assign(target=Y)
    columns = make_column_transformer((StandardScaler(), ["c", "a"]))
    model = make_pipeline(columns, last).fit(table, Y)
    result = marginal(model, table[:3], table)
    assert result.info["ignored_columns"] == ["b", "loan amount", "target"]
    expected = truth.marginal(model.predict, table[:3], table)[:, [0, 2]]
    np.testing.assert_allclose(result.values, expected, atol=1e-9)
    np.testing.assert_allclose(marginal(model, FRAME[:3], FRAME).values, expected, atol=1e-9)


def test_one_row_off_the_closed_form_leaves_the_others_exact():
    model = make_pipeline(SimpleImputer(), Ridge()).fit(FRAME, Y)
    X = FRAME[:6].copy()
    X.iloc[4, 1] = np.nan
    explainer = kinshap.Explainer(model, FRAME, dependence="gaussian")
    result = explainer(X)
    assert result.std_errors.any(axis=1).tolist() == [False] * 4 + [True, False]
    for row in (0, 4):
        np.testing.assert_allclose(explainer(X[row : row + 1]).values[0], result.values[row])


def test_a_wrapper_without_classes_is_explained_on_its_probability():
    inner = LogisticRegression().fit(FRAME, Y > 0)

    class Wrapper:
        predict, predict_proba = staticmethod(inner.predict), staticmethod(inner.predict_proba)

    truth.assert_adds_up(
        marginal(Wrapper(), FRAME[:2], FRAME), inner.predict_proba(FRAME[:2])[:, 1]
    )


@pytest.mark.filterwarnings("ignore:Cannot compute class probabilities")
def test_outputs_that_only_look_like_predictions_are_named_for_what_they_are():
    def logistic(y, margin):
        p = 1 / (1 + np.exp(-margin))
        return p - y, p * (1 - p)

    quiet = {"iterations": 3, "verbose": 0, "allow_writing_files": False}
    custom = LGBMClassifier(objective=logistic, verbose=-1).fit(FRAME, Y > 0)
    assert marginal(custom, FRAME[:1], FRAME).info["scale"] == "margin"
    counts = CatBoost({**quiet, "loss_function": "Poisson"}).fit(FRAME, np.abs(Y))
    assert marginal(counts, FRAME[:1], FRAME).info["scale"] == "log of the prediction"
    ranker = CatBoostRanker(**quiet).fit(FRAME, Y > 0, group_id=np.arange(80) // 8)
    truth.assert_adds_up(
        marginal(ranker, FRAME[:1], FRAME, output="raw"), ranker.predict(FRAME[:1])
    )
    pairs = SVC(decision_function_shape="ovo").fit(FRAME, np.arange(80) % 3)
    assert marginal(pairs, FRAME[:1], FRAME, output="raw").output_names[1] == "0 against 2"


def test_wrapped_lightgbm_finds_a_name_with_a_space():
    model = GridSearchCV(LGBMRegressor(verbose=-1), {"n_estimators": [3]}, cv=2).fit(FRAME, Y)
    truth.assert_adds_up(marginal(model, FRAME[:2], FRAME), model.predict(FRAME[:2]))


def test_columns_on_two_levels_reach_the_model_so():
    table = FRAME.set_axis(pd.MultiIndex.from_product([["x", "y"], ["u", "v"]]), axis=1)
    result = marginal(lambda T: T["y"]["u"], table[:2], table)
    np.testing.assert_allclose(result.values[:, 2], FRAME.c[:2] - FRAME.c.mean())


def test_extreme_units():
    units = np.array([1e160, 1e-170, 1, 1])
    options = {"dependence": "gaussian", "tolerance": 0.05}
    X, model = FRAME.to_numpy(), truth.Quadratic(4)
    scaled = kinshap.explain(lambda T: model(T / units), X[:2] * units, X * units, **options)
    np.testing.assert_allclose(scaled.values, kinshap.explain(model, X[:2], X, **options).values)


@pytest.mark.parametrize("rate", [0.5, 0.05])
def test_the_copula_gives_a_flag_its_full_credit(rate):
    scores, edge = truth.correlated(40_000, 2, correlation=0.8), norm.isf(rate)
    background = np.column_stack([scores[:, 0], scores[:, 1] > edge])
    result = kinshap.explain(lambda T: T[:, 0], [[1.0, 1.0]], background, dependence="copula")
    assert result.values[0, 1] == pytest.approx(0.8 * norm.pdf(edge) / rate / 2, rel=0.04)


def test_intervals_cover_for_a_rare_outcome():
    background, X = truth.correlated(4000, 5), truth.correlated(12, 5, seed=1)
    mean, covariance = background.mean(axis=0), np.cov(background.T)
    cut = np.quantile(background.sum(axis=1), 0.995)

    def model(table):
        return 1.0 * (table.sum(axis=1) > cut)

    def payoff(known):
        if known.all() or not known.any():
            return model(X) if known.any() else np.full(len(X), model(background).mean())
        gain = np.linalg.solve(covariance[np.ix_(known, known)], covariance[known])
        spread = np.sqrt((covariance - covariance[:, known] @ gain).sum())
        return norm.sf(cut, (mean + (X - mean)[:, known] @ gain).sum(axis=1), spread)

    expected, options = (
        truth.by_definition(payoff, 5).T,
        {"dependence": "gaussian", "tolerance": 0.01},
    )
    runs = [kinshap.explain(model, X, background, seed=seed, **options) for seed in range(12)]
    assert np.mean([np.abs(run.values - expected) <= 1.96 * run.std_errors for run in runs]) > 0.93


def test_memory_does_not_grow_with_the_square_of_the_columns():
    background = np.random.default_rng(0).normal(size=(50, 1000))
    tracemalloc.start()
    try:
        result = marginal(lambda T: T[:, 0], background[:1], background, tolerance=0.02)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert np.count_nonzero(result.values) == 1
    assert peak < 450e6
