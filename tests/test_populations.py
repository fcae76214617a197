"""Summaries over rows, against textbook errors and against new samples of a known population."""

import numpy as np
import pandas as pd
import pytest
from made_explanations import explanation_of, noisy
from scipy import stats

import kinshap

TRIALS = 1500


def visits(rng, n_subjects, each):
    """Skewed values of mean 2 that a subject's rows mostly share. Each feature is one trial."""
    own = rng.exponential(1.5, (n_subjects, TRIALS)).repeat(each, axis=0)
    return own + rng.exponential(0.5, own.shape)


def test_errors_are_students_and_welchs_for_light_symmetric_tails():
    half = np.random.default_rng(0).uniform(-1, 1, (25, 1, 2))
    values = 2 + (half * [[1], [-1]]).reshape(50, 2)
    result = explanation_of(values)
    reach = stats.t.ppf(0.975, 49) * stats.sem(values)
    for each in (result, result.with_subjects(range(50))):
        np.testing.assert_allclose(1.959964 * each.importance()["population_error"], reach, 1e-6)
    frame = result.compare_groups(["x"] * 20 + ["y"] * 30).to_frame()
    low, high = stats.ttest_ind(values[20:], values[:20], equal_var=False).confidence_interval()
    np.testing.assert_allclose(frame["difference"], (low + high) / 2)
    np.testing.assert_allclose(1.959964 * frame["std_error"], (high - low) / 2, 1e-6)
    assert result[0].importance()["population_error"].isna().all()


