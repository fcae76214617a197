"""Fitted statsmodels results: their columns, their link and the shape of their linear predictor."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kinshap.models.scales import (
    LOG,
    LOG_HAZARD_RATIO,
    LOG_ODDS,
    MARGIN,
    PREDICTION,
    PROBABILITY,
    UNKNOWN,
    Output,
    Outputs,
)
from kinshap.models.wrappers import comes_from, library_class, library_name
from kinshap.tables.containers import open_table

_LINKS = {
    **dict.fromkeys(["OLS", "WLS", "GLS", "GLSAR", "QuantReg", "RLM", "PHReg"], "identity"),
    **dict.fromkeys(["Poisson", "GeneralizedPoisson"], "log"),
    **dict.fromkeys(["NegativeBinomial", "NegativeBinomialP"], "log"),
    "Logit": "logit",
    "Probit": "probit",
    "MNLogit": "multinomial logit",
}
_OF_CLASSES = ("Logit", "Probit", "MNLogit")
_LINEAR_SCALES = {"logit": LOG_ODDS, "log": LOG, "multinomial logit": MARGIN}
_INVERSE_LINKS = {
    **{name: name for name in ("identity", "probit", "cloglog")},
    **{"logit": "logistic", "log": "exp", "multinomial logit": "softmax"},
}
"""Their names in `Link`."""
_NOT_BY_ROW = ("statsmodels.tsa.", "statsmodels.discrete.conditional_models")
"""Their predictions need the earlier rows of a series, or a group's own intercept."""
_COLUMN = r"""(\w+|Q\('[^']*'\)|Q\("[^"]*"\))"""


@dataclass(frozen=True)
class Design:
    """How a table becomes the model's design matrix."""

    names: list[str] | None
    """The columns that the model reads, or None if it was fitted on an array."""
    terms: list[list[str]] | None
    """The expressions that each term of a formula multiplies, or None without a formula."""
    width: int = 0
    constant: int | None = None
    """The position of the column of ones, which the user's table may lack."""
    are_names_lost: bool = False
    """statsmodels reads a frame's names only on first use, which may come after `remove_data`."""

    @classmethod
    def of(cls, results: Any) -> Design:
        model, data = results.model, results.model.data
        if (spec := _formula_spec(model)) is not None:
            terms = formula_terms(spec)
            read = set().union(*map(variables_of, terms))
            columns = getattr(data.frame, "columns", data.frame)
            return cls([name for name in columns if name in read], terms)
        if model.exog is None:
            # After `remove_data`. A negative binomial lists its dispersion last.
            width = len(results.params) - getattr(model, "k_extra", 0)
        else:
            width = model.exog.shape[1]
        names, constant = _column_names(data, width), getattr(data, "const_idx", None)
        if constant is not None and not _is_column_of_ones(model, constant):
            constant = None
        is_lost = data.orig_exog is None and data.xnames is None and _is_from_pandas(data)
        return cls(names, None, width, constant, is_lost)

    def input_names(self, available: Sequence[str] | None) -> list[str] | None:
        if self.names is None or self.constant is None:
            return self.names
        ones = self.names[self.constant]
        return [name for name in self.names if name != ones or name in (available or ())]

    def exog(self, table: Any) -> Any:
        """What the model's `predict` takes. Without a formula, it would ignore the names."""
        table = table.to_pandas() if hasattr(table, "to_pandas") else table
        is_frame = isinstance(table, pd.DataFrame)
        if self.terms is not None:
            if not is_frame:
                raise TypeError("A model with a formula needs a table with column names.")
            return table.reset_index(drop=True)
        if is_frame and self.are_names_lost:
            raise ValueError(
                "remove_data() took this model's column names, so they can't be matched. Pass an "
                "array in the order of its fit, or read results.params before you remove the data."
            )
        if is_frame and self.names is not None:
            table = table.rename(columns=str)
            table = table[self.input_names(list(table))]
        if not isinstance(table, np.ndarray):
            table = open_table(table, "X")[0].to_numpy(dtype=float, na_value=np.nan)
        matrix = table.astype(float)
        if self.constant is not None and matrix.shape[1] == self.width - 1:
            return np.insert(matrix, self.constant, 1.0, axis=1)
        if matrix.shape[1] != self.width:
            raise ValueError(
                f"The model takes {self.width} columns, but the table gives it {matrix.shape[1]}. "
                "Pass the columns that it was fitted on, and name any others in extra_features."
            )
        return matrix


def statsmodels_outputs(results: Any) -> Outputs:
    """The mean, and the linear predictor where the link is known."""
    _check_explainable(results)
    predict = partial(_predict, results, Design.of(results))
    if library_name(results.model) == "PHReg" and statsmodels_link(results):
        score = Output(partial(_log_hazard_ratio, results, Design.of(results)), LOG_HAZARD_RATIO)
        return Outputs(score, score)
    if (link := statsmodels_link(results)) is None:
        return Outputs(Output(predict, UNKNOWN), None)
    family = getattr(results.model, "family", None)
    is_binomial = type(family).__name__ == "Binomial" or library_name(results.model) in _OF_CLASSES
    mean = Output(predict, PROBABILITY if is_binomial else PREDICTION)
    if link == "identity":
        return Outputs(mean, mean)
    scale = _LINEAR_SCALES.get(link, f"linear predictor ({link} link)")
    return Outputs(mean, Output(partial(predict, which="linear"), scale))


def statsmodels_classes(results: Any) -> list[Any] | None:
    """The classes of a multinomial logit. Any other model has one mean."""
    names = getattr(getattr(results, "model", None), "_ynames_map", None)
    return None if names is None else list(names.values())


