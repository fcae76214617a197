"""From the `dependence` option to a fit. For "auto", held-out scores weigh a committee."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from kinshap._runtime.arrays import Floats
from kinshap._runtime.options import resolve
from kinshap.dependence import (
    DEPENDENCES,
    Background,
    Causal,
    Committee,
    Dependence,
    Marginal,
    NotApplicable,
)
from kinshap.dependence.base import FIT_SEED
from kinshap.dependence.committee import Pair, auto_candidates, fit_pairs
from kinshap.engine.problem import Problem
from kinshap.engine.routes import TreePath
from kinshap.engine.selection.held_out import (
    BLOCK_COALITIONS,
    BLOCK_ROWS,
    LEAST_ROWS,
    HeldOut,
    count_to_hold_out,
    varying_players,
)
from kinshap.engine.selection.normality import check_gaussian_draws, looks_normal
from kinshap.engine.selection.scoring import ModelFailure, Residuals, Scorer

_SCORED_ROWS = 1024
_DRAWS = 16
_USUAL_COLUMNS = 64
"""Wider tables are scored on fewer rows, since a draw costs more."""
_LEAST_KINDS = 2
"""One kind alone can't show its own bias."""
_WEIGHT_STEPS = 20
"""Weights are multiples of one part in so many, so that rounding in the scores can't move them."""
_LEAST_WEIGHT = 0.1
_PRIOR_SPREAD = 0.25
"""How far a weight is from an equal share, as far as we know before scoring."""

_NORMAL = "The background passes tests of joint normality, so no other model can gain."
_NOT_NORMAL = "The background fails tests of joint normality."
_ONE_ROW = "The background is one row, against which every dependence gives the same values."
_IN_RESERVE = f"It is tried only where fewer than {_LEAST_KINDS} other models apply."


def read_dependence(given: str | Dependence) -> Dependence:
    """The object that a user's option stands for."""
    known: dict[str, type[Dependence]] = {"auto": Committee, TreePath.name: TreePath, **DEPENDENCES}
    return resolve("dependence", given, Dependence, known)  # type: ignore[type-abstract]


def fit_dependence(problem: Problem, dependence: Dependence) -> Problem:
    """The problem under this dependence. A committee without weights gets them from its scores."""
    if not dependence.takes_sparse:
        problem = replace(problem, background=problem.background.dense())
    conditional = dependence.conditional_model if isinstance(dependence, Causal) else dependence
    if isinstance(conditional, Committee) and _is_reference_row(problem.background):
        record: dict[str, Any] = {
            "choice": Marginal.name,
            "reason": _ONE_ROW,
            "scores": [],
            "not_scored": {},
        }
        record |= {"n_evaluations": 0, "default_members": conditional.members is None}
        return replace(problem.with_dependence(Marginal()), selection=record)
    if isinstance(dependence, Causal):
        plain = fit_dependence(problem, dependence.conditional_model)
        assert plain.dependence is not None and plain.sampler is not None
        chosen = replace(dependence, conditional=plain.dependence)
        return replace(plain, dependence=chosen, sampler=chosen.intervening(plain.sampler))
    if not isinstance(dependence, Committee) or dependence.weights is not None:
        return problem.with_dependence(dependence)
    selection = _Selection(problem)
    if dependence.members is None:
        selection.enter_defaults()
    else:
        selection.enter(dependence.kinds)
    committee, pairs, record = selection.finish()
    sampler = committee.fit_rest(problem.background, FIT_SEED, pairs).with_hints(problem.hints)
    record["default_members"] = dependence.members is None
    return replace(problem.with_dependence(committee, sampler), selection=record)


def _is_reference_row(background: Background) -> bool:
    """One observation can't show how the background's sampling moves the values.

    Against one row every dependence gives the marginal values, whose errors make no such claim.
    """
    if len(background.weights) == 1:
        return True
    if background.subjects is not None and background.n_units == 1:
        raise ValueError(
            "All rows of the background are of one subject, which can't show how subjects differ. "
            'Add other subjects, leave subjects out to speak of this one alone, or use "marginal".'
        )
    return False


