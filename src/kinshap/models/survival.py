"""Survival models: what they predict, and their risk of the event by a given time."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kinshap._runtime.arrays import Floats
from kinshap._runtime.workers import slices
from kinshap.models.boosters import failure_distribution
from kinshap.models.scales import (
    LOG_HAZARD_RATIO,
    LOG_TIME,
    RISK_SCORE,
    TIME,
    Output,
    Outputs,
)
from kinshap.models.statsmodels_results import formula_terms, variables_of
from kinshap.models.wrappers import comes_from, library_class, library_name
from kinshap.tables.containers import open_table
from kinshap.trees.links import Link

LINEAR_MODELS = (
    *("CoxPHSurvivalAnalysis", "CoxnetSurvivalAnalysis", "IPCRidge", "FastSurvivalSVM"),
    "ComponentwiseGradientBoostingSurvivalAnalysis",
)
"""Those of scikit-survival whose margin is a weighted sum of their columns."""

_DISTRIBUTIONS = {"normal": "probit", "logistic": "logistic", "extreme": "cloglog"}
"""The `Link` that is the distribution function of each kind of error in the log of the time."""
_LIFELINES_AFT = {
    "WeibullAFTFitter": "extreme",
    "LogNormalAFTFitter": "normal",
    "LogLogisticAFTFitter": "logistic",
}
_CURVE_CELLS = 2**20


class Risks(NamedTuple):
    """A model's risks of the event by some times. It has its own function, a link, or both."""

    function: Callable[[Any], Floats] | None
    """A table to (rows, times), by the model's own survival function."""
    link: Link | None = None
    """The risks are this link of the margin plus each time's shift."""
    shifts: Any = None


def survival_outputs(model: Any) -> Outputs | None:
    """Without times. None unless scikit-survival's or lifelines' own code makes the predictions."""
    if comes_from(model, "lifelines"):
        return _lifelines_outputs(model)
    if library_class(model) is None or not comes_from(model, "sksurv"):
        return None
    if not getattr(model, "_predict_risk_score", True):
        return Outputs(Output(model.predict, TIME), Output(partial(_log, model.predict), LOG_TIME))
    score = Output(model.predict, LOG_HAZARD_RATIO if _is_cox(model) else RISK_SCORE)
    return Outputs(score, score)


def risks_by(model: Any, times: Floats) -> Risks:
    """Refuses a model that has no risk by time, and a time beyond its follow-up."""
    name = type(model).__name__
    if comes_from(model, "lifelines"):
        return _lifelines_risks(model, times)
    if (distribution := failure_distribution(model)) is not None:
        return Risks(None, *_accelerated(*distribution, times))
    if not comes_from(model, "sksurv"):
        raise ValueError(
            f"times needs a survival model with a risk by time, and this {name} is none. kinshap "
            "knows those of scikit-survival and lifelines, and XGBoost's and CatBoost's AFT "
            "objectives. Leave times out, or pass a function that returns one risk a time."
        )
    baseline = _baseline(model) if _is_cox(model) else None
    has_curves = baseline is not None if _is_cox(model) else _has_curves(model)
    if not has_curves or getattr(model, "low_memory", False):
        raise ValueError(
            f"This {name} predicts a score and no survival curve, so it has no risk by time. Leave "
            "times out to explain the score. A Coxnet has curves with fit_baseline_model=True, a "
            'forest with low_memory=False, and boosting with loss="coxph".'
        )
    seen = model.unique_times_
    _check_follow_up(times, seen[-1])
    own = partial(_read_curves, model, np.maximum(seen.searchsorted(times, "right") - 1, 0))
    if baseline is None:
        return Risks(own)
    return Risks(own, *_proportional(np.atleast_1d(baseline.cum_baseline_hazard_(times))))


def lifelines_terms(model: Any) -> dict[str, list[list[str]]]:
    """For each of the model's parameters, the expressions that each of its terms multiplies."""
    return {
        parameter: [[f"Q({str(name)!r})"] for name in spec if name != "Intercept"]
        if isinstance(spec, list)
        else list(filter(None, formula_terms(spec)))
        for parameter, spec in model.regressors.mappings.items()
    }


def lifelines_columns(model: Any, with_strata: bool) -> list[str]:
    """Strata change the baseline hazard, and no hazard ratio."""
    terms = [term for terms in lifelines_terms(model).values() for term in terms]
    specs = model.regressors.mappings.values()
    # A formula may also name a module or a constant.
    outside = {
        str(name).partition(".")[0]
        for spec in specs
        for source, names in getattr(spec, "variables_by_source", {}).items()
        for name in names
        if source != "data"
    }
    names = [name for term in terms for name in sorted(variables_of(term) - outside)]
    return list(dict.fromkeys(names + (_strata(model) if with_strata else [])))


def linear_predictor_terms(model: Any) -> list[list[str]] | None:
    """The terms of a lifelines model's margin, or None if its covariates enter in other ways."""
    if library_class(model) is None or not comes_from(model, "lifelines"):
        return None
    used = {parameter: terms for parameter, terms in lifelines_terms(model).items() if terms}
    return used.popitem()[1] if list(used) == [_main_parameter(model)] else None


def _main_parameter(model: Any) -> str | None:
    if library_name(model) in _LIFELINES_AFT:
        return str(model._primary_parameter_name)
    return "beta_" if library_name(model) in ("CoxPHFitter", "CoxTimeVaryingFitter") else None


