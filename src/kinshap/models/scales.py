"""The names of the scales that a model's output can be on, and scikit-learn's own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from kinshap.models.wrappers import sklearn_name

PREDICTION, PROBABILITY = "prediction", "probability"
LOG_ODDS, LOG = "log-odds", "log of the prediction"
MARGIN = "margin"
"""A score that is known to come before any link, such as a decision function."""
INLIER_SCORE = "inlier score"
"""An outlier detector's decision function, which is negative for outliers."""
UNKNOWN = "model output"
HAZARD_RATIO, LOG_HAZARD_RATIO = "hazard ratio", "log hazard ratio"
TIME, LOG_TIME = "survival time", "log survival time"
RISK_SCORE = "risk score"
"""It ranks rows by their risk, and has no unit."""
RISK = "risk of the event"
"""The probability that it has happened by a time."""

_LOG_ODDS_MODELS = ("LogisticRegression", "LinearDiscriminant", "QuadraticDiscriminant")


class Output(NamedTuple):
    """A function of a table, and the scale of what it returns."""

    function: Callable[[Any], Any]
    scale: str


class Outputs(NamedTuple):
    """What a model offers. Either is None where it has no such output."""

    prediction: Output | None
    margin: Output | None


def scale_of(model: Any, raw: bool, classes: Sequence[Any] | None) -> str:
    """The scale of a scikit-learn estimator's predictions, or of its margin if `raw`."""
    if not raw:
        return PREDICTION if classes is None else PROBABILITY
    name, link = sklearn_name(model) or "", _link(model)
    if link in ("LogLink", "exp"):
        return LOG
    if classes is None:
        return PREDICTION
    is_logistic = link in ("LogitLink", "logistic") or getattr(model, "loss", "") == "log_loss"
    # Before 1.8, a "multinomial" regression of two classes gave half the log-odds.
    is_halved = getattr(model, "multi_class", "") == "multinomial"
    is_logistic = is_logistic or (name.startswith(_LOG_ODDS_MODELS) and not is_halved)
    return LOG_ODDS if name and is_logistic and len(classes) == 2 else MARGIN


def _link(model: Any) -> str | None:
    """The link of a generalized linear model or of boosting, or a network's last activation."""
    for attribute in ("_base_loss", "_loss"):
        if (link := getattr(getattr(model, attribute, None), "link", None)) is not None:
            return type(link).__name__
    return getattr(model, "out_activation_", None)
