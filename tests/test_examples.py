"""Each example runs on small generated tables that have its data's columns."""

import runpy
import sys
from pathlib import Path

import joblib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


def measurements(names, n_rows, gappy, rng):
    """Positive, correlated columns, of which some have gaps."""
    scores = rng.normal(size=(n_rows, len(names))) + 0.5 * rng.normal(size=(n_rows, 1))
    frame = pd.DataFrame(np.exp(scores / 2), columns=names)
    frame[gappy] = frame[gappy].mask(rng.random((n_rows, len(gappy))) < 0.1)
    return frame


def with_target(frame, strongest, rng):
    risk = 5 * np.log(frame[strongest].fillna(1)) + rng.logistic(size=len(frame))
    return frame.assign(target=(risk > 1.5).astype(int))


def hmeq(rng):
    names = ["LOAN", "MORTDUE", "VALUE", "YOJ", "DEROG", "DELINQ", "CLAGE", "NINQ", "CLNO"]
    frame = measurements([*names, "DEBTINC"], 300, ["MORTDUE", "DEBTINC"], rng)
    frame["REASON"] = rng.choice(["DebtCon", "HomeImp", None], len(frame))
    frame["JOB"] = np.where(frame["CLAGE"] > 1.2, "Self", "Office")
    return with_target(frame, "CLAGE", rng)


def support2(rng):
    names = ["age", "scoma", "hday", "adlsc", "meanbp", "hrt", "pafi", "bili", "crea"]
    frame = measurements(names, 320, ["pafi", "bili"], rng)
    frame["dzgroup"] = rng.choice(["CHF", "Coma", "COPD"], len(frame))
    frame["ca"] = rng.choice(["no", "yes", "metastatic"], len(frame))
    return with_target(frame, "scoma", rng)


def pima_diabetes(rng):
    names = ["pregnancies", "glucose", "blood_pressure", "skin_thickness", "insulin", "bmi"]
    frame = measurements([*names, "diabetes_pedigree", "age"], 200, ["insulin"], rng)
    return with_target(frame, "glucose", rng)


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs an example on a table, and gives its variables and the names of the files it wrote."""

    def run(name, table):
        (tmp_path / "tabular").mkdir()
        table(np.random.default_rng(0)).to_parquet(tmp_path / f"tabular/{table.__name__}.parquet")
        monkeypatch.setattr(sys, "argv", [name, str(tmp_path), str(tmp_path / "out")])
        with joblib.parallel_config("sequential"):
            variables = runpy.run_path(str(EXAMPLES / name))
        return variables, {path.name for path in (tmp_path / "out").iterdir()}

    yield run
    plt.close("all")


def test_every_example_has_a_test():
    assert {f"test_{path.stem}" for path in EXAMPLES.glob("*.py")} <= set(globals())


def test_declined_loans(run):
    found, files = run("declined_loans.py", hmeq)
    pictures = ["declined", "occupations", "challenger", "interactions", "withheld"]
    assert files == {"reasons.csv", *(f"{name}.png" for name in pictures)}
    applicants, reasons = found["applicants"], found["reasons"]
    risk = found["champion"].predict_proba(applicants.drop(columns="JOB"))[:, 1]
    score = pd.Series(600 + 20 * np.log2((1 - risk) / risk / 30), applicants.index)
    assert set(reasons["row"]) == set(score.index[score < found["CUT_OFF"]])
    assert reasons["value"].max() <= -1
    assert reasons.query("rank == 1")["label"].mode()[0] == "Length of credit history"

    shares = found["by_job"].to_frame().set_index("feature")["difference"]
    means = score.groupby(applicants["JOB"]).mean()
    assert shares.sum() == pytest.approx(means["Self"] - means["Office"])
    assert shares.idxmin() == "CLAGE"
    for column, is_proxied in [("JOB", True), ("shuffled", False)]:
        share = found["told"].compare_groups(column).to_frame().set_index("feature").loc[column]
        assert (abs(share["difference"]) > 1.96 * share["std_error"]) == is_proxied


def test_hospital_deaths(run):
    found, files = run("hospital_deaths.py", support2)
    assert files == {"importance.png", "predictors.png", "loss.png", "causal.png", "refits.html"}
    assert found["out_of_fold"].index.equals(found["X"].index)
    for result in (found["out_of_fold"], found["causal"]):
        assert result.importance()["importance"].idxmax() == "scoma"
    assert found["loss"].to_frame().set_index("feature")["importance"].idxmax() == "scoma"
    assert "scoma" in found["pairs"].top_pairs(1)[["feature", "partner"]].to_numpy()
    for study in (found["backgrounds"], found["refits"]):
        spreads = study.summary().query("balance == 'none'")["relative_spread"]
        assert spreads.iloc[0] > spreads.iloc[-1] > 0


def test_from_shap(run):
    found, files = run("from_shap.py", pima_diabetes)
    assert files == {"beeswarm.png", "waterfall.png", "dependence.png", "shap-waterfall.png"}
    apart = {name for name, difference in found["differences"].items() if difference > 1e-5}
    assert apart == {"background cut to 100", "kinshap's defaults"}


def test_shapley_regression():
    found = runpy.run_path(str(EXAMPLES / "shapley_regression.py"))
    np.testing.assert_allclose(found["shares"].sum(), found["r_squared"](np.ones((1, 10), bool))[0])
