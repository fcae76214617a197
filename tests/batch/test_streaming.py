"""Values and types are those of one call on the whole table, wherever its parts end."""

import os
import re
import threading
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import skops.io
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import kinshap
from kinshap.cli.options import Reading
from kinshap.cli.reading.blocks import Block, Origin
from kinshap.cli.reading.columns import ColumnType, LabelReader

pytestmark = pytest.mark.usefixtures("small_blocks")
COLUMNS = ["income", "age", "region", "owner"]
FILES = ["--model", "model.skops", "--background", "background.parquet"]


@pytest.fixture
def table(cli, loans):
    """Rows whose first gap, fraction and new label come late, and the truth about any rows."""
    X = loans.assign(owner=loans["grade"] == 20)[COLUMNS].astype({"region": object})
    X["region"] = X["region"].replace("NA", "East")
    steps = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["region"]),
        (SimpleImputer(), ["income", "age", "owner"]),
    )
    model = make_pipeline(steps, LinearRegression()).fit(X, loans["bad"])
    skops.io.dump(model, "model.skops")
    X[100:].to_parquet("background.parquet")
    rows = X[:60].astype({"age": object, "owner": object})
    for row, name, value in [
        (40, "age", 33.5),
        (41, "region", "West"),
        (50, "region", np.nan),
        (57, "age", np.nan),
        (59, "owner", np.nan),
    ]:
        rows.loc[row, name] = value

    def check(found, rows=rows):
        typed = rows.astype({"age": float, "owner": float})
        background = X[100:].astype({"owner": float})
        truth = kinshap.explain(model, typed, background, dependence="marginal")
        np.testing.assert_allclose(found.values, truth.values, atol=1e-12)
        np.testing.assert_allclose(found.predictions, model.predict(typed), atol=1e-12)
        pd.testing.assert_frame_equal(found.data.set_axis(typed.index), typed)

    return rows, check


def run(cli, rows, *more, out="out"):
    cli.json("explain", rows, *FILES, "--dependence", "marginal", "--out", out, *more)
    return kinshap.load(out)


@pytest.mark.parametrize("out", ["out", "out.parquet"])
def test_late_gaps_fractions_and_labels_in_a_csv(cli, table, out):
    rows, check = table
    rows.to_csv("rows.csv", index=False)
    found = run(cli, "rows.csv", "--part-rows", 7, out=out)
    check(found)
    assert found.index.equals(pd.RangeIndex(60))
    (note,) = found.info["notes"]
    assert "line 43: the column 'region' holds 'West'" in note
    assert "1 of 60 rows" in note
    assert {path.name for path in Path().glob("out*")} == {out}
    # Other programs read it too, so every part has the same types.
    np.testing.assert_array_equal(pd.read_parquet(out)["value:age"], found.values[:, 1])


def test_sampled_values_and_every_output_are_those_of_one_part(cli, table, monkeypatch):
    table[0].to_csv("rows.csv", index=False)
    words = ["explain", "rows.csv", *FILES, "--dependence", "mixture", "--tolerance", 0.05]
    parts = cli.json(*words, "--part-rows", 13, "--out", "a.parquet", "--out", "a.csv")
    monkeypatch.setattr("kinshap.cli.reading.blocks._BLOCK_ROWS", (1000, 1000))
    whole = cli.json(*words, "--out", "b.parquet", "--out", "b.csv")
    found, truth = kinshap.load("a.parquet"), kinshap.load("b.parquet")
    assert truth.std_errors.any()
    assert found.with_info(command="") == truth.with_info(command="")
    assert Path("a.csv").read_bytes() == Path("b.csv").read_bytes()
    pd.testing.assert_frame_equal(*(pd.DataFrame(each["importance"]) for each in (parts, whole)))


