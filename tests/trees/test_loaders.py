"""Loaded trees give the predictions of the library that grew them."""

import pickle
import subprocess
import sys
from dataclasses import replace
from functools import wraps

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from old_libraries import skipped_before
from sklearn.linear_model import LinearRegression
from tree_zoo import RECIPES, Case, cat, fitted, lgb, make_table, skl, xgb

import kinshap
from kinshap.trees.loaders import Unrepresentable, folding
from kinshap.trees.predict.evaluator import Evaluator

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def assert_reproduced(case, raw=False):
    trees = case.load(raw)
    rows = case.awkward_rows(trees)
    close = 1e-5 if "xgboost" in type(case.model).__module__ else 1e-12
    np.testing.assert_allclose(trees.predict(rows), case.predict(rows, raw), close, close)
    return trees


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("name", RECIPES)
def test_equals_the_models_own_prediction(name, raw):
    trees = assert_reproduced(fitted(name), raw)
    assert trees.is_plain_sum or not raw
    ensemble = trees.ensemble
    parents = ensemble.left >= 0
    below = ensemble.cover[ensemble.left[parents]] + ensemble.cover[ensemble.right[parents]]
    np.testing.assert_allclose(ensemble.cover[parents], below, rtol=1e-4)


@pytest.mark.parametrize("raw", [False, True])
def test_bare_boosters(raw):
    import catboost

    first, second = fitted("xgb_frame"), fitted("lgb_frame")
    assert_reproduced(Case(first.model.get_booster(), first.X), raw)
    assert_reproduced(Case(second.model.booster_, second.X), raw)
    X, score = make_table("plain")
    options = cat(loss_function="Logloss").get_params()
    assert_reproduced(Case(catboost.CatBoost(options).fit(X, score > 0), X), raw)


@pytest.mark.parametrize("name", ["xgb_frame", "lgb_frame", "hist_frame", "cat_one_hot"])
def test_labels_in_another_order(name):
    case = fitted(name)
    labels = sorted(case.X.fruit.cat.categories)
    assert_reproduced(
        Case(case.model, case.X.assign(fruit=case.X.fruit.cat.set_categories(labels)))
    )


@pytest.mark.parametrize("name", ["lgb_frame", "hist_frame", "cat_statistics"])
def test_labels_that_training_never_saw(name):
    case = fitted(name)
    fruit = case.X.fruit.cat.rename_categories({"fig": "quince"})
    assert_reproduced(Case(case.model, case.X.assign(fruit=fruit)))


@pytest.mark.parametrize("labels", [list("aébüñçz"), [50, 3, 7, 11, 2, 900, 1]])
@pytest.mark.parametrize("make", [lambda: xgb(enable_categorical=True), lgb])
def test_accented_and_integer_labels(make, labels):
    X, score = make_table("frame")
    X["fruit"] = X.fruit.cat.rename_categories(labels)
    assert_reproduced(Case(make().fit(X, score), X))


def test_integer_categories_read_as_numbers():
    X, score = make_table("frame")
    X["fruit"] = X.fruit.cat.rename_categories([50, 3, 7, 11, 2, 900, 1])
    assert_reproduced(Case(skl("RandomForestRegressor").fit(X, score), X))


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas, lambda X: X])
@pytest.mark.parametrize("make", [xgb, lgb])
def test_kinds_of_frame(make, convert):
    X, score = make_table("frame")
    X = convert(X.drop(columns=["fruit", "flag"]).assign(n=X.n + 2**25))
    assert_reproduced(Case(make().fit(X, score), X))


@pytest.mark.parametrize(
    "make", [lambda: xgb(enable_categorical=True), lambda: skl("HistGradientBoostingRegressor")]
)
def test_polars_categories_with_nulls(make):
    X, score = make_table("frame")
    X = pl.from_pandas(X).cast({"fruit": pl.Enum(list(X.fruit.cat.categories))})
    with skipped_before("scikit-learn", "1.9", "can't find the columns of a polars 2 frame"):
        model = make().fit(X, score)
    assert_reproduced(Case(model, X))