@pytest.mark.parametrize("each", [1, 4])
def test_intervals_cover_the_population(each):
    rng, n_rows = np.random.default_rng(1), 40 * each
    result = explanation_of(np.vstack([visits(rng, 40, each), 1 + visits(rng, 40, each)]))
    if each > 1:
        result = result.with_subjects(np.arange(2 * n_rows) // each)
    frame = result[:n_rows].importance()
    covered = (frame["importance"] - 2).abs() <= 1.96 * frame["population_error"]
    assert 0.92 <= covered.mean() <= 0.98
    frame = result.compare_groups(np.repeat(["a", "b"], n_rows)).to_frame()
    assert 0.92 <= ((frame["difference"] - 1).abs() <= 1.96 * frame["std_error"]).mean() <= 0.98


def test_the_same_subjects_in_two_periods_are_paired():
    rng = np.random.default_rng(2)
    before = rng.normal(0, 10, (40, 1))
    after = before + np.linspace(0, 1, 40)[:, None]
    result = explanation_of(np.vstack([before, after])).with_subjects(np.tile(np.arange(40), 2))
    (error,) = result.compare_groups(np.repeat([2023, 2024], 40)).std_errors[0]
    low, high = stats.ttest_rel(after[:, 0], before[:, 0]).confidence_interval()
    assert 1.959964 * error == pytest.approx((high - low) / 2)


def test_subjects_come_from_a_column_and_stay_anonymous(tmp_path):
    rng = np.random.default_rng(3)
    table = pd.DataFrame(rng.normal(size=(20, 2)).repeat(3, axis=0), columns=["a", "b"])
    table["patient"] = [f"P-{k // 3:04}" for k in range(60)]

    def model(rows):
        return rows["a"] * rows["b"]

    explainer = kinshap.Explainer(model, table, dependence="marginal", subjects="patient")
    whole = kinshap.concat([explainer(table[:31]), explainer(table[31:])])
    assert np.array_equal(pd.factorize(whole.subjects)[0], np.arange(60) // 3)
    once = explainer(table[::3].drop(columns="patient"))
    assert once.subjects is None
    np.testing.assert_allclose(whole.importance(), once.importance())
    by_labels = kinshap.explain(
        model, table[["a", "b"]], dependence="marginal", subjects=table["patient"]
    )
    np.testing.assert_allclose(by_labels.importance(), once.importance())
    whole.save(tmp_path / "result.parquet")
    assert b"P-00" not in (tmp_path / "result.parquet").read_bytes()
    other = kinshap.Explainer(model, table[3:], dependence="marginal", subjects="patient")
    assert not set(other(table).subjects) & set(whole.subjects)


def test_shares_add_up_to_the_difference():
    whole = noisy(30, 4, 2)
    shifted = whole[15:].rescale(1, 0.5, name="probability")
    by = np.resize(["b", "a", None], 30)
    for result in (whole, whole[:, :2], kinshap.concat([whole[:15], shifted])[::-1][2:]):
        labels = by[: len(result)]
        comparison = result.compare_groups(labels, reference="b")
        assert comparison.groups == ("b", "a", "missing")
        means = pd.DataFrame(result.predictions).groupby(pd.Series(labels).fillna("missing")).mean()
        sums = comparison.to_frame().groupby(["group", "output"])["difference"].sum().unstack()
        np.testing.assert_allclose(sums, (means - means.loc["b"]).drop("b"), atol=1e-12)
        ax = comparison.plot.waterfall("a", output="class 1", max_features=1)
        assert sum(bar.get_width() for bar in ax.patches) == pytest.approx(sums.iloc[0, 1])
        assert len(comparison.plot.bar(output=0).patches) == comparison.differences[..., 0].size
    assert comparison.feature_names[-1] == "base value"


def test_a_shared_error_cancels_between_groups_and_an_opposed_one_does_not():
    draws = np.ones((4, 2, 8))
    draws[2:, 1] = -1
    result = explanation_of(np.ones((4, 2)), 0.1, error_draws=draws)
    np.testing.assert_allclose(result.compare_groups([0, 0, 1, 1]).std_errors, [[0, 0.2]], 0, 1e-9)


def test_groups_that_cannot_be_compared_are_refused():
    result = noisy(6, 2)
    for arguments, cause in (
        ((list("aaaaab"),), "'b' has only one row"),
        ((list("aaaaaa"),), "at least two groups"),
        ((list("ab"),), "one label a row"),
        (("sex",), "pass its labels"),
        ((list("aaabbb"), "c"), "The reference is 'c'"),
        ((pd.Series(list("aaabbb"))[::-1],), "another order"),
    ):
        with pytest.raises(ValueError, match=cause):
            result.compare_groups(*arguments)
    with pytest.raises(ValueError, match="only one subject"):
        result.with_subjects([1, 1, 1, 2, 2, 3]).compare_groups(list("aaabbb"))
    with pytest.raises(ValueError, match="no label for row 1"):
        result.with_subjects([1, None, 1, 2, 2, 3])


@pytest.mark.parametrize("by_subject", [False, True])
def test_a_scanned_file_gives_the_same_and_a_comparison_is_saved(by_subject, tmp_path, monkeypatch):
    monkeypatch.setattr("kinshap.io.explanation_file.group_rows", lambda _: 7)
    months = pd.period_range("2024-01", periods=3, freq="M").repeat(10)
    grades = pd.Categorical(np.repeat(["low", "mid", "high"], 10), ["low", "mid", "high"])
    data = pd.DataFrame({"month": months, "grade": grades}, [f"id{k}" for k in range(30)])
    result = noisy(30, 2, data=data)
    result = result.with_subjects(np.arange(30) % 8) if by_subject else result
    result.save(path := tmp_path / "result.parquet")
    pd.testing.assert_frame_equal(kinshap.scan(path).importance(), result.importance())
    for by in (np.arange(30) % 2, data["grade"], "grade", "month"):
        found, truth = kinshap.scan(path).compare_groups(by), result.compare_groups(by)
        pd.testing.assert_frame_equal(found.to_frame(), truth.to_frame())
    found.save(path)
    assert kinshap.load(path) == found
    with pytest.raises(ValueError, match="holds a group comparison"):
        kinshap.scan(path)


def marks(first, second):
    from kinshap.plots.canvas import off_screen

    with off_screen():
        texts = [text.get_text() for text in first.plot.beside(second).texts]
    return sum("▲" in text or "▼" in text for text in texts)


def test_beside_marks_changes_and_not_the_draw_of_rows():
    rng = np.random.default_rng(4)
    samples = [explanation_of(rng.exponential(size=(80, 6))) for _ in range(30)]
    assert sum(marks(each[:40], each[40:]) > 0 for each in samples) <= 4
    same_rows = samples[0][:40]
    grown = explanation_of(same_rows.values * [1.3, 1, 1, 1, 1, 1], data=same_rows.data)
    assert marks(same_rows, grown) == 1
