"""The closed forms for linear and additive models."""

import numpy as np
import pandas as pd
import pytest
import truth
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    MinMaxScaler,
    OneHotEncoder,
    PolynomialFeatures,
    SplineTransformer,
    StandardScaler,
)

import kinshap
from kinshap.dependence import Gaussian

BACKGROUND = truth.correlated(80, 5) * [1, 10, 0.1, 1, 1] + 3
X = truth.correlated(4, 5, seed=1) * [1, 10, 0.1, 1, 1] + 3
SCORE = truth.correlated(80, 5) @ [1, -2, 0.5, 0, 1]


def as_quadratic(function, n=5):
    linear = truth.Quadratic(n, curvature=0)
    linear.slopes = function(np.eye(n)) - function(np.zeros((1, n)))
    return linear


def linear_cases():
    scaled = make_pipeline(StandardScaler(), PCA(3), LogisticRegression()).fit(
        BACKGROUND, SCORE > 0
    )
    counts = PoissonRegressor().fit(BACKGROUND, np.exp(SCORE / 4))
    plain = Ridge().fit(BACKGROUND, SCORE)
    return [
        (plain, "prediction", plain.predict),
        (scaled, "raw", scaled.decision_function),
        (counts, "raw", lambda table: np.log(counts.predict(table))),
    ]


@pytest.mark.parametrize(("model", "output", "function"), linear_cases())
def test_linear_models_are_exact(model, output, function):
    options = {"output": output, "groups": {"pair": [1, 3]}}
    players = {"player_of_column": [0, 1, 2, 1, 3]}
    expected = {
        "marginal": truth.marginal(function, X, BACKGROUND, **players),
        "gaussian": as_quadratic(function).gaussian_values(X, BACKGROUND, **players),
    }
    for dependence, values in expected.items():
        result = kinshap.explain(model, X, BACKGROUND, dependence=dependence, **options)
        assert result.info["method"] == "linear"
        assert not result.std_errors.any()
        np.testing.assert_allclose(result.values, values, atol=1e-9)
        truth.assert_adds_up(result, function(X))


def test_a_given_mean_and_several_outputs():
    model = LinearRegression().fit(BACKGROUND, np.column_stack([SCORE, BACKGROUND[:, 0]]))
    normal = {"mean": np.arange(5.0), "covariance": 0.3 + np.eye(5)}
    result = kinshap.explain(model, X, BACKGROUND, dependence=Gaussian(**normal))
    for k in range(2):
        linear = as_quadratic(lambda table, k=k: model.predict(table)[:, k])
        expected = linear.gaussian_values(X, BACKGROUND, **normal)
        np.testing.assert_allclose(result.values[..., k], expected, atol=1e-9)


def test_integer_columns_give_the_closed_form_by_sampling_too():
    whole = np.round(truth.correlated(200, 4) * 1.5).astype(int)
    model = LinearRegression().fit(whole, whole @ [1, 2, -1, 0.5])
    closed = kinshap.explain(model, whole[:4], whole, dependence="gaussian")
    sampled = kinshap.explain(model, whole[:4], whole, dependence="gaussian", method="exact")
    assert closed.info["method"] == "linear"
    truth.assert_within_errors(sampled, closed.values)


def test_many_features_are_sampled_with_honest_errors():
    block = 0.7 + 0.3 * np.eye(4)
    normal = Gaussian(mean=np.zeros(24), covariance=np.kron(np.eye(6), block))
    rows = truth.correlated(30, 24)
    background = np.vstack([rows, -rows])
    model = LinearRegression().fit(rows, rows @ np.linspace(-1, 2, 24))
    result = kinshap.explain(model, rows[:5], background, dependence=normal)
    expected = []
    for part in np.split(np.arange(24), 6):
        linear = truth.Quadratic(4, curvature=0)
        linear.slopes = model.coef_[part]
        expected.append(linear.gaussian_values(rows[:5, part], background[:, part], None, block))
    assert result.info["method"] == "linear"
    truth.assert_within_errors(result, np.hstack(expected))


def test_a_scorecard_on_strings_and_gaps_is_exact():
    frame = pd.DataFrame(BACKGROUND[:, :2], columns=["income", "age"])
    frame = frame.assign(home=np.where(SCORE > 0.5, "own", "rent"), debt=frame.age.where(SCORE < 2))
    columns = make_column_transformer(
        (OneHotEncoder(), ["home"]),
        (SplineTransformer(), ["age"]),
        (make_pipeline(SimpleImputer(add_indicator=True), StandardScaler()), ["debt"]),
        remainder="passthrough",
    )
    model = make_pipeline(columns, LogisticRegression()).fit(frame, SCORE > 0)
    result = kinshap.explain(model, frame[:9], frame, dependence="marginal", output="raw")
    assert (result.info["method"], result.info["scale"]) == ("additive", "log-odds")
    expected = truth.marginal(model.decision_function, frame[:9], frame)
    np.testing.assert_allclose(result.values, expected, atol=1e-10)


class Squaring(LinearRegression):
    def predict(self, X):
        return super().predict(X) ** 2


@pytest.mark.parametrize(
    "model",
    [
        Squaring(),
        PoissonRegressor(),
        make_pipeline(PolynomialFeatures(), Ridge()),
        make_pipeline(PCA(2), MinMaxScaler(clip=True), Ridge()),
    ],
)
def test_models_that_only_look_linear_take_the_general_path(model):
    model.fit(BACKGROUND, np.exp(SCORE / 4))
    result = kinshap.explain(model, 2 * X, BACKGROUND, dependence="marginal")
    assert result.info["method"] == "exact"
    expected = truth.marginal(model.predict, 2 * X, BACKGROUND)
    np.testing.assert_allclose(result.values, expected, atol=1e-9)