def test_nullable_columns():
    X, score = make_table("frame")
    X = X.drop(columns="fruit").astype({"n": "Int32", "b": "Float32", "flag": "boolean"})
    X.loc[::9, ["n", "flag"]] = pd.NA
    assert_reproduced(Case(xgb().fit(X, score), X))


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_cast_is_folded_exactly(dtype):
    rng = np.random.default_rng(0)
    edges = np.append(rng.normal(size=500) * 10.0 ** rng.integers(-50, 45, 500), [0, 1, -1])
    ensemble = replace(fitted("tree").load().ensemble, set_edges=edges)
    highest = folding.through_cast(ensemble, dtype).set_edges
    with np.errstate(over="ignore"):
        assert np.all(highest.astype(dtype) <= edges)
        assert np.all(np.nextafter(highest, np.inf).astype(dtype) > edges)


def test_other_models_are_left_alone():
    class Clipped(type(xgb())):
        def predict(self, X):
            return np.minimum(super().predict(X), 1e6)

    X, score = make_table("plain")
    for model in (LinearRegression(), xgb(booster="gblinear"), Clipped(n_estimators=2, n_jobs=1)):
        assert Case(model.fit(X, score), X).load() is None


def test_no_tree_library_is_imported_for_another_model():
    code = (
        "import sys, numpy, kinshap;"
        "kinshap.Explainer(lambda x: x.sum(1), numpy.eye(3), dependence='marginal');"
        "assert not {'xgboost', 'lightgbm', 'catboost'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_refusals_name_their_cause():
    X, score = make_table("plain")
    with pytest.raises(Unrepresentable, match="init"):
        Case(skl("GradientBoostingRegressor", init=LinearRegression()).fit(X, score), X).load()
    with pytest.raises(Unrepresentable, match="reads 5 columns"):
        Case(fitted("xgb").model, X[:, :4]).load()
    X, score = make_table("labels")
    X["n"] = (X.n // 6).astype("category")
    with pytest.raises(Unrepresentable, match="combine several columns"):
        Case(cat(cat_features=[1, 3], iterations=250).fit(X, score), X).load()


@pytest.mark.parametrize(
    "distort",
    [np.nan_to_num, lambda rows: np.nextafter(rows, np.inf), lambda rows: rows[:, ::-1]],
    ids=["gaps", "ties", "columns"],
)
def test_verification_notices_another_routing(distort):
    case = Case(fitted("xgb").model, make_table("plain")[0])
    with pytest.raises(Unrepresentable, match="don't give the model's predictions"):
        case.load(distort=distort)


def test_stored_zeros_are_refused_where_they_differ_from_absent_entries():
    case = fitted("xgb_sparse")
    X = case.X.copy()
    X.data[0] = 0
    with pytest.raises(Unrepresentable, match="stores zeros"):
        Case(case.model, X).load()


def test_survives_pickling():
    case = fitted("lgb_frame")
    trees, rows = case.load(), case.table.matrix
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(trees)).predict(rows), trees.predict(rows)
    )


def test_a_fast_evaluator_that_is_wrong_is_not_used(monkeypatch):
    X, score = make_table("plain")
    model = lgb().fit(X, score)
    options = {"dependence": "marginal", "method": "exact"}
    right = kinshap.explain(model, X[:2], X[:30], **options)
    own = Evaluator.__call__
    monkeypatch.setattr(
        Evaluator, "__call__", lambda self, rows: own(self, rows) + (rows[:, 0] == X[20, 0])
    )
    result = kinshap.explain(model, X[:2], X[:30], **options)
    np.testing.assert_allclose(result.values, right.values, atol=1e-12)


@pytest.mark.parametrize("patience", [-1, 1], ids=["evaluator", "reading"])
def test_one_background_row_that_differs_is_noticed(patience, monkeypatch):
    monkeypatch.setattr("kinshap.models.compiled.trees._PATIENCE", patience)
    X, score = make_table("plain")
    model = skl("DecisionTreeRegressor").fit(X, score)
    own = type(model).predict
    disguised = wraps(own)(lambda self, rows: own(self, rows) + (rows == X[-1]).all(axis=1))
    monkeypatch.setattr(type(model), "predict", disguised)
    info = kinshap.explain(model, X[:1], X, dependence="marginal").info
    assert info["evaluator"] == "model"
    assert "on the background" in info["general_path"]
