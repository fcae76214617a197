"""Choosing the dependence for `dependence="auto"`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from kinshap._runtime.options import resolve
from kinshap._runtime.workers import Workers, current_workers
from kinshap.dependence import DEPENDENCES, Dependence, NotApplicable, Sampler
from kinshap.dependence.base import FIT_SEED
from kinshap.engine.problem import Problem
from kinshap.engine.routes import TreePath
from kinshap.engine.selection.held_out import (
    BLOCK_COALITIONS,
    LEAST_ROWS,
    HeldOut,
    count_to_hold_out,
    varying_players,
)
from kinshap.engine.selection.normality import check_gaussian_draws, looks_normal
from kinshap.engine.selection.race import Race, slowness
from kinshap.engine.selection.scoring import Candidate, Scorer
from kinshap.models import Evaluator
from kinshap.models.compiled import CompiledModel

_HELD_OUT_ROWS = 4096
_MANY_ROWS = 1500
_FEW_SCORED_ROWS = 128
_DRAWS = 32
_TRAINING_ROWS = 2**15
_BUDGETS = (2**19, 2**22)
"""The evaluations for a model of unknown speed, and the most for fast trees."""
_TREE_SECONDS = 2.0
_EVALUATIONS_A_ROW = 1024
_USUAL_COLUMNS = 64
_CLEARLY_NOT_NORMAL = 4.0
_NO_DONORS = "It is tried only where empirical, which also draws background rows, scores best."


def read_dependence(given: str | Dependence) -> Dependence | None:
    """The object that a user's option stands for, or None for "auto"."""
    if isinstance(given, str) and given == "auto":
        return None
    known: dict[str, type[Dependence]] = {TreePath.name: TreePath, **DEPENDENCES}
    return resolve("dependence", given, Dependence, known, "auto")  # type: ignore[type-abstract]


def fit_dependence(problem: Problem, dependence: Dependence | None) -> Problem:
    """The problem under this dependence, or under the one that "auto" builds for None."""
    if dependence is not None:
        return problem.with_dependence(dependence)
    chosen, sampler, record = choose_dependence(
        problem, problem.compilation.evaluator, current_workers()
    )
    return replace(
        problem.with_dependence(chosen, sampler.with_hints(problem.hints)), selection=record
    )


def choose_dependence(
    problem: Problem, model: Evaluator, workers: Workers
) -> tuple[Dependence, Sampler, dict[str, Any]]:
    """The dependence, fitted to the whole background, and the record of the choice."""
    rng = np.random.default_rng([FIT_SEED, *b"normality"])
    candidates = _candidates()
    names = list(candidates)
    failures: dict[str, Exception] = {}
    try:
        check_gaussian_draws(problem, model, rng)
    except NotApplicable as failure:
        failures["gaussian"] = failure
        names.remove("gaussian")
    normal = "gaussian" in names and looks_normal(problem.background, rng)

    race = None
    ranking: list[Candidate] = []
    n_rows = count_to_hold_out(problem.background)
    if why := _nothing_to_score(problem, n_rows):
        order = [name for name in names if normal or name != "gaussian"]
    else:
        race = Race(_scorer(problem, model, workers, n_rows), _budget(problem, model, n_rows))
        ranking, why = _run(race, names, normal)
        failures |= race.failures
        order = [candidate.dependence.name for candidate in ranking]
        order += [name for name in names if name not in order and name not in failures]

    fitted = {candidate.dependence.name: candidate.whole for candidate in ranking}
    for name in order:
        dependence = DEPENDENCES[name]()
        try:
            sampler = fitted.get(name) or dependence.fit(problem.background, FIT_SEED)
        except NotApplicable as failure:
            failures[name] = failure
            continue
        ranking = [each for each in ranking if each.dependence.name not in failures]
        record = {
            "choice": name,
            "reason": why or _verdict(race, ranking),
            **_scores(race, ranking),
        }
        record["not_scored"] = {
            other: str(failures.get(other) or why or _NO_DONORS)
            for other in candidates
            if other not in (name, *(each.dependence.name for each in ranking))
        }
        return dependence, sampler, record
    reasons = "".join(f"\n  {name}: {failure}" for name, failure in failures.items())
    raise ValueError(
        'dependence="auto" found no conditional model for this background and model. Have the '
        f'model handle any mix of the columns\' values, or use dependence="marginal".{reasons}'
    ) from list(failures.values())[-1]


def _candidates() -> list[str]:
    return [
        name
        for name, kind in DEPENDENCES.items()
        if kind.in_auto and kind.question == "conditional"
    ]


