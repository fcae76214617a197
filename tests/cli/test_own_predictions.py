"""The command predicts what the saved model predicts, however its columns were typed in training.

Each model is trained on a table's awkward column in one plausible reading, and then meets the file.
"""

import os
from itertools import product
from pathlib import Path

import catboost
import cloudpickle
import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
import xgboost
from old_libraries import skipped_before
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    VotingClassifier,
)
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    OneHotEncoder,
    OrdinalEncoder,
    StandardScaler,
)
from sklearn.tree import DecisionTreeClassifier

N = 120
RNG = np.random.default_rng(0)
GROUP, NUMBER = np.arange(N) % 3, RNG.normal(size=N).round(4)
Y = (RNG.random(N) < np.array([0.92, 0.08, 0.5])[GROUP]).astype(int)
MARGINAL = ("--dependence", "marginal")
MODEL = ("--model", "model.pkl", "--allow-pickle")

COLUMNS = {
    # The file's cells, and the values that the model was trained on.
    "postcodes as numbers": (["02139", "10001", "00501"], [2139, 10001, 501]),
    "postcodes as text": (["02139", "10001", "00501"], ["02139", "10001", "00501"]),
    "postcodes as numbers as text": (["02139", "10001", "00501"], ["2139", "10001", "501"]),
    "digits as text": (["1", "2", "3"], ["1", "2", "3"]),
    "digits with a missing one": (["", "2", "3"], [np.nan, 2.0, 3.0]),
    "NA as a label": (["NA", "SA", "US"], ["NA", "SA", "US"]),
    "NA as missing": (["NA", "SA", "US"], [np.nan, "SA", "US"]),
    "None as missing": (["None", "low", "high"], [np.nan, "low", "high"]),
    "NA beside empty": (["NA", "", "US"], ["NA", np.nan, "US"]),
    "empty as None": (["", "low", "high"], [None, "low", "high"]),
    "empty as text": (["", "low", "high"], ["", "low", "high"]),
    "leading spaces": ([" a", " b", " c"], [" a", " b", " c"]),
    "truth as text": (["True", "False", "False"], ["True", "False", "False"]),
    "dates as text": (["13/01/2024", "01/02/2024", "02/01/2024"],) * 2,
}


def encoding(*steps):
    return make_column_transformer((make_pipeline(*steps), ["code"]), remainder="passthrough")


def one_hot():
    return make_pipeline(encoding(OneHotEncoder(handle_unknown="ignore")), LogisticRegression())


def imputed_tree():
    ordinal = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    steps = encoding(SimpleImputer(strategy="most_frequent"), ordinal)
    return make_pipeline(steps, DecisionTreeClassifier(max_depth=2, random_state=0))


KINDS = {
    "one-hot": one_hot,
    "imputed tree": imputed_tree,
    "histogram": lambda: HistGradientBoostingClassifier(max_iter=3, categorical_features=["code"]),
    "xgboost": lambda: xgboost.XGBClassifier(n_estimators=3, enable_categorical=True, n_jobs=1),
    "lightgbm": lambda: lightgbm.LGBMClassifier(n_estimators=3, verbose=-1, n_jobs=1),
    "catboost": lambda: catboost.CatBoostClassifier(
        4, 0.5, 2, cat_features=("code",), one_hot_max_size=9, **QUIET
    ),
}
QUIET = {"verbose": 0, "thread_count": 1, "allow_writing_files": False}


class Closed:
    """A user's wrapper that shows nothing of what it holds."""

    classes_ = (0, 1)

    def __init__(self, model):
        self.predict_proba = lambda X: model.predict_proba(X)


def calibrated(model, X):
    return CalibratedClassifierCV(FrozenEstimator(model.fit(X, Y)), cv=2).fit(X, Y)


WRAPPERS = {
    "bare": lambda model, X: model.fit(X, Y),
    "calibrated": calibrated,
    "voting": lambda model, X: VotingClassifier([("a", model)], voting="soft").fit(X, Y),
    "after a function": lambda model, X: make_pipeline(
        FunctionTransformer(lambda X: X.assign(x=-X["x"])), model
    ).fit(X, Y),
    "closed": lambda model, X: Closed(model.fit(X, Y)),
}
FORMATS = ("parquet", "xlsx", "csv beside parquet")


def grid():
    """Each column meets each kind and each wrapper, in a third of all their combinations."""
    for (i, kind), (j, wrapper), (k, column) in product(
        *map(enumerate, (KINDS, WRAPPERS, COLUMNS))
    ):
        trained = COLUMNS[column][1]
        can_train = not (kind == "catboost" and pd.isna(trained).any()) and not (
            kind == "xgboost" and isinstance(trained[1], float)
        )
        if can_train and ((i + j + k) % 3 == 0 or os.environ.get("KINSHAP_WHOLE_GRID")):
            yield kind, wrapper, column, FORMATS[(i + k) % 3]


def table(values):
    column = pd.Series(np.array(values, dtype=object)[GROUP], dtype=object)
    return pd.DataFrame({"x": NUMBER, "code": column if None in values else column.infer_objects()})


