"""Comparing methods by their error against a reference, and by their cost."""

from __future__ import annotations

import time
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from kinshap._runtime.arrays import Ints
from kinshap._runtime.options import resolve, settings_of
from kinshap._runtime.warning_types import ConvergenceWarning
from kinshap._runtime.workers import SHARE, Share, Workers, current_workers
from kinshap.dependence import DEPENDENCES, Dependence
from kinshap.engine.selection import fit_dependence
from kinshap.explainer import Explainer
from kinshap.explanation import Explanation
from kinshap.methods import METHODS, Kernel, Method
from kinshap.methods.base import DEFAULT_MAX_EVALUATIONS, DEFAULT_TOLERANCE, check_count
from kinshap.results.text import counted, printable, question
from kinshap.studies import metrics

if TYPE_CHECKING:
    from kinshap.plots.comparisons import MethodPlots

_PRECISION = 4.0
"""The reference's error is this many times below any method's, which adds 3% to that one's."""
_MOST_REFERENCES = 4
_ROUNDING = 1e-7
_ERROR_OF_NORMAL = np.sqrt(2 / np.pi)
_VARIED = ("method", "dependence", "tolerance", "max_evaluations")
_USUAL_EVALUATIONS = 50_000
_USUAL_METHODS = {
    "kernel, 50 coalitions": Kernel(n_coalitions=50, paired=False),
    **{name: name for name in ("kernel", "permutation", "divisive", "auto")},
}


@dataclass(frozen=True, eq=False, repr=False)
class MethodComparison:
    """The errors and costs of some methods, in the order given.

    Attributes
    ----------
    explanations : {label: Explanation}
        Each method's first run.
    reference : Explanation
    info : dict
        The `tolerance`, the `baseline` of the skill score, and the reference's own error.

    Examples
    --------
    >>> import numpy as np, kinshap
    >>> X = np.random.default_rng(0).normal(size=(100, 3))
    >>> X[:, 1] += 3 * X[:, 0]
    >>> options = {"methods": ["exact"], "dependence": "marginal"}
    >>> comparison = kinshap.compare_methods(lambda T: T.max(axis=1), X[:2], X, **options)
    >>> comparison.describe_reference()
    'The reference is exact.'
    """

    _scores: pd.DataFrame
    explanations: dict[str, Explanation]
    reference: Explanation
    info: dict[str, Any]

    def to_frame(self) -> pd.DataFrame:
        """`method`, `mae`, `skill`, `kendall_tau`, `top_k`, `gap`, `evaluations` and `seconds`.

        `gap` is how far a row's values are from adding up, `evaluations` is a row's, and
        `seconds` is for all rows.
        """
        return self._scores.copy()

    @property
    def plot(self) -> MethodPlots:
        """`plot()` or `plot.error_against_time()`, and `plot.row()`."""
        from kinshap.plots.comparisons import MethodPlots

        return MethodPlots(self)

    def describe_reference(self) -> str:
        if self.info["reference_error"] == 0:
            return "The reference is exact."
        text = f"The reference is sampled, with an MAE of about {self.info['reference_error']:.2g}."
        if unclear := self.info["unresolved"]:
            text += f" That is too coarse to judge {printable(', '.join(unclear), 200)}."
        return text

    def __repr__(self) -> str:
        info = self.info
        table = self._scores.rename(columns={"top_k": f"top_{info['top_k']}"})
        table = table.set_index(table.pop("method").map(lambda name: printable(name, 48)))
        formats = {"evaluations": "{:,.0f}".format, "gap": "{:.2g}".format}
        lines = table.rename_axis(None).to_string(float_format="{:.3g}".format, formatters=formats)
        tolerance = f" at tolerance {info['tolerance']:g}" if "tolerance" in info else ""
        return (
            f"Methods on {counted(len(self.reference), 'row')}, {question(self.reference.info)}, "
            f"mean of {counted(info['n_repeats'], 'seed')}{tolerance}\n{lines}\n"
            f"Skill is against {printable(info['baseline'], 48)}. {self.describe_reference()}"
        )


