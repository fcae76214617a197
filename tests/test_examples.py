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
    assert files == {"reasons.csv", "declined.png", "withheld.png"}
    assert set(found["reasons"]["row"]) == set(found["declined"].index)
    assert found["first"]["feature"].mode()[0] == "CLAGE"
    importance = found["told"].importance()["importance"]
    assert importance["JOB"] > 5 * importance["shuffled"]

    book, gaps = found["book"], found["gaps"]["Self"]
    log_odds = found["model"].decision_function(book[found["used"].feature_names])
    own = log_odds[book["JOB"] == "Self"]
    assert gaps["total gap"] == pytest.approx(own.mean() - log_odds.mean())
    assert gaps.drop("total gap").idxmax() == "CLAGE"


def test_hospital_deaths(run):
    found, files = run("hospital_deaths.py", support2)
    assert files == {"predictors.png", "backgrounds.png", "ranks.png", "refits.html"}
    assert found["explanation"].importance()["importance"].idxmax() == "scoma"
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
