"""Each kind of model is explained on its own output, under the right name."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
import truth
import xgboost
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

import kinshap

FRAME = pd.DataFrame(truth.correlated(60, 3), columns=["net income", "age", "debt"])
SCORE = truth.Quadratic(3)(FRAME)
BINARY = np.where(SCORE > 0, "yes", "no")
CLASSES = np.array(["a", "b", "c"])[np.digitize(SCORE, np.quantile(SCORE, [0.3, 0.7]))]
LABELS = np.column_stack([SCORE > 0, FRAME.age > 0]).astype(int)


def positives(model, table):
    return np.column_stack([part[:, 1] for part in model.predict_proba(table)])


CASES = {
    "binary": (LogisticRegression(), BINARY, lambda m, T: m.predict_proba(T)[:, 1], ["yes"]),
    "classes": (KNeighborsClassifier(), CLASSES, lambda m, T: m.predict_proba(T), list("abc")),
    "targets": (KNeighborsRegressor(), LABELS * 1.5, lambda m, T: m.predict(T), ["y0", "y1"]),
    "labels": (MultiOutputClassifier(LogisticRegression()), LABELS, positives, ["y0=1", "y1=1"]),
    "two labels": (
        OneVsRestClassifier(LogisticRegression()),
        LABELS,
        lambda m, T: m.predict_proba(T),
        ["y0", "y1"],
    ),
    "search": (
        GridSearchCV(RandomForestClassifier(3, random_state=0), {"max_depth": [2, 3]}, cv=2),
        BINARY,
        lambda m, T: m.predict_proba(T)[:, 1],
        ["yes"],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_outputs_and_their_names(name):
    model, y, own, names = CASES[name]
    model.fit(FRAME, y)
    result = kinshap.explain(model, FRAME[:3], FRAME, dependence="marginal")
    assert result.output_names == names
    truth.assert_adds_up(result, own(model, FRAME[:3]))
    expected = truth.marginal(lambda table: own(model, table), FRAME[:3], FRAME)
    np.testing.assert_allclose(result.values, expected, atol=1e-9)


@pytest.mark.parametrize(
    "fit",
    [
        lambda: lightgbm.LGBMRegressor(min_child_samples=3, verbose=-1).fit(FRAME, SCORE),
        lambda: lightgbm.train({"verbose": -1, "min_data": 3}, lightgbm.Dataset(FRAME, SCORE), 9),
        lambda: xgboost.train({}, xgboost.DMatrix(FRAME, SCORE), 5),
        lambda: xgboost.train({"booster": "gblinear"}, xgboost.DMatrix(FRAME, SCORE), 5),
        lambda: KNeighborsRegressor().fit(FRAME, SCORE),
    ],
)
def test_a_model_gets_its_columns_in_its_own_order_and_no_others(fit):
    model = fit()
    plain = kinshap.explain(model, FRAME[:3], FRAME, dependence="marginal")
    reordered = FRAME.iloc[:, ::-1].assign(target=SCORE)
    result = kinshap.explain(model, reordered[:3], reordered, dependence="marginal")
    assert result.feature_names == ["debt", "age", "net income"]
    assert result.info["ignored_columns"] == ["target"]
    np.testing.assert_allclose(result.values[:, ::-1], plain.values, atol=1e-6)


@pytest.mark.parametrize(
    ("model", "y", "scales"),
    [
        (xgboost.XGBRegressor(objective="count:poisson"), np.exp(SCORE), ("prediction", "log of")),
        (xgboost.XGBClassifier(), SCORE > 0, ("probability", "log-odds")),
        (lightgbm.LGBMClassifier(verbose=-1), CLASSES, ("probability", "margin")),
        (RandomForestClassifier(3), BINARY, ("probability", "probability")),
    ],
)
def test_the_result_names_its_scale_and_adds_up_on_it(model, y, scales):
    model.fit(FRAME, y)
    for output, scale in zip(("prediction", "raw"), scales, strict=True):
        result = kinshap.explain(model, FRAME[:2], FRAME, dependence="marginal", output=output)
        assert result.info["scale"].startswith(scale)
        assert np.isfinite(result.values).all()
        truth.assert_adds_up(result, atol=1e-6)
