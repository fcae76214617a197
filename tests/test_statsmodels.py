"""statsmodels results, against enumeration through their own predict."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
import truth
from scipy.special import expit, ndtr, softmax
from statsmodels.formula import options as formula_options

import kinshap

RNG = np.random.default_rng(0)
X = pd.DataFrame(truth.correlated(80, 3), columns=["income", "age", "debt"])
SCORE = 0.5 * X.income - 0.4 * X.age + 0.2
BINARY, COUNTS = RNG.binomial(1, expit(SCORE)), RNG.negative_binomial(2, expit(-SCORE))
WITH_ONES = sm.add_constant(X)
TABLE = X.assign(grade=RNG.choice(list("ABC"), 80), term=RNG.choice([12, 36], 80))
TRAINING = TABLE.assign(y=BINARY, **{"net worth": X.debt})
LINKS, BINOMIAL = sm.families.links, sm.families.Binomial
SAME = ("prediction", "prediction", np.positive)
ODDS, LOG = ("probability", "log-odds", expit), ("prediction", "log of the prediction", np.exp)
PROBIT = ("probability", "linear predictor (probit link)", ndtr)


def marginal(model, table, **options):
    return kinshap.explain(model, table[:3], table, dependence="marginal", n_jobs=1, **options)


def enumerated(function, table):
    return truth.marginal(
        lambda rows: np.asarray(function(rows.reset_index(drop=True))), table[:3], table
    )


FITS = {
    "OLS": (lambda T: sm.OLS(COUNTS, T).fit(), *SAME),
    "WLS": (lambda T: sm.WLS(COUNTS, T, 1 + BINARY).fit(), *SAME),
    "GLS": (lambda T: sm.GLS(COUNTS, T).fit(), *SAME),
    "RLM": (lambda T: sm.RLM(COUNTS, T).fit(), *SAME),
    "QuantReg": (lambda T: sm.QuantReg(SCORE + COUNTS, T).fit(), *SAME),
    "lasso": (lambda T: sm.OLS(COUNTS, T).fit_regularized(alpha=0.05), *SAME),
    "Logit": (lambda T: sm.Logit(BINARY, T).fit(disp=0), *ODDS),
    "L1 Logit": (lambda T: sm.Logit(BINARY, T).fit_regularized(alpha=0.5, disp=0), *ODDS),
    "Probit": (lambda T: sm.Probit(BINARY, T).fit(disp=0), *PROBIT),
    "Poisson": (lambda T: sm.Poisson(COUNTS, T).fit(disp=0), *LOG),
    "NegativeBinomial": (lambda T: sm.NegativeBinomial(COUNTS, T).fit(disp=0), *LOG),
    "GLM": (lambda T: sm.GLM(BINARY, T, BINOMIAL()).fit(), *ODDS),
    "net GLM": (lambda T: sm.GLM(BINARY, T, BINOMIAL()).fit_regularized(alpha=0.01), *ODDS),
    "probit GLM": (lambda T: sm.GLM(BINARY, T, BINOMIAL(LINKS.Probit())).fit(), *PROBIT),
    "cloglog GLM": (
        lambda T: sm.GLM(BINARY, T, BINOMIAL(LINKS.CLogLog())).fit(),
        *("probability", "linear predictor (cloglog link)", lambda z: -np.expm1(-np.exp(z))),
    ),
    "GEE": (
        lambda T: sm.GEE(COUNTS, T, np.arange(80) // 4, family=sm.families.Poisson()).fit(),
        *LOG,
    ),
    "MNLogit": (
        lambda T: sm.MNLogit(np.minimum(COUNTS, 2), T).fit(disp=0),
        *("probability", "margin", lambda z: softmax(z, axis=1)),
    ),
}


@pytest.mark.parametrize("name", FITS)
def test_columns_go_by_name_and_scales_by_their_link(name):
    fit, scale, raw_scale, inverse = FITS[name]
    results, shuffled = fit(WITH_ONES), X[["debt", "income", "age"]]

    def own(table, **options):
        return results.predict(table.assign(const=1.0)[list(WITH_ONES)], **options)

    plain, raw = marginal(results, shuffled), marginal(results, shuffled, output="raw")
    assert (plain.info["scale"], raw.info["scale"]) == (scale, raw_scale)
    np.testing.assert_allclose(plain.values, enumerated(own, shuffled), atol=1e-9)
    np.testing.assert_allclose(inverse(raw.predictions), own(X[:3]), atol=1e-9)
    linear = {} if raw_scale == "prediction" else {"which": "linear"}
    expected = enumerated(lambda table: own(table, **linear), shuffled)
    np.testing.assert_allclose(raw.values, expected, atol=1e-9)
    assert raw.info["method"] == "linear"
    assert raw_scale == "prediction" or plain.info["evaluator"] == "additive"


@pytest.mark.parametrize("name", ["OLS", "Logit", "GLM", "NegativeBinomial", "MNLogit"])
@pytest.mark.parametrize("stripped", [False, True])
def test_the_constant_may_be_present_or_absent(name, stripped):
    results = FITS[name][0](WITH_ONES)
    expected = enumerated(results.predict, WITH_ONES)
    if stripped:
        assert "income" in results.params.index
        results.remove_data()
    reversed_columns = WITH_ONES.iloc[:, ::-1].assign(unread=COUNTS)
    np.testing.assert_allclose(
        marginal(results, reversed_columns).values[:, ::-1], expected, atol=1e-9
    )
    np.testing.assert_allclose(marginal(results, WITH_ONES.to_numpy()).values, expected, atol=1e-9)
    for table in (X, X.to_numpy(), pl.from_pandas(X)):
        np.testing.assert_allclose(marginal(results, table).values, expected[:, 1:], atol=1e-9)


def test_lost_names_are_not_replaced_by_positions():
    results = sm.Logit(BINARY, WITH_ONES).fit(disp=0)
    results.remove_data()
    with pytest.raises(ValueError, match="column names"):
        marginal(results, X.iloc[:, ::-1])
    truth.assert_adds_up(marginal(results, X.to_numpy()), results.predict(WITH_ONES[:3].to_numpy()))


def test_a_model_of_an_array_takes_columns_in_order():
    results = sm.Logit(pd.Series(BINARY), WITH_ONES.to_numpy()).fit(disp=0)
    expected = enumerated(lambda table: results.predict(table.to_numpy()), WITH_ONES)
    np.testing.assert_allclose(marginal(results, X).values, expected[:, 1:], atol=1e-9)
    with pytest.raises(ValueError, match="takes 4 columns"):
        marginal(results, X[["age"]])


@pytest.fixture(params=["patsy", "formulaic"])
def engine(request, monkeypatch):
    monkeypatch.setattr(formula_options, "formula_engine", request.param)
    return request.param


@pytest.mark.parametrize(
    ("formula", "read", "method", "evaluator"),
    [
        ("income + age", ["income", "age"], "linear", "additive"),
        ("income + C(grade) + C(term)", ["income", "grade", "term"], "additive", "additive"),
        ("income + C(term)", ["income", "term"], "additive", "additive"),
        ("income + C(age > 0)", ["income", "age"], "additive", "model"),
        (
            "np.exp(income / 2) + I(age ** 2) + age + grade",
            ["income", "age", "grade"],
            "additive",
            "model",
        ),
        ("income * age + C(grade):debt", ["income", "age", "debt", "grade"], "exact", "model"),
        ("I(income * age) + Q('net worth')", ["income", "age", "net worth"], "exact", "model"),
    ],
)
def test_a_formula_is_explained_in_the_tables_own_columns(formula, read, method, evaluator, engine):
    if engine == "formulaic":
        formula = formula.replace("Q('net worth')", "I(`net worth` / 2)")
    results = smf.logit(f"y ~ {formula}", TRAINING).fit(disp=0)
    for output, which in (("prediction", "mean"), ("raw", "linear")):
        result = marginal(results, TRAINING, output=output)
        assert result.feature_names == read
        key, route = ("method", method) if output == "raw" else ("evaluator", evaluator)
        assert result.info[key] == route
        expected = enumerated(
            lambda table, w=which: results.predict(table, which=w), TRAINING[read]
        )
        np.testing.assert_allclose(result.values, expected, atol=1e-9)


@pytest.mark.parametrize("output", ["prediction", "raw"])
@pytest.mark.parametrize("formula", [None, "y ~ income + age + debt"])
def test_fast_routes_give_the_conditional_values_of_the_models_own_predict(formula, output):
    model = sm.Logit(BINARY, WITH_ONES) if formula is None else smf.logit(formula, TRAINING)
    results, table = model.fit(disp=0), WITH_ONES if formula is None else X
    own = partial(results.predict, which="linear" if output == "raw" else "mean")
    fast = kinshap.explain(results, table[:3], table, dependence="gaussian", output=output)
    plain = kinshap.explain(own, table[:3], table, dependence="gaussian")
    assert not fast.std_errors.any() if output == "raw" else fast.info["evaluator"] == "additive"
    assert (np.abs(fast.values - plain.values) <= 4 * plain.std_errors + 1e-9).all()


def test_a_replaced_predict_gets_no_closed_form():
    results = sm.OLS(COUNTS, X).fit()
    own = results.predict
    results.predict = lambda exog: np.maximum(own(exog), 0)
    result = marginal(results, X)
    assert result.info["scale"] == "model output"
    np.testing.assert_allclose(result.values, enumerated(results.predict, X), atol=1e-9)


def test_an_explainer_of_a_formula_can_be_pickled():
    results = smf.logit("y ~ income + C(grade)", TRAINING).fit(disp=0)
    results.remove_data()
    explainer = kinshap.Explainer(results, pl.from_pandas(TABLE), dependence="marginal")
    result = pickle.loads(pickle.dumps(explainer))(TABLE[:3])
    truth.assert_adds_up(result, results.predict(TABLE[:3]).to_numpy())


@pytest.mark.parametrize("option", ["offset", "exposure"])
@pytest.mark.parametrize(
    "kind", [sm.Poisson, lambda *a, **k: sm.GLM(*a, sm.families.Poisson(), **k)]
)
def test_an_offset_is_never_dropped(kind, option):
    results = kind(COUNTS, WITH_ONES, **{option: TABLE.term / 12}).fit(disp=0)
    results.remove_data()
    with pytest.raises(ValueError, match=f"fitted with .*an {option}"):
        marginal(results, X)


def test_an_unknown_link_is_not_guessed():
    mixed = sm.MixedLM(SCORE + COUNTS + np.arange(80) // 8, WITH_ONES, np.arange(80) // 8).fit()
    result = marginal(mixed, X.iloc[:, ::-1])
    assert result.info["scale"] == "model output"
    truth.assert_adds_up(result, mixed.predict(WITH_ONES[:3]).to_numpy())
    with pytest.raises(ValueError, match="known link"):
        marginal(mixed, X, output="raw")
    with pytest.raises(ValueError, match="not fitted"):
        marginal(mixed.model, X)


def test_a_cox_model_is_explained_on_its_log_hazard_ratio():
    data = TRAINING.assign(time=COUNTS + 1.0)
    plain = sm.PHReg(data.time, X, BINARY).fit()
    result = marginal(plain, X.iloc[:, ::-1])[:, list(X)]
    assert result.info["scale"] == "log hazard ratio"
    np.testing.assert_allclose(result.values, (X[:3] - X.mean()) * np.asarray(plain.params))
    formula = sm.PHReg.from_formula("time ~ grade + age:income", data, "y", offset="debt").fit()
    result = marginal(formula, TABLE, offset="debt")
    truth.assert_adds_up(result, formula.predict().predicted_values[:3])


@pytest.mark.filterwarnings("ignore:Dropped")
def test_a_model_that_predicts_no_single_row_is_refused():
    matched = sm.ConditionalLogit(BINARY, X, groups=np.arange(80) // 8).fit(disp=0)
    for results in (matched, sm.tsa.AutoReg(SCORE + COUNTS, 1, exog=X).fit()):
        with pytest.raises(ValueError, match="can't predict a row from its columns alone"):
            marginal(results, X)