def test_a_late_decimal_comma_settles_the_early_numbers(cli, book):
    numbers = [*(f"1.{k:03d}" for k in range(40)), '"2,5"']
    Path("rows.csv").write_text("a,b,c\n" + "".join(f"{n},1,2\n" for n in numbers))
    cli.json(*book.marginal(rows="rows.csv"))
    assert kinshap.load("out").data["a"].tolist() == [*range(1000, 1040), 2.5]


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("many,1,2", "line 42: the column 'a' holds 'many'"),
        ('"2,5",1,2', "line 42.*one way"),
        ("1.5,1", "line 42: there are 2 fields"),
        ("60.0,1,2", "line 42.*sum of the rows"),
        ("1.5,1,\udcff", "line 42: this is not UTF-8"),
    ],
)
def test_a_late_fault_is_found_before_any_work(cli, book, last, message):
    Path("rows.csv").write_text("a,b,c\n" + "1.5,1,2\n" * 40 + last, errors="surrogateescape")
    assert re.search(message, cli.error(*book.marginal(rows="rows.csv")))
    assert not Path("calls").exists()


@pytest.mark.parametrize("last", ["59", "059"])
def test_ids_are_integers_only_if_all_are(cli, table, last):
    ids = [*map(str, range(59)), last]
    table[0].assign(account=ids).to_csv("rows.csv", index=False)
    found = run(cli, "rows.csv", "--id", "account", "--part-rows", 25, out="out.parquet")
    assert found.index.tolist() == (list(range(60)) if last == "59" else ids)
    assert found.index.name == "account"


@pytest.mark.parametrize("name", ["book", "book/*.parquet", "b*k/**/*.parquet"])
def test_files_that_differ_in_order_case_and_types(cli, table, name):
    rows, check = table
    Path("book").mkdir()
    early = rows[:30].astype({"age": "int16", "owner": bool, "region": "category"})
    early.to_parquet("book/part-2.parquet", index=False)
    early[:0].to_parquet("book/part-1.parquet", index=False)
    late = rows[30:].astype({"age": "float32", "owner": "boolean"}).iloc[:, ::-1]
    late.rename(columns=str.upper).to_parquet("book/part-10.parquet", index=False)
    Path("book/_SUCCESS").touch()
    Path("book/.part-2.parquet.crc").write_text("?")
    found = run(cli, name, "--part-rows", 25)
    assert found.data["age"].dtype == np.float32
    check(kinshap.Explanation(**found._parts() | {"data": found.data.astype({"age": float})}))
    assert found.index.equals(pd.RangeIndex(60))


def test_each_csv_of_a_folder_is_read_as_it_was_saved(cli, book):
    Path("book").mkdir()
    book.rows[:25].to_csv("book/1.csv", index=False, encoding="utf-16")
    text = book.rows[25:].iloc[:, ::-1].to_csv(index=False, sep=";", decimal=",")
    Path("book/2.csv").write_text(f"Second half\n\n{text}")
    cli.json(*book.marginal(rows="book"))
    book.check()
    words = ["explain", "book", "--model", "model.pkl", "--allow-pickle", "--out", "own"]
    cli.json(*words, "--dependence", "marginal", "--part-rows", 25)
    book.background = book.rows
    book.check("own")


@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_hive_folders_give_their_columns(cli, table, kind):
    rows, check = table
    rows = rows.assign(age=rows["age"].where(rows.index > 56, 30), key=range(60))
    for (region, age), some in rows.groupby(["region", "age"], dropna=False):
        texts = ["__HIVE_DEFAULT_PARTITION__" if pd.isna(v) else v for v in (region, age)]
        folder = Path("book/region={}/age={}".format(*texts).replace("North", "N%6Frth"))
        folder.mkdir(parents=True)
        getattr(some.drop(columns=["region", "age"]), f"to_{kind}")(folder / "0", index=False)
    found = run(cli, "book", "--id", "key", "--part-rows", 25)
    check(found, rows.loc[found.index, COLUMNS])
    assert sorted(found.index) == list(range(60))


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(100, 220, 2),
        pd.RangeIndex(60, name="account"),
        pd.Index([f"A-{k}" for k in range(59)] + [None]),
        pd.MultiIndex.from_product([["x", "y"], pd.date_range("2024", periods=30)]),
    ],
    ids=["range", "named", "text", "levels"],
)
def test_a_parquet_files_index_labels_the_rows(cli, book, index):
    book.rows = book.rows.set_axis(index)
    book.rows.to_parquet("rows.parquet", row_group_size=23)
    cli.json(*book.marginal(out="out.parquet"))
    pd.testing.assert_index_equal(book.check("out.parquet").index, index)


