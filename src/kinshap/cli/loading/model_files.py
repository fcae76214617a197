"""Opening a model file. Its kind is told by its content, whatever its extension."""

from __future__ import annotations

import hashlib
import io
import json
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from kinshap._runtime.workers import count_threads
from kinshap.cli.run import check_extra, first_line

_FORMATS = (
    "Pass XGBoost's JSON or UBJSON, LightGBM's text, CatBoost's cbm, a skops file or a ViaSHAP "
    "model. A pickle or joblib file runs code as it loads: if it is one and you trust its source, "
    "add --allow-pickle."
)
_SAFE_TYPES = {
    "collections.OrderedDict",
    "numpy.dtype",
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.calibration._SigmoidCalibration",
    "sklearn.compose._column_transformer._RemainderColsList",
    "sklearn.compose._column_transformer.make_column_selector",
    "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
    "sklearn.neural_network._stochastic_optimizers.SGDOptimizer",
}
"""Trees are not among them. scikit-learn follows their indices unchecked, and no check of ours can
vouch for them, because the file also sets the sizes that they would be checked against."""


class ModelFile(NamedTuple):
    model: Any
    digest: str
    has_settings: bool
    """False for a booster's own format, which doesn't say how its trees were trained."""


def load_model(path: Path, allow_pickle: bool, trusted: Sequence[str]) -> ModelFile:
    data = path.read_bytes()
    digest = hashlib.sha256(data).hexdigest()
    is_json = data.lstrip().startswith(b"{")
    if _is_safetensors(data):
        return ModelFile(_via(path), digest, True)
    if data.startswith(b"PK\x03\x04"):
        return ModelFile(_skops(path, data, trusted), digest, True)
    if data.startswith(b"CBM1"):
        return ModelFile(_load("a CatBoost", _catboost, path, data), digest, False)
    if re.match(rb"tree\r?\n", data):
        return ModelFile(_load("a LightGBM", _lightgbm, path, data), digest, False)
    if is_json and b'"features_info"' in data:
        raise ValueError(f"{path} is CatBoost's JSON export. Save the model as a .cbm file.")
    if is_json and b"learner" in data:
        return ModelFile(_load("an XGBoost", _xgboost, path, data), digest, False)
    if not allow_pickle:
        raise ValueError(f"{path} is not in a format that loads safely. {_FORMATS}")
    return ModelFile(_load("a pickled", _pickled, path, data), digest, True)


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
    wrappers = {
        "classifier": xgboost.XGBClassifier,
        "regressor": xgboost.XGBRegressor,
        "ranker": xgboost.XGBRanker,
    }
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

    # Loaded from bytes, a model forgets its loss, and with it the link of its predictions.
    with TemporaryDirectory() as folder:
        (path := Path(folder) / "model.cbm").write_bytes(data)
        model = catboost.CatBoost().load_model(str(path))
        loss = str(model.get_all_params().get("loss_function"))
        if len(model.classes_) or "CrossEntropy" in loss.removeprefix("QueryCrossEntropy"):
            return catboost.CatBoostClassifier().load_model(str(path))
        ranks = catboost.core.is_ranking_metric(loss)
        return (catboost.CatBoostRanker if ranks else catboost.CatBoostRegressor)().load_model(path)


def _pickled(data: bytes) -> Any:
    import joblib

    return joblib.load(io.BytesIO(data))


def _skops(path: Path, data: bytes, trusted: Sequence[str]) -> Any:
    import skops.io

    types = _load("a skops", lambda data: skops.io.get_untrusted_types(data=data), path, data)
    if unknown := sorted(set(types) - _SAFE_TYPES - set(trusted)):
        flags = shlex.join(word for name in unknown for word in ("--trust", name))
        raise ValueError(
            f"{path} holds types that skops can't vouch for, and that a crafted file could misuse. "
            f"If you trust the file's source, add: {flags}"
        )
    return _load("a skops", lambda data: skops.io.loads(data, trusted=types), path, data)


def _is_safetensors(start: bytes) -> bool:
    """Such a file begins with its header's length in eight bytes, and then that JSON."""
    return start[4:9] == b"\0\0\0\0{"


def holds_via(path: Path | None) -> bool:
    if path is None or not path.is_file():
        return False
    with path.open("rb") as file:
        return _is_safetensors(file.read(9))


def check_torch(needer: str) -> None:
    check_extra(needer, "torch", "torch", "safetensors")


def _via(path: Path) -> Any:
    check_torch(f"The safetensors model {path}")
    if not path.is_file():
        raise ValueError(f"{path} is a pipe, and a safetensors model has to be a file. Save it.")
    from kinshap import via

    model = via.load(path)
    if isinstance(model, via.ViaSHAPImageClassifier):
        raise ValueError(
            f"{path} is a model of images, and the command reads tables. In Python, call "
            "kinshap.via.load(path).explain(images)."
        )
    return model


@contextmanager
def torch_threads(n_jobs: int | None) -> Iterator[None]:
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(before if n_jobs is None else count_threads(n_jobs))
    try:
        yield
    finally:
        torch.set_num_threads(before)
