"""The command's predictions are those of the model that was saved, on the frame it was given."""

import pickle
from pathlib import Path

import catboost
import joblib
import lightgbm
import numpy as np
import pytest
import skops.io
import xgboost
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

import kinshap

LABELLED, NUMERIC = ["region", "zip", "grade"], ["income", "debt ratio", "age"]
TRUST = [
    "--trust=sklearn.tree._tree.Tree",
    "--trust=sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    "--trust=sklearn.utils.validation.check_array",
    "--trust=functools.partial",
]


def fit_xgboost(X, y, path="model.json", **options):
    model = xgboost.XGBClassifier(n_estimators=5, enable_categorical=True, n_jobs=1, **options)
    model.fit(X, y).save_model(path)
    return model, path


def fit_xgboost_binary(X, y):
    return fit_xgboost(X, y, "model.ubj")


def fit_lightgbm(X, y):
    options = {"min_data_per_group": 5, "cat_smooth": 1, "verbose": -1, "n_jobs": 1}
    model = lightgbm.LGBMClassifier(n_estimators=5, **options).fit(X, y)
    model.booster_.save_model("model.txt")
    return model, "model.txt"


def fit_catboost(X, y):
    labelled = [name for name in LABELLED if name in getattr(X, "columns", ())]
    options = {"verbose": 0, "thread_count": 1, "allow_writing_files": False, "depth": 4}
    model = catboost.CatBoostClassifier(8, cat_features=labelled, **options).fit(X, y)
    model.save_model("model.cbm")
    return model, "model.cbm"


def fit_histogram(X, y):
    model = HistGradientBoostingClassifier(max_iter=5).fit(X, y)
    skops.io.dump(model, "model.skops")
    return model, "model.skops"


def fit_pipeline(X, y):
    encoder = make_pipeline(
        SimpleImputer(strategy="most_frequent"), OneHotEncoder(handle_unknown="ignore")
    )
    steps = make_column_transformer(
        (encoder, ["region", "zip"]), (OneHotEncoder(), ["grade"]), remainder="passthrough"
    )
    model = make_pipeline(steps, RandomForestClassifier(3, max_depth=4, random_state=0)).fit(X, y)
    skops.io.dump(model, "model.skops")
    return model, "model.skops"


def with_categories(loans):
    X = loans.drop(columns="bad").astype(dict.fromkeys(LABELLED, "category"))
    return X.assign(region=X["region"].cat.reorder_categories(["South", "NA", "North"]))


FITS = [fit_xgboost, fit_xgboost_binary, fit_lightgbm, fit_catboost, fit_histogram, fit_pipeline]


@pytest.mark.parametrize("fit", FITS)
def test_text_reaches_a_model_as_the_categories_it_was_trained_on(cli, loans, fit):
    X = with_categories(loans)
    model, path = fit(X, loans["bad"])
    # Alone, these rows would get other codes, and their zip would pass for a number.
    rows = loans.index[(loans["zip"] == "10001") & (loans["region"] != "North")][:6]
    loans.loc[rows].iloc[:, ::-1].rename(columns=str.upper).to_csv("rows.csv")
    loans.rename(columns=str.title).to_csv("loans.csv", index=False)
    found = cli.explain("rows.csv", "--model", path, "--background", "loans.csv", *TRUST)
    truth = model.predict_proba(X)[:, 1]
    assert found.feature_names == list(X.columns)
    assert found.info["scale"] == "probability"
    np.testing.assert_allclose(found.predictions, truth[rows], atol=1e-6)
    np.testing.assert_allclose(found.base_values, truth.mean(), atol=1e-6)


@pytest.mark.parametrize("fit", [fit_xgboost, fit_lightgbm, fit_catboost, fit_histogram])
def test_a_model_without_names_takes_columns_in_the_order_of_the_background(cli, loans, fit):
    X = loans[NUMERIC].to_numpy()
    model, path = fit(X, loans["bad"])
    loans[[*NUMERIC, "bad"]].to_csv("loans.csv")
    loans[NUMERIC[::-1]][:4].to_csv("rows.csv", index=False)
    words = ["rows.csv", "--model", path, "--background", "loans.csv", *TRUST]
    assert "takes 3 columns in order" in cli.error("explain", *words)
    found = cli.explain(*words, "--target", "bad")
    np.testing.assert_allclose(found.predictions, model.predict_proba(X[:4])[:, 1], atol=1e-6)
    assert any("no column names" in note for note in found.info["notes"])


def test_a_saved_wrapper_gives_probabilities_at_its_best_round(cli, loans):
    X, y = loans[NUMERIC], loans["grade"] // 10 - 1
    model = xgboost.XGBClassifier(objective="multi:softmax", early_stopping_rounds=3, n_jobs=1)
    model.fit(X[:120], y[:120], eval_set=[(X[120:], y[120:])], verbose=False)
    model.save_model("model.json")
    X[:5].to_csv("rows.csv", index=False)
    found = cli.explain("rows.csv", "--model", "model.json")
    np.testing.assert_allclose(found.predictions, model.predict_proba(X[:5]), atol=1e-6)