@dataclass(eq=False)
class _Runs:
    """One method's explanations, one a seed."""

    explanations: list[Explanation]
    seconds: list[float]
    own_dependence: bool

    def error(self, reference: Explanation) -> float:
        errors = [
            metrics.mean_absolute_error(e.values, reference.values) for e in self.explanations
        ]
        return float(np.mean(errors))

    def claimed_error(self) -> float:
        """The MAE that its standard errors imply. NaN if they leave out a bias."""
        errors = [_implied_error(explanation) for explanation in self.explanations]
        return np.nan if self.own_dependence else float(np.mean(errors))


def compare_methods(
    model: Any,
    X: Any,
    background: Any = None,
    methods: Iterable[str | Method] | Mapping[str, Any] | None = None,
    *,
    reference: Explanation | None = None,
    top_k: int = 3,
    n_repeats: int = 3,
    **options: Any,
) -> MethodComparison:
    """Explain `X` by several methods, and measure each against the true values.

    The dependence is fitted once, so all methods play one game, and only the error of the
    computation is compared. The doubt about a committee's fit is no part of it.

    Parameters
    ----------
    model, X, background
        As in `explain`.
    methods : names or objects from `kinshap.methods`, or {label: one of those}
        The first that is not exact is the baseline of the skill score. In place of a method, a
        label may have a dict with any of "method", "tolerance", "max_evaluations" and "dependence".
        By default, KernelSHAP on 50 coalitions and the other samplers, within 50,000 evaluations.
    reference : Explanation
        The true values of `X`. By default they are exact where that is cheap, and otherwise
        sampled until their error is a quarter of the best method's.
    top_k : int
        How many of a row's strongest features are compared.
    n_repeats : int
        The seeds to average over. All rows share a seed's coalitions, so one seed can be lucky.
    **options
        As in `explain`, except that `tolerance` is 0.005 by default under any dependence.

    Returns
    -------
    MethodComparison

    Examples
    --------
    >>> import numpy as np, kinshap
    >>> X = np.random.default_rng(0).normal(size=(100, 3))
    >>> X[:, 1] += 3 * X[:, 0]
    >>> options = {"methods": ["exact"], "dependence": "marginal"}
    >>> comparison = kinshap.compare_methods(lambda T: T.max(axis=1), X[:2], X, **options)
    >>> comparison.to_frame()["mae"].tolist()
    [0.0]
    """
    entries = _read_entries(_USUAL_METHODS if methods is None else methods)
    if methods is None and options.get("order") is not None:
        del entries["divisive"]
    check_count("top_k", top_k, least=1)
    check_count("n_repeats", n_repeats, least=1)
    if "method" in options:
        raise TypeError("compare_methods takes methods=, a list, and not method=.")
    if methods is None and options.get("max_evaluations") is None:
        options["max_evaluations"] = _USUAL_EVALUATIONS
    if options.get("tolerance") is None:
        options["tolerance"] = DEFAULT_TOLERANCE
    _check_reference_kind(reference)
    fitted = Explainer(model, X if background is None else background, **options)
    _check_same_dependence(reference, fitted.problem.info["dependence"])
    seeds = int(fitted.problem.stopping.seed) + np.arange(int(n_repeats) + 1)
    n_runs = len(entries) * (int(n_repeats) + _needs_warm_up(seeds[:-1])) + (reference is None)
    n_rows = len(fitted.problem.schema.encode(X).matrix)
    with _one_bar(n_runs * n_rows, options.get("progress")):
        runs = {label: _run(fitted, X, entry, seeds[:-1]) for label, entry in entries.items()}
        if reference is None:
            reference = _find_reference(fitted, X, list(runs.values()), int(seeds[-1]))
    _check_same_rows(reference, next(iter(runs.values())).explanations[0])

    noise = _implied_error(reference)
    errors = {k: _beyond_rounding(own.error(reference), reference) for k, own in runs.items()}
    # Nothing can be set against an error of 0.
    baseline = max(errors, key=lambda label: errors[label] > 0)
    # Half the precision aimed for still keeps an MAE within an eighth of its true value.
    unresolved = [k for k, own in runs.items() if own.error(reference) < noise * _PRECISION / 2]
    info = {
        "baseline": baseline,
        "tolerance": options["tolerance"],
        "top_k": min(int(top_k), reference.shape[1]),
        "n_repeats": int(n_repeats),
        "reference_error": noise,
        "unresolved": unresolved,
    }
    scores = [
        {
            "method": label,
            "mae": errors[label],
            "skill": metrics.skill_score(errors[label], errors[baseline]) if errors[label] else 1.0,
            **_score(own, reference, int(top_k)),
        }
        for label, own in runs.items()
    ]
    first_runs = {label: own.explanations[0] for label, own in runs.items()}
    comparison = MethodComparison(pd.DataFrame(scores), first_runs, reference, info)
    if unresolved:
        warnings.warn(comparison.describe_reference(), ConvergenceWarning, stacklevel=2)
    return comparison


