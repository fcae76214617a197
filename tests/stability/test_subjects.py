"""Repeated subjects, against the closed forms of a sample of subjects."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GroupKFold, KFold
from sklearn.neighbors import KNeighborsRegressor

import kinshap

N, VISITS = 200, 5
RNG = np.random.default_rng(0)
SUBJECT = RNG.permutation(np.repeat(np.arange(N), VISITS))
X = pd.DataFrame(RNG.normal(size=(N, 3))[SUBJECT], columns=["height", "birth", "gene"])
X["pulse"] = RNG.normal(size=len(X))
SLOPES = np.array([1.0, -2.0, 0.5, 1.0])
MODEL = LinearRegression().fit(X, X @ SLOPES)
MEANS = X.groupby(SUBJECT).mean()
QUICK = {"dependence": "marginal", "n_jobs": 1}


def spreads(background, model=MODEL, **options):
    study = kinshap.stability(model, X[:2], background, **QUICK | {"repeats": 300} | options)
    return study.to_frame()["value_std"].to_numpy()


@pytest.mark.parametrize("subjects", [None, SUBJECT, "id"], ids=["found", "labels", "column"])
def test_the_spread_is_that_of_a_mean_over_subjects(subjects):
    background = X.assign(id=SUBJECT.astype(str)) if isinstance(subjects, str) else X
    expected = np.abs(SLOPES) * MEANS.std().to_numpy() / np.sqrt(500 / VISITS)
    np.testing.assert_allclose(spreads(background, sizes=500, subjects=subjects), expected, 0.13)


def test_small_resamples_of_subjects_stand_in_for_large_ones():
    def model(rows):
        return rows @ SLOPES

    found = spreads(X, model, sizes=1.0, subjects=SUBJECT, repeats=120, tolerance=0.01)
    np.testing.assert_allclose(found[:3], (np.abs(SLOPES) * MEANS.std() / N**0.5)[:3], rtol=0.2)


def test_a_balance_fixes_the_shares_of_whole_subjects():
    ill = MEANS["height"] > 0.8
    found = spreads(X, sizes=500, subjects=SUBJECT, y=ill.to_numpy()[SUBJECT], balance=True)
    variance = (MEANS.groupby(ill).var() / 4 / (250 / VISITS)).sum()
    np.testing.assert_allclose(found, np.abs(SLOPES) * np.sqrt(variance), rtol=0.13)


def test_a_balance_is_reached_when_a_subject_has_rows_of_both_classes():
    y = X["pulse"] > 1
    options = {"sizes": 500, "subjects": SUBJECT, "y": y, "balance": True}
    study = kinshap.stability(MODEL, X[:1], X, **options, **QUICK)
    expected = abs(X["pulse"][0] - X["pulse"].groupby(y).mean().mean())
    assert study.to_frame()["importance"].iloc[-1] == pytest.approx(expected, abs=0.015)


def test_a_resample_has_every_row_of_its_subjects_even_if_rows_are_equal():
    coarse = (X > 0).astype(float)
    study = kinshap.stability(MODEL, X[:1], coarse, subjects=SUBJECT, repeats=2, **QUICK)
    counts = np.bincount(SUBJECT[study.resample(500, 0)])
    assert counts.sum() == 500 and not (counts % VISITS).any()
    assert "200 subjects" in repr(study)


@pytest.mark.parametrize(
    "options", [{}, {"subjects": "id"}, {"subjects": SUBJECT, "cv": GroupKFold(3)}]
)
def test_a_model_is_not_scored_on_subjects_that_it_has_seen(options):
    table = X.assign(id=SUBJECT) if isinstance(options.get("subjects"), str) else X
    table = table.assign(pulse=X["pulse"] / 1000)
    noise = np.random.default_rng(1).normal(size=N)[SUBJECT]
    options = QUICK | {"cv": 3, "fractions": 1.0, "max_rows": 2, "tolerance": 0.5} | options
    study = kinshap.training_stability(KNeighborsRegressor(1), table, noise, **options)
    assert study.scores()["r2"].max() < 0
    assert study.info["feature_names"] == list(X)


def test_fractions_take_whole_subjects_and_none_that_is_explained():
    trained = []

    class Spy(LogisticRegression):
        def fit(self, rows, y):
            trained.append(SUBJECT[X["pulse"].isin(rows["pulse"])])
            return super().fit(rows, y)

    options = {"subjects": SUBJECT, "cv": 3, "balance": "none", "fractions": 0.5, "output": "raw"}
    study = kinshap.training_stability(Spy(), X, X["pulse"] > 1, max_rows=5, **options, **QUICK)
    for subjects in trained:
        assert set(np.bincount(subjects)) == {0, VISITS}
        assert len(subjects) == pytest.approx(len(X) / 3, rel=0.06)
        assert not np.isin(SUBJECT[study.rows], subjects).any()


def test_splits_that_divide_given_subjects_are_refused():
    with pytest.raises(ValueError, match="validates on subjects that it trains on"):
        kinshap.training_stability(MODEL, X, X["pulse"], subjects=SUBJECT, cv=KFold(3))
    with pytest.raises(ValueError, match="4 subjects, too few for 10 folds"):
        kinshap.training_stability(MODEL, X, X["pulse"], subjects=SUBJECT % 4)
