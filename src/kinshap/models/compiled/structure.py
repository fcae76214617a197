"""Which models are sums over their columns, read from their parts and not from samples."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from kinshap.models.model import Model
from kinshap.models.pipelines.tracing import Trace, single_column_effects, trace_columns
from kinshap.models.scales import TIME, scale_of
from kinshap.models.statsmodels_results import is_plain_column, sum_of_terms, variables_of
from kinshap.models.survival import LINEAR_MODELS, linear_predictor_terms
from kinshap.models.wrappers import library_name, sklearn_name, split_steps

_LINKS = {"prediction": "identity", "log-odds": "logistic", "log of the prediction": "exp"}


@dataclass(frozen=True)
class Structure:
    """A claim that a model's margin, its `output="raw"`, is a sum of one term a column.

    The numbers are then read off the model itself, and checked against its predictions.
    """

    effects: frozenset[Trace]
    """The functions of single columns that the margin is a weighted sum of."""
    link: str
    """The name of the `Link` from the margin to the output that is explained."""
    network: Any = None
    """A scikit-learn network. The sum is then its first layer, and the link follows its last."""

    @property
    def is_additive(self) -> bool:
        """Whether the output is the sum itself, as a scorecard's points are."""
        return self.link == "identity" and self.network is None

    @property
    def is_affine(self) -> bool:
        """Whether the output is a weighted sum of complete numeric columns, plus a constant."""
        return self.is_additive and all(e.kind in ("same", "linear") for e in self.effects)


def structure_of(model: Model) -> Structure | None:
    """None for a model of another kind. Raises `Untraceable` where its Pipeline is in the way."""
    predictor = model.predictor
    if predictor.offset is not None or predictor.times is not None:
        if predictor.linked is None or not predictor.linked.is_identity:
            return None
        inner = structure_of(model.for_predictor(predictor.linked.margin))
        offset = Trace(len(model.inputs) - 1, "same")
        return inner and replace(inner, effects=inner.effects | {offset})
    return next(filter(None, (declare(model) for declare in _LIBRARIES)), None)


def _scikit_learn(model: Model) -> Structure | None:
    predictor = model.predictor
    steps, final = split_steps(predictor.model)
    name, n_classes = sklearn_name(final) or "", len(predictor.classes or ())
    network = final if name in ("MLPClassifier", "MLPRegressor") else None
    votes = hasattr(final, "support_") and n_classes > 2
    link: str | None
    if network is None and (not name or not hasattr(final, "coef_") or votes):
        return None
    if predictor.raw:
        link = "identity"
    elif network is not None:
        link = network.out_activation_
    elif n_classes > 2:
        link = "softmax" if name.startswith(("LogisticRegression", "LinearDiscriminant")) else None
    else:
        link = _LINKS.get(scale_of(final, True, predictor.classes))
    if link is None:
        return None
    return Structure(single_column_effects(trace_columns(steps, model.input_schema)), link, network)


def _statsmodels(model: Model) -> Structure | None:
    predictor = model.predictor
    if (form := sum_of_terms(predictor.model)) is None:
        return None
    link = "identity" if predictor.raw else form.link
    # Of two classes only the second is explained, and a softmax gives both.
    if link is None or (link == "softmax" and len(predictor.classes or ()) == 2):
        return None
    effects = trace_columns([], model.input_schema)
    for k, column in enumerate(model.input_schema.columns):
        if column.labels is None and column.name in form.curved:
            effects[k] = Trace(k, "curve")
        elif column.labels is None and column.name in form.levels:
            effects[k] = Trace(k, "table", tuple(form.levels[column.name]))
    return Structure(frozenset(effects), link)


def _survival(model: Model) -> Structure | None:
    steps, final = split_steps(model.predictor.model)
    link = "exp" if model.predictor.scale.endswith(TIME) and not model.predictor.raw else "identity"
    if library_name(final) in LINEAR_MODELS:
        if link == "exp":
            # Their margin is the log of their prediction, which overflows where slopes are read.
            return None
        return Structure(single_column_effects(trace_columns(steps, model.input_schema)), link)
    if steps or (terms := linear_predictor_terms(final)) is None:
        return None
    names, effects = model.input_schema.names, trace_columns([], model.input_schema)
    for term in terms:
        if len(read := variables_of(term) & set(names)) != 1:
            return None
        k = names.index(read.pop())
        if model.input_schema.columns[k].labels is None and not is_plain_column(term):
            effects[k] = Trace(k, "curve")
    return Structure(frozenset(effects), link)


_LIBRARIES: list[Callable[[Model], Structure | None]] = [_scikit_learn, _statsmodels, _survival]
"""A function for each library, which declares the structure of its own models."""
