"""What a model's encoders and boosters say about the types and labels of its columns."""

from __future__ import annotations

import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import infer_dtype

from kinshap.cli.reading.columns import NUMBER, ColumnType
from kinshap.cli.reading.tables import Tables
from kinshap.models.wrappers import comes_from, sklearn_name, table_readers
from kinshap.tables.schema import listed

HASHED = ColumnType("label")
"""CatBoost keeps only hashes of its labels, so it says nothing of their spelling."""

_TAKE_ANY_TYPE = ("FunctionTransformer", "Vectorizer", "Hasher")

Names = Sequence[str | None]
"""The table's column at each input of a part, or None for one that an earlier step computed."""


class Statement(NamedTuple):
    type: ColumnType
    certain: bool
    """False if the column first passes through the user's own code, which may change it."""
    markers: tuple[Any, ...] = ()
    """The ways to write a missing label that the model has among its categories."""


def stated_types(
    model: Any, names: Sequence[str], columns: Mapping[str, str], tables: Tables
) -> dict[str, Statement]:
    """For those of the model's `names` that it says anything about.

    `columns` gives the background's spelling of each that it reads.
    """
    found: dict[str, list[Statement]] = defaultdict(list)
    imputed: dict[str | None, Any] = {}
    for part, positions, certain in table_readers(model, names):
        own = [None if k is None else names[k] for k in positions]
        if sklearn_name(part) == "SimpleImputer" and part.statistics_.dtype == object:
            imputed |= dict.fromkeys(own, part.missing_values)
            continue
        try:
            types = _types_of_part(part, [columns.get(n or "") for n in own], tables) if own else {}
        except ValueError:
            if certain and None not in own:
                raise
            continue
        for k, wanted in types.items():
            if (name := own[k]) is not None:
                found[name].append(Statement(wanted, certain))
    return {name: _merged(each, imputed.get(name, ())) for name, each in found.items()}


def _merged(statements: list[Statement], imputed: Any) -> Statement:
    """Several parts may read one column, as the folds of a calibrated model do."""

    def strength(each: Statement) -> tuple[bool, bool, bool]:
        return each.certain, each.type.labels is not None, each.type.kind != "number"

    best = max(statements, key=strength)
    if best.type.labels is None:
        return best
    peers = [each.type for each in statements if strength(each) == strength(best)]
    listed_labels = [label for peer in peers for label in peer.labels or ()]
    listed_labels += [] if isinstance(imputed, tuple) else [imputed]
    labels = tuple(dict.fromkeys(label for label in listed_labels if pd.notna(label)))
    markers: set[Any] = {
        None if label is None else np.nan for label in listed_labels if pd.isna(label)
    }
    # `astype(str)` and `fillna("")` turn missing values into text.
    markers = markers or set([text for text in ("", "nan") if text in labels][:1])
    merged = replace(
        best.type,
        labels=labels,
        as_category=any(peer.as_category for peer in peers),
        takes_unseen=all(peer.takes_unseen for peer in peers),
        missing=next(iter(markers)) if len(markers) == 1 else np.nan,
    )
    return Statement(merged, best.certain, tuple(markers))


def _types_of_part(part: Any, names: Names, tables: Tables) -> dict[int, ColumnType]:
    """By the position among the part's inputs."""
    numbers, name = dict.fromkeys(range(len(names)), NUMBER), sklearn_name(part) or ""
    if comes_from(part, "kinshap") and hasattr(part, "_reader"):
        return dict(enumerate(map(_via_type, part._reader.features)))
    if comes_from(part, "xgboost"):
        return numbers | _xgboost(part, names, tables)
    if comes_from(part, "lightgbm"):
        return numbers | _lightgbm(part, names, tables)
    if comes_from(part, "catboost"):
        texts = part.get_cat_feature_indices() + part.get_text_feature_indices()
        return numbers | dict.fromkeys(texts, HASHED)
    if name.endswith("Encoder") and len(part.categories_) == len(names):
        takes_unseen = getattr(part, "handle_unknown", None) != "error"
        return {k: _encoded(known, takes_unseen) for k, known in enumerate(part.categories_)}
    if name.startswith("HistGradientBoosting") and part._preprocessor is not None:
        encoder = part._preprocessor.named_transformers_["encoder"]
        pairs = zip(np.flatnonzero(part.is_categorical_), encoder.categories_, strict=True)
        return numbers | {int(k): _encoded(known, True) for k, known in pairs}
    takes_any = name.startswith("Dummy") or name.endswith(_TAKE_ANY_TYPE)
    return numbers if name and not takes_any else {}


def _encoded(categories: np.ndarray, takes_unseen: bool) -> ColumnType:
    if (kind := infer_dtype(categories, skipna=True)).startswith("date"):
        return ColumnType("date", dtype=np.dtype(object) if kind == "date" else None)
    return ColumnType("label", tuple(categories.tolist()), takes_unseen=takes_unseen)