def check(cli, model, X, *words):
    Path("model.pkl").write_bytes(cloudpickle.dumps(model))
    found = cli.explain(*words, *MODEL)
    truth = model.predict_proba(X)[:, 1] if hasattr(model, "predict_proba") else model.predict(X)
    np.testing.assert_allclose(found.predictions, np.asarray(truth)[found.index], atol=1e-6)
    np.testing.assert_allclose(found.base_values, truth.mean(), atol=1e-6)
    return found


@pytest.mark.parametrize(("kind", "wrapper", "column", "form"), list(grid()))
def test_the_grid(cli, kind, wrapper, column, form):
    cells, trained = COLUMNS[column]
    X = table(trained)
    X.to_parquet("all.parquet")
    if kind in ("xgboost", "lightgbm"):
        X["code"] = X["code"].astype("category")
    with skipped_before("scikit-learn", "1.9", "can't impute where None ties with a label"):
        model = WRAPPERS[wrapper](KINDS[kind](), X)
    text = table(cells)
    text.to_csv("all.csv", index=False)
    flags = ["--sample", 3]
    if wrapper == "closed" and cells[0] in ("NA", "None"):
        # Nothing shows whether such a model has that label, so the command may have to ask.
        Path("model.pkl").write_bytes(cloudpickle.dumps(model))
        if (result := cli("explain", "all.csv", *MODEL, *flags, *MARGINAL)).exit_code:
            flags += ["--missing", cells[0]] if pd.isna(trained[0]) else ["--categorical", "code"]
            assert "'code'" in result.stderr and " ".join(flags[2:]) in result.stderr
    check(cli, model, X, "all.csv", *flags)
    if form == "xlsx":
        text.to_excel("all.xlsx", index=False)
    words = ["all.csv", "--background", "all.parquet"] if "beside" in form else [f"all.{form}"]
    check(cli, model, X, *words, *flags)


def raw_file():
    opened = pd.Timestamp("2021-01-01") + pd.to_timedelta(RNG.integers(0, 900, N), "D")
    raw = pd.DataFrame(
        {
            "opened": opened.strftime("%d/%m/%Y"),
            "amount": [f"${amount:,.2f}" for amount in np.exp(8 + NUMBER)],
            "postcode": np.array(["02139", "10001", "00501"])[GROUP],
            "owner": np.where(NUMBER > 0, "yes", "no"),
        }
    )
    raw.to_csv("raw.csv", index=False)
    X = pd.read_csv("raw.csv", parse_dates=["opened"], dayfirst=True)
    return X.assign(amount=np.exp(8 + NUMBER).round(2), owner=NUMBER > 0)


@pytest.mark.parametrize("postcodes", [int, str])
def test_a_calibrated_pipeline_on_a_raw_file_of_dates_amounts_and_postcodes(cli, postcodes):
    X = raw_file()
    if postcodes is str:
        X["postcode"] = X["postcode"].astype(str).str.zfill(5)
    steps = make_column_transformer(
        (FunctionTransformer(lambda X: X["opened"].dt.month.to_frame()), ["opened"]),
        (OneHotEncoder(handle_unknown="ignore"), ["postcode"]),
        (StandardScaler(), ["amount", "owner"]),
    )
    model = CalibratedClassifierCV(make_pipeline(steps, LogisticRegression()), cv=2).fit(X, Y)
    assert check(cli, model, X, "raw.csv", "--sample", 6).data["opened"].dtype.kind == "M"
    X.assign(opened=X["opened"].dt.date).to_parquet("days.parquet")
    check(cli, model, X, "days.parquet", "--sample", 6)
    check(cli, model, X, "raw.csv", "--background", "days.parquet", "--sample", 6)
    cli.json("explain", "raw.csv", *MODEL, "--sample", 2, "--tolerance", 0.2, "--out", "a.csv")
    found = pd.read_csv("a.csv")
    np.testing.assert_allclose(found["prediction"], model.predict_proba(X)[found["row"], 1])


def test_a_pipeline_that_parses_text_itself_gets_text(cli):
    raw_file()
    X = pd.read_csv("raw.csv", dtype=str).assign(rate=[f"{k % 17}.5%" for k in range(N)])
    X.to_csv("raw.csv", index=False)

    def parse(X):
        amount = X["amount"].str.replace("[$,]", "", regex=True).astype(float) / 1e4
        parts = X["opened"].str[3:5], X["postcode"].str[:2], X["rate"].str.rstrip("%")
        return np.column_stack([amount, X["owner"] == "yes", *(p.astype(float) for p in parts)])

    model = make_pipeline(FunctionTransformer(parse), LogisticRegression()).fit(X, Y)
    check(cli, model, X, "raw.csv", "--sample", 3)


