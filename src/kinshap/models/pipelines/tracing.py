"""Which input column each transformed column comes from, proved from the transformers' types."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from kinshap._runtime.arrays import Ints
from kinshap.models.pipelines.transform import Transform, split_pipeline
from kinshap.tables import Schema


class Unfoldable(Exception):
    """A transform that may mix columns, or whose effect on a column we can't list."""


class Trace(NamedTuple):
    """A column as a function of one input column. Gaps may become anything."""

    source: int
    kind: Literal["same", "rising", "table", "steps", "curve"]
    """Numbers stay, keep their order, are looked up, are binned, or become anything."""
    points: tuple[float, ...] = ()
    """The numbers that a table tells apart from all others, or those at which a step begins. A
    source of labels has none."""


def trace_columns(steps: list[Any], schema: Schema) -> list[Trace]:
    traces = [
        Trace(k, "same" if column.labels is None else "table")
        for k, column in enumerate(schema.columns)
    ]
    for step in steps:
        traces = _trace(step, traces)
    return traces


def find_sources(transform: Transform) -> Ints | None:
    """The input column of each transformed one, or None where one may depend on several."""
    try:
        sources = np.array([t.source for t in trace_columns(transform.steps, transform.input)])
    except (Unfoldable, ValueError):
        return None
    rows, sample = transform.sample_input, transform.sample
    if len(sources) != sample.shape[1]:
        return None
    # Predictions can't tell a wrong source. Shuffling each column in its own way can.
    places = np.random.default_rng(0).random(rows.shape).argsort(axis=0)
    mixed = transform.whole(np.take_along_axis(rows, places, axis=0))
    expected = np.take_along_axis(sample, places[:, sources], axis=0)
    return sources if np.array_equal(mixed, expected, equal_nan=True) else None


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
    indices = step._transformer_to_input_indices
    parts = [(indices[name], part) for name, part, _ in step.transformers_ if part != "drop"]
    given = list(range(step.n_features_in_))
    if len(traces) < len(given):
        # Columns that are dropped by name are no players, so the model doesn't get them.
        given = sorted({k for columns, _ in parts for k in columns})
    if len(traces) != len(given):
        raise Unfoldable
    joined, trace_of = [], dict(zip(given, traces, strict=True))
    for columns, part in parts:
        if taken := [trace_of[k] for k in columns]:
            joined += _trace(part, taken)
    return joined


def _function(step: Any, traces: list[Trace]) -> list[Trace]:
    if step.func is None:
        return traces
    if not isinstance(step.func, np.ufunc) or step.func.nin != 1 or step.kw_args:
        raise Unfoldable
    return _curves(step, traces)


def _curves(step: Any, traces: list[Trace]) -> list[Trace]:
    """Tables and steps stay what they are under any function."""
    return [Trace(t.source, "curve") if t.kind in ("same", "rising") else t for t in traces]


def _splines(step: Any, traces: list[Trace]) -> list[Trace]:
    width = step.n_features_out_ // len(traces)
    return [trace for trace in _curves(step, traces) for _ in range(width)]


def _bins(step: Any, traces: list[Trace]) -> list[Trace]:
    binned = []
    for trace, curve, edges in zip(traces, _curves(step, traces), step.bin_edges_, strict=True):
        is_plain = trace.kind == "same" and step.dtype is None
        steps = Trace(trace.source, "steps", tuple(edges[1:-1])) if is_plain else curve
        binned += [steps] * (1 if step.encode == "ordinal" else len(edges) - 1)
    return binned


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
            trace = Trace(trace.source, "curve")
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
    "PowerTransformer": _curves,
    "QuantileTransformer": _curves,
    "SplineTransformer": _splines,
    "KBinsDiscretizer": _bins,
    "SimpleImputer": _imputer,
    "MissingIndicator": _indicator,
    "OneHotEncoder": _encoder,
    "OrdinalEncoder": _encoder,
    "TargetEncoder": _encoder,
}