def _read_entries(methods: Any) -> dict[str, dict[str, Any]]:
    """Each label's options for `vary`."""
    if not isinstance(methods, Mapping):
        methods = _labelled([methods] if isinstance(methods, str | Method) else list(methods))
    if not methods:
        raise ValueError("methods is empty. Name a method, or leave it out for the usual ones.")
    entries = {}
    for label, given in methods.items():
        entry = dict(given) if isinstance(given, Mapping) else {"method": given}
        if unknown := [option for option in entry if option not in _VARIED]:
            raise ValueError(
                f"{label!r} sets {unknown[0]!r}. A method's own options are {', '.join(_VARIED)}: "
                "pass any other to compare_methods itself."
            )
        if entry.get("tolerance") is None:
            entry.pop("tolerance", None)
        entries[str(label)] = entry | {"method": _method(entry.get("method", "auto"))}
    return entries


def _method(given: Any) -> Method:
    return resolve("A method", given, Method, METHODS)  # type: ignore[type-abstract]


def _labelled(given: list[Any]) -> dict[str, Method]:
    """Each method under its name, with the options that are not its defaults."""
    labelled, seen = {}, Counter[str]()
    for method in map(_method, given):
        usual = settings_of(METHODS[method.name]()) if method.name in METHODS else {}
        own = [f"{k}={v}" for k, v in settings_of(method).items() if v != usual.get(k)]
        label = f"{method.name}({', '.join(own)})" if own else method.name
        seen[label] += 1
        labelled[label if seen[label] == 1 else f"{label} #{seen[label]}"] = method
    return labelled


def vary(
    fitted: Explainer, method: str | Method = "auto", dependence: Any = None, **stopping: Any
) -> Explainer:
    """A copy that shares the fit, and so plays the same game, but has no designs or plans yet."""
    problem = fitted.problem.with_method(_method(method), **stopping)
    if dependence is not None:
        own = resolve("A method's dependence", dependence, Dependence, DEPENDENCES)  # type: ignore[type-abstract]
        problem = fit_dependence(problem, own)
    return fitted._with_problem(problem)


@contextmanager
def _one_bar(n_rows: int, progress: bool | None) -> Iterator[None]:
    """The runs share a bar and don't warn: running out of evaluations shows in the errors."""
    with Workers(rows=n_rows, progress=progress, label="Comparing methods") as workers:
        token = SHARE.set(Share(advance=workers.advance))
        try:
            yield
        finally:
            SHARE.reset(token)


def _needs_warm_up(seeds: Ints) -> bool:
    """The first run compiles the kernels. The median of three or more leaves that out anyway."""
    return len(seeds) < 3