def _via_type(feature: Any) -> ColumnType:
    if not hasattr(feature, "levels"):
        return ColumnType(feature.unit)
    labels = tuple(level for level in feature.levels if level is not None)
    return ColumnType("label", labels or None, pools_rare=feature.has_rare)


def _cells(name: str, tables: Tables) -> pd.Series:
    """A column's values in both tables. Stored categories keep their order."""
    own = tables.background.column(name)
    if isinstance(own.dtype, pd.CategoricalDtype):
        return own
    return pd.concat(block.frame.iloc[:, 0] for block in tables.distinct(name))


def _is_categorical(name: str, tables: Tables) -> bool:
    """Whether the user or the file's own types say that the column holds categories."""
    stored = isinstance(tables.background.first.frame.dtypes.get(name), pd.CategoricalDtype)
    return stored or tables.declared.get(name, NUMBER).kind == "label"


def _xgboost(model: Any, names: Names, tables: Tables) -> dict[int, ColumnType]:
    booster = model.get_booster() if hasattr(model, "get_booster") else model
    kinds = zip(booster.feature_types or (), names, strict=False)
    columns = {k: name for k, (kind, name) in enumerate(kinds) if kind == "c" and name}
    stored = None
    if columns and hasattr(booster, "get_categories"):
        stored = booster.get_categories(export_to_arrow=True).to_arrow()
    types = {}
    for k, name in columns.items():
        dtype = None
        if not stored or not (known := stored[k][1]):
            labels = _codes(name, _cells(name, tables), _is_categorical(name, tables))
        elif pa.types.is_string(known.type):
            labels = _xgboost_texts(name, known, _cells(name, tables))
        else:
            labels, dtype = known.to_pylist(), known.type.to_pandas_dtype()
        types[k] = ColumnType(
            "label", tuple(labels), as_category=True, takes_unseen=False, dtype=dtype
        )
    return types


def _codes(name: str, cells: pd.Series, declared: bool) -> Sequence[Any]:
    """The labels of a model that knows only their codes, as XGBoost before 3.1 does."""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return cells.cat.categories.tolist()
    largest = pd.to_numeric(cells, errors="coerce").max()
    if declared and pd.notna(largest) and 0 <= largest < 2**20:
        return range(int(largest) + 1)
    raise ValueError(
        f"The model takes {name!r} as categories, but its file holds only their codes 0, 1, 2, ... "
        f"If the table holds those codes, pass --categorical {shlex.quote(name)}. Or pass Parquet "
        "with the categories of the training data, or train with XGBoost 3.1 or later."
    )


def _xgboost_texts(name: str, stored: Any, cells: pd.Series) -> list[str]:
    """XGBoost 3.2 counts labels in characters but stores that many bytes, so accents cost the end.

    Later versions count bytes. A file doesn't say which it does, so the tables decide.
    """
    _, offsets, content = stored.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(stored) + 1).tolist()
    data = content.to_pybytes()[: bounds[-1]]
    by_bytes = [data[start:end].decode(errors="replace") for start, end in pairwise(bounds)]
    text = data.decode(errors="ignore")
    spans = [(text[start:end], end - start) for start, end in pairwise(bounds)]
    whole = {start for start, length in spans if len(start) == length}
    present = {str(cell) for cell in cells.dropna().unique()}
    if present <= set(by_bytes) or len(present & whole) < len(present.intersection(by_bytes)):
        return by_bytes
    others = present - whole
    labels: list[str] = []
    for start, length in spans:
        fitting = [cell for cell in others if len(cell) == length and cell.startswith(start)]
        if len(start) < length and len(fitting) != 1:
            raise ValueError(
                f"XGBoost cut short the labels of {name!r} when it saved them, as it does with "
                f"accents, and the tables don't tell what follows {listed(labels)}. Pass a "
                "background that has every label, or train on labels in plain ASCII."
            )
        labels.append(start if len(start) == length else fitting[0])
    return labels


def _lightgbm(model: Any, names: Names, tables: Tables) -> dict[int, ColumnType]:
    """LightGBM stores the labels of each pandas category column, but not which column it was."""
    booster = getattr(model, "booster_", model)
    if not (stored := booster.pandas_categorical):
        return {}
    ranges = booster.dump_model(num_iteration=1)["feature_infos"]
    split_as_labels = {
        k for k, name in enumerate(booster.feature_name()) if ranges.get(name, {}).get("values")
    }
    columns = {k: name for k, name in enumerate(names) if name}
    declared = {k for k, name in columns.items() if _is_categorical(name, tables)}
    words = {label for labels in stored for label in labels if isinstance(label, str)}
    worded = {k for k, name in columns.items() if words & set(_cells(name, tables).unique())}
    for positions in (declared | worded, declared | worded | split_as_labels, split_as_labels):
        if len(positions) == len(stored):
            return {
                k: ColumnType("label", tuple(labels), as_category=True)
                for k, labels in zip(sorted(positions), stored, strict=True)
            }
    raise ValueError(
        f"The model was trained on {len(stored)} columns of categories, but its file doesn't say "
        "which. Name each with --categorical."
    )
