"""How each library's model is called, on the scale that was asked for."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np

from kinshap._runtime.arrays import Floats
from kinshap.models.scales import scale_of
from kinshap.models.wrappers import comes_from, final_estimator, split_steps


@dataclass(frozen=True)
class Predictor:
    """A fitted model's own function from a table to its outputs."""

    model: Any
    function: Callable[[Any], Any]
    raw: bool
    scale: str
    classes: Sequence[Any] | None = None
    """A classifier's classes, or for several targets a list of each target's."""

    def input_names(self, available: Sequence[str] | None) -> list[str] | None:
        """The columns that the model was trained on, spelled as in `available`; or None."""
        model = self.model
        names = getattr(model, "feature_names_in_", None)
        if comes_from(model, "xgboost") and names is None:
            names = getattr(model, "feature_names", None)
        elif comes_from(model, "lightgbm"):
            names = getattr(model, "booster_", model).feature_name()
        elif comes_from(model, "catboost"):
            names = model.feature_names_
            if names == [str(k) for k in range(len(names))]:
                return None
        # LightGBM invents names for an array, and stores spaces as underscores.
        if names is None or list(names) == [f"Column_{k}" for k in range(len(names))]:
            return None
        spelled = {name.replace(" ", "_"): name for name in available or ()}
        spelled |= {name: name for name in available or ()}
        return [spelled.get(str(name), str(name)) for name in names]

    def scale_for(self, outputs: Floats) -> str:
        """The scale, as these outputs bear it out: a custom objective skips its library's link."""
        impossible = outputs.min() < -1e-6 or outputs.max() > 1 + 1e-6
        return "margin" if self.scale == "probability" and impossible else self.scale

    @property
    def n_inputs(self) -> int | None:
        for method in ("num_features", "num_feature"):
            if hasattr(self.model, method):
                return int(getattr(self.model, method)())
        return getattr(self.model, "n_features_in_", None) or None


def make_predictor(model: Any, output: str) -> Predictor:
    if output not in ("prediction", "raw"):
        raise ValueError(
            f'output is {output!r}. Choose "prediction", which for a classifier is its '
            'probability, or "raw" for the margin, such as log-odds.'
        )
    if isinstance(model, type):
        raise TypeError(f"The model is the class {model.__name__}. Make one, and fit it first.")
    raw = output == "raw"
    if (torch := sys.modules.get("torch")) and isinstance(model, torch.nn.Module):
        return _module_predictor(model, raw)
    if not hasattr(model, "predict") and not hasattr(model, "predict_proba"):
        return _callable_predictor(model, raw)
    _check_fitted(model)
    classes = getattr(model, "classes_", None)
    classes = None if classes is None or len(classes) == 0 else list(classes)
    if classes is None and hasattr(model, "predict_proba") and not _is_library_model(model):
        classes = [0, 1]
    if raw and getattr(final_estimator(model), "decision_function_shape", None) == "ovo":
        pairs = [f"{a} against {b}" for a, b in combinations(classes or (), 2)]
        classes = pairs if len(pairs) > 1 else classes
    function = _raw_function(model) if raw else _prediction_function(model, classes is not None)
    scale = scale_of(final_estimator(model), raw, classes)
    return Predictor(model, function, raw, scale, classes)


def _callable_predictor(model: Any, raw: bool) -> Predictor:
    if not callable(model):
        raise TypeError(
            f"The model is a {type(model).__name__}, which has no predict and can't be called. "
            "Pass a fitted estimator, a booster, or a function of a table."
        )
    if raw:
        raise ValueError(
            'output="raw" needs a model with a link, and this one is a plain function. Leave '
            "output out, and have the function return the margin."
        )
    return Predictor(model, partial(_off_the_graph, model), raw, "model output")


def _off_the_graph(function: Callable[[Any], Any], table: Any) -> Any:
    """NumPy can't read a tensor that is on a GPU, or has a gradient."""
    result, torch = function(table), sys.modules.get("torch")
    is_tensor = torch is not None and isinstance(result, torch.Tensor)
    return result.detach().cpu().double().numpy() if is_tensor else result


