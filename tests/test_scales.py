"""Each scale has its true name: its inverse link gives the model's own prediction."""

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import truth
import xgboost
from old_libraries import skipped_before
from scipy.special import expit, softmax
from sklearn import cluster, ensemble, linear_model, neighbors, svm
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.frozen import FrozenEstimator
from sklearn.mixture import GaussianMixture
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

import kinshap

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = pd.DataFrame(truth.correlated(60, 3), columns=["a", "b", "c"])
SCORE = (X.a - X.b + X.c / 2).to_numpy()
BINARY, COUNTS = (SCORE > 0).astype(int), np.exp(SCORE / 2)
CLASSES = np.digitize(SCORE, [-0.4, 0.4])
LGB = {"n_estimators": 4, "min_child_samples": 3, "verbose": -1, "n_jobs": 1}
FOREST = {"boosting_type": "rf", "subsample": 0.7, "subsample_freq": 1, **LGB}
XGB = {"n_estimators": 3, "n_jobs": 1}
CAT = {"iterations": 3, "depth": 2, "verbose": 0, "allow_writing_files": False, "thread_count": 1}
NET = {"hidden_layer_sizes": (4,), "max_iter": 5, "random_state": 0}
ODDS = (BINARY, "probability", "log-odds", expit)
LOG = (COUNTS, "prediction", "log of the prediction", np.exp)
SOFTMAX = (CLASSES, "probability", "margin", lambda raw: softmax(raw, axis=1))


def marginal(model, **options):
    return kinshap.explain(model, X[:3], X, dependence="marginal", n_jobs=1, **options)


def assert_explains(result, function):
    truth.assert_adds_up(result, function(X[:3]), atol=1e-5)
    np.testing.assert_allclose(result.values, truth.marginal(function, X[:3], X), atol=1e-5)


def logistic_loss(y, margin):
    return expit(margin) - y, expit(margin) * expit(-margin)


LINKED = {
    "forest": (lightgbm.LGBMClassifier(**FOREST), *ODDS),
    "forest of counts": (lightgbm.LGBMRegressor(objective="poisson", **FOREST), *LOG),
    "forest of classes": (lightgbm.LGBMClassifier(**FOREST), *SOFTMAX),
    "xentropy": (lightgbm.LGBMClassifier(objective="xentropy", **LGB), *ODDS),
    "xentlambda": (
        lightgbm.LGBMClassifier(objective="xentlambda", **LGB),
        *(BINARY, "model output", "margin", lambda raw: np.logaddexp(0, raw)),
    ),
    "sigmoid": (
        lightgbm.LGBMClassifier(sigmoid=2.0, **LGB),
        *(BINARY, "probability", "margin", lambda raw: expit(2 * raw)),
    ),
    "square root": (
        lightgbm.LGBMRegressor(reg_sqrt=True, **LGB),
        *(COUNTS, "prediction", "margin", np.square),
    ),
    "custom": (
        lightgbm.LGBMClassifier(objective=logistic_loss, **LGB),
        *(BINARY, "margin", "margin", np.positive),
    ),
    "hinge": (
        xgboost.XGBClassifier(objective="binary:hinge", **XGB),
        *(BINARY, "margin", "margin", np.positive),
    ),
    "squared classifier": (
        xgboost.XGBClassifier(objective="reg:squarederror", **XGB),
        *(BINARY, "model output", "margin", np.positive),
    ),
    "gamma": (xgboost.XGBRegressor(objective="reg:gamma", **XGB), *LOG),
    "cross entropy": (catboost.CatBoostClassifier(loss_function="CrossEntropy", **CAT), *ODDS),
    "focal": (
        catboost.CatBoostClassifier(loss_function="Focal:focal_alpha=0.5;focal_gamma=1", **CAT),
        *ODDS,
    ),
    "tweedie": (catboost.CatBoostRegressor(objective="Tweedie:variance_power=1.5", **CAT), *LOG),
    "network": (make_pipeline(StandardScaler(), MLPClassifier(**NET)), *ODDS),
    "network of classes": (MLPClassifier(**NET), *SOFTMAX),
    "histogram": (ensemble.HistGradientBoostingRegressor(loss="gamma", max_iter=3), *LOG),
    "exponential": (
        ensemble.GradientBoostingClassifier(loss="exponential", n_estimators=3),
        *(BINARY, "probability", "margin", lambda raw: expit(2 * raw)),
    ),
    "identity link": (
        linear_model.TweedieRegressor(power=0),
        *(COUNTS, "prediction", "prediction", np.positive),
    ),
    "quadratic": (QuadraticDiscriminantAnalysis(), *ODDS),
    "descent": (linear_model.SGDClassifier(loss="log_loss", alpha=1), *ODDS),
}


@pytest.mark.parametrize("name", LINKED)
def test_the_inverse_link_of_the_named_scale_gives_the_prediction(name):
    assert_linked(*LINKED[name])


def test_a_network_of_counts_has_a_log_link():
    with skipped_before("scikit-learn", "1.7", "has no Poisson loss for networks"):
        model = MLPRegressor(loss="poisson", **NET)
    assert_linked(model, *LOG)


def assert_linked(model, y, scale, raw_scale, inverse):
    model.fit(X, y)
    plain, raw = marginal(model), marginal(model, output="raw")
    assert (plain.info["scale"], raw.info["scale"]) == (scale, raw_scale)
    np.testing.assert_allclose(inverse(raw.predictions), plain.predictions, atol=1e-5)
    truth.assert_adds_up(raw, atol=1e-5)
    if scale == "probability":
        own = model.predict_proba(X[:3])
        np.testing.assert_allclose(plain.predictions, own[:, 1] if y is BINARY else own, atol=1e-6)


