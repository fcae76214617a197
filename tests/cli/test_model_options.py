from pathlib import Path

import joblib
import numpy as np
import pytest
import xgboost
from sklearn.model_selection import PredefinedSplit, cross_val_predict

NUMBERS = ["income", "debt ratio", "age"]


def test_an_offset_reaches_the_model_in_every_part(cli, loans):
    loans["Log years"] = np.log(np.linspace(0.5, 3, len(loans)))
    model = xgboost.XGBRegressor(n_estimators=3, objective="count:poisson")
    model.fit(loans[NUMBERS], loans["bad"], base_margin=loans["Log years"]).save_model("m.json")
    loans.to_csv("loans.csv", index=False)
    words = ["loans.csv", "--model", "m.json", "--offset", "log years", "--output", "raw"]
    result = cli.explain(*words, "--part-rows", 80)
    expected = model.predict(loans[NUMBERS], base_margin=loans["Log years"], output_margin=True)
    np.testing.assert_allclose(result.predictions, expected, atol=1e-5)
    assert result.feature_names == [*NUMBERS, "Log years"]
    assert "--offset needs a model" in cli.error(
        "explain", "loans.csv", "--target", "bad", "--offset", "age"
    )


def test_times_give_risks_and_a_report(cli, loans):
    linear_model = pytest.importorskip("sksurv.linear_model")
    y = np.rec.fromarrays([loans["bad"] == 1, np.arange(1.0, len(loans) + 1)])
    model = linear_model.CoxPHSurvivalAnalysis(1.0).fit(loans[NUMBERS], y)
    joblib.dump(model, "cox.joblib")
    loans.to_csv("loans.csv", index=False)
    words = ["loans.csv", "--model", "cox.joblib", "--allow-pickle", "--sample", 6]
    result = cli.explain(*words, "--times", "30,90", "--part-rows", 4, "--out", "report.html")
    curves = model.predict_survival_function(result.data)
    np.testing.assert_allclose(result.predictions, [1 - curve([30, 90]) for curve in curves])
    assert "risk of the event" in Path("report.html").read_text("utf-8")
    assert "beyond the follow-up" in cli.error("explain", *words, "--times", "500")
    assert "takes numbers" in cli.error("explain", *words, "--times", "1y")


def test_folds_explain_each_row_by_a_model_that_never_saw_it(cli, loans, linear):
    loans.assign(customer=loans.index // 2).to_csv("loans.csv", index=False)
    words = ["loans.csv", "--target", "bad", "--folds", 2, "--subjects", "customer"]
    result = cli.explain(*words, "--model", "model.skops", "--out", "report.html")
    folds = result.part_keys.to_numpy()
    assert (folds[::2] == folds[1::2]).all()
    expected = cross_val_predict(linear, loans[NUMBERS], loans["bad"], cv=PredefinedSplit(folds))
    np.testing.assert_allclose(result.predictions, expected)
    assert "other folds" in Path("report.html").read_text("utf-8")

    fitted = cli.explain(*words, "--points", "600,50,20", "--reasons", 2, "--out", "reasons.csv")
    assert (len(fitted), fitted.info["scale"], fitted.info["folds"]) == (len(loans), "points", 2)
    assert "can't go with --sample" in cli.error("explain", *words, "--sample", 5)
    assert "needs --target" in cli.error("explain", "loans.csv", "--folds", 2)
