"""Wrappers keep the fast routes of the models inside them, and the values of their own predict."""

import pickle

import numpy as np
import pytest
import truth
from imblearn.over_sampling import RandomOverSampler
from imblearn.pipeline import make_pipeline as with_resampling
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import (
    StackingClassifier,
    StackingRegressor,
    VotingClassifier,
    VotingRegressor,
)
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, PowerTransformer, StandardScaler
from sklearn.svm import LinearSVC
from tree_zoo import CATC, LGBC, XGBC, cat, lgb, make_table, make_target, skl, xgb

import kinshap

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

X, SCORE = make_table("plain")
METHODS = CalibratedClassifierCV._parameter_constraints["method"][0].options


def calibrated(model, **options):
    return CalibratedClassifierCV(model, cv=2, **options)


def named(*models):
    return [(str(k), model) for k, model in enumerate(models)]


def own_function(model, output="prediction"):
    if not hasattr(model, "classes_"):
        return model.predict
    if output == "raw":
        return model.decision_function
    return lambda table: model.predict_proba(table)[:, int(len(model.classes_) == 2) :]


def assert_fast_and_right(model, table=X, evaluator="trees", output="prediction"):
    """Compares with the same enumeration through the model's own function."""
    options = {"dependence": "marginal", "method": "exact"}
    explainer = kinshap.Explainer(model, table[3:40], output=output, **options)
    ours = pickle.loads(pickle.dumps(explainer))(table[:3])
    plain = kinshap.explain(own_function(model, output), table[:3], table[3:40], **options)
    assert (ours.info["evaluator"], ours.info.get("general_path")) == (evaluator, None)
    np.testing.assert_allclose(ours.values, plain.values, atol=2e-5)


@pytest.mark.parametrize("target", ["binary", "classes"])
@pytest.mark.parametrize("method", sorted(METHODS))
@pytest.mark.parametrize("make", [lambda: xgb(XGBC), lambda: skl("GradientBoostingClassifier")])
def test_calibrated_boosters(make, method, target):
    assert_fast_and_right(calibrated(make(), method=method).fit(X, make_target(SCORE, target)))


@pytest.mark.parametrize(
    "make",
    [
        lambda: calibrated(lgb(LGBC), ensemble=False),
        lambda: calibrated(FrozenEstimator(cat(CATC).fit(X, SCORE > 0)), method="isotonic"),
        lambda: calibrated(make_pipeline(StandardScaler(), skl("RandomForestClassifier"))),
        lambda: make_pipeline(PCA(3), calibrated(xgb(XGBC))),
        lambda: calibrated(make_pipeline(PCA(3), xgb(XGBC))),
        lambda: with_resampling(StandardScaler(), RandomOverSampler(), calibrated(lgb(LGBC))),
        lambda: calibrated(with_resampling(RandomOverSampler(), xgb(XGBC))),
        lambda: FixedThresholdClassifier(calibrated(xgb(XGBC)), threshold=0.3),
        lambda: TunedThresholdClassifierCV(lgb(LGBC), cv=2),
        lambda: make_pipeline(StandardScaler(), GridSearchCV(xgb(XGBC), {"max_depth": [2]}, cv=2)),
        lambda: VotingClassifier(
            named(xgb(XGBC), LogisticRegression(), "drop", calibrated(lgb(LGBC)), xgb(XGBC)),
            voting="soft",
            weights=[3, 1, 9, 2, 1],
        ),
        lambda: StackingClassifier(named(xgb(XGBC), LinearSVC()), cv=2, passthrough=True),
        lambda: StackingClassifier(named(LogisticRegression(), lgb(LGBC)), lgb(LGBC), cv=2),
    ],
)
def test_wrapped_classifiers(make):
    assert_fast_and_right(make().fit(X, (SCORE > 0).astype(int)))


@pytest.mark.parametrize("output", ["prediction", "raw"])
def test_a_stack_of_several_classes(output):
    model = StackingClassifier(named(lgb(LGBC), skl("RandomForestClassifier")), cv=2)
    assert_fast_and_right(model.fit(X, make_target(SCORE, "classes")), output=output)


