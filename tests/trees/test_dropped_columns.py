"""Pipelines that were trained with a column that they drop."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from truth import marginal

import kinshap

MODELS = [
    (LogisticRegression(), "additive"),
    (MLPClassifier((4,), solver="lbfgs", tol=0.01, random_state=0), "network"),
    (GradientBoostingClassifier(n_estimators=5), "trees"),
]


@pytest.mark.parametrize("place", [0, 2, 3])
@pytest.mark.parametrize(("final", "evaluator"), MODELS)
def test_the_other_columns_keep_their_values_and_the_fast_route(final, evaluator, place):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": rng.normal(size=60), "job": rng.choice(3, 60), "b": rng.normal(size=60)})
    y = X["a"] - X["b"] + (X["job"] == 1) + rng.normal(size=60) > 0
    X.insert(place, "id", np.arange(60))
    encode = make_column_transformer((StandardScaler(), ["b", "a"]), (OneHotEncoder(), ["job"]))
    model = make_pipeline(encode, final).fit(X, y)
    result = kinshap.explain(model, X[:3], X, dependence="marginal")
    expected = marginal(lambda rows: model.predict_proba(rows)[:, 1], X[:3], X)
    assert result.feature_names == ["a", "job", "b"]
    np.testing.assert_allclose(result.values, np.delete(expected, place, axis=1), atol=1e-6)
    assert result.info["evaluator"] == evaluator
