"""What an `Interactions` shows, draws and saves."""

import json
import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import kinshap


def model(T):
    return T["age"] * (T["sex"] == "f") + 0.3 * T["age"] * T["$dose$"] + 3 * T["noise"]


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    numbers = dict(zip(["noise", "age", "$dose$"], rng.normal(size=(3, 200)), strict=True))
    return pd.DataFrame(numbers | {"sex": rng.choice(["f", "m"], 200)}, np.arange(200) + 1000)


@pytest.fixture(scope="module")
def result(table):
    return kinshap.interactions(model, table, table[:20], dependence="marginal")


@pytest.fixture(scope="module")
def several(table):
    def both(T):
        return np.column_stack([model(T), T["noise"] * T["age"]])

    return kinshap.interactions(both, table[:8], table, pairs=[("age", "sex"), (0, 1)])


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def texts(ax):
    ax.figure.canvas.draw()
    return " ".join(" ".join(t.get_text().split()) for t in ax.figure.findobj(plt.Text))


def test_the_matrices_the_terms_and_the_frame_agree(result):
    np.testing.assert_array_equal(result.values, result.values.swapaxes(1, 2))
    gains = result.predictions - result.base_values
    frame = result.to_frame()
    for sums in (
        result.values.sum((1, 2)),
        result.terms.values.sum(1),
        frame.groupby("row")["value"].sum(),
    ):
        np.testing.assert_allclose(sums, gains, atol=1e-12)
    pair = frame.query("feature == 'age' and partner == 'sex'")
    np.testing.assert_array_equal(pair["value"], 2 * result.values[:, 1, 3])
    assert pair["row"].tolist() == result.index.tolist()


def test_its_explanation_is_the_one_of_explain(result, table):
    plain = kinshap.explain(model, table, table[:20], dependence="marginal")
    np.testing.assert_array_equal(result.explanation.values, plain.values)
    assert result.explanation.info == plain.info and result.explanation.n_omitted == 0
    pd.testing.assert_frame_equal(result.explanation.data, plain.data)
    pd.testing.assert_frame_equal(result.terms.data, plain.data)


def test_pairs_are_ranked_with_the_sampling_of_the_rows(result, several):
    top, sizes = result.top_pairs(2), np.abs(2 * result.values[:, 1, 3])
    assert list(zip(top["feature"], top["partner"], strict=True)) == [
        ("age", "sex"),
        ("age", "$dose$"),
    ]
    assert top["importance"][0] == pytest.approx(sizes.mean())
    assert top["std_error"][0] == 0
    assert top["population_error"][0] == pytest.approx(sizes.std() / 200**0.5, rel=0.1)
    assert repr(result).index("age × sex") < repr(result).index("age × $dose$")
    assert "alone" not in repr(result)
    lines = several.top_pairs(5).set_index(["feature", "partner", "output"])["importance"]
    expected = np.abs(2 * several.values[:, 0, 1]).mean(axis=0)
    np.testing.assert_allclose(lines["noise"]["age"], expected)
    with pytest.raises(ValueError, match="k is 0"):
        result.top_pairs(0)


def test_rows_are_picked_and_nothing_changes(result):
    np.testing.assert_array_equal(result[[5, 2]].values, result.values[[5, 2]])
    assert result[:0].shape == (0, 4, 4) and "0 rows" in repr(result[:0])
    with pytest.raises(IndexError, match="pick rows"):
        result[0, 1]
    with pytest.raises(ValueError, match="read-only"):
        result.values[0] = 0
    with pytest.raises(AttributeError, match="can't be changed"):
        result.values = None


@pytest.mark.parametrize("name", ["result", "several"])
def test_it_is_saved_and_pickled_whole(name, request, tmp_path):
    found = request.getfixturevalue(name)
    found.save(path := tmp_path / "pairs.parquet")
    for again in (kinshap.load(path), pickle.loads(pickle.dumps(found))):
        assert isinstance(again, kinshap.Interactions) and again == found
        np.testing.assert_array_equal(again.sampling_errors, found.sampling_errors)
    assert kinshap.Interactions(next(kinshap.scan(path).parts())) == found
    found.terms.save(path)
    assert kinshap.load(path) == found.terms


def test_a_newer_layout_is_refused(result, tmp_path):
    result.save(path := tmp_path / "pairs.parquet")
    table = pq.read_table(path)
    assert table["value:age × sex"].to_pylist() == (2 * result.values[:, 1, 3]).tolist()
    header = json.loads(table.schema.metadata[b"kinshap"])
    header["info"]["interactions"]["format_version"] += 1
    pq.write_table(table.replace_schema_metadata({"kinshap": json.dumps(header)}), path)
    with pytest.raises(ValueError, match="newer kinshap"):
        kinshap.load(path)


def test_columns_may_have_the_names_of_terms():
    X = pd.DataFrame(np.eye(4), columns=["a", "b", "a × b", "a alone"])
    found = kinshap.interactions(lambda T: T["a"] * T["b"], X[:1] + 2, X, dependence="marginal")
    assert found.feature_names == list(X) and found.top_pairs(1)["partner"][0] == "b"


def test_shap_gets_the_matrices(result):
    converted = result.to_shap()
    np.testing.assert_array_equal(converted.values, result.values)
    np.testing.assert_array_equal(converted.base_values, result.base_values)
    assert list(converted.feature_names) == result.feature_names


def test_the_matrix_shows_the_strongest_pairs_first(result):
    ax = result.plot.matrix(max_features=2)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["age", "sex"]
    assert ax.images[0].get_array()[0, 1] == pytest.approx(result.top_pairs(1)["importance"][0])
    assert "Not shown: 2 other features" in texts(ax) and "additive" not in texts(ax)


def test_scatters_draw_their_terms_against_the_data(result, table):
    for ax, feature, values in (
        (result.plot.pair("$dose$"), "$dose$", 2 * result.values[:, 1, 2]),
        (result.plot.main_effect("age"), "age", result.values[:, 1, 1]),
        (result.plot.scatter("age"), "age", result.explanation.values[:, 1]),
    ):
        dots = np.concatenate([each.get_offsets() for each in ax.collections])
        assert set(map(tuple, dots.tolist())) == set(zip(table[feature], values, strict=True))
        assert "Not shown" not in texts(ax)
    assert ax.get_legend().get_title().get_text() == "sex"


def test_an_explanation_finds_the_partner_from_its_values(result):
    plot = result.explanation.plot
    assert plot.scatter("age", color="auto").get_legend().get_title().get_text() == "sex"
    assert plot.scatter("sex", color="auto").child_axes[0].get_ylabel() == "age"


def test_the_waterfall_has_pairs_and_ends_at_the_prediction(result):
    ax = result.plot.waterfall(3)
    assert "age × sex" in texts(ax) and "noise alone" in texts(ax)
    gain = result.predictions[3] - result.base_values[3]
    assert sum(bar.get_width() for bar in ax.patches) == pytest.approx(gain)


@pytest.mark.parametrize("plot", ["matrix", "pair", "main_effect", "waterfall"])
def test_conditional_plots_warn_of_redundancy(several, plot):
    assert "even in an additive model" in texts(getattr(several.plot, plot)(output=1))
    with pytest.raises(ValueError, match="Pass output="):
        getattr(several.plot, plot)()


def test_a_pair_that_was_not_estimated_is_not_drawn(several):
    with pytest.raises(ValueError, match="No pair with 'noise' and 'sex'"):
        several.plot.pair("noise", "sex", output=0)
