import datetime as dt
import json
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from made_explanations import explanation_of, mixed, noisy
from old_libraries import skipped_before

from kinshap import load
from kinshap.io import explanation_file as storage
from kinshap.io.atomic import atomic_write

DAYS = pd.DatetimeIndex(["2021-03-27", "2021-03-28", "2021-03-29"])
COLUMNS = [
    *(pd.Series([0, 1, 1], dtype=t) for t in ("?", "i1", "u8", "f2", "f4", "c16", "Sparse[int]")),
    *(pd.Series([1, None, 0], dtype=t) for t in ("Int8", "Float32", "boolean", "int32[pyarrow]")),
    *(pd.Series(["é", None, ""], dtype=t) for t in (object, str, "string", "string[python]")),
    pd.Series(["a", np.nan, "b"], dtype=object),
    pd.Series(["a", None, np.nan], dtype=object),
    pd.Series([None] * 3, dtype=object),
    pd.Series([1, "1", 1.0], dtype=object),
    pd.Series([2**70, True, pd.NA], dtype=object),
    pd.Series([np.float32(0.1), np.datetime64("2020-01-01"), np.str_("a")], dtype=object),
    pd.Series([Decimal("1.10"), dt.date(2020, 1, 2), b"\xff"], dtype=object),
    pd.Series([(1, "a"), {"tuple": [1]}, dt.datetime(2020, 1, 1, tzinfo=dt.UTC)], dtype=object),
    pd.Series([pd.Timestamp(1, tz="Asia/Tokyo"), pd.NaT, pd.Timedelta(1)], dtype=object),
    pd.Series(["2020-01-01", None, "1600-01-01"], dtype="datetime64[s]"),
    pd.Series(DAYS.tz_localize("Europe/Oslo").as_unit("s")),
    pd.Series(DAYS - DAYS[0]),
    pd.Series(DAYS.to_period("M")),
    pd.Series(pd.interval_range(0, 3)),
    pd.Series(pd.Categorical(["b", None, "a"], ["unused", "b", "a"], ordered=True)),
    pd.Series(pd.Categorical([3, 1, None], [3, 2, 1])),
    pd.Series(pd.Categorical([1, "1", None], ["1", 1])),
    pd.Series(pd.Categorical([None] * 3)),
    pd.Series(pd.Categorical(DAYS.as_unit("s"))),
    pd.Series(pd.cut([1, 5, 99], [0, 2.5, 9])),
    pd.Series(["a", None, "b"], dtype=pd.ArrowDtype(pa.large_string())),
    pd.Series(["b", None, "a"], dtype=pd.ArrowDtype(pa.dictionary(pa.int8(), pa.string()))),
    pd.Series([1, None, 0], dtype=pd.ArrowDtype(pa.timestamp("s"))),
    pd.Series([Decimal("1.5"), None, Decimal(2)], dtype=pd.ArrowDtype(pa.decimal128(4, 1))),
]
INDEXES = [
    pd.RangeIndex(9, 0, -3, name="value:x0"),
    pd.Index(["a", "a", None], name=5),
    pd.Index([(1, 2), "a", 3], tupleize_cols=False),
    pd.MultiIndex.from_arrays([["a", "a", "b"], DAYS], names=["who", None]),
    pd.CategoricalIndex(["b", "a", "c"], ["c", "b", "a", "z"]),
    pd.date_range("2021-03-27", periods=3),
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "result.parquet"


def assert_loads_whole(result, path):
    result.save(path)
    loaded = load(path)
    assert loaded == result
    for name in ("values", "std_errors", "base_values", "predictions", "error_draws"):
        if (array := getattr(result, name)) is not None:
            assert getattr(loaded, name).tobytes() == array.tobytes()
    exact = {"check_index_type": True, "check_column_type": True, "check_exact": True}
    pd.testing.assert_frame_equal(loaded.data, result.data, **exact)
    for (_, found), (_, given) in zip(loaded.data.items(), result.data.items(), strict=True):
        assert list(map(repr, found)) == list(map(repr, given))


@pytest.mark.parametrize("column", COLUMNS, ids=lambda column: str(column.dtype))
def test_every_column_type_loads_whole(column, path):
    assert_loads_whole(noisy(3, 1, data=column.to_frame("a")), path)


def test_a_zone_of_dateutil_loads_whole(path):
    with skipped_before("pandas", "3", "can't read the zones of dateutil 4"):
        days = DAYS.tz_localize("dateutil/Europe/Oslo")
    assert_loads_whole(noisy(3, 1, data=pd.DataFrame({"a": days})), path)


@pytest.mark.parametrize("index", INDEXES, ids=lambda index: type(index).__name__)
def test_every_index_and_header_loads_whole(index, path):
    headers = index if index.is_unique else [0, 1.5, None]
    assert_loads_whole(noisy(3, 3, data=pd.DataFrame(np.eye(3), index, headers)), path)


def test_every_shape_loads_whole(path, monkeypatch):
    monkeypatch.setattr(storage, "_GROUP_CELLS", 16)
    monkeypatch.setattr(storage, "_MIN_GROUP_ROWS", 4)
    game = explanation_of([[1, 2]], data=pd.DataFrame(), feature_names=["a", "b"])
    odd = explanation_of([[-0.0, 0.0, 5e-324]], np.nan)
    for result in (mixed(), mixed()[:0], mixed()[3:, ["region"]], noisy(9, 3, 3), game, odd):
        assert_loads_whole(result, path)


def test_names_that_collide_stay_apart(path):
    data = pd.DataFrame(np.eye(4), columns=["a:b", "a", "A", "error_draws"])
    assert_loads_whole(noisy(4, 4, 2, data=data, output_names=["c", "b:c"]), path)
    assert pd.read_parquet(path).columns.str.lower().is_unique


def test_the_file_is_a_plain_table(path):
    result = mixed()
    result.save(path)
    table = pd.read_parquet(path)
    assert table["row"].tolist() == result.index.tolist()
    assert table["data:$\\bad{$"][0] == "_low"
    assert np.array_equal(table["value:income"], result.values[:, 0])
    assert np.array_equal(table["prediction"], result.predictions)


def test_a_version_1_file_still_loads():
    loaded, expected = load(Path(__file__).parent / "data" / "explanation_v1.parquet"), mixed(6)
    assert np.array_equal(loaded.error_draws, expected.error_draws)
    assert loaded.to_frame().astype(str).equals(expected.to_frame().astype(str))
    assert (loaded.info, loaded.feature_columns) == (expected.info, expected.feature_columns)


def test_other_files_get_clear_errors(path):
    mixed().save(path)
    whole, table = path.read_bytes(), pq.read_table(path)
    chunk = pq.read_metadata(path).row_group(0).column(12)
    flipped = bytearray(whole)
    flipped[chunk.data_page_offset + chunk.total_compressed_size - 9] ^= 1
    for content in (b"", b"a,b\n1,2\n", whole[: len(whole) // 2], flipped):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a whole kinshap file"):
            load(path)
    pq.write_table(table.replace_schema_metadata(None), path)
    with pytest.raises(ValueError, match="not a saved explanation"):
        load(path)
    newer = {"kinshap": json.dumps({"format_version": 3})}
    pq.write_table(table.replace_schema_metadata(newer), path)
    with pytest.raises(ValueError, match="Upgrade kinshap"):
        load(path)


def test_a_failed_write_keeps_the_old_file(path):
    path.write_bytes(b"old")
    with pytest.raises(TypeError, match="column 'a'"):
        noisy(1, 1, data=pd.DataFrame({"a": [object()]})).save(path)
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert [entry.read_bytes() for entry in path.parent.iterdir()] == [b"old"]
    with pytest.raises(FileNotFoundError, match="folder"):
        mixed().save(path.parent / "absent" / "result.parquet")
