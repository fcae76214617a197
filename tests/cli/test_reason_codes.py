"""Reason codes, points, subjects and group comparisons, against the library's own results."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import skops.io
from sklearn.linear_model import LogisticRegression

import kinshap

FEATURES = ["debt ratio", "age", "grade"]
EXPLAIN = ("explain", "loans.csv", "--model", "model.skops", "--dependence", "marginal")


@pytest.fixture
def model(cli, loans):
    loans["person"] = [f"P{k // 4:03}" for k in range(len(loans))]
    loans["loan"] = np.arange(len(loans))[::-1] + 500
    loans.to_csv("loans.csv", index=False)
    skops.io.dump(model := LogisticRegression().fit(loans[FEATURES], loans["bad"]), "model.skops")
    return model


@pytest.mark.parametrize("parts", [(), ("--part-rows", 70)])
def test_reasons_in_points(cli, loans, model, parts):
    Path("labels.csv").write_text("\ufeffFeature;Label\ndebt ratio;=High debt\n", "utf-8")
    flags = ["--reasons", 2, "--direction", "lowers", "--labels", "labels.csv", "--min-value", 1]
    files = ["--out", "reasons.csv", "--out", "saved.parquet"]
    cli.json(*EXPLAIN, "--points", "600,50,20", *flags, *files, *parts)
    found = pd.read_csv("reasons.csv")
    good, bad = model.predict_proba(loans[FEATURES]).T
    np.testing.assert_allclose(found["prediction"], 600 + 20 * np.log2(good / bad / 50))
    values = -20 / np.log(2) * model.coef_[0] * (loans[FEATURES] - loans[FEATURES].mean())
    lowest = values.min(axis=1)
    np.testing.assert_allclose(found["reason_value:1"], lowest.where(lowest <= -1))
    names = values.idxmin(axis=1).replace("debt ratio", "'=High debt").where(lowest <= -1)
    assert found["reason:1"].fillna("").tolist() == names.fillna("").tolist()
    assert set(found["scale"]) == {"points"}
    cli.json("report", "saved.parquet", *flags, "--out", "again.csv")
    assert Path("again.csv").read_bytes() == Path("reasons.csv").read_bytes()


def test_flags_for_reasons_are_checked_first(cli, model):
    Path("labels.csv").write_text("feature,label\ndebts,High debt\n")
    for flags, cause in (
        (["--reasons", 2], "Add --out reasons.csv"),
        (["--direction", "lowers"], "Add --reasons"),
        (["--points", "600,0,20"], "SCORE,ODDS,DOUBLING"),
        (["--points", "600,50,20", "--output", "prediction"], "--output raw"),
        (["--reasons", 2, "--labels", "labels.csv", "--out", "r.csv"], "The labels name 'debts'"),
    ):
        assert cause in " ".join(cli.error(*EXPLAIN, *flags).split())


@pytest.mark.parametrize("more", [(), ("--part-rows", 70, "--background", "some.csv")])
def test_subjects_and_groups(cli, loans, model, more):
    loans[:100].to_csv("some.csv", index=False)
    flags = ["--output", "raw", "--subjects", "person", "--id", "loan", "--out", "saved.parquet"]
    summary = cli.json(*EXPLAIN, *flags, *more)
    assert b"P00" not in Path("saved.parquet").read_bytes()
    assert not any("P0" in note for note in summary["notes"])
    X = loans[FEATURES]
    truth = kinshap.explain(model, X, X[:100] if more else X, dependence="marginal", output="raw")
    truth = truth.with_subjects(loans["person"])
    found = pd.DataFrame(summary["importance"]).set_index("feature").loc[FEATURES]
    np.testing.assert_allclose(found, truth.importance(), atol=1e-9)

    loans[::-1].to_csv("reversed.csv", index=False)
    groups = ["groups", "saved.parquet", "--by", "region", "--reference", "South"]
    assert "--table" in cli.error(*groups)
    files = ["--out", "groups.csv", "--out", "groups.html" if more else "groups.png"]
    cli.json(*groups, "--table", "reversed.csv", *files)
    # The label NA is read as a missing value, as pandas reads it.
    expected = truth.compare_groups(
        loans["region"].mask(loans["region"] == "NA"), "South"
    ).to_frame()
    numbers = ["difference", "std_error"]
    np.testing.assert_allclose(pd.read_csv("groups.csv")[numbers], expected[numbers], atol=1e-9)
    assert len(cli.json("groups", "saved.parquet", "--by", "grade")["groups"]) == 3


def test_the_csv_has_both_errors_or_names_its_assumption(cli, model):
    words = [*EXPLAIN[:4], "--sample", 3, "--subjects", "person", "--out", "values.csv"]
    assert "doubt about the dependence model" in " ".join(cli(*words).stdout.split())
    found = pd.read_csv("values.csv")
    assert (found["sampling_error:age"] < found["std_error:age"]).all()
    assert "assume the copula model" in " ".join(
        cli(*words, "--dependence", "copula").stdout.split()
    )
    assert set(pd.read_csv("values.csv")["errors_assume"]) == {"copula"}
