"""Which models are sums over their columns, read from their parts and not from samples."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd

from kinshap.models.libraries import Predictor
from kinshap.models.scales import scale_of
from kinshap.models.wrappers import final_estimator, sklearn_name, split_steps, unwrap


class Shape(NamedTuple):
    by_column: bool
    """Each output is a function of one input column."""
    affine: bool


_BOTH = Shape(by_column=True, affine=True)
_SHAPES = {
    **dict.fromkeys(["StandardScaler", "MinMaxScaler", "MaxAbsScaler", "RobustScaler"], _BOTH),
    **dict.fromkeys(["SelectKBest", "SelectFromModel", "VarianceThreshold", "RFE", "RFECV"], _BOTH),
    **dict.fromkeys(["PCA", "IncrementalPCA", "TruncatedSVD"], Shape(False, True)),
    **dict.fromkeys(
        [
            *("OneHotEncoder", "OrdinalEncoder", "TargetEncoder", "KBinsDiscretizer", "Binarizer"),
            *("MissingIndicator", "SplineTransformer", "QuantileTransformer", "PowerTransformer"),
        ],
        Shape(True, False),
    ),
}
ENCODERS = (
    "OneHotEncoder",
    "OrdinalEncoder",
    "TargetEncoder",
    "SimpleImputer",
    "MissingIndicator",
)
"""The steps that look up labels, listed numbers or gaps."""
_LINKS = {"prediction": "identity", "log-odds": "logistic", "log of the prediction": "exp"}


def is_affine(predictor: Predictor) -> bool:
    """Whether the output is a weighted sum of complete numeric columns, plus a constant."""
    return _ends_linear(predictor) and are_affine(split_steps(predictor.model)[0])


def are_affine(transformers: list[Any], excused: tuple[str, ...] = ()) -> bool:
    return all(_shape(step, excused).affine for step in transformers)


def is_additive(predictor: Predictor) -> bool:
    """Whether the output is a sum of one function a column, as a scorecard's is."""
    if not _ends_linear(predictor):
        return False
    shapes = [_shape(step, ()) for step in split_steps(predictor.model)[0]]
    mixed_from = next((k for k, shape in enumerate(shapes) if not shape.by_column), len(shapes))
    return all(shape.affine for shape in shapes[mixed_from:])


def network_of(predictor: Predictor) -> Any:
    """The scikit-learn network with which the model ends, or None."""
    final = final_estimator(predictor.model)
    is_network = sklearn_name(final) in ("MLPClassifier", "MLPRegressor")
    return final if is_network and _is_sklearn_throughout(predictor.model) else None


def link_name(predictor: Predictor) -> str | None:
    """The function from an additive margin or a network's last layer to the output, or None."""
    if (network := network_of(predictor)) is not None:
        return str(network.out_activation_)
    if not (is_additive(replace(predictor, raw=True)) and _is_sklearn_throughout(predictor.model)):
        return None
    if predictor.raw:
        return "identity"
    final = final_estimator(predictor.model)
    if len(predictor.classes or ()) > 2:
        is_softmax = type(final).__name__.startswith(("LogisticRegression", "LinearDiscriminant"))
        return "softmax" if is_softmax else None
    return _LINKS.get(scale_of(final, True, predictor.classes))


def _is_sklearn_throughout(model: Any) -> bool:
    """A subclass of Pipeline may change what its last step predicts."""
    steps = getattr(model := unwrap(model), "steps", None)
    return bool(sklearn_name(model)) and (not steps or _is_sklearn_throughout(steps[-1][1]))


def _ends_linear(predictor: Predictor) -> bool:
    final = final_estimator(predictor.model)
    if not (sklearn_name(final) and hasattr(final, "coef_")):
        return False
    has_link = predictor.classes is not None or hasattr(final, "_linear_predictor")
    votes = hasattr(final, "support_") and len(predictor.classes or ()) > 2
    return not votes and (predictor.raw or not has_link)


def _shape(step: Any, excused: tuple[str, ...]) -> Shape:
    name = sklearn_name(step)
    if isinstance(step, str) or step is None or name in excused:
        return _BOTH
    if name == "FunctionTransformer" and step.func is None:
        return _BOTH
    if name == "SimpleImputer":
        return Shape(True, affine=pd.isna(step.missing_values))
    if name in ("Pipeline", "ColumnTransformer", "FeatureUnion"):
        parts = getattr(step, "transformers_", None) or getattr(step, "transformer_list", None)
        shapes = [_shape(part[1], excused) for part in parts or step.steps]
        return Shape(all(s.by_column for s in shapes), all(s.affine for s in shapes))
    shape = _SHAPES.get(name or "", Shape(False, False))
    return shape._replace(affine=False) if getattr(step, "clip", False) else shape
