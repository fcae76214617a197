"""Every kind of table gives the same values, and the model gets its own kind back."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import truth
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import kinshap
from kinshap.dependence import Background
from kinshap.plots.canvas import off_screen
from kinshap.report import write_report
from kinshap.tables import Players, read_table

NUMBERS = np.round(truth.correlated(40, 3), 1).clip(0)
FRAME = pd.DataFrame(NUMBERS, columns=["a", "b", "c"])
MIXED = pd.DataFrame(
    {
        "real": [1.5, np.nan, 3.0],
        "single": np.float32([1.1, 2, 3]),
        "whole": np.int8([1, 2, 3]),
        "nullable": pd.array([1, None, 3], dtype="Int32"),
        "nullable_real": pd.array([1.5, None, 2], dtype="Float32"),
        "text": ["a", None, "b"],
        "objects": pd.Series(["a", None, "b"], dtype=object),
        "category": pd.Categorical(["z", "y", None], categories=["z", "y", "unused"], ordered=True),
        "flag": [True, False, True],
        "nullable_flag": pd.array([True, None, False]),
        "date": pd.to_datetime(["2020-01-01", None, "2021-01-01"]),
        "huge": [2**60, 2**60 + 1, 3],
    }
)
KINDS = {
    "pandas": lambda: FRAME,
    "nullable": FRAME.convert_dtypes,
    "arrow-backed": lambda: FRAME.convert_dtypes(dtype_backend="pyarrow"),
    "polars": lambda: pl.from_pandas(FRAME),
    "arrow": lambda: pa.table(FRAME),
    "csr": lambda: sparse.csr_matrix(NUMBERS),
    "csc": lambda: sparse.csc_array(NUMBERS),
    "dok": lambda: sparse.dok_array(NUMBERS),
}


def as_numbers(table):
    if isinstance(table, pa.Table):
        table = table.to_pandas()
    return np.asarray(table.toarray() if sparse.issparse(table) else table, dtype=float)


@pytest.mark.parametrize("dependence", ["marginal", "gaussian", "copula"])
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_equals_the_array(kind, dependence):
    table, quadratic = KINDS[kind](), truth.Quadratic(3)

    def model(given):
        assert type(given) is type(table)
        return quadratic(as_numbers(given))

    options = {"dependence": dependence, "tolerance": 0.05}
    expected = kinshap.explain(quadratic, NUMBERS[:3], NUMBERS, **options)
    result = kinshap.explain(model, table[:3], table, **options)
    np.testing.assert_allclose(result.values, expected.values, atol=1e-12)


def test_mixed_frames_come_back_as_they_were():
    table = read_table(MIXED)
    pd.testing.assert_frame_equal(table.schema.decode(table.matrix), MIXED)
    views = pa.table({"text": pa.array(["a", None], pa.string_view())})
    for frame in (pl.from_pandas(MIXED), pa.table(MIXED), views):
        table = read_table(frame)
        assert table.schema.decode(table.matrix).equals(frame)


def test_the_model_gets_its_own_types_and_a_saved_result_loads_whole(tmp_path):
    def model(frame):
        pd.testing.assert_series_equal(frame.dtypes, MIXED.dtypes)
        return (frame.huge == 2**60 + 1) * 3.0 + frame.text.isna() + frame.whole

    options = {"dependence": "marginal", "method": "permutation", "tolerance": 0.1}
    result = kinshap.explain(model, MIXED, **options)
    expected = {"huge": 2, "text": 2 / 3, "whole": 0, "date": 0}
    truth.assert_within_errors(result[1, list(expected)], [list(expected.values())])
    result.save(tmp_path / "result.parquet")
    assert kinshap.load(tmp_path / "result.parquet") == result


def test_columns_are_matched_by_name():
    def model(frame):
        return frame.iloc[:, 0] - 2 * frame.iloc[:, 2]

    plain = kinshap.explain(model, FRAME[:3], FRAME, dependence="marginal")
    shuffled = pl.from_pandas(FRAME[["c", "a", "b"]][:3].assign(other="text"))
    result = kinshap.explain(model, shuffled, FRAME, dependence="marginal")
    assert result.feature_names == ["a", "b", "c"]
    np.testing.assert_array_equal(result.values, plain.values)


def test_a_row_may_hold_what_the_background_never_did():
    background = pd.DataFrame({"count": [1, 2, 3, 6], "town": pd.Categorical(list("aabb"))})
    X = pd.DataFrame({"count": [2.5, np.nan], "town": ["new", "a"]})

    def model(frame):
        return frame["count"].fillna(-1) + 10.0 * (frame.town == "new")

    result = kinshap.explain(model, X, background, dependence="marginal")
    np.testing.assert_allclose(result.values, [[-0.5, 10], [-4, 0]], atol=1e-12)


@pytest.mark.parametrize("dependence", ["gaussian", "copula"])
def test_a_gap_never_seen_before_says_nothing_of_the_other_columns(dependence):
    background = truth.correlated(2000, 2, correlation=0.9)
    X = np.array([[np.nan, 1.0], [1.0, 1.0]])
    result = kinshap.explain(
        lambda T: 5 * np.isnan(T[:, 0]) + T[:, 1], X, background, dependence=dependence
    )
    np.testing.assert_allclose(result.values, [[5, 1], [0.45, 0.55]], atol=0.06)


@pytest.mark.parametrize("dtype", [np.int64, np.uint8])
def test_gaussian_draws_of_integer_columns_are_integers_in_range(dtype):
    background = np.random.default_rng(0).poisson(1.0, (100, 3)).astype(dtype)

    def model(table):
        assert table.dtype == dtype
        assert table.max() < 20
        return table.sum(axis=1, dtype=float)

    truth.assert_adds_up(kinshap.explain(model, background[:2], background, dependence="gaussian"))


def test_a_model_that_overwrites_its_input_harms_nothing():
    def model(table):
        total = table.sum(axis=1)
        table[:] = 0
        return total

    background = NUMBERS.copy()
    result = kinshap.explain(model, background[:3], background, dependence="marginal")
    np.testing.assert_array_equal(background, NUMBERS)
    np.testing.assert_allclose(result.values, NUMBERS[:3] - NUMBERS.mean(axis=0), atol=1e-12)


@pytest.mark.parametrize("n_rows", [5, 3000, 9000])
def test_rows_merge_only_where_every_column_agrees(n_rows):
    table = np.zeros((n_rows, 12))
    table[1, -1] = table[2, -2] = table[4, -1] = 1
    read = read_table(table)
    background = Background.from_table(read, Players.from_groups(read.schema.names))
    np.testing.assert_array_equal(background.matrix, table[:3])
    np.testing.assert_allclose(background.weights * n_rows, [n_rows - 3, 2, 1])
    assert background.constant.tolist() == [True] * 10 + [False] * 2


@pytest.mark.parametrize("convert", [pl.DataFrame, pa.table])
@pytest.mark.parametrize(
    "known", [[np.nan, None, 1, 2], [np.nan] * 4, [None, 1.0, 1, 1], [1.0] * 4]
)
def test_nan_and_null_stay_apart(known, convert):
    def model(table):
        column = pl.DataFrame(table)["x"]
        return 100.0 * column.is_nan().fill_null(False).cast(int) + column.is_null().cast(int)

    background = convert({"x": known, "y": [0.0] * 4})
    X = convert({"x": [np.nan, None], "y": [0.0, 0.0]})
    result = kinshap.explain(model, X, background, dependence="marginal")
    assert result.predictions.tolist() == [100, 1]
    np.testing.assert_allclose(result.values[:, 0], [100, 1] - np.mean(model(background).to_list()))


@pytest.mark.parametrize("null", [None, np.nan])
@pytest.mark.parametrize("kind", ["pandas", "polars", "array"])
def test_a_missing_label_reaches_the_model_as_it_was_given(kind, null):
    labels = np.array([["a"], ["b"], [null], ["a"]], dtype=object)
    table = {
        "pandas": pd.DataFrame(labels, dtype=object),
        "polars": pl.DataFrame({"x": ["a", "b", None, "a"]}),
        "array": labels,
    }[kind]

    def model(rows):
        return [cell is None for cell in np.asarray(rows)[:, 0]]

    result = kinshap.explain(model, table[2:], table[:2], dependence="marginal")
    assert result.predictions.tolist() == model(table[2:])


SINGLE = pd.DataFrame({"x": np.float32([0, 1, 2]), "y": np.float32([1, 0, 1])})
DOUBLE = pd.DataFrame({"x": [1 + 1e-12], "y": [0.0]})


@pytest.mark.parametrize("rows", [pl.from_pandas, pa.table, pd.DataFrame, lambda X: X.iloc[0]])
@pytest.mark.parametrize("background", [pl.from_pandas, pa.table, pd.DataFrame])
def test_rounding_to_the_background_s_floats_is_checked(rows, background):
    def above(limit):
        model = lambda table: np.asarray(table["x"], dtype=float) > limit  # noqa: E731
        return kinshap.Explainer(model, background(SINGLE), dependence="marginal")(rows(DOUBLE))

    assert above(0.5).predictions.tolist() == [1]
    with pytest.raises(ValueError, match="differ in their types"):
        above(1)


@pytest.mark.parametrize(("error", "times"), [(RuntimeError, 1), (ConnectionError, 9)])
def test_only_a_repeated_refusal_of_other_types_is_passed_over(error, times):
    def failing(errors):
        def model(table):
            if table["x"].dtype == float and errors:
                raise errors.pop()
            return table["x"]

        return kinshap.explain(model, DOUBLE, SINGLE, dependence="marginal")

    assert failing([TypeError()] * 9).predictions.tolist() == [1]
    with pytest.raises(error):
        failing([error()] * times)


@pytest.mark.parametrize("row", [MIXED.iloc[2], MIXED.iloc[2].to_dict(), MIXED.iloc[1]])
def test_one_row_may_be_a_series_or_a_dict(row):
    def model(frame):
        pd.testing.assert_series_equal(frame.dtypes, MIXED.dtypes)
        return frame.whole * frame.single + frame.text.isna()

    explainer = kinshap.Explainer(model, MIXED, dependence="marginal", tolerance=0.1)
    found, label = explainer(row), getattr(row, "name", 2)
    np.testing.assert_array_equal(found.values, explainer(MIXED.loc[[label]]).values)
    assert found.index.tolist() == [getattr(row, "name", 0)]
    assert found.data["whole"].dtype == np.int8


@pytest.mark.parametrize("largest", [7, 2**100])
def test_polars_128_bit_integers(largest):
    table = pl.DataFrame({"n": pl.Series([1, None, largest - 1, largest], dtype=pl.Int128)})

    def model(rows):
        assert rows.schema == table.schema
        return [cell == largest for cell in rows["n"]]

    result = kinshap.explain(model, table[2:], table, dependence="marginal")
    np.testing.assert_allclose(result.values, [[-0.25], [0.75]])


def test_one_warning_names_unseen_labels_unless_an_encoder_knows_them():
    train = pd.DataFrame({"town": ["north", "south", "east"], "job": ["a", "b", "b"]})
    model = make_pipeline(OneHotEncoder(handle_unknown="ignore"), Ridge()).fit(train, [1, 2, 4])
    explainer = kinshap.Explainer(model, train[:2], dependence="marginal")
    with warnings.catch_warnings(action="error"):
        explainer(train)
    X = pd.DataFrame({"town": ["nroth", "east", None], "job": ["a", "c", "c"]})
    with pytest.warns(UserWarning, match="'nroth' in 1 of 3.*never saw.*'c' in 2 of 3") as heard:
        explainer(X)
    assert [each.filename for each in heard] == [__file__]
    with pytest.warns(
        kinshap.UnseenLabelWarning, match="'nroth', 'east' in 2 of 3 rows, which the background"
    ):
        kinshap.explain(lambda T: T["town"] == "north", X, train[:2], dependence="marginal")


@pytest.fixture(scope="module")
def ratios():
    lightgbm = pytest.importorskip("lightgbm")
    table = truth.correlated(300, 3)
    table[:, 0] = np.where(table[:, 0] > 1.2, np.inf, table[:, 0])
    table[0], table[1], table[2, 1] = [np.inf, 1, 1], [-np.inf, 0, 0], np.inf
    target = np.isinf(table[:, 0]) + np.tanh(table[:, 1]) * table[:, 2]
    return lightgbm.LGBMRegressor(n_estimators=8, n_jobs=1, verbose=-1).fit(table, target), table


def test_exact_trees_take_infinite_values(ratios):
    model, table = ratios
    result = kinshap.explain(model, table[:3], table[2:], dependence="marginal")
    assert "general_path" not in result.info
    np.testing.assert_allclose(
        result.values, truth.marginal(model.predict, table[:3], table[2:]), atol=1e-9
    )
    truth.assert_adds_up(kinshap.explain(model, table[:3], table, dependence="tree_path"))


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_few_infinite_values_in_a_normal_table_cause_no_warning():
    table = truth.correlated(100, 2)
    table[5, 1] = np.inf
    result = kinshap.explain(lambda rows: rows[:, 0], table[:1], table)
    assert "infinite" in result.info["selection"]["not_scored"]["gaussian"]


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_infinite_values_are_drawn_saved_and_reported(ratios, tmp_path):
    model, table = ratios
    result = kinshap.explain(model, table, dependence="marginal")
    result.save(tmp_path / "result.parquet")
    assert kinshap.load(tmp_path / "result.parquet") == result
    with off_screen():
        dots = result.plot.scatter(0, color=1).collections[-1].get_offsets()
    assert np.isfinite(np.ma.filled(dots, np.nan)).all() and len(dots) == len(table)
    write_report(result, tmp_path / "report.html")
    assert "Infinite values are drawn" in (tmp_path / "report.html").read_text()


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("in_background", [False, True])
@pytest.mark.parametrize("dependence", ["auto", "copula", "mixture", "empirical", "ctree"])
def test_infinity_conditions_like_a_very_large_number(ratios, dependence, in_background):
    model, table = ratios
    background = table[2:] if in_background else table[np.isfinite(table).all(axis=1)]
    options = {"dependence": dependence, "tolerance": 0.02}
    found = kinshap.explain(model, table[:3], background, **options)
    np.testing.assert_allclose(found.predictions, model.predict(table[:3]))

    def stretched(rows):
        return model.predict(np.where(np.abs(rows) > 1e5, np.copysign(np.inf, rows), rows))

    options["dependence"] = found.info["dependence"]
    near = kinshap.explain(
        stretched, table[:3].clip(-1e6, 1e6), background.clip(-1e6, 1e6), **options
    )
    np.testing.assert_allclose(found.values, near.values, atol=0.05)


@pytest.mark.parametrize("in_background", [False, True])
def test_a_gaussian_refuses_infinity(ratios, in_background):
    model, table = ratios
    finite = table[np.isfinite(table).all(axis=1)]
    X, background = (finite, table) if in_background else (table, finite)
    with pytest.raises(ValueError, match=r"infinite.*'x0'"):
        kinshap.explain(model, X[:2], background, dependence="gaussian")


@pytest.mark.parametrize("is_linear", [False, True])
def test_auto_takes_infinite_rows_on_a_normal_background(is_linear):
    background = pd.DataFrame(truth.correlated(2000, 2, correlation=0.8), columns=["a", "ratio"])
    model = Ridge().fit(background[["a"]], background["a"]) if is_linear else lambda T: T["a"]
    X = pd.DataFrame({"a": [1.0, 1.0], "ratio": [np.inf, -np.inf]})
    result = kinshap.explain(model, X, background, extra_features=["ratio"])
    truth.assert_adds_up(result)
    # Half of 0.8 times a score that lies beyond the background's.
    assert (np.abs(result.values[:, 1] * [1, -1] - 2) < 1.2).all()
