import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression

import kinshap
from kinshap.dependence import Gaussian

READ = ["commute", "income"]


@pytest.fixture(scope="module")
def people():
    """The commute stands in for the group. The eye colour goes with nothing."""
    rng = np.random.default_rng(0)
    group = rng.choice(["a", "b"], 1000)
    return pd.DataFrame(
        {
            "group": group,
            "commute": 4 * (group == "b") + rng.standard_normal(1000),
            "eyes": rng.choice(["blue", "brown"], 1000),
            "income": rng.standard_normal(1000),
        }
    )


@pytest.fixture(scope="module", params=[LinearRegression, HistGradientBoostingRegressor])
def pair(request, people):
    model = request.param().fit(people[READ], people.commute + people.income)
    options = {"extra_features": ["group", "eyes"], "tolerance": 0.02}
    return [
        kinshap.explain(model, people[:40], people, dependence=dependence, **options)
        for dependence in ("marginal", "auto")
    ]


def by_name(explanation):
    return pd.DataFrame(explanation.values, columns=explanation.feature_names)


def test_a_proxy_shares_its_credit_with_the_attribute(pair, people):
    marginal, conditional = map(by_name, pair)
    assert not marginal[["group", "eyes"]].to_numpy().any()
    # Knowing the group first is worth ±2, and it comes before the commute in half of the orders.
    expected = np.where(people.group[:40] == "b", 1, -1)
    assert np.abs(conditional.group - expected).mean() < 0.25
    assert conditional.eyes.abs().mean() < 0.1
    moved = (marginal - conditional).abs().mean()
    assert moved.commute > 5 * moved.income


def test_the_plot_marks_what_the_model_never_reads(pair):
    ax = pair[0].plot.beside(pair[1], ax=Figure(dpi=30).subplots())
    labels = {label.get_text() for label in ax.get_yticklabels()}
    assert labels == {"group †", "eyes †", "commute", "income"}


def test_values_match_the_closed_form():
    X = pd.DataFrame(np.random.default_rng(0).standard_normal((200, 2)), columns=["read", "extra"])
    X -= X.mean()
    model = LinearRegression().fit(X[["read"]], X.read)
    true = Gaussian(mean=[0, 0], covariance=[[1, 0.8], [0.8, 1]])
    found = kinshap.explain(model, X[:5], X, extra_features=["extra"], dependence=true)
    np.testing.assert_allclose(by_name(found).extra, 0.4 * X.extra[:5])


def test_a_function_never_sees_the_extra_columns(people):
    def model(rows):
        assert list(rows.columns) == READ
        return rows.commute

    options = {"extra_features": ["group", "eyes"]}
    explanation = kinshap.explain(model, people[:2], people[:200], tolerance=0.1, **options)
    assert explanation.feature_names == list(people.columns)
    assert kinshap.compare_dependence(model, people[:200], **options).best != "marginal"


@pytest.mark.parametrize(("extra", "message"), [("income", "model reads"), ("age", "missing")])
def test_a_wrong_name_is_refused(people, extra, message):
    model = LinearRegression().fit(people[READ], people.income)
    with pytest.raises(ValueError, match=f"{message}.*'{extra}'|'{extra}'.*{message}"):
        kinshap.explain(model, people[:2], people, extra_features=[extra])
