"""Sampling a model whose margin is a sum over its columns, against the model's own predict."""

import pickle
from decimal import Decimal
from functools import wraps

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from joblib.parallel import get_active_backend
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge, SGDClassifier
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import (
    Binarizer,
    FunctionTransformer,
    MinMaxScaler,
    OneHotEncoder,
    PolynomialFeatures,
    SplineTransformer,
    StandardScaler,
    TargetEncoder,
)

import kinshap

RNG = np.random.default_rng(0)
NUMBERS = RNG.normal(size=(150, 3)) @ RNG.normal(size=(3, 3)) + [0, 50, -3]
SCORE = (NUMBERS - NUMBERS.mean(axis=0)) @ [1, -1, 0.5] + RNG.normal(size=150)
GRADE = np.digitize(SCORE, np.quantile(SCORE, [0.33, 0.66]))
LOANS = pd.DataFrame(
    {
        "income": np.where(RNG.random(150) < 0.1, np.nan, NUMBERS[:, 0]),
        "age": NUMBERS[:, 1],
        "home": np.array(["own", "rent", "other"])[(GRADE + (RNG.random(150) < 0.4)) % 3],
        "term": RNG.choice([12, 36, 60], 150),
    }
)


def scorecard(final, target, encoder=None):
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    columns = make_column_transformer(
        (encoder or OneHotEncoder(handle_unknown="ignore"), ["home", "term"]),
        (numbers, ["income", "age", "term"]),
    )
    return make_pipeline(columns, final).fit(LOANS, target)


def function_of(model):
    if not hasattr(model, "predict_proba"):
        return lambda table: model.predict(table)
    kept = 1 if len(model.classes_) == 2 else slice(None)
    return lambda table: model.predict_proba(table)[:, kept]


def explain_both_ways(model, rows, background, dependence, atol=1e-9):
    options = {"dependence": dependence, "method": "exact", "tolerance": 0.1}
    ours = kinshap.explain(model, rows, background, **options)
    plain = kinshap.explain(function_of(model), rows, background, **options)
    np.testing.assert_allclose(ours.values, plain.values, atol=atol, rtol=0)
    return ours.info


def evaluator_of(model, background):
    problem = kinshap.Explainer(model, background, dependence="marginal").problem
    return problem.compilation.compiled, problem


@pytest.mark.parametrize("dependence", ["marginal", "gaussian", "mixture"])
@pytest.mark.parametrize(
    ("model", "target"),
    [
        (LogisticRegression(), SCORE > 0),
        (make_pipeline(StandardScaler(), PCA(2), LogisticRegression()), GRADE),
        (make_pipeline(StandardScaler(), PoissonRegressor()), np.exp(SCORE / 4)),
        (Ridge(), NUMBERS[:, :2] ** 2 / 100),
    ],
)
def test_linear_models_equal_their_own_predict(model, target, dependence):
    info = explain_both_ways(model.fit(NUMBERS, target), NUMBERS[:2] + 4, NUMBERS, dependence)
    assert info["evaluator"] == "additive"
    assert "general_path" not in info


@pytest.mark.parametrize("dependence", ["marginal", "mixture"])
@pytest.mark.parametrize(
    ("target", "encoder"), [(SCORE > 0, None), (GRADE, None), (SCORE > 0, TargetEncoder())]
)
def test_scorecards_with_gaps_and_unseen_values(target, encoder, dependence):
    rows = LOANS[:4].copy()
    rows.loc[0, "home"], rows.loc[1, "term"] = "boat", 48
    rows.loc[2, ["income", "age", "home"]] = np.nan
    model = scorecard(LogisticRegression(), target, encoder)
    info = explain_both_ways(model, rows, LOANS, dependence)
    assert info["evaluator"] == "additive"
    assert "general_path" not in info


