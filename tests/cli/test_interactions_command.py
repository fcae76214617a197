import numpy as np
import pandas as pd
import pytest
import xgboost

import kinshap

COLUMNS = ["income", "debt, ratio", "age"]
RUN = ("interactions", "loans.csv", "--model", "model.json", "--dependence", "marginal")


@pytest.fixture
def case(cli, loans):
    X = loans.rename(columns={"debt ratio": "debt, ratio"})[COLUMNS]
    model = xgboost.XGBRegressor(n_estimators=5, max_depth=3, n_jobs=1)
    model.fit(X, X["debt, ratio"] * (X["age"] - 45)).save_model("model.json")
    X.to_csv("loans.csv", index=False)
    return kinshap.interactions(model, X, dependence="marginal")


@pytest.mark.parametrize("parts", [(), ("--part-rows", 70)])
def test_the_files_hold_what_python_gives(cli, case, parts):
    summary = cli.json(*RUN, *parts, "--out", "pairs.parquet", "--out", "pairs.csv")
    np.testing.assert_allclose(kinshap.load("pairs.parquet").values, case.values, atol=1e-9)
    lines = pd.read_csv("pairs.csv")
    np.testing.assert_allclose(
        lines["value:debt, ratio × age"], 2 * case.values[:, 1, 2], atol=1e-9
    )
    assert summary["features"] == COLUMNS
    assert summary["importance"][0] == pytest.approx(case.top_pairs(1).iloc[0].to_dict())


def test_a_folder_resumes_only_the_same_pairs(cli, case, tmp_path):
    words = (*RUN, "--part-rows", 70, "--out", "parts/")
    cli.json(*words, "--pairs", "age,debt, ratio")
    max((tmp_path / "parts").glob("part-*")).unlink()
    assert "differs in --pairs" in cli.error(*words, "--pairs", 1)
    assert "had finished 140" in cli(*words, "--pairs", "age,debt, ratio").stdout
    found = kinshap.load("parts")
    assert found.pairs == [("debt, ratio", "age")]
    np.testing.assert_allclose(found.values[:, 1, 2], case.values[:, 1, 2], atol=1e-9)


def test_the_summary_lists_pairs_and_warns_of_redundancy(cli, case):
    shown = cli(*RUN[:-1], "gaussian", "--pairs", 1, "--sample", 5, "--tolerance", 0.05).stdout
    assert "Partner" in shown and "debt, ratio" in shown and "income" not in shown
    assert "even in an additive model" in shown


def test_mistakes_are_named(cli, case):
    assert "FEATURE,FEATURE" in cli.error(*RUN, "--pairs", "age")
    assert "'height', which is no feature" in cli.error(*RUN, "--pairs", "age,height")
    case.save("pairs.parquet")
    assert "holds interactions" in cli.error("report", "pairs.parquet")
    assert "holds interactions" in cli.error("groups", "pairs.parquet", "--by", "age")
