import io
import re

import matplotlib
import numpy as np
import pandas as pd
import pytest
from made_explanations import INFO, explanation_of, mixed, noisy
from matplotlib.container import ErrorbarContainer
from matplotlib.figure import Figure
from matplotlib.text import Text

PLOTS = ["waterfall", "bar", "beeswarm", "scatter", "heatmap"]
CASES = {
    "mixed": mixed(),
    "one row": mixed()[1],
    "biased": explanation_of([[1, -2], [3, 4]], np.nan),
    "zeros": explanation_of(np.zeros((3, 1))),
}


@pytest.fixture
def ax():
    return Figure(dpi=30).subplots()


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
    shown = " ".join(texts(ax))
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
