"""Seeing through Pipelines and searches, without importing the libraries of their parts."""

from __future__ import annotations

from typing import Any

from pandas.api.types import is_list_like


def comes_from(model: Any, package: str) -> bool:
    return any(kind.__module__.partition(".")[0] == package for kind in type(model).__mro__)


def sklearn_name(model: Any) -> str | None:
    """The class's name if it is scikit-learn's own: a subclass may predict in any way."""
    return type(model).__name__ if type(model).__module__.startswith("sklearn.") else None


def unwrap(model: Any) -> Any:
    """The model to which a search or a frozen estimator hands its predictions."""
    if sklearn_name(model) == "FrozenEstimator":
        return unwrap(model.estimator)
    if sklearn_name(model) and hasattr(model, "best_estimator_"):
        return unwrap(model.best_estimator_)
    return model


def split_steps(model: Any) -> tuple[list[Any], Any]:
    """The transformers that run at prediction, and the estimator after them."""
    model = unwrap(model)
    if not (comes_from(model, "sklearn") and hasattr(model, "steps")):
        return [], model
    inner, final = split_steps(model.steps[-1][1])
    return [step for _, step in model.steps[:-1] if hasattr(step, "transform")] + inner, final


def final_estimator(model: Any) -> Any:
    return split_steps(model)[1]


def dropped_columns(model: Any) -> set[str]:
    """Columns that a Pipeline was trained with, but that its first step drops by name."""
    first: Any = next(iter(split_steps(model)[0]), None)
    if sklearn_name(first) != "ColumnTransformer" or not hasattr(first, "feature_names_in_"):
        return set()
    parts = [columns for _, step, columns in first.transformers_ if step != "drop"]
    read = [c for part in parts for c in (part if is_list_like(part) else [part])]
    if not all(isinstance(column, str) for column in read):
        return set()
    return set(first.feature_names_in_) - set(read)
