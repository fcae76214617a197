"""Importance for the loss, against enumeration and closed forms."""

import numpy as np
import pandas as pd
import pytest
import truth
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss
from sklearn.svm import LinearSVC
from test_orders import Network, as_order, intervened, marginal_payoff, over_orders

import kinshap
from kinshap.dependence import Causal, Gaussian
from kinshap.game import Request
from kinshap.games.loss import BIAS, GAIN, Loss, LossGame


def squared(y, predictions):
    return (y - predictions) ** 2


def logarithmic(y, probabilities):
    return -np.log(np.where(y, probabilities, 1 - probabilities))


def cubed(y, predictions):
    return np.abs(y - predictions) ** 3


def by_row(payoff, loss, y, tiers):
    return over_orders(lambda known: -loss(y, payoff(known)), tiers)


def assert_close(found, rows, most_error, errors=None):
    errors = found.sampling_errors if errors is None else errors
    assert (np.abs(found.values - rows.mean(axis=0)) <= 4 * errors + 1e-9).all()
    assert errors.max() <= most_error
    assert found.values.sum() == pytest.approx(found.base_loss - found.model_loss)
    # Rows share their draws, so the share within 1.96 errors swings widely from run to run.
    assert np.mean(np.abs(found.rows.values - rows) <= 3.5 * found.rows.std_errors + 1e-9) > 0.97


def sharp(X):
    """It never reads the last column."""
    return expit(3 * (X[:, 0] - X[:, 1] * X[:, 2]) - 2)


def classes(n_rows, seed=0):
    X = truth.correlated(n_rows, 4, seed=seed)
    return X, np.random.default_rng(seed).random(n_rows) < sharp(X)


@pytest.mark.parametrize("method", ["auto", "permutation", "exact"])
@pytest.mark.parametrize(
    ("loss", "function", "tiers"),
    [
        ("log_loss", logarithmic, [0, 0, 0, 0]),
        ("squared_error", squared, [1, 0, 1, 1]),
        (cubed, cubed, [0, 0, 0, 0]),
    ],
)
def test_marginal_values_are_those_of_enumeration(loss, function, tiers, method):
    (X, y), background = classes(100), classes(300, 1)[0]
    options = {"dependence": "marginal", "method": method, "order": as_order(tiers)}
    found = kinshap.loss_importance(sharp, X, y, background, loss=loss, tolerance=0.02, **options)
    expected = by_row(marginal_payoff(sharp, X, background), function, y, tiers)
    assert_close(found, expected, 0.01 if method == "permutation" else 0)
    assert found.values[3] == pytest.approx(0, abs=1e-12)
    assert found.model_loss == pytest.approx(function(y, sharp(X)).mean())


@pytest.mark.parametrize("function", [squared, logarithmic, cubed])
def test_the_bias_of_few_draws_is_taken_out(function):
    (X, y), known = classes(100), np.array([True, False, False, False])

    def model(rows):
        return expit(rows[:, 0] - 1.5 * rows[:, 1])

    background = classes(2000, 1)[0]
    problem = kinshap.Explainer(model, background, dependence="marginal").problem
    game, rows = problem.game(X, model(X)[:, None]), np.arange(len(X))
    loss = Loss.of(function, y, problem.model, "probability", problem.outputs)
    streams = np.random.default_rng(0).random(6000)
    request = Request(np.tile(known, (len(streams), 1)), np.full(len(streams), 8), streams)
    exact = function(y, marginal_payoff(model, X, background)(known)).mean()
    independent = background[np.random.default_rng(1).integers(2000, size=(6000, 8)), 1]
    plain = [function(y[r], expit(X[r, 0] - 1.5 * independent).mean(axis=1)).mean() for r in rows]
    corrected = -LossGame(game, loss, rows).payoffs(request, rows).mean(axis=(0, 1))
    bias = np.mean(plain) - exact
    assert bias > 0.02 * exact
    assert abs(corrected[GAIN] - exact) < bias / 5
    assert abs(corrected[BIAS]) < bias


def test_a_confident_model_of_a_rare_class_gets_the_draws_that_it_needs():
    def model(rows):
        return np.where((rows[:, 0] > 0.5) & (rows[:, 1] > 1.2), 0.99, 1e-6)

    X, background = np.split(np.random.default_rng(0).normal(size=(3400, 3)), [400])
    y = model(X) > 0.5
    options = {"dependence": "marginal", "order": [0], "tolerance": 0.02, "method": "permutation"}
    found = kinshap.loss_importance(model, X, y, background, "log_loss", **options)
    expected = by_row(marginal_payoff(model, X, background), logarithmic, y, [0, 1, 1])
    assert_close(found, expected, 0.02 * found.values.sum())


