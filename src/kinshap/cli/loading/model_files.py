"""Opening a model file. Its kind is told by its content, whatever its extension."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from kinshap.cli.loading.via_files import is_safetensors, load_via
from kinshap.cli.run import first_line

_FORMATS = (
    "Pass XGBoost's JSON or UBJSON, LightGBM's text, CatBoost's cbm, a skops file or a ViaSHAP "
    "model. A pickle or joblib file runs code as it loads: if it is one and you trust its source, "
    "add --allow-pickle."
)


def load_model(path: Path, allow_pickle: bool, trusted: Sequence[str]) -> Any:
    data = path.read_bytes()
    if is_safetensors(data):
        return load_via(path)
    if data.startswith(b"PK\x03\x04"):
        from kinshap.cli.loading.skops_files import load_skops

        return load_skops(path, data, trusted)
    if data.startswith(b"CBM1"):
        return _load("a CatBoost", _catboost, path, data)
    if re.match(rb"tree\r?\n", data):
        return _load("a LightGBM", _lightgbm, path, data)
    if data.lstrip().startswith(b"{") and b'"features_info"' in data:
        raise ValueError(f"{path} is CatBoost's JSON export. Save the model as a .cbm file.")
    if data.lstrip().startswith(b"{") and b"learner" in data:
        return _load("an XGBoost", _xgboost, path, data)
    if not allow_pickle:
        raise ValueError(f"{path} is not in a format that loads safely. {_FORMATS}")
    return _load("a pickled", _pickled, path, data)


def _load(kind: str, loader: Callable[[bytes], Any], path: Path, data: bytes) -> Any:
    try:
        return loader(data)
    except ModuleNotFoundError as error:
        raise ValueError(
            f"{path} is {kind} model, and needs {error.name}. Install it beside kinshap."
        ) from error
    # Each library, and the code in a pickle, fails in ways of its own.
    except Exception as error:
        raise ValueError(
            f"{path} doesn't load as {kind} model ({first_line(error)}). Copy it again, or "
            "install the version of its library that saved it."
        ) from error


def _xgboost(data: bytes) -> Any:
    import xgboost

    booster = xgboost.Booster(model_file=bytearray(data))
    saved_from = json.loads(booster.attr("scikit_learn") or "{}").get("_estimator_type")
    wrappers = {"classifier": xgboost.XGBClassifier, "regressor": xgboost.XGBRegressor}
    if saved_from not in wrappers:
        return booster
    # Only a wrapper gives probabilities for every objective, and stops at the best round.
    model = wrappers[saved_from]()
    model.load_model(bytearray(data))
    return model


def _lightgbm(data: bytes) -> Any:
    import lightgbm

    text = data.decode().replace("\r\n", "\n")
    # LightGBM ends the whole process over a file that is cut short.
    if "\nend of trees" not in text:
        raise ValueError("it is cut short")
    return lightgbm.Booster(model_str=text)


def _catboost(data: bytes) -> Any:
    import catboost

    model = catboost.CatBoost().load_model(blob=data)
    loss = str(model.get_all_params().get("loss_function"))
    classifies = len(model.classes_) or loss.startswith(("CrossEntropy", "MultiCrossEntropy"))
    wrapper = catboost.CatBoostClassifier if classifies else catboost.CatBoostRegressor
    return wrapper().load_model(blob=data)


def _pickled(data: bytes) -> Any:
    import io

    import joblib

    return joblib.load(io.BytesIO(data))