def statsmodels_link(results: Any) -> str | None:
    """The link's name in lower case, or None unless the mean is a link of a linear predictor."""
    if "predict" in vars(results) or library_class(getattr(results, "_results", results)) is None:
        return None
    if (name := library_name(results.model)) not in ("GLM", "GEE"):
        return _LINKS.get(name or "")
    link = results.model.family.link
    is_library = type(link).__module__.startswith("statsmodels.")
    # A link's base class says nothing: probit inherits from logit.
    return type(link).__name__.lower() if is_library else "custom"


def inverse_link(results: Any) -> str | None:
    """The name of the `Link` from the linear predictor to the mean, if there is one."""
    return _INVERSE_LINKS.get(statsmodels_link(results) or "")


def training_offsets(results: Any) -> Any:
    """What an offset and an exposure added to each training row's margin, or None without them."""
    if not comes_from(results, "statsmodels"):
        return None
    # The exposure is stored as its logarithm.
    parts = [getattr(results.model, name, None) for name in ("offset", "exposure")]
    given = [np.asarray(part, dtype=float) for part in parts if np.any(part)]
    return sum(given) if given else None


def formula_terms(spec: Any) -> list[list[str]]:
    """The expressions that each term multiplies, from patsy's or formulaic's description."""
    terms = [[_code(factor) for factor in term.factors] for term in spec.terms]
    return [[code for code in term if code != "1"] for term in terms]


def variables_of(term: list[str]) -> set[str]:
    return set().union(*map(_variables, term))


def is_plain_column(term: list[str]) -> bool:
    return len(term) == 1 and re.fullmatch(_COLUMN, term[0]) is not None


class SumOfTerms(NamedTuple):
    """A linear predictor in which no term reads two columns."""

    link: str | None
    """The `Link` from it to the mean, if there is one."""
    levels: dict[str, list[float]]
    """The values of each column of numbers that a formula takes as categories."""
    curved: set[str]
    """Columns that a formula transforms. The term of any other number is a straight line."""


def sum_of_terms(results: Any) -> SumOfTerms | None:
    """The form that the fast routes need, or None for any other model."""
    if not comes_from(results, "statsmodels") or (link := statsmodels_link(results)) is None:
        return None
    design, form = Design.of(results), SumOfTerms(_INVERSE_LINKS.get(link), {}, set())
    for term in filter(None, design.terms or ()):
        read = variables_of(term) & set(design.names or ())
        if len(read) != 1:
            return None
        seen = pd.Series(results.model.data.frame[name := read.pop()]).dropna()
        is_plain = is_plain_column(term)
        if len(term) > 1 or not (is_plain or re.fullmatch(rf"C\({_COLUMN}(,.*)?\)", term[0])):
            form.curved.add(name)
        elif not is_plain or seen.dtype.kind not in "iuf":
            form.levels[name] = [float(v) for v in seen.unique() if isinstance(v, Real | np.bool_)]
    return form


def _predict(results: Any, design: Design, table: Any, **options: Any) -> Any:
    return np.asarray(results.predict(design.exog(table), **options))


def _log_hazard_ratio(results: Any, design: Design, table: Any, **options: Any) -> Any:
    return np.asarray(results.predict(exog=design.exog(table), **options).predicted_values)


def _check_explainable(results: Any) -> None:
    if not hasattr(results, "params") or not hasattr(results, "model"):
        raise ValueError(
            f"This {type(results).__name__} is not fitted. Pass what its fit method returns."
        )
    if type(results.model).__module__.startswith(_NOT_BY_ROW):
        raise ValueError(
            f"This {type(results.model).__name__} can't predict a row from its columns alone. Pass "
            "a function that can, such as the linear predictor: lambda X: X @ params[X.columns]."
        )


def _formula_spec(model: Any) -> Any:
    """patsy's or formulaic's description of the terms. It was `design_info` before 0.15."""
    if getattr(model, "formula", None) is None:
        return None
    holders = [(model, "model_spec"), (model.data, "model_spec"), (model.data, "design_info")]
    return next(spec for pair in holders if (spec := getattr(*pair, None)) is not None)


def _code(factor: Any) -> str:
    """A factor as a Python expression, with odd names quoted as patsy does: Q("net income")."""
    if hasattr(factor, "code"):
        return str(factor.code)
    if factor.eval_method.value == "lookup" and not factor.expr.isidentifier():
        return f"Q({factor.expr!r})"
    return re.sub("`([^`]*)`", lambda name: f"Q({name[1]!r})", factor.expr)


def _variables(code: str) -> set[str]:
    nodes = list(ast.walk(ast.parse(code.strip(), mode="eval")))
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    called = [call.func for call in calls]
    quoted = [call.args[0] for call in calls if getattr(call.func, "id", "") == "Q"]
    names = {node.id for node in nodes if isinstance(node, ast.Name) and node not in called}
    return names | {str(node.value) for node in quoted if isinstance(node, ast.Constant)}


def _column_names(data: Any, width: int) -> list[str] | None:
    if isinstance(data.orig_exog, pd.DataFrame):
        return list(map(str, data.orig_exog.columns))
    if isinstance(data.orig_exog, np.ndarray) or data.xnames is None:
        return None
    names = list(map(str, data.xnames[:width]))
    numbered = [name for name in names if name != "const"]
    are_invented = numbered == [f"x{k + 1}" for k in range(len(numbered))]
    return None if are_invented and not _is_from_pandas(data) else names


def _is_from_pandas(data: Any) -> bool:
    return type(data).__name__ == "PandasData"


def _is_column_of_ones(model: Any, position: int) -> bool:
    if model.exog is not None:
        return bool(model.exog[0, position] == 1)
    names = model.data.xnames
    return names is None or str(names[position]).lower() in ("const", "intercept")
