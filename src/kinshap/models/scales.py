"""The words for the scale that a model's output is on."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from kinshap.models.wrappers import comes_from, sklearn_name

_LOG_ODDS = {
    *("binary:logistic", "binary:logitraw", "reg:logistic", "binary", "cross_entropy"),
    *("Logloss", "CrossEntropy", "MultiLogloss", "log_loss"),
}
_SOFTMAX = {"multi:softprob", "multi:softmax", "multiclass", "multiclassova", "MultiClass"}
_LOG = {
    *("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox", "survival:aft"),
    *("poisson", "gamma", "tweedie", "Poisson", "Tweedie"),
}
_AVERAGED_TREES = ("DecisionTree", "ExtraTree", "RandomForest")


def scale_of(model: Any, raw: bool, classes: Sequence[Any] | None) -> str:
    if raw and comes_from(model, "kinshap"):
        return model._scale()
    objective = _objective(model)
    # CatBoost's generic class predicts the raw score.
    if not raw and not (
        type(model).__name__ == "CatBoost" and classes is None and objective in _LOG
    ):
        if objective == "binary:logitraw":
            return "log-odds"
        is_booster = not hasattr(model, "fit")
        classifies = classes is not None or (is_booster and objective in _LOG_ODDS | _SOFTMAX)
        return "probability" if classifies else "prediction"
    if objective in _LOG:
        return "log of the prediction"
    if objective in _LOG_ODDS and (classes is None or len(classes) == 2):
        return "log-odds"
    if (sklearn_name(model) or "").startswith(_AVERAGED_TREES):
        return "prediction" if classes is None else "probability"
    is_plain = classes is None and sklearn_name(model) and not hasattr(model, "decision_function")
    return "prediction" if is_plain else "margin"


def _objective(model: Any) -> str | None:
    if comes_from(model, "xgboost"):
        booster = model.get_booster() if hasattr(model, "fit") else model
        return json.loads(booster.save_config())["learner"]["objective"]["name"]
    if comes_from(model, "lightgbm"):
        params = getattr(model, "booster_", model).params
        is_plain = float(params.get("sigmoid", 1)) == 1 and params.get("boosting") != "rf"
        return str(params.get("objective")) if is_plain else None
    if comes_from(model, "catboost"):
        return str(model.get_all_params().get("loss_function")).partition(":")[0]
    name = sklearn_name(model) or ""
    if name.startswith(("LogisticRegression", "LinearDiscriminant")):
        return "log_loss"
    if type(getattr(getattr(model, "_base_loss", None), "link", None)).__name__ == "LogLink":
        return "poisson"
    return str(model.loss) if name and hasattr(model, "loss") and "MLP" not in name else None
