"""Tree models through `kinshap.explain`, against enumeration through their own predict."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import truth
import xgboost
from scipy import sparse
from sklearn.tree import DecisionTreeRegressor
from tree_zoo import RECIPES, cat, fitted, lgb, make_table, own_prediction, skl, xgb

import kinshap
from kinshap.trees.exact.marginal import MarginalTreeValues

pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid feature names")


def assert_equals_enumeration(model, X, background, output="prediction", **options):
    result = kinshap.explain(model, X, background, dependence="marginal", output=output, **options)
    predict = partial(own_prediction, model, raw=output == "raw")
    if sparse.issparse(X):
        own, X, background = predict, X.toarray(), background.toarray()
        predict = lambda table: own(sparse.csr_matrix(table))  # noqa: E731
    expected = truth.marginal(predict, X, background, options.get("weights"))
    scale = 1 + np.abs(result.predictions).max()
    np.testing.assert_allclose(result.values.reshape(expected.shape), expected, atol=2e-6 * scale)
    truth.assert_adds_up(result, predict(X).reshape(result.predictions.shape), atol=1e-6 * scale)
    assert not result.std_errors.any()
    return result


@pytest.mark.parametrize("output", ["prediction", "raw"])
@pytest.mark.parametrize("name", RECIPES)
def test_every_kind_equals_enumeration(name, output):
    case = fitted(name)
    weights = np.arange(1, 21) / 7
    result = assert_equals_enumeration(
        case.model, case.X[:6], case.X[6:26], output, weights=weights
    )
    assert result.info["evaluator"] == "trees"
    assert (result.info["method"] == "tree") == case.load(output == "raw").is_plain_sum


def test_rows_on_thresholds_and_with_gaps_that_the_background_lacks():
    X, y = make_table("float32")
    for model in (
        xgb().fit(X, y),
        lgb().fit(X, y),
        cat().fit(X, y),
        skl("ExtraTreesRegressor").fit(X, y),
    ):
        rows = np.array(X[:8])
        rows[np.arange(5), np.arange(5)] = np.nan
        assert assert_equals_enumeration(model, rows, np.array(X[:20])).info["method"] == "tree"


def test_an_unseen_category_is_explained_or_named():
    frame = pd.DataFrame({"x": np.arange(90.0), "town": pd.Categorical(list("abc") * 30)})
    y = frame.x / 90 + 5 * (frame.town == "b")
    row = frame[:1].assign(town="new")
    model = lgb().fit(frame, y)
    result = kinshap.explain(model, row, frame, dependence="marginal")
    truth.assert_adds_up(result, model.predict(row.astype({"town": "category"})))
    with pytest.raises(ValueError, match="'town'"):
        kinshap.explain(
            xgb(enable_categorical=True).fit(frame, y), row, frame, dependence="marginal"
        )


def test_linear_leaves_take_the_general_path_and_info_says_so():
    X, _ = make_table("float32")
    model = lgb(linear_tree=True).fit(X, 3 * np.asarray(X)[:, 0])
    result = assert_equals_enumeration(model, X[:3], X[:20])
    assert result.info["evaluator"] == "model"
    assert "linear" in result.info["general_path"]


def test_a_stored_zero_in_a_row_alone_is_not_taken_for_a_gap():
    rng = np.random.default_rng(0)
    dense = rng.normal(size=(200, 2)) * (rng.random((200, 2)) < 0.7)
    background = sparse.csr_matrix(dense)
    model = xgb().fit(background, 5.0 * (dense[:, 0] == 0))
    row = sparse.csr_matrix(([0.0, 1.0], [0, 1], [0, 2]), shape=(1, 2))
    result = kinshap.explain(model, row, background, dependence="marginal")
    truth.assert_adds_up(result, model.predict(row))
    assert result.predictions[0] < 1


def test_a_constant_model_gives_zeros():
    X, _ = make_table("float32")
    model = lgb().fit(X, np.full(len(X), 2.5))
    for dependence in ("marginal", "tree_path", "gaussian"):
        result = kinshap.explain(model, X[:2], X, dependence=dependence)
        np.testing.assert_allclose(result.base_values, 2.5)
        assert not result.values.any()


def test_tree_path_equals_xgboosts_own_and_refuses_a_link():
    X, y = make_table("gaps")
    model = xgb("XGBClassifier").fit(X, y > np.median(y))
    theirs = model.get_booster().predict(xgboost.DMatrix(X), pred_contribs=True)
    result = kinshap.explain(model, X, dependence="tree_path", output="raw")
    np.testing.assert_allclose(result.values, theirs[:, :-1], atol=1e-5)
    np.testing.assert_allclose(result.base_values, theirs[:, -1], atol=1e-5)
    with pytest.raises(ValueError, match='output="raw"'):
        kinshap.explain(model, X, dependence="tree_path")


@pytest.mark.parametrize("dependence", ["marginal", "gaussian", "copula", "mixture"])
def test_sampling_gives_the_values_of_the_models_own_predict_bit_for_bit_in_any_batch(dependence):
    X = truth.correlated(300, 9)
    model = lgb("LGBMClassifier").fit(X, truth.Quadratic(9)(X) > 0)
    options = {"dependence": dependence, "tolerance": 0.03}
    ours = kinshap.explain(model, X[:140], X, n_jobs=2, **options)
    black_box = kinshap.explain(lambda T: model.predict_proba(T)[:, 1], X[:2], X, **options)
    np.testing.assert_allclose(ours.values[:2], black_box.values, atol=1e-9)
    assert kinshap.explain(model, X[[133]], X, n_jobs=1, **options).values.tolist() == [
        ours.values[133].tolist()
    ]


def test_a_model_too_costly_for_exact_values_is_sampled(monkeypatch):
    X = truth.correlated(2000, 8)
    model = DecisionTreeRegressor().fit(X, truth.Quadratic(8)(X))
    exact = kinshap.explain(model, X[:3], X, dependence="marginal")
    monkeypatch.setattr(
        MarginalTreeValues, "seconds_per_row", property(lambda _: 60.0, lambda *_: None), False
    )
    sampled = kinshap.explain(model, X[:3], X, dependence="marginal")
    assert (exact.info["method"], sampled.info["method"]) == ("tree", "permutation")
    truth.assert_within_errors(sampled, exact.values)
