"""A loader for each tree library, imported when one of its models turns up."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import Any

from kinshap.tables import Schema
from kinshap.trees.loaders.assembly import Loaded, Unrepresentable

__all__ = ["Loaded", "Loader", "Unrepresentable", "find_loader"]

Loader = Callable[[Any, Schema, bool], Loaded]

# By the module of the model's own class: a user's subclass may predict anything.
_LOADERS = {
    "sklearn.tree._classes": "scikit_learn.load_tree",
    "sklearn.ensemble._forest": "scikit_learn.load_forest",
    "sklearn.ensemble._gb": "scikit_learn.load_boosting",
    "sklearn.ensemble._hist_gradient_boosting.gradient_boosting": "scikit_learn.load_histogram",
    "xgboost.core": "xgboost.load",
    "xgboost.sklearn": "xgboost.load",
    "lightgbm.basic": "lightgbm.load",
    "lightgbm.sklearn": "lightgbm.load",
    "catboost.core": "catboost.load",
}


def find_loader(model: Any) -> Loader | None:
    path = _LOADERS.get(type(model).__module__)
    if path is None or not hasattr(model, "predict") or vars(model).get("booster") == "gblinear":
        return None
    module, function = path.split(".")
    loader: Loader = getattr(import_module(f"{__name__}.{module}"), function)
    return loader