def _module_predictor(module: Any, raw: bool) -> Predictor:
    from kinshap.models.torch_module import ModuleFunction

    if raw:
        raise ValueError(
            "output=\"raw\" needs a model with a link, and kinshap can't see a torch module's. "
            "Leave output out to explain what forward returns, logits or not."
        )
    # It stands for the model too, whose attributes could pass for another library's.
    function = ModuleFunction(module)
    return Predictor(function, function, raw, "model output")


def _is_library_model(model: Any) -> bool:
    return type(model).__module__.startswith(("sklearn.", "xgboost.", "lightgbm.", "catboost."))


def _check_fitted(model: Any) -> None:
    if comes_from(model, "catboost"):
        fitted = model.is_fitted()
    elif hasattr(model, "fit") and hasattr(model, "__sklearn_tags__"):
        from sklearn.exceptions import NotFittedError
        from sklearn.utils.validation import check_is_fitted

        try:
            check_is_fitted(model)
            return
        except NotFittedError:
            # Someone else's estimator may keep its state under any name: its predict will tell.
            fitted = not _is_library_model(model)
    else:
        return
    if not fitted:
        raise ValueError(f"This {type(model).__name__} is not fitted. Call its fit method first.")


def _prediction_function(model: Any, is_classifier: bool) -> Callable[[Any], Any]:
    if comes_from(model, "xgboost") and not hasattr(model, "fit"):
        return _booster_function(model, raw=False)
    if comes_from(model, "catboost") and is_classifier and not hasattr(model, "predict_proba"):
        return partial(model.predict, prediction_type="Probability")
    if not is_classifier and hasattr(model, "predict"):
        return model.predict
    if not hasattr(model, "predict_proba"):
        raise ValueError(
            f'This {type(model).__name__} gives no probabilities. Pass output="raw" to explain '
            "its decision function, or calibrate it."
        )
    return model.predict_proba


def _raw_function(model: Any) -> Callable[[Any], Any]:
    transformers, final = split_steps(model)
    if final is not model:
        return partial(_after_transformers, transformers, _raw_function(final))
    if comes_from(model, "xgboost"):
        is_booster = not hasattr(model, "fit")
        return _booster_function(model, True) if is_booster else partial(_xgboost_margin, model)
    if comes_from(model, "lightgbm"):
        return partial(model.predict, raw_score=True)
    if comes_from(model, "catboost") and type(model).__name__ != "CatBoostRanker":
        return partial(model.predict, prediction_type="RawFormulaVal")
    for method in ("decision_function", "_linear_predictor"):
        if hasattr(model, method):
            return getattr(model, method)
    if hasattr(model, "_raw_predict") and hasattr(model, "n_iter_"):
        return model._raw_predict
    if not hasattr(model, "predict_proba"):
        return model.predict
    if scale_of(model, True, getattr(model, "classes_", ())) == "probability":
        return model.predict_proba
    raise ValueError(
        f"This {type(model).__name__} has no margin, so its probabilities can be exactly 0 or 1. "
        'Leave output="raw" out to explain them, or pass a function that clips and transforms them.'
    )


def _after_transformers(transformers: list[Any], function: Callable[[Any], Any], table: Any) -> Any:
    for transformer in transformers:
        table = transformer.transform(table)
    return function(table)


def _xgboost_margin(model: Any, table: Any) -> Any:
    return model.predict(table, output_margin=True)


def _booster_function(booster: Any, raw: bool) -> Callable[[Any], Any]:
    learner = json.loads(booster.save_config())["learner"]
    if learner["objective"]["name"] == "multi:softmax" and not raw:
        raise ValueError(
            'This booster predicts class numbers ("multi:softmax"), which have no Shapley values. '
            'Pass output="raw", or set its objective to "multi:softprob".'
        )
    return partial(_booster_predict, booster, raw, learner["gradient_booster"]["name"] == "gbtree")


def _booster_predict(booster: Any, raw: bool, in_place: bool, table: Any) -> Any:
    from scipy import sparse
    from xgboost import DMatrix

    named = not (isinstance(table, np.ndarray) or sparse.issparse(table))
    if in_place and not sparse.issparse(table):
        kind = "margin" if raw else "value"
        return booster.inplace_predict(table, predict_type=kind, validate_features=named)
    matrix = DMatrix(table, enable_categorical=True)
    return booster.predict(matrix, output_margin=raw, validate_features=named)