def _run(fitted: Explainer, X: Any, entry: dict[str, Any], seeds: Ints) -> _Runs:
    runs = _Runs([], [], own_dependence=entry.get("dependence") is not None)
    if runs.own_dependence:
        with current_workers().counting(0):
            fitted, entry = vary(fitted, **entry), {**entry, "dependence": None}
    if _needs_warm_up(seeds):
        vary(fitted, **entry)(X)
    for seed in seeds:
        explainer = vary(fitted, **entry, seed=int(seed))
        start = time.perf_counter()
        runs.explanations.append(explainer(X))
        runs.seconds.append(time.perf_counter() - start)
    return runs


def _find_reference(fitted: Explainer, X: Any, runs: list[_Runs], seed: int) -> Explanation:
    for own in runs:
        if own.claimed_error() == 0:
            return own.explanations[0]
    costliest = max(int(own.explanations[0].n_evaluations.max()) for own in runs)
    cap = max(DEFAULT_MAX_EVALUATIONS, 50 * costliest)
    tolerance = max(fitted.problem.stopping.bound, 1e-3)
    for _ in range(_MOST_REFERENCES):
        reference = vary(fitted, tolerance=tolerance, max_evaluations=cap, seed=seed)(X)
        noise = _implied_error(reference)
        least = min(np.fmin(own.claimed_error(), own.error(reference)) for own in runs)
        if noise * _PRECISION <= least or not reference.converged.any():
            break
        # From the errors reached, since a first design may be well within the tolerance.
        reached = reference.sampling_errors.max() / (fitted.problem.scale.max() or np.inf)
        tolerance = min(tolerance, reached) * 0.9 * least / (noise * _PRECISION)
    return reference


def _score(runs: _Runs, reference: Explanation, top_k: int) -> dict[str, float]:
    truth, found = reference.values, runs.explanations
    residuals = [np.abs(e.predictions - e.base_values - e.values.sum(axis=1)).mean() for e in found]
    return {
        "kendall_tau": float(np.mean([metrics.kendall_tau(e.values, truth) for e in found])),
        "top_k": float(np.mean([metrics.top_k_agreement(e.values, truth, top_k) for e in found])),
        "gap": _beyond_rounding(float(np.mean(residuals)), reference),
        "evaluations": float(np.mean([e.n_evaluations.mean() for e in found])),
        "seconds": float(np.median(runs.seconds)),
    }


def _beyond_rounding(size: float, reference: Explanation) -> float:
    return size if size > _ROUNDING * np.abs(reference.values).mean() else 0.0


def _implied_error(explanation: Explanation) -> float:
    return float(_ERROR_OF_NORMAL * explanation.sampling_errors.mean())


def _check_reference_kind(reference: Any) -> None:
    if reference is None:
        return
    if not isinstance(reference, Explanation) or np.isnan(reference.sampling_errors).any():
        raise ValueError(
            "reference must be an Explanation of X by a method that is not biased. Leave it out "
            "to have one computed."
        )


def _check_same_dependence(reference: Explanation | None, dependence: str) -> None:
    if reference is not None and (own := reference.info["dependence"]) != dependence:
        raise ValueError(
            f'reference has dependence="{own}", but the methods are compared under "{dependence}", '
            f'whose true values differ. Pass dependence="{own}", or leave reference out.'
        )


def _check_same_rows(reference: Explanation, other: Explanation) -> None:
    alike = reference.shape == other.shape and reference.feature_names == other.feature_names
    rounding = 1e-5 * np.abs(other.predictions).max()
    if not (alike and np.allclose(reference.predictions, other.predictions, 0, rounding)):
        raise ValueError(
            "reference has other rows, features or predictions than X. Explain the same rows of "
            "the same model, with the same groups and output."
        )
    if not np.allclose(reference.base_values, other.base_values, 0, rounding):
        raise ValueError(
            "reference has another base value, so its background or weights differ. Explain X "
            "against the same background."
        )
