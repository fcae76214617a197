"""Which input column each transformed column comes from, proved from the transformers' types."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from kinshap.tables import Schema
from kinshap.trees.pipeline import split_pipeline


class Unfoldable(Exception):
    """A transform that may mix columns, or whose effect on a column we can't list."""


class Trace(NamedTuple):
    """A column as a function of one input column. Gaps may become anything."""

    source: int
    kind: Literal["same", "rising", "table"]
    """Numbers stay, or keep their order, or are looked up."""
    points: tuple[float, ...] = ()
    """The numbers that a table tells apart from all others. A source of labels has none."""


def trace_columns(steps: list[Any], schema: Schema) -> list[Trace]:
    traces = [
        Trace(k, "same" if column.labels is None else "table")
        for k, column in enumerate(schema.columns)
    ]
    for step in steps:
        traces = _trace(step, traces)
    return traces


def _trace(step: Any, traces: list[Trace]) -> list[Trace]:
    if step is None or isinstance(step, str):
        return [] if step == "drop" else traces
    module = type(step).__module__
    if module.startswith("sklearn.feature_selection."):
        return [traces[k] for k in step.get_support(indices=True)]
    if not module.startswith("sklearn.") or type(step).__name__ not in _RULES:
        raise Unfoldable
    return _RULES[type(step).__name__](step, traces)


def _pipeline(step: Any, traces: list[Trace]) -> list[Trace]:
    before, last = split_pipeline(step)
    for part in [*before, last]:
        traces = _trace(part, traces)
    return traces


def _union(step: Any, traces: list[Trace]) -> list[Trace]:
    if step.transformer_weights:
        raise Unfoldable
    return [trace for _, part in step.transformer_list for trace in _trace(part, traces)]


def _by_columns(step: Any, traces: list[Trace]) -> list[Trace]:
    if step.transformer_weights:
        raise Unfoldable
    joined = []
    for name, part, _ in step.transformers_:
        if taken := [traces[k] for k in step._transformer_to_input_indices[name]]:
            joined += _trace(part, taken)
    return joined


def _function(step: Any, traces: list[Trace]) -> list[Trace]:
    if step.func is not None:
        raise Unfoldable
    return traces


def _rising(step: Any, traces: list[Trace]) -> list[Trace]:
    return [trace._replace(kind="rising") if trace.kind == "same" else trace for trace in traces]


def _indicator(step: Any, traces: list[Trace]) -> list[Trace]:
    _require_plain_gaps(step, traces)
    return _rising(step, [traces[k] for k in step.features_])


def _imputer(step: Any, traces: list[Trace]) -> list[Trace]:
    _require_plain_gaps(step, traces)
    kept = step.keep_empty_features | ~pd.isna(step.statistics_)
    filled = [traces[k] for k in np.flatnonzero(kept)]
    return filled + (_indicator(step.indicator_, traces) if step.add_indicator else [])


def _require_plain_gaps(step: Any, traces: list[Trace]) -> None:
    if not pd.isna(step.missing_values) and any(trace.kind != "table" for trace in traces):
        raise Unfoldable


def _encoder(step: Any, traces: list[Trace]) -> list[Trace]:
    widths = getattr(step, "_n_features_outs", [1] * len(traces))
    if getattr(step, "target_type_", None) == "multiclass":
        widths = [len(step.classes_)] * len(traces)
    encoded = []
    for trace, categories, width in zip(traces, step.categories_, widths, strict=True):
        if trace.kind == "rising":
            raise Unfoldable
        if trace.kind == "same":
            if any(isinstance(category, str) for category in categories):
                raise Unfoldable
            points = np.unique(categories[~pd.isna(categories)].astype(float))
            trace = Trace(trace.source, "table", tuple(points))
        encoded += [trace] * width
    return encoded


_RULES: dict[str, Callable[[Any, list[Trace]], list[Trace]]] = {
    "Pipeline": _pipeline,
    "FeatureUnion": _union,
    "ColumnTransformer": _by_columns,
    "FunctionTransformer": _function,
    "StandardScaler": _rising,
    "MinMaxScaler": _rising,
    "MaxAbsScaler": _rising,
    "RobustScaler": _rising,
    "Binarizer": _rising,
    "SimpleImputer": _imputer,
    "MissingIndicator": _indicator,
    "OneHotEncoder": _encoder,
    "OrdinalEncoder": _encoder,
    "TargetEncoder": _encoder,
}
