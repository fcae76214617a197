"""How close learned values are to the network's true Shapley values, and the errors that follow."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from torch import Tensor

from kinshap._runtime.arrays import Floats
from kinshap._runtime.workers import Workers
from kinshap.methods import Stopping
from kinshap.methods.auto import Auto
from kinshap.results.text import counted
from kinshap.via.game import NetworkGame
from kinshap.via.network import ValueNetwork

if TYPE_CHECKING:
    from kinshap.plots.fidelity import FidelityPlots

_TOLERANCE = 0.01
_ROUNDING = 1e-20
"""A squared error below this share of the squared values is none."""


@dataclass(frozen=True, eq=False)
class Fidelity:
    """Learned values beside the true Shapley values of the same model.

    `cosine` and `spearman` compare a row's values, and are means over rows and outputs. `r2` is
    over all values of an output, so it also sees a wrong scale. The true values are estimates, and
    `r2_ceiling` is what perfect values would score against them.
    """

    cosine: float
    spearman: float
    r2: float
    r2_ceiling: float
    n_rows: int
    learned: Floats = field(repr=False)
    """(rows, features, outputs), as `true` is."""
    true: Floats = field(repr=False)

    @classmethod
    def of(cls, learned: Floats, true: Floats, true_errors: Floats) -> Fidelity:
        from scipy.stats import rankdata

        ranks = [rankdata(v, axis=1) - (v.shape[1] + 1) / 2 for v in (learned, true)]
        rounding, variance = _ROUNDING * np.square(true).mean(axis=(0, 1)), true.var(axis=(0, 1))
        variance *= variance > rounding

        def explained(errors: Floats) -> float:
            squares = np.square(errors).mean(axis=(0, 1))
            return float(1 - ratio(squares, variance, otherwise=squares > rounding).mean())

        scores = _cosine(learned, true), _cosine(*ranks), explained(learned - true)
        return cls(*scores, explained(true_errors), len(learned), learned, true)

    def unlinked(self) -> Fidelity:
        """With each feature's pairs sorted, since a row can be worked out from all its values."""
        order = self.learned.argsort(axis=0)
        learned, true = (np.take_along_axis(v, order, 0) for v in (self.learned, self.true))
        return replace(self, learned=learned, true=true)

    def summary(self) -> dict[str, Any]:
        names = ("cosine", "spearman", "r2", "r2_ceiling", "n_rows")
        return {name: getattr(self, name) for name in names}

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame([self.summary()])

    @property
    def plot(self) -> FidelityPlots:
        from kinshap.plots.fidelity import FidelityPlots

        return FidelityPlots(self)

    def __repr__(self) -> str:
        return (
            f"Fidelity on {counted(self.n_rows, 'row')}: cosine {self.cosine:.3f}, "
            f"Spearman {self.spearman:.3f}, R² {self.r2:.3f} (of at most {self.r2_ceiling:.3f})"
        )


def measure(
    network: ValueNetwork,
    inputs: Tensor,
    background: Tensor | None,
    evaluations: int,
    progress: bool | None,
) -> Fidelity:
    """Solve the network's game for these rows, with at most so many evaluations each."""
    stopping = Stopping(tolerance=_TOLERANCE, max_evaluations=evaluations)
    with Workers(rows=len(inputs), progress=progress, label="Measuring fidelity"):
        estimate = Auto().solve(NetworkGame(network, inputs, background), stopping)
    active = network.over_rows(network.is_active, inputs).numpy()[..., None]
    learned = network.over_rows(network.values, inputs).double().numpy()
    return Fidelity.of(learned, estimate.values * active, estimate.std_errors * active)


def ratio(top: Any, bottom: Floats, otherwise: Any = 0.0) -> Floats:
    return np.where(bottom > 0, top / np.where(bottom > 0, bottom, 1), otherwise)


def _cosine(first: Floats, second: Floats) -> float:
    """Two rows of zeros agree; one of zeros agrees with nothing else."""
    lengths = np.linalg.norm(first, axis=1), np.linalg.norm(second, axis=1)
    both_zero = lengths[0] + lengths[1] == 0
    return float(ratio((first * second).sum(axis=1), lengths[0] * lengths[1], both_zero).mean())