def test_accented_labels_survive_xgboost_cutting_them_short(cli, loans):
    loans["region"] = loans["region"].replace({"North": "Öst", "South": "Süd"})
    X = loans[["debt ratio", "region"]].astype({"region": "category"})
    model, path = fit_xgboost(X, loans["bad"])
    X.to_csv("loans.csv", index=False)
    found = cli.explain("loans.csv", "--model", path, "--sample", 10)
    truth = model.predict_proba(X)[found.index, 1]
    np.testing.assert_allclose(found.predictions, truth, atol=1e-6)


def test_lightgbm_ordered_categories_are_found(cli, loans):
    X = with_categories(loans)
    X["region"] = X["region"].cat.as_ordered()
    model, path = fit_lightgbm(X, loans["bad"])
    loans[:10].to_csv("rows.csv", index=False)
    found = cli.explain("rows.csv", "--model", path)
    np.testing.assert_allclose(found.predictions, model.predict_proba(X[:10])[:, 1])


def test_labels_that_the_model_never_saw_are_named(cli, loans):
    X = with_categories(loans)
    _, strict = fit_xgboost(X, loans["bad"])
    _, lenient = fit_lightgbm(X, loans["bad"])
    rows = loans[:5].copy()
    rows.loc[2, "region"] = "West"
    rows.to_csv("rows.csv", index=False)
    cause = "line 4: the column 'region' holds 'West', which the model never saw"
    assert cause in cli.error("explain", "rows.csv", "--model", strict)
    assert cause in " ".join(cli.explain("rows.csv", "--model", lenient).info["notes"])
    loans[:5].assign(zip=501).to_csv("rows.csv", index=False)
    assert "nearly its label '00501'" in cli.error("explain", "rows.csv", "--model", lenient)


def test_catboost_labels_keep_their_spaces_and_another_spelling_is_refused(cli, loans):
    X = loans[["debt ratio", "region"]].assign(region=" " + loans["region"])
    model, path = fit_catboost(X, loans["bad"])
    for write in (X.to_csv, X.to_parquet):
        write("loans", index=False)
        found = cli.explain("loans", "--model", path, "--sample", 9)
        np.testing.assert_allclose(found.predictions, model.predict_proba(X)[found.index, 1])
    loans.to_csv("loans.csv", index=False)
    assert "labels that it never saw" in cli.error("explain", "loans.csv", "--model", path)
    X.assign(region=X["region"].mask(X.index == 3)).to_csv("loans.csv", index=False)
    assert "takes none among its categories" in cli.error("explain", "loans.csv", "--model", path)


