"""The report as one document for model risk, and the stability report's one number."""

import re

import numpy as np
import pandas as pd
import pytest
from report_words import words

import kinshap
from kinshap.report.stability import write_stability_report

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(200, 4)), columns=["a", "b", "idle", "noise"])
OPTIONS = {"dependence": "marginal", "n_jobs": 1}


def model(rows):
    return 3 * rows["a"] + rows["a"] * rows["b"] + rows["noise"]


@pytest.fixture(scope="module")
def ours():
    return kinshap.explain(model, X, X[:30], **OPTIONS)


@pytest.fixture(scope="module")
def study():
    options = {"sizes": [20, 200], "repeats": 200, "precision": 0.1, **OPTIONS}
    return kinshap.stability(lambda rows: 5 * rows["a"], X[:2], X, **options)


@pytest.mark.usefixtures("undrawn")
def test_the_summary_finds_what_was_planted_and_nothing_else(report, ours, study):
    other = kinshap.explain(lambda rows: model(rows) + 2 * rows["idle"], X, X[:30], **OPTIONS)
    path = report(
        ours,
        challenger=other,
        comparison=ours.compare_groups(np.where(X["a"] > 0, "high", "low")),
        drift=ours.compare_groups([2023, 2024] * 100),
        interactions=kinshap.interactions(model, X[:50], X[:30], **OPTIONS),
        loss=kinshap.loss_importance(model, X, model(X) - X["noise"], X[:30], **OPTIONS),
        stability=study,
        population="last year’s applicants",
        outcome="the loss given default",
    )
    summary = words(path).partition("This report divides")[0]
    for finding in (
        "The model predicts the loss given default. Each row is compared with last year’s app",
        r"largest cause is idle, at [\d. ±]+ beyond its error",
        r"for low differs from that for high by −4\.\d+ ± [\d.]+ beyond its error .* first: a\.",
        r"for 2024 differs from that for 2023 by \S+ ± \S+ within its error . No feature",
        r"strongest pair is a × b, at [\d. ±]+ beyond its error",
        r"Lowering it beyond their errors, largest first: a\b.* Raising it [a-z, ]+: noise\.",
        r"It takes about [\d,]+ background rows.* This report’s background has 30 rows",
    ):
        assert re.search(finding, summary), finding


@pytest.mark.parametrize("option", ["comparison", "drift", "interactions", "loss", "stability"])
def test_a_section_names_the_result_that_it_takes(report, ours, option):
    with pytest.raises(TypeError, match=f"{option} must be what"):
        report(ours, **{option: ours})


def test_the_stability_report_leads_with_the_rows_needed(study, tmp_path, monkeypatch):
    monkeypatch.setattr("kinshap.report.stability.embed", lambda *_, **__: "(figure)")
    write_stability_report(study, tmp_path / "page.html", title="T")
    text = words(tmp_path / "page.html")
    # The mean of n rows spreads by 1/√n of the output, so a precision of 10% takes 100 rows.
    needed = int(re.match(r"T T About (\d+) background rows are needed", text).group(1))
    assert needed == pytest.approx(100, rel=0.2)
    assert f"within {0.1 * 5 * X['a'].std(ddof=0):.2g} (" in text
    assert "between the tried sizes 20 and 200" in text
    assert ("scaled from" in text) == bool(study.info["scaled_from"])