def test_folds_keep_their_own_sets_of_categories():
    table, score = make_table("frame")
    assert_fast_and_right(calibrated(lgb(LGBC)).fit(table, score > 0), table)
    encoder = make_column_transformer((OneHotEncoder(), ["fruit"]), remainder="passthrough")
    model = calibrated(make_pipeline(encoder, xgb(XGBC)))
    assert_fast_and_right(model.fit(table, score > 0), table)


def test_a_calibrated_linear_model():
    assert_fast_and_right(calibrated(LinearSVC()).fit(X, SCORE > 0), evaluator="additive")


@pytest.mark.parametrize(
    "options", [{"func": np.log, "inverse_func": np.exp}, {"transformer": PowerTransformer()}]
)
def test_transformed_targets(options):
    assert_fast_and_right(TransformedTargetRegressor(lgb(), **options).fit(X, np.exp(SCORE / 2)))


@pytest.mark.parametrize(
    ("make", "target"),
    [
        (lambda: VotingRegressor(named(xgb(), lgb(), cat()), weights=[1, 2, 4]), "real"),
        (lambda: StackingRegressor(named(lgb(), skl("ExtraTreesRegressor")), cv=2), "real"),
        (lambda: TransformedTargetRegressor(lgb(), transformer=StandardScaler()), "positive"),
        (lambda: with_resampling(RandomOverSampler(), skl("RandomForestClassifier")), "binary"),
        (lambda: FixedThresholdClassifier(skl("RandomForestClassifier")), "binary"),
    ],
)
def test_weighted_sums_of_trees_have_exact_values(make, target):
    model = make().fit(X, make_target(SCORE, target))
    result = kinshap.explain(model, X[:3], X[3:30], dependence="marginal")
    expected = truth.marginal(own_function(model), X[:3], X[3:30])
    assert result.info["method"] == "tree"
    np.testing.assert_allclose(result.values, expected.reshape(3, -1), atol=1e-5)


@pytest.mark.parametrize(
    ("part", "reason"),
    [(KNeighborsRegressor(), "KNeighborsRegressor inside"), (lgb(linear_tree=True), "its leaves")],
)
def test_a_lost_route_is_explained(part, reason):
    model = VotingRegressor(named(xgb(), part)).fit(X, 3 * X[:, 0])
    info = kinshap.explain(model, X[:1], X[:20], dependence="marginal").info
    assert info["evaluator"] == "model"
    assert reason in info["general_path"]


def test_trees_behind_unknown_code_are_named():
    class Floored(Pipeline):
        def predict(self, X):
            return super().predict(X).clip(0)

    for model in (Floored(named(StandardScaler(), xgb())), skl("BaggingRegressor")):
        info = kinshap.explain(model.fit(X, SCORE), X[:1], X[:20], dependence="marginal").info
        assert (info["evaluator"], type(model).__name__ in info["general_path"]) == ("model", True)


def test_a_wrapper_that_combines_in_another_way_is_noticed():
    model = calibrated(xgb(XGBC)).fit(X, SCORE > 0)
    model.calibrated_classifiers_[0].calibrators[0].predict = np.sqrt
    info = kinshap.explain(model, X[:1], X[:20], dependence="marginal").info
    assert info["evaluator"] == "model"


def test_a_wrapper_that_cannot_be_read_is_called_as_it_is(monkeypatch):
    model = calibrated(xgb(XGBC)).fit(X, SCORE > 0)
    monkeypatch.setattr("kinshap.models.compiled.combining._curve", lambda _: {}["slope"])
    info = kinshap.explain(model, X[:1], X[:20], dependence="marginal").info
    assert "could not read this CalibratedClassifierCV (KeyError" in info["general_path"]


def test_tree_path_refuses_a_calibration():
    with pytest.raises(ValueError, match="no plain sum of trees"):
        kinshap.explain(calibrated(xgb(XGBC)).fit(X, SCORE > 0), X[:2], dependence="tree_path")


def test_an_isotonic_curve_is_flat_beyond_its_knots():
    model = calibrated(LogisticRegression(), method="isotonic").fit(X, SCORE > 0)
    assert_fast_and_right(model, 10 * X, evaluator="additive")