@pytest.mark.parametrize(
    ("causal", "confounded", "asymmetric", "method"),
    [
        ([0, 0, 0, 0], [False], [0, 0, 0, 0], "auto"),
        ([0, 0, 0, 0], [False], [0, 0, 1, 1], "exact"),
        ([0, 1, 1, 2], [False, True, False], [0, 0, 0, 0], "auto"),
        ([0, 1, 1, 2], [False, True, False], [0, 1, 1, 1], "auto"),
    ],
)
def test_conditional_and_causal_values_on_a_normal(causal, confounded, asymmetric, method):
    background, model = truth.correlated(500, 4), truth.Quadratic(4)
    X = truth.correlated(64, 4, seed=1)
    y = model(X) + np.sin(np.arange(64))
    dependence = Causal(as_order(causal), confounded, conditional="gaussian")
    options = {"order": as_order(asymmetric), "method": method, "tolerance": 0.02}
    options["dependence"] = dependence if any(causal) else "gaussian"
    found = kinshap.loss_importance(model, X, y, background, **options)
    payoff = intervened(model, X, background, causal, confounded)
    assert_close(found, by_row(payoff, squared, y, asymmetric), 0.02 * np.abs(found.values).sum())


@pytest.mark.parametrize("causal", [[0, 0, 0, 0], [0, 1, 2, 2]])
def test_the_committee_covers_a_discrete_network(causal):
    network, rows = Network(), np.random.default_rng(0).integers(36, size=96)
    X, confounded = network.cells.iloc[rows], [False, False, True] if any(causal) else [False]
    y = network.model(X).to_numpy(float)
    dependence = Causal(["region", "job"], confounded) if any(causal) else "auto"
    options = {"dependence": dependence, "tolerance": 0.01}
    found = kinshap.loss_importance(network.model, X, y, network.sample(2000, 0), **options)
    expected = by_row(network.payoff(rows, causal, confounded), squared, y, [0] * 4)
    assert_close(found, expected, 0.05, found.sampling_errors + 0.01)
    assert (found.rows.std_errors > found.rows.sampling_errors).any()


@pytest.mark.parametrize("n_visits", [1, 5])
def test_intervals_cover_the_population_over_new_samples(n_visits):
    """With independent standard normals, a feature takes its squared slope off the loss."""
    slopes, covered = np.array([1.0, 0.5, 0.2]), []
    options = {"dependence": Gaussian(mean=np.zeros(3), covariance=np.eye(3)), "n_jobs": 1}
    for seed in range(50):
        rng = np.random.default_rng(seed)
        people = np.arange(100).repeat(n_visits)
        X = rng.normal(size=(100, 3))[people]
        y = X @ slopes + rng.normal(size=100)[people]
        own = {"seed": seed, "sample_subjects": people if n_visits > 1 else None}
        ends = np.array([[1.0] * 3, [-1.0] * 3])
        found = kinshap.loss_importance(lambda T: T @ slopes, X, y, ends, **options, **own)
        covered.append(np.abs(found.values - slopes**2) <= 1.96 * found.std_errors)
    assert 0.9 <= np.mean(covered) <= 0.99
    assert ("subjects" if n_visits > 1 else "rows") in repr(found)


@pytest.mark.parametrize("labels", [["no", "yes"], [False, True], [7, 3], ["b", "c", "a"]])
def test_any_labels_with_groups_and_mixed_columns(labels):
    numbers = truth.correlated(90, 3)
    X = pd.DataFrame(numbers, columns=list("abc")).assign(kind=pd.Categorical(list("xyz") * 30))
    X["same"], X.loc[::7, "b"] = 1, np.nan
    y = np.take(labels, np.digitize(numbers[:, 0] + numbers[:, 2], [0, 1]) % len(labels))
    model = HistGradientBoostingClassifier(max_iter=5, min_samples_leaf=5).fit(X, y)
    options = {"dependence": "marginal", "groups": {"ab": ["a", "b"]}}
    found = kinshap.loss_importance(model, X, pd.Series(y), **options)
    assert found.model_loss == pytest.approx(log_loss(y, model.predict_proba(X)))

    def payoff(known):
        mixed = truth._mixed(X, X, known[[0, 0, 1, 2, 3]])
        return -log_loss(y, model.predict_proba(mixed).reshape(90, 90, -1).mean(axis=1))

    frame = found.to_frame()
    assert frame["feature"].tolist() == ["ab", "c", "kind", "same"]
    np.testing.assert_allclose(frame["importance"], truth.by_definition(payoff, 4), atol=1e-9)
    brier = kinshap.loss_importance(model, X, list(y), loss="squared_error", **options)
    errors = (y[:, None] == model.classes_) - model.predict_proba(X)
    assert brier.model_loss == pytest.approx(np.square(errors[:, len(labels) == 2 :]).sum() / 90)


def test_a_weight_of_two_is_the_row_twice_and_outputs_add_up():
    X, weights = truth.correlated(30, 3), np.arange(30) % 3
    y = np.column_stack([X[:, 0] ** 2, X[:, 1] + X[:, 2]])
    model, again = LinearRegression().fit(X, y), np.arange(30).repeat(weights)
    weighted = kinshap.loss_importance(model, X, y, weights=weights, dependence="marginal")
    listed = kinshap.loss_importance(model, X[again], y[again], dependence="marginal")
    np.testing.assert_allclose(weighted.values, listed.values)
    assert listed.model_loss == pytest.approx(np.square(y - model.predict(X))[again].sum() / 30)