@pytest.mark.parametrize(("column", "value"), [(2, np.nan), (3, 48), (1, np.inf)])
def test_a_value_that_the_model_refuses_is_refused(column, value):
    model = scorecard(LogisticRegression(), SCORE > 0, OneHotEncoder())
    evaluator, setting = evaluator_of(model, LOANS)
    rows = np.array(setting.background.matrix[:5])
    rows[3, column] = value
    assert not evaluator.agrees(rows, setting.outputs[:5]).all()
    with pytest.raises(ValueError, match=r"unknown categories|infinity"):
        evaluator.predict(rows)


def test_draws_are_rounded_as_the_model_would_get_them():
    table = pd.DataFrame({"single": np.float32(1e6 + SCORE), "whole": GRADE, "double": SCORE})
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(table, SCORE > 0)
    evaluator, setting = evaluator_of(model, table)
    draws = setting.background.matrix + RNG.normal(size=(150, 3)) * 3
    draws[::2, 1] = np.round(draws[::2, 1])
    np.testing.assert_allclose(evaluator.predict(draws), setting.model.predict(draws), atol=1e-9)


def test_single_precision_models():
    table = np.float32(NUMBERS)
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(table, SCORE > 0)
    assert explain_both_ways(model, table[:2], table, "gaussian", 1e-5)["evaluator"] == "additive"


def test_draws_of_decimals_are_rounded_to_their_type():
    whole = pd.Series(map(Decimal, NUMBERS[:, 0].astype(int).tolist()))
    table = pd.DataFrame(
        {"a": whole.astype(pd.ArrowDtype(pa.decimal128(6, 0))), "b": NUMBERS[:, 1]}
    )
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(table, SCORE > 0)
    assert explain_both_ways(model, table[:2], table, "gaussian")["evaluator"] == "additive"


def test_a_row_has_the_same_bits_anywhere_in_a_block():
    evaluator, setting = evaluator_of(scorecard(LogisticRegression(), GRADE), LOANS)
    rows = setting.background.matrix
    alone = [pickle.loads(pickle.dumps(evaluator)).predict(rows[:1])]
    alone += [evaluator.predict(row[None]) for row in rows[1:]]
    np.testing.assert_array_equal(np.concatenate(alone), evaluator.predict(rows))


class Capped(Pipeline):
    def predict_proba(self, X):
        return super().predict_proba(np.clip(X, NUMBERS.min(axis=0), NUMBERS.max(axis=0)))


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(MinMaxScaler(clip=True), LogisticRegression()),
        make_pipeline(Binarizer(threshold=55), LogisticRegression()),
        make_pipeline(SimpleImputer(missing_values=7), LogisticRegression()),
        make_pipeline(FunctionTransformer(lambda x: np.minimum(x, 60)), LogisticRegression()),
        make_pipeline(SplineTransformer(), LogisticRegression()),
        make_pipeline(StandardScaler(), PolynomialFeatures(), LogisticRegression()),
        make_pipeline(StandardScaler(), SGDClassifier(loss="modified_huber", random_state=0)),
        Capped([("model", LogisticRegression())]),
    ],
)
def test_models_that_only_look_linear_are_called_themselves(model):
    info = explain_both_ways(model.fit(NUMBERS, SCORE > 0), NUMBERS[:1], NUMBERS, "gaussian")
    assert info["evaluator"] == "model"


def test_a_row_that_the_form_misses_takes_the_general_path(monkeypatch):
    model = Ridge().fit(NUMBERS, SCORE)
    own = Ridge.predict
    disguised = wraps(own)(lambda self, table: own(self, table) + (table[:, 0] == 40))
    monkeypatch.setattr(Ridge, "predict", disguised)
    info = explain_both_ways(model, np.array([[40.0, 50, 0], [1, 50, 0]]), NUMBERS, "marginal")
    assert info["evaluator"] == "additive"
    assert "general_path" in info


@pytest.mark.parametrize("place", ["row", "background"])
def test_a_huge_value_does_not_round_the_other_terms_away(place):
    model = LogisticRegression().fit(NUMBERS, SCORE > 0)
    row, background = NUMBERS[:1].copy(), NUMBERS.copy()
    (row if place == "row" else background[5:60])[:, 2] = 1e20
    options = {"dependence": "marginal", "method": "permutation", "tolerance": 0.1}
    ours = kinshap.explain(model, row, background, **options)
    plain = kinshap.explain(function_of(model), row, background, **options)
    np.testing.assert_allclose(ours.values, plain.values, atol=1e-9, rtol=0)