def test_slices_of_one_frame_keep_their_index_in_any_order(cli, book):
    Path("book").mkdir()
    book.rows[40:].to_parquet("book/april.parquet")
    book.rows[:40].to_parquet("book/march.parquet")
    cli.json(*book.marginal(rows="book"))
    book.rows = pd.concat([book.rows[40:], book.rows[:40]])
    book.check()


def test_a_part_does_not_list_all_ids_that_are_stored_as_categories(cli, book):
    ids = pd.Categorical([f"account-{k}" for k in range(20_000)])[:60]
    book.rows.assign(id=ids).to_parquet("rows.parquet")
    cli.json(*book.marginal("--id", "id"))
    assert kinshap.load("out").index.tolist() == list(ids)
    assert Path("out/part-0000000.parquet").stat().st_size < 20_000


def test_labels_that_never_repeat_are_counted_and_checked_but_not_kept(monkeypatch):
    def surveyed(*labels):
        reader = LabelReader(ColumnType("label", ("North", "South")))
        origin, numbers = Origin(Path("rows"), Reading(), print), 1 + np.arange(len(labels))
        reader.survey(Block(origin, pd.DataFrame({"x": labels}), numbers), "x")
        return reader

    monkeypatch.setattr("kinshap.cli.reading.columns._MOST_NEW_TEXTS", 3)
    new, told = [f"t{k}" for k in range(50)], []
    (reader := surveyed(*new, "North")).settle(lambda *said: told.append(", ".join(map(str, said))))
    assert len(reader._first) == 4
    assert re.search("row 1: .*'t0'.* 50 of 51 rows", told[0])
    with pytest.raises(ValueError, match=r"row 52: .*'south', which is nearly"):
        surveyed(*new, "North", "south").settle(print)


def test_warnings_of_many_parts_are_cut_short(cli, book, monkeypatch):
    monkeypatch.setattr("kinshap.cli.run._MOST_FROM_A_LINE", 2)
    Path("odd").write_text("5 15 25 35")
    found = [text for text in cli.json(*book.marginal())["warnings"] if "order" not in text]
    assert found[:2] == ["Row 5 is odd.", "Row 15 is odd."]
    assert found[2:] == ["There were more warnings, which are left out."]


def test_many_rows_stay_their_own_background_with_a_warning(cli, book, monkeypatch):
    monkeypatch.setattr("kinshap.cli.case._USUAL_OWN_BACKGROUND", 50)
    words = ["explain", "rows.parquet", "--model", "model.pkl", "--allow-pickle", "--sample", 2]
    summary = cli.json(*words, "--dependence", "marginal")
    assert "held in memory as the background" in summary["warnings"][0]
    assert summary["info"]["background_size"] == 60


def test_ids_of_several_types_are_kept_exactly(cli, book):
    Path("book").mkdir()
    ids = [*(2**60 + k for k in range(59)), None]
    for k in (0, 30):
        table = pa.table(book.rows[k : k + 30].to_dict("list") | {"id": ids[k : k + 30]})
        pq.write_table(table, f"book/{k}.parquet")
    cli.json(*book.marginal("--id", "id", rows="book", out="out.parquet"))
    assert kinshap.load("out.parquet").index.tolist() == ids


