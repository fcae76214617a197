"""How XGBoost, LightGBM and CatBoost models are called, and what their objectives predict."""

from __future__ import annotations

import json
import re
from functools import partial
from typing import Any

import numpy as np

from kinshap._runtime.arrays import Floats
from kinshap.models.scales import (
    HAZARD_RATIO,
    LOG,
    LOG_HAZARD_RATIO,
    LOG_ODDS,
    LOG_TIME,
    MARGIN,
    PREDICTION,
    PROBABILITY,
    TIME,
    UNKNOWN,
    Output,
    Outputs,
)
from kinshap.models.wrappers import comes_from, library_class

_XGBOOST_LOGISTIC = ("binary:logistic", "reg:logistic")
_XGBOOST_LOG = ("count:poisson", "reg:gamma", "reg:tweedie")
_LIGHTGBM_LOGISTIC = ("binary", "cross_entropy")
_LIGHTGBM_LOG = ("poisson", "gamma", "tweedie")
_CATBOOST_LOGISTIC = ("Logloss", "CrossEntropy", "Focal", "MultiLogloss", "MultiCrossEntropy")
_CATBOOST_LOG = ("Poisson", "Tweedie", "LogLinQuantile")
_SURVIVAL = {
    **dict.fromkeys(["survival:cox", "Cox"], (HAZARD_RATIO, LOG_HAZARD_RATIO)),
    **dict.fromkeys(["survival:aft", "SurvivalAft"], (TIME, LOG_TIME)),
}
"""By objective, the scales of the margin's exponential and of the margin."""


def xgboost_outputs(model: Any, is_classifier: bool) -> Outputs:
    is_wrapper = hasattr(model, "fit")
    learner = _learner(model)
    objective = learner["objective"]["name"]
    if is_wrapper:
        predict = model.predict_proba if is_classifier else model.predict
        raw = partial(model.predict, output_margin=True)
    else:
        in_place = learner["gradient_booster"]["name"] == "gbtree"
        predict, raw = (partial(_booster_predict, model, r, in_place) for r in (False, True))
    if objective in _SURVIVAL:
        return Outputs(*map(Output, (predict, raw), _SURVIVAL[objective]))
    is_logistic = objective in (*_XGBOOST_LOGISTIC, "binary:logitraw")
    margin = Output(raw, LOG_ODDS if is_logistic else LOG if objective in _XGBOOST_LOG else MARGIN)
    if objective == "binary:hinge" or (objective == "multi:softmax" and not is_classifier):
        return Outputs(None, margin)
    if objective == "binary:logitraw":
        return Outputs(Output(predict, LOG_ODDS), margin)
    gives_probabilities = is_logistic or objective.startswith("multi:")
    return Outputs(Output(predict, _scale(model, is_classifier, gives_probabilities)), margin)


def xgboost_intercept(model: Any) -> Floats:
    from kinshap.trees.loaders.xgboost import intercept

    return intercept(_learner(model)).astype(float)


def _learner(model: Any) -> Any:
    booster = model.get_booster() if hasattr(model, "fit") else model
    return json.loads(booster.save_config())["learner"]


def _booster_predict(
    booster: Any, raw: bool, in_place: bool, table: Any, base_margin: Any = None
) -> Any:
    from scipy import sparse
    from xgboost import DMatrix

    named = not (isinstance(table, np.ndarray) or sparse.issparse(table))
    if in_place and not sparse.issparse(table):
        kind = "margin" if raw else "value"
        return booster.inplace_predict(
            table, predict_type=kind, validate_features=named, base_margin=base_margin
        )
    matrix = DMatrix(table, base_margin=base_margin, enable_categorical=True)
    return booster.predict(matrix, output_margin=raw, validate_features=named)


def lightgbm_outputs(model: Any, is_classifier: bool) -> Outputs:
    # The parameters may use any alias, such as "xentropy". The model's text has the one name.
    header = getattr(model, "booster_", model).model_to_string(num_iteration=1)
    found = re.search("\nobjective=(.*)", header)
    objective, *options = found[1].split() if found else ["custom"]
    is_logistic = objective in _LIGHTGBM_LOGISTIC
    is_log_odds = is_logistic and options in ([], ["sigmoid:1"])
    is_forest = "\naverage_output\n" in header
    margin = Output(
        partial(_lightgbm_average, model) if is_forest else partial(model.predict, raw_score=True),
        LOG_ODDS if is_log_odds else LOG if objective in _LIGHTGBM_LOG else MARGIN,
    )
    scale = _scale(model, is_classifier, is_logistic or objective.startswith("multiclass"))
    if objective == "custom" and (is_classifier or not hasattr(model, "fit")):
        return Outputs(None, margin)
    return Outputs(Output(model.predict_proba if is_classifier else model.predict, scale), margin)


def _lightgbm_average(model: Any, table: Any) -> Any:
    """A random forest's raw score is the sum of its trees, but its link is of their mean."""
    booster = getattr(model, "booster_", model)
    rounds = booster.best_iteration if booster.best_iteration > 0 else booster.current_iteration()
    return model.predict(table, raw_score=True) / rounds


def catboost_outputs(model: Any, is_classifier: bool) -> Outputs:
    loss = str(model.get_all_params().get("loss_function")).partition(":")[0]
    scale = LOG_ODDS if loss in _CATBOOST_LOGISTIC else LOG if loss in _CATBOOST_LOG else MARGIN
    linked_scale, scale = _SURVIVAL.get(loss, (PREDICTION, scale))
    if hasattr(model, "predict_proba"):
        prediction = Output(model.predict_proba, PROBABILITY)
    elif is_classifier:
        prediction = Output(partial(model.predict, prediction_type="Probability"), PROBABILITY)
    else:
        # Only the regressor applies a link, and only to some losses.
        is_linked = getattr(model, "_get_default_prediction_type", str)() == "Exponent"
        prediction = Output(model.predict, linked_scale if is_linked or scale == MARGIN else scale)
    if any(kind.__name__ == "CatBoostRanker" for kind in type(model).__mro__):
        return Outputs(prediction, Output(model.predict, scale))
    return Outputs(
        prediction, Output(partial(model.predict, prediction_type="RawFormulaVal"), scale)
    )


def failure_distribution(model: Any) -> tuple[str, float] | None:
    """For an AFT objective, the distribution of the log of the time: its name and its scale."""
    name = ""
    if comes_from(model, "xgboost") and library_class(model):
        name = (objective := _learner(model)["objective"])["name"]
        if settings := objective.get("aft_loss_param"):
            return settings["aft_loss_distribution"], float(settings["aft_loss_distribution_scale"])
    elif comes_from(model, "catboost") and library_class(model):
        name, _, options = str(model.get_all_params().get("loss_function")).partition(":")
        if name == "SurvivalAft":
            settings = dict(option.split("=") for option in options.lower().split(";") if option)
            return settings.get("dist", "normal"), float(settings.get("scale", 1))
    if name in _SURVIVAL:
        raise ValueError(
            f"A booster with the objective {name} keeps no baseline hazard, so it has no risk by "
            'time. Leave times out, and pass output="raw" to explain its log hazard ratio.'
        )
    return None


def _scale(model: Any, is_classifier: bool, gives_probabilities: bool) -> str:
    """A classifier's `predict_proba` returns whatever its objective predicts."""
    if is_classifier:
        return PROBABILITY if gives_probabilities else UNKNOWN
    return PROBABILITY if gives_probabilities and not hasattr(model, "fit") else PREDICTION