def test_an_encoder_behind_a_scaler_is_not_read_as_a_line():
    table = np.column_stack([GRADE, np.arange(len(GRADE)) % 2]).astype(float)
    encoder = OneHotEncoder(handle_unknown="ignore")
    model = make_pipeline(StandardScaler(), encoder, LogisticRegression()).fit(table, SCORE > 0)
    # One row lies on any line, so the check on this background can't tell.
    assert evaluator_of(model, table[:1])[0] is None


def test_only_small_batches_go_without_the_models_pool():
    forest = RandomForestRegressor(2, n_jobs=2).fit(NUMBERS, SCORE)
    own, backends = forest.predict, []
    forest.predict = lambda table: backends.append(get_active_backend()[0]) or own(table)
    model = evaluator_of(forest, NUMBERS)[1].model
    for n_rows in (100, 1000):
        model.predict(np.resize(NUMBERS, (n_rows, 3)))
    assert [type(each).__name__ == "SequentialBackend" for each in backends[-2:]] == [True, False]


def network(kind, sizes=(9, 5), **options):
    return kind(hidden_layer_sizes=sizes, max_iter=30, random_state=0, **options)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("final", "target"),
    [
        (network(MLPClassifier), SCORE > 0),
        (network(MLPClassifier, (2,), activation="tanh"), GRADE),
        (network(MLPClassifier, (17,)), np.column_stack([SCORE > 0, GRADE == 1, GRADE == 2])),
        (network(MLPRegressor, (3, 20, 4), activation="logistic"), NUMBERS[:, :2]),
        (network(MLPRegressor, (), activation="identity"), SCORE),
        (LogisticRegression(), GRADE),
    ],
)
def test_networks_and_walks_by_terms_equal_the_models_own_predict(final, target):
    model, rows = scorecard(final, target), LOANS[:3].copy()
    rows.loc[0, "home"], rows.loc[1, "term"], rows.loc[2, "income"] = "boat", 48, np.nan
    own = model.predict_proba if hasattr(model, "predict_proba") else model.predict
    for dependence in ("marginal", "mixture"):
        options = {"dependence": dependence, "method": "permutation", "tolerance": 0.1}
        options["groups"] = {"means": ["income", "home"]}
        ours = kinshap.explain(model, rows, LOANS, **options)
        plain = kinshap.explain(lambda table: own(table), rows, LOANS, **options)
        expected = plain.values if ours.shape == plain.shape else plain.values[..., 1]
        np.testing.assert_allclose(ours.values, expected, atol=1e-9, rtol=0)
        assert ours.info["evaluator"] == ("additive" if hasattr(final, "coef_") else "network")
        assert "general_path" not in ours.info


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_network_gives_a_row_the_same_bits_anywhere_and_an_unread_column_nothing():
    table = np.hstack([NUMBERS - NUMBERS.mean(axis=0), RNG.normal(size=(150, 9))])
    model = network(MLPRegressor).fit(table, SCORE)
    model.coefs_[0][4] = 0
    for dependence in ("gaussian", "marginal"):
        explainer = kinshap.Explainer(model, table, dependence=dependence, tolerance=0.05)
        together = explainer(table[:37])
        # The model's own predictions, to which the values add up, round by batch.
        np.testing.assert_allclose(explainer(table[[34]]).values, together.values[[34]], atol=1e-14)
    assert together.info["evaluator"] == "network"
    assert not together.values[:, 4].any()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_network_behind_a_step_that_bends_is_called_itself():
    model = make_pipeline(MinMaxScaler(clip=True), network(MLPRegressor)).fit(NUMBERS, SCORE)
    assert explain_both_ways(model, NUMBERS[:1], NUMBERS, "gaussian")["evaluator"] == "model"