@pytest.mark.parametrize("kind", ["one-hot", "imputed tree", "histogram"])
def test_a_model_trained_on_polars_gets_none_for_a_missing_label(cli, kind):
    frame = pl.DataFrame({"x": NUMBER, "code": [[None, "low", "high"][k] for k in GROUP]})
    if kind == "imputed tree":
        steps = encoding(SimpleImputer(missing_values=None, strategy="constant"), OneHotEncoder())
    model = make_pipeline(steps, LogisticRegression()) if "tree" in kind else KINDS[kind]()
    with skipped_before("scikit-learn", "1.9", "can't find the columns of a polars 2 frame"):
        model.fit(frame, Y)
    for write in (frame.write_csv, frame.write_parquet, frame.write_ipc):
        write("all")
        check(cli, model, frame, "all", "--sample", 3)


@pytest.mark.parametrize("column", ["postcodes as numbers", "postcodes as text", "NA as a label"])
def test_pickled_statsmodels_results(cli, column):
    cells, trained = COLUMNS[column]
    X = table(trained)
    results = smf.logit("y ~ np.tanh(x) + C(code)", X.assign(y=Y)).fit(disp=0)
    results.save("model.pkl")
    table(cells).assign(y=Y).to_csv("all.csv", index=False)
    found = cli.explain("all.csv", *MODEL, "--sample", 3)
    np.testing.assert_allclose(found.predictions, results.predict(X)[found.index])


class Function:
    feature_names_in_ = ("x", "code")

    def __init__(self, function):
        self.predict = lambda X: X["x"] + function(X["code"])


@pytest.mark.parametrize(
    ("column", "function", "flags"),
    [
        ("postcodes as text", lambda c: c.astype(str).str.len(), "--categorical code"),
        ("postcodes as numbers", lambda c: c.astype(str).str.len(), "--numeric code"),
        ("NA as a label", lambda c: c.str.len().fillna(0), "--categorical code"),
        ("NA as missing", lambda c: c.str.len().fillna(0), "--missing NA"),
        ("empty as None", lambda c: c.map(repr).str.len(), "--missing-label none"),
    ],
)
def test_where_the_model_shows_nothing_the_column_and_the_flag_are_named(
    cli, column, function, flags
):
    cells, trained = COLUMNS[column]
    table(cells).to_csv("all.csv", index=False)
    Path("model.pkl").write_bytes(cloudpickle.dumps(model := Function(function)))
    message = cli.error("explain", "all.csv", *MODEL)
    assert "column 'code'" in message and flags in message
    check(cli, model, table(trained), "all.csv", "--sample", 3, *flags.split())


def test_the_order_of_categories_is_never_guessed(cli):
    X = table(["low", "mid", "high"])
    X["code"] = pd.Categorical(X["code"], ["low", "mid", "high"])
    X.to_csv("all.csv", index=False)
    Path("model.pkl").write_bytes(cloudpickle.dumps(model := Function(lambda c: c.cat.codes)))
    assert "Pass Parquet" in cli.error("explain", "all.csv", *MODEL)
    X.to_parquet("all.parquet")
    check(cli, model, X, "all.csv", "--background", "all.parquet", "--sample", 3)


@pytest.mark.parametrize("error", [ConnectionError, RuntimeError])
def test_an_error_that_does_not_repeat_rules_out_no_reading(cli, error):
    def flaky(codes):
        if not Path("failed").exists():
            Path("failed").touch()
            raise error("the line dropped")
        return codes.astype(float)

    table(["01", "02", "03"]).to_csv("all.csv", index=False)
    Path("model.pkl").write_bytes(cloudpickle.dumps(Function(flaky)))
    result = cli("explain", "all.csv", *MODEL, "--sample", 1)
    assert result.exit_code == 2 and "the line dropped" in result.stderr


@pytest.mark.parametrize("form", ["%Y%m%d", "%Y-%m", "%b-%Y"])
def test_terse_dates_are_dates_to_a_model_that_takes_only_those(cli, form):
    X = table(list(pd.to_datetime(["2020-01-01", "2021-05-01", "2023-12-01"])))
    X.assign(code=X["code"].dt.strftime(form)).to_csv("all.csv", index=False)
    check(cli, Function(lambda dates: dates.dt.month), X, "all.csv", "--sample", 3)


@pytest.mark.parametrize("kind", ["lightgbm", "catboost", "histogram"])
def test_many_awkward_columns_at_once_behind_a_function(cli, kind):
    names = ["postcodes as numbers", "postcodes as text", "digits as text", "NA as a label"]
    groups = np.random.default_rng(1).integers(0, 3, (len(names), N))
    text, X = (
        pd.DataFrame({n: np.array(COLUMNS[n][k])[g] for n, g in zip(names, groups, strict=True)})
        for k in (0, 1)
    )
    text.to_csv("all.csv", index=False)
    final = {
        "lightgbm": lightgbm.LGBMRegressor(n_estimators=9, min_child_samples=3, verbose=-1),
        "catboost": catboost.CatBoostRegressor(20, cat_features=tuple(names), **QUIET),
        "histogram": HistGradientBoostingRegressor(max_iter=9, min_samples_leaf=3),
    }[kind]
    convert = (lambda X: X.copy()) if kind == "catboost" else (lambda X: X.astype("category"))
    model = make_pipeline(FunctionTransformer(convert), final).fit(X, (groups == 0).sum(axis=0))
    check(cli, model, X, "all.csv", "--sample", 2)
