"""Plots fit a journal's column and a panel, follow the user's settings, and set any script."""

import io
import pickle
from itertools import combinations

import matplotlib
import numpy as np
import pandas as pd
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from made_explanations import explanation_of, noisy
from matplotlib import font_manager, ft2font, style
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text

from kinshap.plots import canvas, lettering

pytestmark = pytest.mark.filterwarnings("error")


def cohort():
    rng = np.random.default_rng(0)
    names = ["age", "Mean arterial blood pressure on admission", "months_since_last_visit"]
    data = pd.DataFrame(rng.lognormal(9, 1, (60, 11)), columns=[*names, *"abcdefgh"])
    data["age"] = data["age"].mask(rng.random(60) < 0.2)
    data["a"] = rng.choice(["congestive heart failure", "coma", "cirrhosis", "lung cancer"], 60)
    values = rng.normal(size=(60, 11)) * 0.7 ** np.arange(11)
    return explanation_of(values / 100, 0.001, data=data)


RESULT, SITES = cohort(), np.resize(["Leeds", "Oslo", "Porto"], 60)
PLOTS = {
    "waterfall": lambda **options: RESULT.plot.waterfall(**options),
    "bar": lambda **options: (RESULT / 1000).plot.bar(**options),
    "beeswarm": lambda **options: RESULT.plot.beeswarm(**options),
    "scatter": lambda **options: RESULT.plot.scatter("age", color="a", **options),
    "force": lambda **options: RESULT.plot.force(**options),
    "decision": lambda **options: RESULT.plot.decision(**options),
    "heatmap": lambda **options: RESULT.plot.heatmap(by=SITES, **options),
    "beside": lambda **options: RESULT.plot.beside(RESULT[:30], **options),
    "groups": lambda **options: RESULT.compare_groups(SITES).plot(**options),
}


def shown_texts(ax):
    found = [child for child in ax.get_children() if isinstance(child, Text)]
    for axis in (ax.xaxis, ax.yaxis):
        found += [axis.label, axis.offsetText, *axis.get_ticklabels(which="both")]
    found += ax.get_legend().findobj(Text) if ax.get_legend() else []
    found += [text for child in ax.child_axes for text in shown_texts(child)]
    return [text for text in found if text.get_visible() and text.get_text()]


def assert_fits(figure):
    renderer = FigureCanvasAgg(figure).get_renderer()
    figure.draw_without_rendering()
    texts = [text for ax in figure.axes for text in shown_texts(ax)]
    boxes = {text: text.get_window_extent(renderer).padded(-1) for text in texts}
    pairs = combinations(texts, 2)
    assert [(a, b) for a, b in pairs if boxes[a].overlaps(boxes[b])] == []
    assert [t for t in texts if figure.bbox.count_contains(boxes[t].corners()) < 4] == []
    return texts


@pytest.mark.parametrize("name", PLOTS)
def test_a_plot_fits_a_journals_column(name):
    with canvas.off_screen():
        ax = PLOTS[name](width=3.5)
    texts = assert_fits(ax.figure)
    assert ax.figure.get_figwidth() == 3.5
    assert min(text.get_fontsize() for text in texts) >= 5.5
    assert ax.get_position().width > 0.4 and ax.get_position().height > 0.35


@pytest.mark.parametrize(
    ("layout", "first", "options"),
    [
        ("constrained", 0, {}),
        ("once", 0, {}),
        (None, 0, {}),
        ("constrained", 4, {}),
        ("tight", 4, {"title": False, "notes": False}),
    ],
)
def test_four_plots_fit_a_panel(layout, first, options):
    figure = Figure((7.2, 6), layout=None if layout == "once" else layout)
    for ax, plot in zip(figure.subplots(2, 2).flat, list(PLOTS.values())[first:], strict=False):
        plot(ax=ax, **options)
    if layout == "once":
        figure.tight_layout()
    assert_fits(figure)
    for ax in figure.axes:
        assert (ax.get_position().size > np.array([0.38, 0.3]) / 2).all()


def test_the_users_own_titles_and_margins_are_kept():
    figure = Figure((7.2, 3))
    left, right = figure.subplots(1, 2)
    PLOTS["scatter"](ax=left, title=False).set_title("A", loc="left")
    PLOTS["bar"](ax=right).set(title="B", xlabel="Mine")
    written = {text.get_text() for text in assert_fits(figure)}
    assert {"A", "B", "Mine"} <= written and "Feature importance" not in written
    figure.subplots_adjust(left=0.3)
    copy = pickle.loads(pickle.dumps(figure))
    copy.axes[0].get_legend().remove()
    copy.axes[1].clear()
    copy.savefig(io.BytesIO(), dpi=20)
    assert copy.axes[0].get_position().x0 == pytest.approx(0.3)


