"""A loader for each tree library, imported when one of its models turns up."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import Any

from kinshap.tables import Schema
from kinshap.trees.loaders.assembly import Loaded, Unrepresentable

__all__ = ["Loaded", "Loader", "Unrepresentable", "find_loader"]

Loader = Callable[[Any, Schema, bool], Loaded]

_LOADERS = {
    "sklearn.tree._classes": "scikit_learn.load_tree",
    "sklearn.ensemble._forest": "scikit_learn.load_forest",
    "sklearn.ensemble._gb": "scikit_learn.load_boosting",
    "sklearn.ensemble._hist_gradient_boosting.gradient_boosting": "scikit_learn.load_histogram",
    "sksurv.tree.tree": "scikit_learn.load_survival_forest",
    "sksurv.ensemble.forest": "scikit_learn.load_survival_forest",
    "sksurv.ensemble.boosting": "scikit_learn.load_survival_boosting",
    "xgboost.core": "xgboost.load",
    "xgboost.sklearn": "xgboost.load",
    "lightgbm.basic": "lightgbm.load",
    "lightgbm.sklearn": "lightgbm.load",
    "catboost.core": "catboost.load",
}


def find_loader(model: Any, kind: type | None) -> Loader | None:
    """`kind` is the library's class whose methods the model has, or None if it has its own."""
    path = _LOADERS.get(getattr(kind, "__module__", ""))
    if path is None or not hasattr(model, "predict"):
        return None
    if vars(model).get("booster") == "gblinear" or "Componentwise" in str(kind):
        return None
    module, function = path.split(".")
    loader: Loader = getattr(import_module(f"{__name__}.{module}"), function)
    return loader
