"""Scoring candidates in rounds, so that the budget goes to those that are hard to tell apart."""

from __future__ import annotations

import numpy as np

from kinshap.dependence import NotApplicable
from kinshap.engine.selection.scoring import Candidate, ModelFailure, Scorer

TIE = 0.005
"""A slower candidate has to be better by this share of the score."""
_TIE_ERRORS = 1.5
"""And by so many standard errors: with several rivals, one often leads by one through luck."""
_FIRST_BLOCKS = (4, 16)
_FIRST_SHARE = 16
"""A candidate's first round takes at most one part in so many of the budget."""
_CLEAR = 2.0
"""The standard errors by which a candidate has to trail before it leaves the race."""
_FASTEST_FIRST = ("gaussian", "copula")
_MODEL_SECONDS = 1e-6
"""What a usual model takes for one draw."""


class Race:
    def __init__(self, scorer: Scorer, budget: int) -> None:
        self.scorer, self.budget = scorer, budget
        self.running: list[Candidate] = []
        self.beaten: list[Candidate] = []
        self.failures: dict[str, Exception] = {}
        first = np.clip(budget // (_FIRST_SHARE * scorer.evaluations(0, 1)), *_FIRST_BLOCKS)
        self.n_blocks = min(int(first), len(scorer.held_out.blocks))
        self.n_evaluations = 0

    def enter(self, candidate: Candidate) -> None:
        self.running.append(candidate)
        self._catch_up(candidate)

    def run(self, reserve: Candidate, like: Candidate) -> None:
        """Race those that entered, and then `reserve` if its `like` leads or has failed."""
        self._narrow(keeps_room=like)
        leader = min(self.running, key=lambda each: self.scorer.mse_v(each).value, default=None)
        if leader is like or like.dependence.name in self.failures:
            self.enter(reserve)
            self._narrow(keeps_room=None)

    def _narrow(self, keeps_room: Candidate | None) -> None:
        """Double the blocks until one candidate is left, or the rows or the budget are used up."""
        self._drop_beaten()
        while len(self.running) > 1:
            if (n_blocks := self._affordable(keeps_room in self.running)) == self.n_blocks:
                break
            self.n_blocks = n_blocks
            for candidate in list(self.running):
                self._catch_up(candidate)
            self._drop_beaten()

    def ranking(self) -> list[Candidate]:
        """The winner first: the fastest of those that tie with the lowest score."""
        if not self.running:
            return self.beaten[::-1]
        ranked = sorted(self.running, key=lambda candidate: self.scorer.mse_v(candidate).value)
        trusted = [each for each in ranked if not self.is_refuted(each)]
        trusted = trusted or [each for each in ranked if each.dependence.name == "copula"] or ranked
        winner = min((each for each in trusted if self._ties(each, trusted[0])), key=slowness)
        return [winner, *(each for each in ranked if each is not winner), *self.beaten[::-1]]

    def is_refuted(self, candidate: Candidate) -> bool:
        """Whether the data show it to be a wrong model of them, so that only a clear win counts.

        A Gaussian is in a race because it failed its tests. A copula is a mixture of one
        component, and held-out likelihood tells that from several far better than the score does.
        """
        fits = (fit for each in self.running + self.beaten for fit in each.samplers.values())
        several = (fit.info.get("n_components", 1) > 1 for fit in fits)
        name = candidate.dependence.name
        return name == "gaussian" or (name == "copula" and any(several))

    def _ties(self, candidate: Candidate, best: Candidate) -> bool:
        gap = self.scorer.difference(candidate, best)
        return gap.value <= max(TIE * self.scorer.mse_v(best).value, _TIE_ERRORS * gap.std_error)

    def _catch_up(self, candidate: Candidate) -> None:
        self.n_evaluations += self.scorer.evaluations(len(candidate.losses), self.n_blocks)
        try:
            self.scorer.extend(candidate, self.n_blocks)
        except (NotApplicable, ModelFailure) as failure:
            if isinstance(failure, NotApplicable) and not candidate.losses:
                self.n_evaluations -= self.scorer.evaluations(0, self.n_blocks)
            self.running.remove(candidate)
            self.failures[candidate.dependence.name] = failure

    def _affordable(self, with_newcomer: bool) -> int:
        def cost(n_blocks: int) -> int:
            further = len(self.running) * self.scorer.evaluations(self.n_blocks, n_blocks)
            return further + with_newcomer * self.scorer.evaluations(0, n_blocks)

        n_blocks = min(2 * self.n_blocks, len(self.scorer.held_out.blocks))
        while n_blocks > self.n_blocks and cost(n_blocks) > self.budget - self.n_evaluations:
            n_blocks -= 1
        return n_blocks

    def _drop_beaten(self) -> None:
        for candidate in sorted(self.running, key=lambda each: -self.scorer.mse_v(each).value):
            if any(
                self.beats(rival, candidate) for rival in self.running if rival is not candidate
            ):
                self.running.remove(candidate)
                self.beaten.append(candidate)

    def beats(self, rival: Candidate, candidate: Candidate, clear: float = _CLEAR) -> bool:
        gap = self.scorer.difference(candidate, rival)
        margin = TIE * abs(self.scorer.mse_v(rival).value)
        favoured = slowness(rival) < slowness(candidate) and not self.is_refuted(rival)
        return gap.value + (margin if favoured else -margin) > clear * gap.std_error


def slowness(candidate: Candidate) -> tuple[float, int]:
    """An order by the cost of a coalition that rests on shapes alone, never on timings.

    The cost of a draw would mislead: ctree's is the lowest, but it needs far more of them.
    """
    name, sampler = candidate.dependence.name, candidate.samplers[0]
    if name in _FASTEST_FIRST:
        return 0.0, _FASTEST_FIRST.index(name)
    return (sampler.seconds_per_draw + _MODEL_SECONDS) * sampler.usual_draws, 0