@pytest.mark.parametrize(("size", "inches"), [(7, (3.5, 3)), (16, (10, 8))])
def test_the_users_axes_follow_their_settings(size, inches):
    settings = {"font.size": size, "font.family": "serif", "axes.labelsize": size + 1}
    settings["axes.prop_cycle"] = matplotlib.cycler(color=["red"])
    with style.context(["dark_background", settings]):
        ax = noisy(9, 3).plot.bar(ax=Figure(inches, dpi=50).subplots())
        texts = assert_fits(ax.figure)
    assert {t.get_fontsize() for t in ax.get_xticklabels() + ax.get_yticklabels()} == {size}
    assert ax.xaxis.label.get_fontsize() == size + 1
    assert {tuple(text.get_fontfamily()) for text in texts} == {("serif",)}
    assert min(min(matplotlib.colors.to_rgb(text.get_color())) for text in texts) > 0.6
    assert ax.patches[0].get_facecolor() == (1, 0, 0, 1)


def test_shortened_names_keep_what_tells_them_apart():
    names = [f"Number of delinquent credit lines in the last {n} months" for n in (3, 6)]
    result = explanation_of([[2, 1]], data=pd.DataFrame([[109, 64]], columns=names))
    ax = result.plot.waterfall(ax=Figure((3.5, 1.2)).subplots())
    labels = [label.get_text() for label in ax.get_yticklabels()[1:3]]
    assert all("…" in label for label in labels)
    assert "3 months = 109" in labels[0] and "6 months = 64" in labels[1]


def test_wrapping_keeps_to_its_room_and_loses_nothing_unless_it_says_so():
    rng, font = np.random.default_rng(0), font_manager.FontProperties(size=8)
    for _ in range(100):
        text = "".join(rng.choice(list("iWm9 _$"), rng.integers(1, 80)))
        room, most = rng.uniform(20, 150), rng.choice([None, 1, 2])
        wrapped = lettering.wrap(text, font, room, most)
        assert all(lettering.width(line.rstrip(), font) <= room for line in wrapped.split("\n"))
        assert most is None or wrapped.count("\n") < most
        assert "".join(wrapped.split()) == "".join(text.split()) or (most and "…" in wrapped)


@pytest.fixture
def chinese_font(tmp_path, monkeypatch):
    """A font of two letters, installed after matplotlib made its list."""
    pen, font = TTGlyphPen(None), FontBuilder(1000, isTTF=True)
    pen.moveTo((0, 0))
    pen.lineTo((400, 700))
    pen.lineTo((800, 0))
    pen.closePath()
    names = [".notdef", "letter"]
    font.setupGlyphOrder(names)
    font.setupCharacterMap(dict.fromkeys(map(ord, "年龄"), "letter"))
    font.setupGlyf(dict.fromkeys(names, pen.glyph()))
    font.setupHorizontalMetrics(dict.fromkeys(names, (1000, 0)))
    font.setupHorizontalHeader(ascent=800, descent=-200)
    font.setupNameTable({"familyName": "Two Letters", "styleName": "Regular"})
    font.setupOS2()
    font.setupPost()
    font.save(path := tmp_path / "two.ttf")
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: [str(path)])
    monkeypatch.setattr(font_manager.fontManager, "ttflist", list(font_manager.fontManager.ttflist))
    caches = lettering._installed, lettering._fallbacks
    [each.cache_clear() for each in caches]
    yield
    [each.cache_clear() for each in caches]


@pytest.mark.usefixtures("chinese_font")
@pytest.mark.parametrize("name", ["force", "beeswarm", "scatter"])
def test_an_installed_font_sets_the_letters_that_the_default_lacks(name):
    """matplotlib warns of each letter that it draws as a box."""
    result = noisy(6, 1, data=pd.DataFrame({"年龄": list("年龄") * 3}), output_names=["年"])
    options = {"color": 0} if name == "scatter" else {}
    ax = getattr(result.plot, name)(ax=Figure(dpi=30).subplots(), **options)
    ax.figure.savefig(io.BytesIO())
    assert any("年龄" in text.get_text() for text in shown_texts(ax))


@pytest.mark.skipif(not hasattr(ft2font, "__libraqm_version__"), reason="needs matplotlib 3.11")
def test_a_minus_sign_stays_on_the_left_after_an_arabic_name():
    def ink_at_the_end(name):
        result = explanation_of([[1]], data=pd.DataFrame({name: [-7]}))
        label = result.plot.waterfall(ax=Figure().subplots()).get_yticklabels()[1]
        figure = Figure((2, 0.5), dpi=200)
        figure.text(0.9, 0.4, label.get_text(), ha="right")
        ink = np.frombuffer(FigureCanvasAgg(figure).print_to_buffer()[0], np.uint8)[::4]
        columns = (255.0 - ink.reshape(100, 400)).sum(axis=0)
        return np.trim_zeros(columns)[-60:]

    assert np.corrcoef(ink_at_the_end("العمر"), ink_at_the_end("age"))[0, 1] > 0.9
