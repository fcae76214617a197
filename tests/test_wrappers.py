"""Which parts of a wrapped model read the user's columns, and whose methods are a library's."""

import numpy as np
import pandas as pd
import pytest
from imblearn.pipeline import make_pipeline as make_resampling_pipeline
from imblearn.under_sampling import RandomUnderSampler
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import BaggingRegressor, StackingClassifier, VotingClassifier
from sklearn.feature_selection import RFE
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from kinshap.models.wrappers import all_parts, library_class, table_readers

RNG = np.random.default_rng(0)
X = pd.DataFrame(
    {"age": RNG.normal(size=40), "id": np.arange(40.0), "zip": np.resize(["01", "02", "03"], 40)}
)
Y = np.arange(40) % 2
NUMBERS = pd.DataFrame(RNG.normal(size=(40, 3)), columns=["a", "b", "c"])


def encoding():
    labels = make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder())
    return make_column_transformer((labels, ["zip"]), (StandardScaler(), ["age"]))


def scorecard():
    return make_pipeline(encoding(), LogisticRegression())


class Holder:
    def fit(self, X, y):
        self.template, self.parts = scorecard(), {"main": [scorecard().fit(X, y)]}
        self.itself = self
        return self

    def predict(self, X):
        return self.parts["main"][0].predict_proba(X)[:, 1]


class Floored(Pipeline):
    def predict(self, X):
        return np.maximum(super().predict(X), 0)


def reaching(model, kind, table=X):
    readers = table_readers(model, list(table))
    return {(each.columns, each.certain) for each in readers if isinstance(each.model, kind)}


WRAPPERS = {
    "plain": lambda model: model,
    "nested": make_pipeline,
    "resampled": lambda model: make_resampling_pipeline(RandomUnderSampler(), *model),
    "union": lambda model: make_pipeline(make_union(model[0]), model[1]),
    "search": lambda model: GridSearchCV(model, {}, cv=2),
    "calibrated": lambda model: CalibratedClassifierCV(model, cv=2),
    "frozen": lambda model: CalibratedClassifierCV(FrozenEstimator(model.fit(X, Y)), cv=2),
    "fixed threshold": FixedThresholdClassifier,
    "tuned threshold": lambda model: TunedThresholdClassifierCV(model, cv=2, thresholds=3),
    "target": lambda model: TransformedTargetRegressor(make_pipeline(model[0], LinearRegression())),
    "voting": lambda model: VotingClassifier([("a", model), ("b", "drop")], voting="soft"),
    "stacking": lambda model: StackingClassifier([("a", model)], cv=2),
    "one against the rest": OneVsRestClassifier,
}


@pytest.mark.parametrize("name", WRAPPERS)
def test_encoders_are_found_through_wrappers(name):
    model = WRAPPERS[name](scorecard()).fit(X, Y)
    assert reaching(model, OneHotEncoder) == {((2,), True)}
    assert reaching(model, StandardScaler) == {((0,), True)}
    assert not reaching(model, LogisticRegression)


def test_each_target_has_its_readers():
    model = MultiOutputClassifier(scorecard()).fit(X, np.c_[Y, 1 - Y])
    assert reaching(model, OneHotEncoder) == {((2,), True)}


@pytest.mark.parametrize(
    "model",
    [
        Holder(),
        make_pipeline(FunctionTransformer(lambda t: t[["zip", "age"]].assign(n=1)), scorecard()),
        Floored(scorecard().steps),
    ],
)
def test_columns_behind_the_users_code_are_matched_by_name(model):
    assert reaching(model.fit(X, Y), OneHotEncoder) == {((2,), False)}


def test_columns_are_followed_through_subsets_and_passthrough():
    bagged = BaggingRegressor(LinearRegression(), 3, max_features=2, random_state=0).fit(NUMBERS, Y)
    subsets = {(tuple(each), True) for each in bagged.estimators_features_}
    assert reaching(bagged, LinearRegression, NUMBERS) == subsets
    selected = RFE(LinearRegression(), n_features_to_select=1).fit(NUMBERS, NUMBERS["b"])
    assert reaching(selected, LinearRegression, NUMBERS) == {((1,), True)}
    first = make_column_transformer((OneHotEncoder(), ["zip"]), remainder="passthrough")
    model = make_pipeline(first, LinearRegression()).fit(X, Y)
    assert reaching(model, LinearRegression) == {((None, None, None, 0, 1), True)}


def test_all_parts_are_listed_once():
    parts = all_parts(Holder().fit(X, Y))
    assert len({id(part) for part in parts}) == len(parts)
    assert sum(isinstance(part, LogisticRegression) for part in parts) == 2


def test_only_a_librarys_own_methods_count():
    class Renamed(LinearRegression):
        def fit(self, X, y):
            return super().fit(X, y)

        def describe(self):
            return "a line"

    class Hooked(LinearRegression):
        def _decision_function(self, X):
            return np.abs(super()._decision_function(X))

    patched = LinearRegression()
    patched.predict = np.sum
    assert library_class(LinearRegression()) is library_class(Renamed()) is LinearRegression
    for model in (Hooked(), patched, Floored([]), Holder(), np.sum):
        assert library_class(model) is None
    assert library_class(FrozenEstimator(patched)) is FrozenEstimator