@pytest.mark.parametrize(
    ("kind", "loss"),
    [
        (catboost.CatBoostRegressor, "Poisson"),
        (catboost.CatBoostRegressor, "Tweedie:variance_power=1.5"),
        (catboost.CatBoostClassifier, "CrossEntropy"),
        (catboost.CatBoostRanker, "YetiRank"),
    ],
)
def test_a_catboost_file_keeps_its_link(cli, loans, kind, loss):
    X, groups = loans[NUMERIC], {"group_id": np.arange(200) // 10} if loss == "YetiRank" else {}
    options = {"verbose": 0, "thread_count": 1, "allow_writing_files": False}
    model = kind(5, loss_function=loss, **options).fit(X, loans["bad"], **groups)
    model.save_model("model.cbm")
    X.to_csv("loans.csv", index=False)
    found = cli.explain("loans.csv", "--model", "model.cbm", "--sample", 3)
    truth = model.predict_proba(X)[:, 1] if loss == "CrossEntropy" else model.predict(X)
    np.testing.assert_allclose(found.predictions, truth[found.index])


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32"])
def test_xgboost_categories_of_any_integer_type(cli, loans, dtype):
    X = loans[["age"]].assign(grade=(8 * loans["grade"]).astype(dtype).astype("category"))
    model, _ = fit_xgboost(X, loans["bad"], "model.ubj")
    X.to_csv("loans.csv", index=False)
    found = cli.explain("loans.csv", "--model", "model.ubj", "--sample", 5)
    np.testing.assert_allclose(found.predictions, model.predict_proba(X)[found.index, 1], atol=1e-6)


@pytest.mark.parametrize("fit", [fit_xgboost, fit_lightgbm, fit_catboost])
def test_a_file_without_the_training_settings_is_not_refitted(cli, loans, fit):
    _, path = fit(loans[NUMERIC], loans["bad"])
    loans.to_csv("loans.csv", index=False)
    words = ["stability", "loans.csv", "--model", path, "--target", "bad", "--refit"]
    assert "doesn't say how its model was trained" in cli.error(*words)


@pytest.mark.parametrize("fit", [fit_xgboost, fit_lightgbm, fit_catboost, fit_histogram])
def test_a_model_file_cut_short_is_refused(cli, loans, fit):
    _, path = fit(loans[NUMERIC], loans["bad"])
    data = Path(path).read_bytes()
    Path(path).write_bytes(data[: len(data) // 2])
    loans.to_csv("loans.csv")
    assert "doesn't load as" in cli.error("explain", "loans.csv", "--model", path)


class LeavesAMark:
    def __reduce__(self):
        return Path.touch, (Path("mark"),)


@pytest.mark.parametrize("name", ["model.pkl", "model.json", "model.txt", "model.skops"])
def test_a_pickle_is_not_run_unasked_whatever_its_name(cli, linear, name):
    Path(name).write_bytes(pickle.dumps(LeavesAMark()))
    assert "--allow-pickle" in cli.error("explain", "loans.csv", "--model", name)
    assert not Path("mark").exists()


def test_a_pickle_loads_with_the_flag(cli, linear, loans):
    joblib.dump(linear, "model.bin", compress=3)
    found = cli.explain("loans.csv", "--model", "model.bin", "--allow-pickle")
    np.testing.assert_allclose(
        found.values, kinshap.explain(linear, loans[NUMERIC], dependence="marginal").values
    )


def test_skops_names_the_types_that_it_does_not_trust(cli, linear, loans):
    model = make_pipeline(FunctionTransformer(np.nan_to_num), LinearRegression())
    skops.io.dump(model.fit(loans[NUMERIC], loans["bad"]), "own.skops")
    words = ["loans.csv", "--model", "own.skops", "--sample", 2]
    assert "--trust numpy.nan_to_num" in cli.error("explain", *words)
    found = cli.explain(*words, "--trust", "numpy.nan_to_num")
    np.testing.assert_allclose(found.predictions, linear.predict(loans[NUMERIC])[found.index])


@pytest.mark.parametrize("fit", [fit_histogram, fit_pipeline])
def test_trees_in_a_skops_file_load_only_with_the_flags_that_the_message_gives(cli, loans, fit):
    X = with_categories(loans)
    model, path = fit(X, loans["bad"])
    loans.to_csv("loans.csv", index=False)
    flags = cli.error("explain", "loans.csv", "--model", path).partition("add: ")[2].split()
    assert any("Tree" in flag for flag in flags)
    found = cli.explain("loans.csv", "--model", path, "--sample", 3, *flags)
    np.testing.assert_allclose(found.predictions, model.predict_proba(X)[found.index, 1])


def test_columns_that_a_pipeline_drops_are_not_said_to_be_read(cli, loans):
    steps = make_column_transformer((OneHotEncoder(), ["zip"]), ("passthrough", ["age"]))
    model = make_pipeline(steps, LinearRegression()).fit(loans, loans["bad"])
    skops.io.dump(model, "model.skops")
    loans.drop(columns="income").to_csv("loans.csv", index=False)
    words = ["--target", "bad", "--extra-feature", "grade", "--sample", 5]
    found = cli.explain("loans.csv", "--model", "model.skops", *words)
    assert sorted(found.feature_names) == ["age", "grade", "zip"]
    assert found.info["ignored_columns"] == ["debt ratio", "region"]
    assert not any("as categories" in note for note in found.info["notes"])
    np.testing.assert_allclose(found.predictions, model.predict(loans)[found.index])


@pytest.mark.parametrize("kind", [bool, str])
def test_catboost_gets_true_and_false_as_it_was_trained_on_them(cli, loans, kind):
    X = loans[["age"]].assign(owner=(loans["region"] == "NA").astype(kind))
    options = {"verbose": 0, "thread_count": 1, "allow_writing_files": False}
    model = catboost.CatBoostRegressor(5, cat_features=["owner"], **options).fit(X, loans["bad"])
    model.save_model("model.cbm")
    X.to_csv("loans.csv", index=False)
    for more in ([], ["--categorical", "owner"]):
        found = cli.explain("loans.csv", "--model", "model.cbm", "--sample", 5, *more)
        np.testing.assert_allclose(found.predictions, model.predict(X)[found.index])
    model.save_model("model.json", format="json")
    assert ".cbm" in cli.error("explain", "loans.csv", "--model", "model.json")


def test_the_encoding_of_the_rows_leaves_the_background_alone(cli, loans):
    X = loans[["age"]].assign(region=loans["region"].replace("NA", "Köln"))
    steps = make_column_transformer((OneHotEncoder(), ["region"]), remainder="passthrough")
    model = make_pipeline(steps, LinearRegression()).fit(X, loans["bad"])
    skops.io.dump(model, "model.skops")
    X.to_csv("excel.csv", index=False, encoding="cp1252")
    X.to_csv("plain.csv", index=False)
    for rows, background, flag in (
        ("excel.csv", "plain.csv", "--encoding"),
        ("plain.csv", "excel.csv", "--background-encoding"),
    ):
        words = [rows, "--background", background, "--model", "model.skops", "--sample", 5]
        assert f"add {flag} windows-1252" in cli.error("explain", *words)
        found = cli.explain(*words, flag, "windows-1252")
        np.testing.assert_allclose(found.base_values, model.predict(X).mean())
        np.testing.assert_allclose(found.predictions, model.predict(X)[found.index])