def test_rows_show_in_which_month_a_feature_hurts():
    X, month = truth.correlated(600, 8, 0), np.repeat(["May", "June"], 300)
    y = X[:, 0] + np.where(month == "May", 1, -1) * X[:, 1]
    found = kinshap.loss_importance(lambda T: T[:, 0] + T[:, 1], X, y, dependence="marginal")
    change = found.rows.compare_groups(month, "May").to_frame().set_index("feature")
    assert abs(change.loc["x1", "difference"] + 4) < 3 * change.loc["x1", "std_error"] < 1.5


def test_threads_change_nothing_and_the_result_is_saved_and_drawn(tmp_path):
    X, y = classes(200)
    model = HistGradientBoostingClassifier(max_iter=5).fit(X, y)
    options = {"dependence": Causal([0], conditional="copula"), "order": [1]}
    one, two = (kinshap.loss_importance(model, X, y, n_jobs=n, **options) for n in (1, 2))
    one.save(tmp_path / "loss.parquet")
    assert one == two == kinshap.load(tmp_path / "loss.parquet")
    drawn = " ".join(" ".join(t.get_text().split()) for t in one.plot().figure.findobj(_is_text))
    for shown in (repr(one), drawn):
        assert "symmetric causal (copula)" in shown
        assert "causal values rest on the order that you gave: x0 → x1, x2, x3" in shown


def _is_text(artist):
    return hasattr(artist, "get_text")


def test_one_feature_or_none_that_varies():
    X, y = np.array([[0.0, 1], [2, 1]]), [0, 2]
    assert kinshap.loss_importance(lambda T: T[:, 0], X, y).values.tolist() == [1, 0]
    assert kinshap.loss_importance(lambda T: T[:, 0], X[:, 1:], y).values.tolist() == [0]


def test_the_cap_is_kept_and_told():
    X, y = classes(100)
    options = {"dependence": "gaussian", "tolerance": 1e-6}
    with pytest.warns(kinshap.ConvergenceWarning):
        found = kinshap.loss_importance(sharp, X, y, max_evaluations=3000, **options)
    assert found.rows.n_evaluations.max() <= 3000
    assert "did not converge" in repr(found)
    with pytest.raises(ValueError, match="max_evaluations is 10"):
        kinshap.loss_importance(sharp, X, y, max_evaluations=10, **options)


class NeverFitted(Gaussian):
    def fit(self, background, seed):
        raise AssertionError("The dependence was fitted.")


X_SMALL = truth.correlated(20, 2)
Y_SMALL = np.where(X_SMALL[:, 0] > 0, "yes", "no")
CLASSIFIER = LogisticRegression().fit(X_SMALL, Y_SMALL)
LINE = LinearRegression().fit(X_SMALL, X_SMALL[:, 0])


@pytest.mark.parametrize(
    ("model", "y", "options", "message"),
    [
        (CLASSIFIER, [*Y_SMALL[1:], "Yes"], {}, "'Yes', which the model doesn't know"),
        (CLASSIFIER, [*Y_SMALL[1:], None], {}, "missing for 1 rows"),
        (LINE, np.append(np.ones(19), np.nan), {}, "first for row 19"),
        (LINE, np.append(np.ones(19), np.inf), {}, "finite"),
        (CLASSIFIER, Y_SMALL[1:], {}, "one label a row"),
        (CLASSIFIER, pd.Series(Y_SMALL)[::-1], {}, "another order"),
        (CLASSIFIER, Y_SMALL, {"output": "raw"}, "doesn't fit a model's log-odds"),
        (LinearSVC().fit(X_SMALL, Y_SMALL), Y_SMALL, {}, "doesn't fit a model's margin"),
        (LINE, Y_SMALL == "yes", {"loss": "log_loss"}, "needs the probabilities"),
        (LINE, Y_SMALL, {}, "needs numbers"),
        (LINE, np.ones(20), {"loss": "mse"}, 'Choose "log_loss"'),
        (LINE, np.ones(20), {"loss": lambda y, p: np.mean(y - p)}, "one loss a row"),
        (LINE, np.ones(20), {"loss": lambda y, p: y * np.nan}, "NaN or infinity"),
        (LINE, np.ones(20), {"sample_weight": -np.ones(20)}, "not negative"),
        (LINE, np.ones(20), {"order": [["x2"]]}, "not a feature"),
        (LINE, np.ones(20), {"method": "kernel"}, '"auto", "exact", "permutation"'),
        (LINE, np.ones(20), {"dependence": "tree_path"}, 'Use "marginal"'),
        (LINE, np.ones(20), {"background": X_SMALL[:2], "subjects": [0, 1]}, "sample_subjects"),
    ],
)
def test_bad_input_is_refused_before_the_fit(model, y, options, message):
    with pytest.raises(ValueError, match=message):
        kinshap.loss_importance(model, X_SMALL, y, **{"dependence": NeverFitted()} | options)