def test_a_boosters_objective_is_read_under_any_alias():
    options = {"application": "xentropy", "boosting": "random_forest", "verbose": -1}
    options |= {"bagging_fraction": 0.7, "bagging_freq": 1, "min_data": 3, "num_threads": 1}
    booster = lightgbm.train(options, lightgbm.Dataset(X, expit(SCORE)), 5)
    raw = marginal(booster, output="raw")
    assert (marginal(booster).info["scale"], raw.info["scale"]) == ("probability", "log-odds")
    assert raw.info["method"] == "tree"
    np.testing.assert_allclose(expit(raw.predictions), booster.predict(X[:3]))


@pytest.mark.parametrize("wrap", [lambda m: m, lambda m: make_pipeline(StandardScaler(), m)])
@pytest.mark.parametrize(
    ("model", "scale"),
    [
        (ensemble.IsolationForest(n_estimators=3, random_state=0), "inlier score"),
        (svm.OneClassSVM(), "inlier score"),
        (linear_model.SGDOneClassSVM(), "inlier score"),
        (neighbors.LocalOutlierFactor(novelty=True), "inlier score"),
        (svm.SVC(), "margin"),
        (linear_model.RidgeClassifier(), "margin"),
    ],
)
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_a_model_of_labels_is_explained_on_its_score(model, scale, wrap):
    model = wrap(model).fit(X, BINARY)
    result = marginal(model)
    assert result.info["scale"] == scale
    assert_explains(result, model.decision_function)


def test_a_mixture_is_explained_on_its_probabilities():
    model = GaussianMixture(3, random_state=0).fit(X)
    assert_explains(marginal(model), model.predict_proba)


@pytest.mark.parametrize(
    "model",
    [
        cluster.KMeans(2, n_init=1),
        make_pipeline(StandardScaler(), cluster.Birch()),
        ensemble.VotingClassifier([("only", linear_model.LogisticRegression())]),
    ],
)
def test_labels_without_a_score_are_refused(model):
    model.fit(X, BINARY)
    for each in (model, FrozenEstimator(model)):
        with pytest.raises(ValueError, match="only labels"):
            marginal(each)


def test_an_unknown_predict_is_never_called_a_margin():
    class Scorecard:
        def predict(self, table):
            return expit(table["a"].to_numpy())

    assert marginal(Scorecard()).info["scale"] == "model output"
    with pytest.raises(ValueError, match="known link"):
        marginal(Scorecard(), output="raw")


class FlooredPipeline(Pipeline):
    def predict(self, X):
        return np.maximum(super().predict(X), -9)


class FlooredBoosting(xgboost.XGBRegressor):
    def predict(self, X, **options):
        return np.maximum(super().predict(X), 0)


def test_a_subclass_is_what_its_own_methods_say():
    """The floor is below every real row, so only a check of the methods can find it."""
    target = 30 * (X.a - X.b)
    near = X.assign(b=X.a + X.b / 20)
    floored = FlooredPipeline([("line", linear_model.LinearRegression())]).fit(X, target)
    patched = linear_model.LinearRegression().fit(X, target)
    patched.predict = floored.predict
    assert floored.predict(near).min() > -9
    for model in (floored, patched, make_pipeline(floored), FrozenEstimator(floored)):
        result = kinshap.explain(model, near[:3], near, dependence="marginal")
        np.testing.assert_allclose(
            result.values, truth.marginal(floored.predict, near[:3], near), atol=1e-9
        )
    boosting = FlooredBoosting(**XGB).fit(X, SCORE)
    assert_explains(marginal(boosting), boosting.predict)
    for model in (floored, patched, boosting):
        with pytest.raises(ValueError, match="known link"):
            marginal(model, output="raw")


def test_an_inherited_score_does_not_stand_for_an_overridden_prediction():
    class Clipping(linear_model.LogisticRegression):
        def predict_proba(self, X):
            return super().predict_proba(X.clip(-1, 1))

    class Strict(linear_model.LogisticRegression):
        def predict(self, X):
            return self.decision_function(X) > 1

    class Scoring(ensemble.IsolationForest):
        def predict(self, X):
            return -self.score_samples(X)

    clipping, strict = Clipping().fit(X, BINARY), Strict().fit(X, BINARY)
    assert_explains(marginal(clipping), lambda table: clipping.predict_proba(table)[:, 1])
    assert_explains(marginal(strict, output="raw"), strict.decision_function)
    with pytest.raises(ValueError, match="known link"):
        marginal(clipping, output="raw")
    with pytest.raises(ValueError, match="its own predict"):
        marginal(Scoring(n_estimators=2).fit(X))


def test_a_model_that_writes_to_its_input_changes_no_table():
    model = make_pipeline(StandardScaler(copy=False), neighbors.KNeighborsRegressor())
    table = X.to_numpy() * 3 + 1
    model.fit(table.copy(), SCORE)
    kept, rows = table.copy(), table[:3].astype(np.float32)
    result = kinshap.explain(model, rows, table, dependence="marginal")
    np.testing.assert_array_equal(table, kept)
    np.testing.assert_array_equal(rows, kept[:3].astype(np.float32))
    truth.assert_adds_up(result, model.predict(rows.copy()))
