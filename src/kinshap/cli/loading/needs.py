"""What a model says about the types and categories of its columns."""

from __future__ import annotations

import json
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from kinshap.cli.loading.via_files import via_needs
from kinshap.cli.reading.columns import NUMBER, Need
from kinshap.cli.reading.tables import Tables
from kinshap.models.wrappers import comes_from, sklearn_name, split_steps
from kinshap.tables.schema import listed

_HASHED = Need("label", takes_gaps=False)
_NO_LABEL = "no such label"
_PROBED_ROWS = 2000
_NUMERIC_MODULES = tuple(
    f"sklearn.{module}"
    for module in (
        *("linear_model", "svm", "neural_network", "neighbors", "discriminant_analysis", "tree"),
        *("ensemble._forest", "ensemble._gb", "naive_bayes", "gaussian_process"),
    )
)


def model_needs(model: Any, names: Sequence[str], tables: Tables) -> list[Need | None]:
    """A need for each of the model's columns, or None where the model doesn't say.

    `names` are those columns in the model's order and the background's spelling.
    """
    transformers, final = split_steps(model)
    if not transformers and comes_from(final, "kinshap"):
        return [*via_needs(final, tables.rows.is_text or tables.background.is_text)]
    if not transformers and comes_from(final, "xgboost"):
        needs = _xgboost(final, names, tables)
    elif not transformers and comes_from(final, "lightgbm"):
        needs = _lightgbm(final, names, tables)
    elif not transformers and comes_from(final, "catboost"):
        texts = final.get_cat_feature_indices() + final.get_text_feature_indices()
        needs = dict.fromkeys(texts, _HASHED)
    else:
        needs = _through_steps([*transformers, final], range(len(names)))
        return [needs.get(k) for k in range(len(names))]
    return [needs.get(k, NUMBER) for k in range(len(names))]


def settle_hashed_labels(model: Any, tables: Tables, columns: Mapping[str, str]) -> None:
    """CatBoost keeps only hashes, so `1.0` for `1` would pass for a new label without a word.

    `columns` gives the background's spelling of each of the model's names.
    """
    if not (comes_from(model, "catboost") and model.get_cat_feature_indices()):
        return
    importance = model.get_feature_importance(type="PredictionValuesChange")
    background = tables.population()
    rows = background.iloc[:: -(-len(background) // _PROBED_ROWS)]
    raw = partial(model.predict, prediction_type="RawFormulaVal")
    usual = raw(rows)
    for k in model.get_cat_feature_indices():
        name = rows.columns[k]
        if not importance[k] or not np.array_equal(usual, raw(rows.assign(**{name: _NO_LABEL}))):
            continue
        # A column of booleans was hashed as 0 and 1.
        truth = rows[name].map(lambda label: {"false": 0, "true": 1}.get(str(label).lower()))
        if truth.notna().all() and not np.array_equal(usual, raw(rows.assign(**{name: truth}))):
            tables.add(name, columns[name], replace(_HASHED, labels=(False, True)))
        elif rows[name].nunique() > 1 and not tables.is_declared(columns[name]):
            raise ValueError(
                f"The model uses {name!r}, but treats {listed(rows[name].unique().tolist())} like "
                "labels that it never saw. Write them exactly as in training (Parquet keeps their "
                f"spaces), or pass --categorical {shlex.quote(name)} if they are right."
            )


def _through_steps(steps: Sequence[Any], columns: Sequence[int]) -> dict[int, Need]:
    """Follow scikit-learn's steps to the first that settles the types of these columns."""
    for k, step in enumerate(steps):
        name, module = sklearn_name(step) or "", type(step).__module__
        if name == "Pipeline":
            return _through_steps([*(inner for _, inner in step.steps), *steps[k + 1 :]], columns)
        if name == "ColumnTransformer":
            needs: dict[int, Need] = {}
            for key, inner, _ in step.transformers_:
                if own := [columns[j] for j in step._transformer_to_input_indices[key]]:
                    found = _through_steps([inner], own).items()
                    needs |= {j: need for j, need in found if j not in needs or need.labels}
            return needs
        if name.startswith("HistGradientBoosting"):
            encoded = _through_steps([getattr(step, "_preprocessor", None)], columns)
            return dict.fromkeys(columns, NUMBER) | encoded
        if name.endswith("Encoder") and len(step.categories_) == len(columns):
            return dict(zip(columns, _encoded(step), strict=True))
        if name.endswith(("Scaler", "PCA")) or module.startswith(_NUMERIC_MODULES):
            return dict.fromkeys(columns, NUMBER)
        if name != "SimpleImputer":
            break
        if step.statistics_.dtype != object:
            return dict.fromkeys(columns, NUMBER)
    return {}


def _encoded(encoder: Any) -> list[Need]:
    takes_unseen = getattr(encoder, "handle_unknown", None) != "error"
    return [
        Need("label", tuple(known[~pd.isna(known)].tolist()), takes_unseen=takes_unseen)
        for known in encoder.categories_
    ]


def _xgboost(model: Any, names: Sequence[str], tables: Tables) -> dict[int, Need]:
    booster = model.get_booster() if hasattr(model, "get_booster") else model
    positions = [k for k, kind in enumerate(booster.feature_types or ()) if kind == "c"]
    if not positions:
        return {}
    trees = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]
    stored = trees.get("gbtree", trees)["model"].get("cats", {}).get("enc")
    needs = {}
    for k in positions:
        name = names[k]
        if not stored or not stored[k]["values"]:
            labels = _codes(name, tables.cells(name), tables.is_labelled(name))
        elif "offsets" in stored[k]:
            labels = _xgboost_texts(name, stored[k], tables.cells(name))
        else:
            labels = stored[k]["values"]
        needs[k] = Need("label", tuple(labels), as_category=True, takes_unseen=False)
    return needs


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


def _xgboost_texts(name: str, stored: Mapping[str, Any], cells: pd.Series) -> list[str]:
    """XGBoost 3.2 counts labels in characters but stores that many bytes, so accents cost the end.

    Later versions count bytes. A file doesn't say which it does, so the tables decide.
    """
    data, bounds = np.array(stored["values"]).astype(np.uint8).tobytes(), stored["offsets"]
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


def _lightgbm(model: Any, names: Sequence[str], tables: Tables) -> dict[int, Need]:
    """LightGBM stores the labels of each pandas category column, but not which column it was."""
    booster = getattr(model, "booster_", model)
    if not (stored := booster.pandas_categorical):
        return {}
    ranges = booster.dump_model(num_iteration=1)["feature_infos"]
    split_as_labels = {
        k for k, name in enumerate(booster.feature_name()) if ranges.get(name, {}).get("values")
    }
    declared = {k for k, name in enumerate(names) if tables.is_labelled(name)}
    words = {label for labels in stored for label in labels if isinstance(label, str)}
    worded = {k for k, name in enumerate(names) if words.intersection(tables.cells(name).unique())}
    for positions in (declared | worded, declared | worded | split_as_labels, split_as_labels):
        if len(positions) == len(stored):
            return {
                k: Need("label", tuple(labels), as_category=True)
                for k, labels in zip(sorted(positions), stored, strict=True)
            }
    raise ValueError(
        f"The model was trained on {len(stored)} columns of categories, but its file doesn't say "
        "which. Name each with --categorical."
    )
