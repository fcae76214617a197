"""Operations on results, against what explaining the changed model or the whole rows gives."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from made_explanations import INFO, explanation_of, mixed, noisy

import kinshap
from kinshap.report import write_report

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(60, 3)), columns=["a", "b", "c"])
COMMITTEE = INFO | {
    "dependence": "committee",
    "members": [{"dependence": "mixture", "weight": 1.0, "n_fits": 8}],
    "background_size": 100,
    "tolerance": None,
    "seed": 0,
}


def first(rows):
    return rows["a"] * rows["b"] + rows["c"]


def second(rows):
    return np.tanh(rows["a"]) + 0.5 * rows["c"]


def exact(model, rows=X, **options):
    return kinshap.explain(model, rows, X, dependence="marginal", **options)


def of_committee(values, sampling=0.3, fit=0.4, seed=0, **members):
    """The computation's errors are independent, and the fit's the same in every cell."""
    shape = np.shape(values)
    own = np.random.default_rng(seed).normal(size=(*shape, 8))
    own *= sampling / np.linalg.norm(own, axis=-1, keepdims=True)
    draws = np.concatenate([own, np.full((*shape, 8), fit / 8**0.5)], axis=-1)
    errors = {"sampling_errors": np.full(shape, sampling), "error_draws": draws}
    members.setdefault("info", COMMITTEE | {"seed": seed})
    return explanation_of(values, np.hypot(sampling, fit), **errors, **members)


def fit_errors(result):
    return np.sqrt(result.std_errors**2 - result.sampling_errors**2)


def assert_same_values(found, truth):
    for member in ("values", "base_values", "predictions"):
        np.testing.assert_allclose(getattr(found, member), getattr(truth, member), atol=1e-9)


def test_the_fits_error_does_not_average_out():
    result = of_committee(np.full((400, 5), 50.0))
    np.testing.assert_allclose(result.importance()["std_error"], 0.4, rtol=0.02)
    for summed in (result.fold([0]), result.combine({"rest": [1, 2, 3, 4]})):
        np.testing.assert_allclose(fit_errors(summed), [[0.4, 1.6]] * 400, rtol=1e-5)
        assert 0.6 < summed.sampling_errors[:, 1].mean() < 0.75
    np.testing.assert_allclose(fit_errors(result[:, :2].with_remainder())[:, 2], 0.8, rtol=1e-5)
    assert (result[:3, 1].to_frame()["sampling_error"] == 0.3).all()
    # A common error can't swap two features, though each alone is far from sure.
    assert of_committee([[5.0, 4.8]], 0.01).reasons(2)["certain"].all()
    assert not of_committee([[5.0, -4.8]], 0.01).reasons(2)["certain"].any()


def test_outputs_say_what_the_errors_assume_or_count(tmp_path):
    named, committee = noisy(12, 3), of_committee(RNG.normal(size=(12, 3)))
    for result, phrase, heading in (
        (named, "assume the copula model", "errors assume copula"),
        (committee, "doubt about the dependence model", None),
    ):
        write_report(result, tmp_path / "report.html")
        comparison = result.compare_groups([0, 1] * 6)
        axes = (result.plot.bar(), result.plot.waterfall(), comparison.plot())
        texts = [" ".join(text.get_text() for text in ax.texts) for ax in axes]
        texts += [repr(result), result._repr_html_(), repr(comparison), repr(result - result * 2)]
        for text in (*texts, (tmp_path / "report.html").read_text()):
            assert phrase in " ".join(text.split())
        for frame in (result.to_frame(), result.reasons(), result.importance()):
            assert frame.columns.name == heading
    assert "assume" not in repr(exact(first))
    assert "assume the copula" in repr(named - committee)


@settings(derandomize=True, max_examples=10, deadline=None)
@given(st.floats(-3, 3), st.floats(-3, 3))
def test_sums_of_results_are_the_results_of_sums(u, v):
    truth = exact(lambda rows: u * first(rows) - v * second(rows), X[:5])
    found = np.float64(u) * exact(first, X[:5]) - exact(second, X[:5])[:, ::-1] * v
    assert_same_values(found, truth)
    assert [term["weight"] for term in found.info["terms"]] == [u, -v]


def test_errors_of_sums_follow_the_seed_and_the_fit():
    values = RNG.normal(size=(6, 3))
    a, reseeded = of_committee(values), of_committee(values, seed=1)
    refitted = of_committee(values, info=COMMITTEE | {"background_size": 50, "seed": 2})
    assert not (a - a).std_errors.any()
    np.testing.assert_allclose((a + a).std_errors, 1.0)
    np.testing.assert_allclose(sum([a, a]).std_errors, (-2 * a).std_errors)
    np.testing.assert_allclose((a - reseeded).std_errors, 0.3 * 2**0.5)
    np.testing.assert_allclose(fit_errors(a + reseeded), 0.8)
    np.testing.assert_allclose((a - refitted).std_errors, 0.5 * 2**0.5)
    unknown = explanation_of(values, 0.1)
    np.testing.assert_allclose((unknown - unknown).std_errors, 0.2)
    np.testing.assert_allclose((explanation_of(values) - a).error_draws, -a.error_draws)


@pytest.mark.parametrize("other_seed", [0, 100])
def test_a_difference_of_sampled_values_covers_the_exact_one(other_seed):
    table = pd.DataFrame(np.random.default_rng(1).normal(size=(600, 5)), columns=list("abcde"))

    def champion(rows):
        return np.tanh(rows["a"] * rows["b"] + rows["d"] * rows["e"]) + rows["c"]

    def challenger(rows):
        return np.tanh(0.8 * rows["a"] * rows["b"] + rows["d"] * rows["e"] * rows["c"])

    def values(model, **options):
        return kinshap.explain(model, table[:10], table, dependence="marginal", **options)

    truth = values(lambda rows: champion(rows) - challenger(rows), tolerance=0)
    covered = []
    for seed in range(6):
        options = {"method": "permutation", "tolerance": 0.05}
        found = values(champion, seed=seed, **options)
        found -= values(challenger, seed=seed + other_seed, **options)
        assert found.std_errors.all()
        covered.append(np.abs(found.values - truth.values) <= 1.96 * found.std_errors)
    assert np.mean(covered) >= 0.92


def test_unlike_results_are_refused():
    a = exact(first)
    for other, cause in (
        (a.rescale(2, name="points"), "scale 'model output' and the other on 'points'"),
        (a[:5], "60 rows and the other 5"),
        (a[::-1], "other labels, or another order"),
        (exact(first, X + 1), "other data in 'a'"),
        (a.rename({"a": "z"}), "Only one of the explanations has"),
    ):
        with pytest.raises(ValueError, match=cause):
            a - other
        with pytest.raises(ValueError, match=cause):
            a.disagreements(other)
    with pytest.raises(ValueError, match="outputs"):
        a.rename(output="good") + a.rename(output="bad")
    for wrong in (lambda: a * a, lambda: a + 1, lambda: a * "2"):
        with pytest.raises(TypeError):
            wrong()
    for arguments in ((0,), (np.nan,), (1, "600")):
        with pytest.raises(ValueError, match=r"factor|offset"):
            a.rescale(*arguments)
    assert len(a - exact(second, X.astype(np.float32))) == 60


def test_points_are_the_values_of_the_score():
    points = exact(first).rescale(-28.85, 487, name="points")
    assert_same_values(points, exact(lambda rows: 487 - 28.85 * first(rows)))
    assert points.info["scale"] == "points" and "-28.85 × model output + 487" in repr(points)
    assert exact(first).rescale(2, -1).info["scale"] == "2 × (model output) - 1"
    result = of_committee(RNG.normal(size=(6, 3)))
    scaled = result.rescale(-10)
    np.testing.assert_allclose(scaled.sampling_errors, 3)
    np.testing.assert_allclose(scaled.importance(), 10 * result.importance(), rtol=1e-6)
    assert scaled.reasons()["certain"].equals(result.reasons()["certain"])


def test_new_names_keep_their_data():
    result = mixed().rename({"income": "Income", "region": "Area"}, output="risk")
    assert result.feature_data("Income").equals(mixed().feature_data("income"))
    combined = result.combine({"Who": ["Area", "Income"]})
    assert combined.feature_names[0] == "Who"
    assert list(combined.feature_data("Who")) == ["north", "south", "income"]
    np.testing.assert_allclose(combined.values[:, 0], result.values[:, [0, -1]].sum(axis=1))
    for wrong, cause in (
        (lambda: result.rename({"incme": "x"}), "no feature named"),
        (lambda: result.rename({"Income": "Area"}), "twice"),
        (lambda: result.rename(["one"]), "1 name can't name 9 features"),
        (lambda: result.combine({"x": ["Area"], "y": ["Area"]}), "count twice"),
        (lambda: result.combine({"x": []}), "no features"),
        (lambda: result.combine({"Area": ["Income"]}), "twice"),
    ):
        with pytest.raises((KeyError, ValueError), match=cause):
            wrong()


def test_reasons_have_the_users_words_and_a_least_size():
    result = explanation_of([[-3, -2, -2, -0.5], [1, -1, 0, -0.9]])
    labels = {"x0": "Short history", "x1": "High debt", "x2": "High debt"}
    frame = result.reasons(4, direction="lowers", labels=labels, min_value=1)
    found = frame[["row", "rank", "label", "value"]].to_numpy().tolist()
    assert found == [[0, 1, "High debt", -4], [0, 2, "Short history", -3], [1, 1, "High debt", -1]]
    near = explanation_of([[5, 1.1]], 0.1).reasons(2, min_value=1)
    assert near["certain"].tolist() == [True, False]
    for options, cause in (({"labels": {"x9": "?"}}, "x9"), ({"min_value": -1}, "0 or more")):
        with pytest.raises(ValueError, match=cause):
            result.reasons(**options)


def test_disagreements_lead_with_the_largest():
    a, b = exact(first), exact(second)
    frame = a.disagreements(b, 4, k=3)
    differences = first(X) - second(X)
    assert frame["row"].unique().tolist() == differences.abs().nlargest(4).index.tolist()
    np.testing.assert_allclose(frame["other_prediction"], second(X)[frame["row"]])
    by_row = frame.groupby("row")
    shares = by_row["value"].sum() + by_row["base_difference"].first()
    np.testing.assert_allclose(shares, differences[shares.index])
    widths = np.reshape([bar.get_width() for bar in a.plot.disagreements(b, 4).patches], (-1, 4))
    np.testing.assert_allclose(widths.sum(axis=0), differences[frame["row"].unique()])


def test_pooled_slices_are_the_whole():
    for whole in (mixed(), noisy(40, 3, 2), of_committee(RNG.normal(size=(40, 3)))):
        pooled = kinshap.concat({"early": whole[:1], "late": whole[1:][:, ::-1]})
        assert pooled.part_keys.tolist() == ["early"] + ["late"] * 39
        pd.testing.assert_frame_equal(pooled.data, whole.data, check_categorical=False)
        pd.testing.assert_frame_equal(pooled.importance(), whole.importance())
        assert np.array_equal(pooled.error_draws, whole.error_draws)


def test_a_pooled_result_knows_its_parts():
    a, b = exact(first, X[:30]), exact(second, X[30:], seed=3)
    pooled = kinshap.concat([a, b], keys=["old", "new"])
    assert "seed" not in pooled.info and pooled.info["question"] == "marginal"
    parts = [(part["key"], part["seed"], part["base_value"]) for part in pooled.info["parts"]]
    assert parts == [("old", 0, a.base_values[0]), ("new", 3, b.base_values[0])]
    assert "own models or base values" in repr(pooled)
    assert pooled.rescale(2, 1).info["parts"][0]["base_value"] == 2 * a.base_values[0] + 1
    assert kinshap.concat([pooled, a])[[59, 60]].part_keys.tolist() == ["0/new", 1]
    for wrong, cause in (
        (lambda: kinshap.concat([]), "no explanations"),
        (lambda: kinshap.concat(a), "list of explanations"),
        (lambda: kinshap.concat([a, b], keys=[1, 1]), "1 distinct key"),
        (lambda: kinshap.concat([a, b.rescale(2)]), "scale"),
        (lambda: kinshap.concat([a, b.with_info(question="conditional")]), "different questions"),
        (lambda: kinshap.concat([a.with_subjects(range(30)), b]), "Pass subjects="),
    ):
        with pytest.raises((TypeError, ValueError), match=cause):
            wrong()


def test_pooled_grades_keep_an_order_that_is_known():
    grades = pd.Categorical(["low", "mid", "mid", "high"], ["low", "mid", "high"], ordered=True)
    whole = explanation_of(np.ones((4, 1)), data=pd.DataFrame({"grade": grades}))
    assert kinshap.concat([whole[2:], whole[:2]]).data["grade"].dtype == grades.dtype
    assert not kinshap.concat([whole[3:], whole[:1]]).data["grade"].cat.ordered


def test_what_operations_give_is_saved_and_reported(tmp_path):
    a = of_committee(RNG.normal(size=(8, 3))).with_subjects([1, 1, 2, 2, 3, 3, 4, 4])
    marginal = explanation_of(a.values, info=INFO | {"question": "marginal"})
    results = [
        (a - marginal).rescale(-2, 5, name="points").combine({"both": [0, 1]}).rename(output="s"),
        kinshap.concat([a, 2 * noisy(8, 3)], subjects=range(16)),
    ]
    for result in results:
        result.save(tmp_path / "result.parquet")
        assert kinshap.load(tmp_path / "result.parquet") == result
        assert pickle.loads(pickle.dumps(result)) == result
        write_report(result, tmp_path / "report.html")
        assert "No one call repeats it" in (tmp_path / "report.html").read_text()


def test_the_report_has_sections_for_groups_and_a_challenger(tmp_path):
    a, b, by = exact(first), exact(second), np.resize(["<b>", "x"], 60)
    write_report(a, tmp_path / "report.html", comparison=a.compare_groups(by), challenger=b)
    page = (tmp_path / "report.html").read_text()
    assert f"{first(X)[1::2].mean() - first(X)[::2].mean():+.3f}".replace("-", "−") in page
    assert f"{(first(X) - second(X)).abs().mean():.3g} on average" in page
    assert "<b>" not in page
