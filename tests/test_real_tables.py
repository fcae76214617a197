"""Tables as credit and clinical users have them, with no dependence named."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import kinshap

NUMBERS = ["income", "arrears", "debt", "use"]


def applicants(n_rows=400):
    rng = np.random.default_rng(0)
    job = rng.choice(["clerk", "nurse", "owner"], n_rows)
    income = np.exp(rng.normal(10 + (job == "owner"), 0.4))
    debt = np.where(rng.random(n_rows) < 0.4, 0, income * rng.random(n_rows))
    return pd.DataFrame(
        {
            "job": job,
            "income": np.where((job == "owner") & (rng.random(n_rows) < 0.5), np.nan, income),
            "arrears": rng.poisson(0.2 + 2 * debt / income),
            "debt": debt,
            "use": np.minimum(rng.exponential(0.6, n_rows), 1),
        }
    )


def pipeline(final, unknown="ignore"):
    X = applicants()
    prepare = make_column_transformer(
        (OneHotEncoder(handle_unknown=unknown), ["job"]),
        (make_pipeline(SimpleImputer(add_indicator=True), StandardScaler()), NUMBERS),
    )
    return make_pipeline(prepare, final).fit(X, X.arrears + X.use + (X.job == "clerk") > 1.6)


def score(rows):
    return rows.arrears + rows.use + (rows.job == "clerk") + np.log(rows.income.fillna(1e4))


def assert_sound(explanation, predictions, spread):
    """The values add up to the model's own output, and none is out of all proportion."""
    total = explanation.base_values + explanation.values.sum(axis=1)
    np.testing.assert_allclose(total, predictions, atol=1e-6)
    assert explanation.converged.all()
    assert np.abs(explanation.values).max() <= spread


@pytest.fixture(scope="module")
def X():
    return applicants()


@pytest.fixture(
    scope="module", params=[LogisticRegression(), GradientBoostingClassifier(n_estimators=20)]
)
def fitted(request, X):
    model = pipeline(request.param)
    return model, kinshap.Explainer(model, X)


def test_a_pipeline_is_explained_on_its_raw_columns(fitted, X):
    model, explainer = fitted
    explanation = explainer(X[:4])
    assert explanation.feature_names == list(X.columns)
    assert explanation.info["question"] == "conditional"
    assert_sound(explanation, model.predict_proba(X[:4])[:, 1], spread=1)


@pytest.mark.parametrize(
    "change", [{"job": "pilot"}, {"job": None}, {"debt": 1e15}, {"arrears": -3}, {"use": np.nan}]
)
def test_values_that_the_background_lacks(fitted, X, change):
    model, explainer = fitted
    rows = X[:2].assign(**change)
    assert_sound(explainer(rows), model.predict_proba(rows)[:, 1], spread=1)


def test_an_unseen_category_that_the_model_refuses_is_named(X):
    model = pipeline(LogisticRegression(), unknown="error")
    with pytest.raises(ValueError, match="'job'"):
        kinshap.explain(model, X[:2].assign(job="pilot"), X[:60])


def test_every_sample_is_a_valid_row(X):
    hot = pd.get_dummies(pd.cut(X.debt, [-1, 0, 2e4, np.inf], labels=list("abc")), dtype=float)
    table, seen = X.join(hot.rename(columns=str)), []

    def model(rows):
        seen.append(rows)
        return score(rows) + rows.b

    kinshap.explain(model, table[:3], table, groups={"band": list("abc")})
    samples = pd.concat(seen)
    assert len(samples) > 10 * len(table)
    pd.testing.assert_series_equal(samples.dtypes, table.dtypes)
    assert (samples[list("abc")].sum(axis=1) == 1).all()
    assert all(samples[name].isin(table[name]).all() for name in table)


def test_a_gap_is_information(X):
    # Only owners leave the income out, so the gap tells as much as the job, which alone is read.
    rows = X[X.income.isna()][:5]
    explanation = kinshap.explain(lambda rows: 1.0 * (rows.job == "owner"), rows, X)
    half = (1 - (X.job == "owner").mean()) / 2
    np.testing.assert_allclose(explanation.values[:, :2].mean(axis=0), half, atol=0.08)


def test_an_all_missing_column_gets_nothing(X):
    table = X.assign(blank=np.nan, note=None)
    explanation = kinshap.explain(score, table[:3], table)
    assert not explanation.values[:, -2:].any()
    assert_sound(explanation, score(table[:3]), np.ptp(score(X)))


@pytest.mark.parametrize("kind", [int, str])
@pytest.mark.parametrize("rows", [slice(0, 10), slice(390, 400)], ids=["seen", "new"])
def test_an_id_column_gets_next_to_no_credit(X, kind, rows):
    table = X.assign(id=[kind(number) for number in range(len(X))])
    explanation = kinshap.explain(score, table[rows], table[:390], tolerance=0.02)
    sizes = np.abs(explanation.values).mean(axis=0)
    assert sizes[-1] < 0.08 * sizes.sum()
    assert_sound(explanation, score(table[rows]), np.ptp(score(X)))


def test_more_columns_than_rows():
    rng = np.random.default_rng(0)
    table = (
        pd.DataFrame(rng.exponential(size=(26, 40))).add_prefix("c").assign(kind=["a", "b"] * 13)
    )
    explanation = kinshap.explain(lambda rows: rows.c0, table[20:], table[:20], tolerance=0.05)
    assert_sound(explanation, table.c0[20:], np.ptp(table.c0))
    assert np.abs(explanation.values).mean(axis=0).argmax() == 0
