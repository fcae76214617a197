"""Other ways to share a remainder additively, beside the one that `Divisive` uses."""

from dataclasses import dataclass

import numpy as np
from measuring import Batch, markdown, measure, score

from kinshap.methods import Divisive
from kinshap.methods.divisive.design import JOINS, AdditiveJoin, Join, RescalingJoin

_DRAWS = 200


def shares(sizes: np.ndarray, power: float) -> np.ndarray:
    weights = np.abs(sizes) ** power
    weights += ~weights.any(axis=0)
    return weights / weights.sum(axis=0)


@dataclass
class AtEachSplit(RescalingJoin):
    """The published joins' remainders, v(S) − v(S₁) − v(S₂)."""

    power: float
    by_side: bool = False

    def apply(self, division, values, payoffs):
        wholes = [*payoffs.asked[::-1], payoffs.gain]
        for sides, whole in zip(division.splits[::-1], wholes, strict=True):
            players = np.concatenate(sides)
            remainder = whole - values[players].sum(axis=0)
            parts = sides if self.by_side else [players]
            for part in parts:
                values[part] += remainder / len(parts) * shares(values[part], self.power)


@dataclass
class LeafAgainstRest(AdditiveJoin):
    power: float

    def shares(self, sizes, rounding):
        return shares(sizes, self.power)


@dataclass(frozen=True, kw_only=True, eq=False)
class Trial(Divisive):
    rule: Join

    @property
    def join_rule(self) -> Join:
        return self.rule


WAYS = {
    "Each split: equally": AtEachSplit(0),
    "Each split: by size": AtEachSplit(1),
    "Each split: by root of size": AtEachSplit(0.5),
    "Each split: half a side, then by root": AtEachSplit(0.5, by_side=True),
    "Each leaf with the rest: equally": LeafAgainstRest(0),
    "Each leaf with the rest: by size": LeafAgainstRest(1),
    "Each leaf with the rest: by root (kept)": JOINS["additive"],
}


def relative_errors(batches: list[Batch]) -> list[float]:
    """Each way's MAE as a share of the unscaled method's."""
    unscaled = measure(batches, method=Divisive(join="none", n_draws=_DRAWS)).mae
    trials = [Trial(rule=rule, n_draws=_DRAWS) for rule in WAYS.values()]
    return [measure(batches, method=trial).mae / unscaled for trial in trials]


def table(errors: dict[str, list[float]]) -> str:
    lines = zip(WAYS, *(map(score, column) for column in errors.values()), strict=True)
    return markdown(["Remainder and its shares", *errors], list(map(list, lines)))