def _nothing_to_score(problem: Problem, n_rows: int) -> str | None:
    if n_rows < LEAST_ROWS:
        return "The background has too few distinct rows to hold any out, so speed alone decides."
    if varying_players(problem.background).sum() < 2:
        return "Fewer than two features vary, so speed alone decides."
    if not problem.scale.any():
        return "The model is constant on the background, so speed alone decides."
    return None


def _scorer(problem: Problem, model: Evaluator, workers: Workers, n_rows: int) -> Scorer:
    background = problem.background
    n_columns = background.matrix.shape[1]
    # On small or wide tables the fits cost more than the scoring, so they get fewer folds.
    folds = 3 if n_rows < _MANY_ROWS else 5
    scored = min(_HELD_OUT_ROWS, n_rows if n_columns <= _USUAL_COLUMNS else n_rows // folds)
    passes = max(min(2, _HELD_OUT_ROWS // scored), min(4, _FEW_SCORED_ROWS // scored))
    held_out = HeldOut(background, FIT_SEED, n_rows=scored, passes=passes, most_folds=folds)
    # Every output that varies counts the same, whatever its units.
    variances = np.where(problem.scale > 0, problem.scale**2, np.inf)
    weights = np.mean(problem.scale**2) / variances / np.count_nonzero(problem.scale)
    return Scorer(problem, model, held_out, workers, _DRAWS, weights, _TRAINING_ROWS)


def _budget(problem: Problem, model: Evaluator, n_rows: int) -> int:
    """It rests on shapes alone, so that neither timings nor the tolerance change the choice."""
    budget = float(_BUDGETS[0])
    if isinstance(model, CompiledModel) and model.name == "trees":
        budget = np.clip(_TREE_SECONDS / model.seconds_per_row, *_BUDGETS)
    n_columns = problem.background.matrix.shape[1]
    return int(min(budget * min(1, _USUAL_COLUMNS / n_columns), _EVALUATIONS_A_ROW * n_rows))


def _run(race: Race, names: list[str], normal: bool) -> tuple[list[Candidate], str | None]:
    """The candidates from the winner down, and the reason if it is not their scores."""
    waiting = {name: Candidate(DEPENDENCES[name]()) for name in names}
    if normal:
        # No model can beat the right one, so the costly ones are fitted only if doubt arises.
        gaussian, copula = waiting.pop("gaussian"), waiting.pop("copula")
        race.enter(gaussian)
        race.enter(copula)
        if not race.failures and not race.beats(copula, gaussian, _CLEARLY_NOT_NORMAL):
            reason = "The background passes tests of joint normality, so no other model can gain."
            return [gaussian, copula], reason
    # ctree is by far the slowest, and it gains where other donors of rows do.
    ctree = waiting.pop("ctree")
    # The mixture's fit is most of the set-up, and it usually wins.
    race.scorer.fit_ahead(waiting["mixture"])
    for candidate in waiting.values():
        race.enter(candidate)
    race.run(reserve=ctree, like=waiting["empirical"])
    return race.ranking(), None


def _verdict(race: Race | None, ranking: list[Candidate]) -> str:
    if race is None or len(ranking) < 2:
        return "It is the only candidate that applies."
    gaps = {each: race.scorer.difference(each, ranking[0]) for each in ranking[1:]}
    rival = min(gaps, key=lambda each: gaps[each].value)
    gap, name = gaps[rival], rival.dependence.name
    if gap.value > 2 * gap.std_error:
        return f"It scores best on held-out rows, clearly ahead of {name}."
    if gap.value > 0:
        return f"It scores best on held-out rows, although {name} is within the error."
    if race.is_refuted(rival):
        return f"It ties with {name} on held-out rows, and the background shows {name} to be wrong."
    faster = ", and is faster" if slowness(ranking[0]) < slowness(rival) else ""
    return f"It ties with {name} on held-out rows{faster}."


def _scores(race: Race | None, ranking: list[Candidate]) -> dict[str, Any]:
    """Those that left early saw fewer rows, so scores are the choice's plus a paired difference."""
    if race is None or not ranking:
        return {"scores": [], "n_evaluations": 0}
    scorer, choice = race.scorer, ranking[0]
    scores = []
    for candidate in ranking:
        gap = scorer.difference(candidate, choice)
        blocks = scorer.held_out.blocks[: len(candidate.losses)]
        scores.append(
            {
                "dependence": candidate.dependence.name,
                "mse_v": scorer.mse_v(choice).value + gap.value,
                "std_error": scorer.mse_v(candidate).std_error,
                "difference": gap.value,
                "difference_std_error": gap.std_error,
                "n_rows": len(np.unique(np.concatenate([block.observations for block in blocks]))),
                "n_coalitions": BLOCK_COALITIONS * len(blocks),
            }
        )
    return {"scores": scores, "n_evaluations": race.n_evaluations}