class _Selection:
    """Fits each candidate to two halves, and scores each half's fit on the other half."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.reason = problem, _nothing_to_score(problem)
        self.kinds: list[Dependence] = []
        self.pairs: list[Pair] = []
        self.residuals: list[Residuals] = []
        self.failures: dict[str, Exception] = {}
        self.not_tried: dict[str, str] = {}
        self.scorer = None if self.reason else _scorer(problem)

    def enter_defaults(self) -> None:
        # A linear model's closed form needs no draws, however wide the table is.
        width = 0 if self.problem.compilation.is_affine else len(self.problem.background.profile)
        candidates = [kind for kind in auto_candidates() if width <= kind.most_columns_in_auto]
        normal = [kind for kind in candidates if kind.assumes_normality]
        others = [kind for kind in candidates if not kind.assumes_normality]
        if normal and (obstacle := self._against_normality()):
            self.not_tried = {kind.name: obstacle for kind in normal}
        else:
            self.enter(normal)
        if self.kinds:
            self.reason, self.not_tried = _NORMAL, {kind.name: _NORMAL for kind in others}
            return
        self.enter([kind for kind in others if not kind.is_reserve])
        for kind in (kind for kind in others if kind.is_reserve):
            if len(self.kinds) < _LEAST_KINDS:
                self.enter([kind])
            else:
                self.not_tried[kind.name] = _IN_RESERVE

    def enter(self, kinds: list[Dependence]) -> None:
        pairs = fit_pairs([(kind, 0) for kind in kinds], self.problem.background, FIT_SEED)
        for kind, pair in zip(kinds, pairs, strict=True):
            try:
                if isinstance(pair, NotApplicable):
                    raise pair
                if self.scorer is not None:
                    self.residuals.append(self.scorer.across_halves(pair))
            except (NotApplicable, ModelFailure) as failure:
                self.failures[kind.name] = failure
            else:
                self.kinds.append(kind)
                self.pairs.append(pair)

    def finish(self) -> tuple[Committee, dict[int, Pair], dict[str, Any]]:
        """The committee, the fits that its members have already, and the record of the choice."""
        if not self.kinds:
            reasons = "".join(
                f"\n  {name}: {why} {why.__cause__ or ''}" for name, why in self.failures.items()
            )
            refuses = any(isinstance(why, ModelFailure) for why in self.failures.values())
            fix = (
                "Have the model handle any mix of the columns' values, or use" if refuses else "Use"
            )
            raise NotApplicable(
                f"The committee has no conditional model for this background and model. {fix} "
                f'dependence="marginal".{reasons}'
            ) from list(self.failures.values())[-1]
        weights: Floats = np.full(len(self.kinds), 1 / len(self.kinds))
        scores = []
        if self.scorer is not None:
            weights = _stack(self.scorer, self.residuals)
            scores = self._scores(self.scorer, weights)
        kept = np.flatnonzero(weights)
        committee = Committee([self.kinds[k] for k in kept], weights[kept].tolist())
        shares = ", ".join(f"{self.kinds[k].name} {weights[k]:.0%}" for k in kept)
        record = {
            "choice": committee.name,
            "reason": self.reason
            or f"Its members are weighed by their scores on held-out rows: {shares}.",
            "scores": scores,
            "not_scored": self.not_tried | {name: str(why) for name, why in self.failures.items()},
            "n_evaluations": 0 if self.scorer is None else self.scorer.n_evaluations,
        }
        return committee, {place: self.pairs[k] for place, k in enumerate(kept)}, record

    def _against_normality(self) -> str | None:
        rng = np.random.default_rng([FIT_SEED, *b"normality"])
        try:
            check_gaussian_draws(self.problem, rng)
        except NotApplicable as failure:
            return str(failure)
        return None if looks_normal(self.problem.background, rng) else _NOT_NORMAL

    def _scores(self, scorer: Scorer, weights: Floats) -> list[dict[str, Any]]:
        """The committee's first. Each model's is that of one fit to half of the background."""
        mean = np.tensordot(weights, self.residuals, 1)
        names = [Committee.name, *(kind.name for kind in self.kinds)]
        scores = []
        for name, weight, own in zip(names, [1.0, *weights], [mean, *self.residuals], strict=True):
            score, difference = scorer.mse_v(own), scorer.difference(own, mean)
            scores.append(
                {
                    "dependence": name,
                    "weight": float(weight),
                    "mse_v": score.value,
                    "std_error": score.std_error,
                    "difference": difference.value,
                    "difference_std_error": difference.std_error,
                    "n_rows": scorer.held_out.n_rows,
                    "n_coalitions": BLOCK_COALITIONS * len(scorer.held_out.blocks),
                }
            )
        return scores


def _nothing_to_score(problem: Problem) -> str | None:
    outcome = "so its members count equally."
    if count_to_hold_out(problem.background) < LEAST_ROWS:
        return f"The background has too few distinct rows to hold any out, {outcome}"
    if varying_players(problem.background).sum() < 2:
        return f"Fewer than two features vary, {outcome}"
    if not problem.scale.any():
        return f"The model is constant on the background, {outcome}"
    return None


def _scorer(problem: Problem) -> Scorer:
    """Its size rests on shapes alone, so that neither timings nor the tolerance move a weight."""
    background, scale = problem.background, problem.scale
    wanted = max(
        2 * BLOCK_ROWS, int(_SCORED_ROWS * min(1, _USUAL_COLUMNS / background.matrix.shape[1]))
    )
    passes = int(np.clip(wanted // count_to_hold_out(background), 1, 4))
    held_out = HeldOut(background, FIT_SEED, n_rows=wanted, passes=passes, most_folds=1)
    # Every output that varies counts the same, whatever its units.
    weights = np.mean(scale**2) / np.where(scale > 0, scale**2, np.inf) / np.count_nonzero(scale)
    return Scorer(problem, held_out, _DRAWS, weights)


def _stack(scorer: Scorer, residuals: list[Residuals]) -> Floats:
    """The weights of the mean with the lowest MSE_v (Breiman's stacking), shrunk towards equal."""
    from scipy.optimize import minimize

    n = len(residuals)
    if n == 1:
        return np.ones(1)
    mean = np.mean(residuals, axis=0)
    unit = abs(scorer.mse_v(mean).value) or 1.0
    products = np.array([[scorer.product(a, b).value for a in residuals] for b in residuals]) / unit
    # Curvature of the score between two kinds, and the noise in its slope.
    curvature = np.mean([scorer.mse_v(own - mean).value for own in residuals]) / unit
    noise = np.mean([scorer.product(own - mean, mean).std_error for own in residuals]) / unit
    ridge = (noise / _PRIOR_SPREAD) ** 2 / max(curvature, noise, 1e-12) + 1e-9
    form = products + ridge * np.eye(n)
    weights = minimize(
        lambda w: w @ form @ w / max(curvature, ridge),
        np.full(n, 1 / n),
        bounds=[(0, 1)] * n,
        constraints={"type": "eq", "fun": lambda w: w.sum() - 1},
    ).x
    kept = weights >= _LEAST_WEIGHT / 2
    kept[np.lexsort([np.diag(products), -weights.round(6)])[:_LEAST_KINDS]] = True
    weights = np.rint(np.where(kept, weights.clip(_LEAST_WEIGHT), 0) * _WEIGHT_STEPS)
    return weights / weights.sum()