def _lifelines_outputs(model: Any) -> Outputs:
    _check_regression(model)
    if _main_parameter(model) == "beta_":
        score = Output(partial(_on_frame, partial(_log_hazard_ratio, model)), LOG_HAZARD_RATIO)
        return Outputs(score, score)
    if library_name(model) not in _LIFELINES_AFT:
        raise ValueError(
            f"This {type(model).__name__} has no single score that kinshap knows. Pass times=[...] "
            "to explain its risk of the event by those times."
        )
    return Outputs(
        Output(partial(_on_frame, model.predict_median), f"median {TIME}"),
        Output(partial(_on_frame, partial(_log_median, model)), f"log median {TIME}"),
    )


def _log_hazard_ratio(model: Any, frame: pd.DataFrame) -> Any:
    if hasattr(model, "predict_log_partial_hazard"):
        return model.predict_log_partial_hazard(frame)
    # With a parametric baseline, the intercept is part of that baseline.
    slopes = model.params_["beta_"].drop("Intercept", errors="ignore")
    return model.regressors.transform_df(frame)["beta_"][slopes.index] @ slopes


def _log_median(model: Any, frame: pd.DataFrame) -> Any:
    """From the coefficients, since the median overflows on the far rows that give the slopes."""
    design = model.regressors.transform_df(frame)
    names = model._primary_parameter_name, model._ancillary_parameter_name
    location, shape = (design[name] @ model.params_[name] for name in names)
    is_weibull = library_name(model) == "WeibullAFTFitter"
    return location + np.log(np.log(2)) * np.exp(-shape) if is_weibull else location


def _lifelines_risks(model: Any, times: Floats) -> Risks:
    _check_regression(model)
    if not hasattr(model, "predict_survival_function"):
        raise ValueError(
            f"This {type(model).__name__} has no survival curve, since its covariates change over "
            "time. Leave times out to explain its log hazard ratio."
        )
    observed = np.concatenate(
        [getattr(model, name, ()) for name in ("durations", "lower_bound", "upper_bound")]
    )
    _check_follow_up(times, observed[np.isfinite(observed)].max())
    own = partial(_on_frame, partial(_lifelines_curves, model, times))
    if linear_predictor_terms(model) is None or _strata(model):
        return Risks(own)
    if kind := _LIFELINES_AFT.get(library_name(model) or ""):
        ancillary = np.exp(model.params_[model._ancillary_parameter_name].sum())
        spread = ancillary if kind == "normal" else 1 / ancillary
        # The margin is the log of the median, which for a Weibull is not that of its scale.
        stretch = np.log(2) ** spread if kind == "extreme" else 1
        return Risks(own, *_accelerated(kind, spread, times * stretch))
    if model.baseline_estimation_method != "breslow":
        return Risks(own)
    baseline = model.baseline_cumulative_hazard_.iloc[:, 0]
    return Risks(own, *_proportional(np.interp(times, baseline.index, baseline)))


def _check_regression(model: Any) -> None:
    if not hasattr(model, "regressors"):
        raise ValueError(
            f"This {type(model).__name__} is not fitted, or has no covariates. Pass a fitted "
            "regression model, such as a CoxPHFitter."
        )


def _strata(model: Any) -> list[str]:
    strata = getattr(model, "strata", None) or []
    return [strata] if isinstance(strata, str) else list(map(str, strata))


def _on_frame(function: Callable[[pd.DataFrame], Any], table: Any) -> Floats:
    frame, container = open_table(table.to_pandas() if hasattr(table, "to_pandas") else table, "X")
    if not container.has_names:
        raise TypeError("A lifelines model needs a table with column names.")
    return np.asarray(function(frame.reset_index(drop=True)), dtype=float).reshape(len(frame), -1)


def _lifelines_curves(model: Any, times: Floats, frame: pd.DataFrame) -> Any:
    # Strata come back grouped, and Aalen's model gives its whole curve whatever the times.
    curves = model.predict_survival_function(frame, times=np.sort(times))
    return 1 - curves.reindex(times, method="ffill", fill_value=1.0).T.reindex(frame.index)


def _is_cox(model: Any) -> bool:
    is_boosted = getattr(model, "loss", None) == "coxph"
    name = library_name(model)
    return name is not None and (is_boosted or name.startswith("Cox"))


def _has_curves(model: Any) -> bool:
    return getattr(model, "_predict_risk_score", True) and hasattr(model, "unique_times_")


def _baseline(model: Any) -> Any:
    """Breslow's estimate. A Coxnet has one a penalty, and predicts with the last."""
    return (getattr(model, "_baseline_models", None) or [getattr(model, "_baseline_model", None)])[
        -1
    ]


def _read_curves(model: Any, positions: Any, table: Any) -> Floats:
    """A few rows at a time, since each gets a value for every time of the training data."""
    rows, step = getattr(table, "iloc", table), max(1, _CURVE_CELLS // len(model.unique_times_))
    parts = (rows[part] for part in slices(table.shape[0], step))
    curves = (model.predict_survival_function(part, return_array=True) for part in parts)
    return 1 - np.concatenate([curve[:, positions] for curve in curves])


def _proportional(baseline_hazards: Floats) -> tuple[Link, Floats]:
    """1 − exp(−H₀(t) exp(margin))"""
    with np.errstate(divide="ignore"):
        return Link("cloglog"), np.log(baseline_hazards)


def _accelerated(distribution: str, spread: float, times: Floats) -> tuple[Link, Floats]:
    """F((log t − margin) / spread)"""
    return Link(_DISTRIBUTIONS[distribution], -1 / spread), -np.log(times)


def _check_follow_up(times: Floats, last: float) -> None:
    if times.max() > last:
        raise ValueError(
            f"times has {times.max():g}, which is beyond the follow-up: the model's training data "
            f"end at {last:g}. Choose times up to that, in the units of its durations."
        )


def _log(function: Callable[[Any], Any], table: Any) -> Floats:
    return np.log(function(table))
