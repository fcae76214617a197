import json
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import silhouette_score
from typer.testing import CliRunner

import kinshap
from kinshap.cli import app
from kinshap.plots.canvas import off_screen
from kinshap.report.stability import write_stability_report

HOSTILE = "<script>$x^2_$</script>"


@pytest.fixture(scope="module")
def trained(linear):
    X = pd.DataFrame(linear.X, columns=[HOSTILE, "b", "c", "d"])
    y = linear.X[:, 0] + np.random.default_rng(0).normal(size=400) > 1
    options = {"dependence": "marginal", "output": "raw", "n_jobs": 1, "balance": "undersample"}
    estimator = {HOSTILE: LogisticRegression()}
    return kinshap.training_stability(estimator, X, y, fractions=[0.2, 1], cv=4, **options)


@pytest.fixture
def flat_umap(monkeypatch):
    """UMAP takes half a minute to compile, so this one keeps the first two coordinates."""
    reducer = SimpleNamespace(fit_transform=lambda points: points[:, :2])
    monkeypatch.setitem(sys.modules, "umap", SimpleNamespace(UMAP=lambda *_, **__: reducer))


def test_plots_draw_the_results_own_numbers(trained):
    summary = trained.summary()
    with off_screen():
        spread, scores = trained.plot.spread(), trained.plot()
        dots = trained.plot.importance()
    np.testing.assert_allclose(spread.lines[0].get_xydata(), summary[["size", "relative_spread"]])
    expected = summary[["relative_spread", "balanced_accuracy"]]
    np.testing.assert_allclose(scores.lines[0].get_xydata(), expected)
    drawn = np.concatenate([line.get_xdata() for line in dots.lines if line.get_marker() == "o"])
    np.testing.assert_allclose(np.sort(drawn), np.sort(trained.importances()["importance"]))
    with pytest.raises(ValueError, match="the study has 'undersample'"):
        trained.plot.ranks(balance="smote")


def test_the_cluster_score_is_that_of_the_importances_and_not_of_the_picture(trained, flat_umap):
    wide = trained.importances().pivot(index=["size", "split"], columns="feature")["importance"]
    expected = silhouette_score(wide, wide.index.get_level_values("size"))
    frame = trained.embedding()
    assert trained.cluster_scores()["cluster_score"].item() == pytest.approx(expected)
    assert frame.attrs["cluster_score"] == pytest.approx(expected)
    in_picture = silhouette_score(frame[["x", "y"]], frame["size"])
    assert frame.attrs["embedding_score"] == pytest.approx(in_picture)


def test_the_report_keeps_users_text_as_text(trained, flat_umap, tmp_path):
    write_stability_report(
        trained, tmp_path / "a.html", embedding=True, title=HOSTILE, notes=HOSTILE
    )
    page = (tmp_path / "a.html").read_text(encoding="utf-8")
    assert "<script" not in page and "&lt;script&gt;$x^2_$" in page
    assert page.count("<svg") == 6 and "Cluster score by size" in page


def test_a_missing_umap_is_named_and_leaves_no_file(trained, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "umap", None)
    monkeypatch.setattr(
        "kinshap.report.stability.embed", lambda draw, name, **_: "UMAP" in name and draw()
    )
    with pytest.raises(ImportError, match=r"\.\[stability\]"):
        write_stability_report(trained, tmp_path / "a.html", embedding=True)
    assert not list(tmp_path.iterdir())


@pytest.fixture
def command(patients, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    patients[0].assign(died=patients[1]).to_csv("patients.csv", index=False)
    start = "stability patients.csv --target died --dependence marginal --output raw --n-jobs 1"
    return lambda words: CliRunner().invoke(app, f"{start} {words}".split(), catch_exceptions=False)


def test_the_command_writes_a_table_and_a_report(command, patients):
    words = "--size 20 --size 400 --repeats 3 --balance 0.4 --sample 9 --out a.csv --out a.html"
    record = json.loads(command(f"{words} --json").stdout)
    table = pd.read_csv("a.csv")
    assert len(table) == 2 * 5 and set(table["scale"]) == {"log-odds"}
    assert list(table["value_std"]) == pytest.approx([f["value_std"] for f in record["features"]])
    assert record["base_values"][0]["base_shift"] > 0 and record["info"]["n_rows"] == 9
    page = Path("a.html").read_text(encoding="utf-8")
    assert "The base value" in page and "kinshap stability" in page


def test_the_target_gives_the_classes_of_a_boosters_own_file(command, patients):
    from xgboost import XGBClassifier

    X, y = patients
    XGBClassifier(n_estimators=3, n_jobs=1).fit(X[["pressure", "visits"]], y).save_model("m.json")
    record = json.loads(command("--model m.json --size 20 --repeats 2 --json").stdout)
    assert [line["balance"] for line in record["summary"]] == ["none", "balanced"]


def test_the_command_refits(command):
    result = command("--refit --fraction 0.5 --folds 2 --sample 3 --out a.parquet")
    assert result.exit_code == 0 and "Training stability over 2 splits" in result.stdout
    assert set(pd.read_parquet("a.parquet")["balance"]) == {"none", "smote"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--size 401", "background has 400 rows"),
        ("--folds 3", "--folds has no meaning without --refit"),
        ("--refit --size 30", "--size has no meaning with --refit"),
        ("--out a.txt", "has to end in"),
    ],
)
def test_the_command_refuses_bad_input(command, words, message):
    result = command(f"{words} --out a.csv")
    assert result.exit_code == 2 and message in result.stderr and not Path("a.csv").exists()