def test_a_category_that_only_a_late_row_has_reaches_a_booster(cli, loans):
    X = loans[["debt ratio", "region"]].astype({"region": "category"})
    options = {"min_data_per_group": 5, "cat_smooth": 1, "verbose": -1, "n_jobs": 1}
    model = lightgbm.LGBMRegressor(n_estimators=5, **options).fit(X, loans["bad"])
    model.booster_.save_model("model.txt")
    rows = X.sort_values("region")[::4]
    rows.to_csv("rows.csv", index=False)
    X[X["region"] != "South"].to_csv("some.csv", index=False)
    words = ["rows.csv", "--model", "model.txt", "--background", "some.csv", "--part-rows", 9]
    np.testing.assert_allclose(cli.explain(*words).predictions, model.predict(rows))


def test_a_sample_is_the_same_rows_however_they_are_read(cli, book):
    cli.json(*book.marginal("--sample", 25))
    book.rows = book.rows.iloc[np.sort(np.random.default_rng(0).permutation(60)[:25])]
    book.check()


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="It needs a named pipe.")
def test_rows_may_come_through_a_pipe(cli, book):
    os.mkfifo("pipe")
    text = book.rows.to_csv(index=False)
    threading.Thread(target=Path("pipe").write_text, args=[text], daemon=True).start()
    cli.json(*book.marginal(rows="pipe"))
    book.check()


def test_unconverged_rows_warn_once(cli, book):
    options = ["--dependence", "gaussian", "--tolerance", 1e-9, "--max-evaluations", 500]
    found = [w for w in cli.json(*book.words(*options))["warnings"] if "reached" in w]
    assert [warning.split(" before")[0] for warning in found] == [
        "60 of 60 rows reached --max-evaluations 500"
    ]
    assert found[0] in kinshap.load("out").info["notes"]


@pytest.mark.parametrize(
    ("rows", "out", "message"),
    [
        ("book", "book/out", "part of the input"),
        ("book/*.parquet", "book/new.parquet", "part of the input"),
        ("book/**/*.parquet", "book/out", "part of the input"),
        ("book/**/*.parquet", "book/out.html", "part of the input"),
        ("book", "book", "is the input"),
        ("rows.parquet", "book", "holds other files"),
        ("none/*.csv", "out", "matches no files"),
        ("book", "out", "of one kind"),
    ],
)
def test_folders_are_checked(cli, book, rows, out, message):
    Path("book").mkdir()
    book.rows.to_parquet("book/a.parquet")
    Path("book/notes.txt").write_text("x,y\n1,2\n")
    assert message in cli.error(*book.marginal(rows=rows, out=out))


def test_limits_are_refused_from_the_footer_alone(cli, book, monkeypatch):
    pq.write_table(pa.table({"a": pa.nulls(10_000_001)}), "long.parquet")
    pq.write_table(pa.table({f"x{k}": [1] for k in range(11)}), "wide.parquet")
    monkeypatch.setattr("kinshap.cli.reading.blocks.MAX_COLUMNS", 10)
    monkeypatch.setattr(pq.ParquetFile, "read", None)
    monkeypatch.setattr(pq.ParquetFile, "iter_batches", None)
    words = ["explain", "long.parquet", "--model", "model.pkl"]
    assert re.search("without --background.*limit is 10,000,000", cli.error(*words), re.S)
    assert "limit is 10,000,000" in cli.error(*words, "--background", "long.parquet")
    assert "limit is 10." in cli.error("explain", "wide.parquet", *words[2:])


def test_the_library_refuses_a_background_past_the_limits():
    with pytest.raises(ValueError, match="10,000,001 rows, and the limit is 10,000,000"):
        kinshap.Explainer(len, np.broadcast_to(0.0, (10_000_001, 2)))

    def wide(X):
        assert len(X) < 100
        return np.zeros((len(X), 1000))

    with pytest.raises(ValueError, match="1,000,001 rows of 1,000 outputs"):
        kinshap.Explainer(wide, np.zeros((1_000_001, 1)))
