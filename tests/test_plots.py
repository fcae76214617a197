import importlib
import inspect
import io
import pkgutil
import re

import matplotlib
import numpy as np
import pandas as pd
import pytest
from made_explanations import INFO, explanation_of, mixed, noisy
from matplotlib.container import ErrorbarContainer
from matplotlib.figure import Figure
from matplotlib.text import Text

import kinshap

PLOTS = ["waterfall", "bar", "beeswarm", "scatter", "heatmap", "force", "decision"]
CASES = {
    "mixed": mixed(),
    "one row": mixed()[1],
    "biased": explanation_of([[1, -2], [3, 4]], np.nan),
    "zeros": explanation_of(np.zeros((3, 1))),
}


@pytest.fixture
def ax():
    return Figure(dpi=30, layout="none").subplots()


def texts(ax):
    return [text.get_text() for text in ax.findobj(Text)]


def lines(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def intervals(ax):
    (bars,) = (each for each in ax.containers if isinstance(each, ErrorbarContainer))
    return np.array(bars.lines[2][0].get_segments())[:, :, 0]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("name", PLOTS)
def test_plots_draw_and_name_their_question_and_scale(name, case, ax):
    settings = dict(matplotlib.rcParams.copy())
    assert getattr(CASES[case].plot, name)(ax=ax) is ax
    ax.figure.draw_without_rendering()
    shown = " ".join(" ".join(texts(ax)).split())
    assert "Conditional (copula)" in shown and "probability" in shown
    assert ("errors are unknown" in shown) == (case == "biased")
    assert dict(matplotlib.rcParams.copy()) == settings


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("feature", mixed().feature_names)
def test_scatter_shows_every_row_of_any_column(feature, ax):
    result = mixed()
    result.plot.scatter(feature, color=feature, ax=ax).figure.draw_without_rendering()
    dots = np.concatenate([each.get_offsets() for each in ax.collections[1:]])
    assert np.isfinite(dots).all()
    assert sorted(dots[:, 1]) == sorted(result[:, feature].values[:, 0])


def test_legends_keep_users_text(ax):
    mixed().plot.scatter(color="$\\bad{$", ax=ax)
    assert [t.get_text() for t in ax.get_legend().get_texts()] == ["$\\high{$", "_low", "missing"]


def test_a_waterfall_walks_from_base_to_prediction(ax):
    data = pd.DataFrame([list("abcdef")], columns=list("uvwxyz"))
    result = explanation_of([[1, -4, 2, 0.5, 0.25, 8]], 0.1, data=data)
    result[:, :5].plot.waterfall(max_features=2, ax=ax)
    folded = ["3 other features", "1 feature sliced away"]
    assert lines(ax) == ["Base value", "v = b", "w = c", *folded, "Prediction"]
    steps = [(bar.get_x(), bar.get_width()) for bar in ax.patches]
    assert steps == [(0.25, -4), (-3.75, 2), (-1.75, 1.75), (0, 8)]
    np.testing.assert_allclose(intervals(ax)[0], [-3.946, -3.554], atol=1e-4)


def test_bars_are_importances_with_95_percent_intervals(ax):
    result = noisy(20, 4)
    result.plot.bar(ax=ax)
    frame = result.importance().sort_values("importance", ascending=False)
    assert lines(ax) == list(frame.index)
    np.testing.assert_allclose([bar.get_width() for bar in ax.patches], frame["importance"])
    np.testing.assert_allclose(
        np.ptp(intervals(ax), axis=1), 3.92 * frame["population_error"], rtol=1e-4
    )


def test_as_many_classes_as_features(ax):
    result = explanation_of([[[1, 2], [30, 40]]], output_names=["_no", "yes"])
    result.plot.bar(ax=ax)
    assert lines(ax) == ["x1", "x0"]
    assert [[bar.get_width() for bar in bars] for bars in ax.containers] == [[30, 1], [40, 2]]
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["_no", "yes"]
    for name in set(PLOTS) - {"bar"}:
        with pytest.raises(ValueError, match="output= with one of '_no', 'yes'"):
            getattr(result.plot, name)()
        drawn = getattr(result.plot, name)(output="yes", ax=Figure().subplots())
        assert any("output: yes" in text for text in texts(drawn))


def test_long_names_wrap_and_keep_both_ends(ax):
    names = ["months since the applicant last missed a payment", "a" * 500 + "z"]
    explanation_of([[2, 1]], data=pd.DataFrame([[1, 2]], columns=names)).plot.bar(ax=ax)
    assert lines(ax)[0].replace("\n", " ") == names[0]
    assert re.fullmatch(r"a{20,}…a{20,}z", lines(ax)[1].replace("\n", ""))


def test_a_game_has_bars_and_no_scatter(ax):
    game = explanation_of([[1, 2]], data=pd.DataFrame(), feature_names=["a", "b"])
    assert lines(game.plot.waterfall(ax=ax))[1:3] == ["b", "a"]
    with pytest.raises(ValueError, match="no data"):
        game.plot.scatter()


@pytest.mark.parametrize("name", ["beeswarm", "scatter", "heatmap"])
def test_many_rows_make_a_small_svg(name, ax):
    getattr(noisy(100_000, 3).plot, name)(ax=ax).figure.savefig(file := io.BytesIO(), format="svg")
    assert file.tell() < 400_000
    assert any("of 100,000 rows are drawn" in text for text in texts(ax))


def test_beside_marks_where_credit_moves(ax):
    marginal = INFO | {"question": "marginal", "dependence": "marginal"}
    first = explanation_of([[4, 2, 1]], 0.01, info=marginal)
    data = pd.DataFrame(np.eye(1, 3), columns=["x0", "x1", "sex"])
    second = explanation_of([[1, 2.01, 3]], data=data, info=INFO | {"extra_features": ["sex"]})
    first.plot.beside(second, ax=ax).figure.draw_without_rendering()
    assert lines(ax) == ["x0", "sex †", "x1", "x2"]
    assert [text for text in texts(ax) if text[-1:] in ("▲", "▼")] == ["−3.00 ▼", "+3.00 ▲"]
    assert texts(ax).count(" not included") == 2
    assert {"marginal", "conditional (copula)"} <= set(texts(ax))


def test_beside_refuses_what_does_not_compare():
    result = noisy(3, 2)
    with pytest.raises(ValueError, match="scale"):
        result.plot.beside(noisy(3, 2, info=INFO | {"scale": "log-odds"}))
    with pytest.raises(ValueError, match="same rows"):
        result.plot.beside(result[1:], row=0)


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_beside_says_what_is_compared(ax):
    result = noisy(8, 2)
    result.plot.beside(result * 2, labels=["2023", "$2024"], ax=ax)
    assert legend(ax) == ["2023", "$2024"]
    assert "change to $2024" in " ".join(texts(ax))
    assert legend(result.plot.beside(result[:5], ax=Figure().subplots())) == ["8 rows", "5 rows"]
    with pytest.raises(ValueError, match="two names"):
        result.plot.beside(result, labels="ab")


def test_titles_and_notes_can_be_replaced_or_left_out(ax):
    result = noisy(5, 2)
    result.plot.beeswarm(title=False, notes=False, ax=ax)
    assert not ax.texts and not ax.get_title("left") and "probability" in ax.get_xlabel()
    with kinshap.plots.style(notes=False):
        ax = result.plot.beeswarm(title="$A", ax=Figure().subplots())
    assert ax.get_title("left") == "$A" and len(ax.texts) == 1
    assert len(result.plot.beeswarm(ax=Figure().subplots()).texts) == 2
    with pytest.raises(TypeError, match="no option 'titel'"), kinshap.plots.style(titel=False):
        pass
    with pytest.raises(ValueError, match="in inches"):
        result.plot.bar(width=700)


@pytest.mark.parametrize("name", [*PLOTS, "beside", "disagreements", "groups"])
def test_display_names_and_units_reach_a_plot(name, ax):
    result = noisy(6, 2).rename(features={"x0": "Age"}).rescale(100, 0, name="points")
    plot = result.compare_groups([0, 1] * 3).plot if name == "groups" else None
    arguments = [result * 2] * (name in ("beside", "disagreements"))
    options = {"feature": "Age", "color": "x1"} if name == "scatter" else {}
    with kinshap.plots.style(names={"x1": "Dose", "points": "% risk"}, units={"Age": "years"}):
        (plot or getattr(result.plot, name))(*arguments, units={"x1": "mg"}, ax=ax, **options)
    written = " ".join(texts(ax))
    assert "Age" in written and "Dose" in written and "(% risk)" in written
    assert "x0" not in written and "x1" not in written
    if name in ("waterfall", "force"):
        assert re.search(r"Age = \S+ years", written) and re.search(r"Dose = \S+ mg", written)
    if name == "scatter":
        assert "Age (years)" in written and "Dose (mg)" in written


def test_a_scatter_mixes_its_levels_and_colours_each_row_by_its_own(ax):
    sex = np.repeat(["female", "male"], [118, 82])
    values = np.arange(200)[:, None]
    explanation_of(values).plot.scatter(color=pd.Series(sex, name="sex"), ax=ax)
    (dots,) = ax.collections
    is_male = sex[dots.get_offsets()[:, 1].astype(int)] == "male"
    assert abs(is_male[100:].mean() - is_male[:100].mean()) < 0.15
    female, male = (matplotlib.colors.to_rgb(h.get_color()) for h in ax.get_legend().legend_handles)
    np.testing.assert_allclose(
        dots.get_facecolors()[:, :3], np.where(is_male[:, None], male, female)
    )
    assert legend(ax) == ["female", "male"] and ax.get_legend().get_title().get_text() == "sex"


def test_bars_by_group_are_each_groups_own_importances(ax):
    result, by = noisy(21, 3), np.array(["b", "a"] * 10 + ["c"])
    result.plot.bar(by=by, ax=ax)
    assert legend(ax) == ["a (10 rows)", "b (10 rows)", "c (1 row)"]
    bars_a, errors_a, bars_b, errors_b, _ = ax.containers
    for label, bars, errors in (("a", bars_a, errors_a), ("b", bars_b, errors_b)):
        own = result[by == label].importance().loc[lines(ax)]
        np.testing.assert_allclose([bar.get_width() for bar in bars], own["importance"])
        tops = np.array(errors.lines[2][0].get_segments())[:, 1, 0]
        np.testing.assert_allclose(tops, own.eval("importance + 1.96 * population_error"), 1e-4)


def test_groups_have_their_own_lanes_and_blocks(ax):
    result = explanation_of(np.arange(6.0)[:, None], data=pd.DataFrame({"g": list("babbab")}))
    dots = result.plot.beeswarm(by="g", ax=ax).collections[-1].get_offsets()
    assert sorted(dots[dots[:, 1] < 0, 0]) == [1, 4]
    ax = result.plot.heatmap(by=result.data["g"], ax=Figure().subplots())
    assert ax.images[0].get_array()[0].tolist() == [1, 1, 4, 4, 0, 2, 3, 5]


def test_labels_that_cannot_be_drawn_are_refused():
    plot = noisy(20, 2).plot
    for draw, options, cause in (
        (plot.bar, {"by": "x0"}, "20 groups"),
        (plot.scatter, {"color": ["a", "b"]}, "color has shape"),
        (plot.decision, {"color": "sex"}, "pass its labels"),
        (plot.beeswarm, {"color": 0, "by": [0, 1] * 10}, "leave color= out"),
    ):
        with pytest.raises(ValueError, match=cause):
            draw(ax=Figure().subplots(), **options)


def test_a_beeswarm_colours_categories_as_its_key_says(ax):
    data = pd.DataFrame({"job": list("abcabc"), "age": range(6)})
    explanation_of(np.c_[[0, 1, 2] * 2, [0.1] * 6], data=data).plot.beeswarm(ax=ax)
    assert legend(ax) == ["job:", "a", "b", "c"]
    key = [matplotlib.colors.to_rgba(h.get_color()) for h in ax.get_legend().legend_handles[1:]]
    dots = ax.collections[-1]
    assert len(set(key)) == 3
    np.testing.assert_allclose(dots.get_facecolors(), [key[int(x)] for x, _ in dots.get_offsets()])


def test_the_arrows_of_a_force_plot_meet_at_the_prediction(ax):
    result = explanation_of([[1, -4, 2, 0.5, 0.25, 8]], data=pd.DataFrame([list("abcdef")]))
    result[:, :5].plot.force(max_features=2, ax=ax)
    arrows = [patch.get_xy()[:2, 0].tolist() for patch in ax.patches]
    assert arrows == [[6, 8], [4.25, 6], [-3.75, 4.25], [12, 8]]
    assert legend(ax) == ["Base value 0.2500", "Prediction 8.000"]
    assert {"−4.00  1 = b", "+8.00  1 feature sliced away"} <= set(texts(ax))


def test_a_decision_plot_climbs_from_each_base_value_to_its_prediction(ax):
    result = noisy(5, 6)
    result = kinshap.concat([result[:2], result[2:].rescale(1, 3, name="probability")])[:, :5]
    result.plot.decision(color="part", max_features=2, ax=ax)
    paths = np.array(ax.collections[-1].get_segments())[:, :, 0]
    paths, order = paths[paths[:, -1].argsort()], result.predictions.argsort()
    np.testing.assert_allclose(paths[:, -1], result.predictions[order])
    np.testing.assert_allclose(paths[:, 0], result.base_values[order])
    np.testing.assert_allclose(np.diff(paths)[:, -1], result[order, lines(ax)[0]].values[:, 0])


def test_the_interval_of_a_groups_other_features_covers_their_sums(ax):
    result, by = noisy(40, 5), [0, 1] * 20
    result.compare_groups(by).plot.waterfall(max_features=2, ax=ax)
    rest = [name for name in result.feature_names if name not in lines(ax)]
    frame = result.combine({"rest": rest}).compare_groups(by).to_frame().set_index("feature")
    assert 1 <= np.ptp(intervals(ax)[-1]) / (3.92 * frame["std_error"]["rest"]) < 2


def test_the_plots_of_every_result_take_the_shared_options():
    found = pkgutil.iter_modules(kinshap.plots.__path__, "kinshap.plots.")
    modules = [kinshap.plots, *(importlib.import_module(each.name) for each in found)]
    classes = {kind for m in modules for name, kind in vars(m).items() if name.endswith("Plots")}
    methods = [own for kind in classes for name, own in vars(kind).items() if name[0] != "_"]
    assert len(methods) > 30
    assert [own for own in methods if "notes" not in inspect.signature(own).parameters] == []
