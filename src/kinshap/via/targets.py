"""What is predicted: its loss, its scale, and the last adjustment of the scores."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.metrics import r2_score, roc_auc_score, root_mean_squared_error
from torch import Tensor
from torch.nn import functional

from kinshap.arrays import Floats, Ints
from kinshap.via.network import ValueNetwork

_CALIBRATION_PRIOR = 0.2
"""How far the validation rows are expected to move the log of the slope, and the intercepts."""


@dataclass(frozen=True, eq=False)
class Classes:
    """Class numbers. Two classes have one score, the log-odds of the second."""

    codes: Ints
    weights: Floats

    @property
    def n_outputs(self) -> int:
        return len(self.weights) if len(self.weights) > 2 else 1

    @property
    def strata(self) -> Ints:
        return self.codes

    def tensor(self, device: torch.device) -> Tensor:
        """(rows, 2): the class, and a weight whose mean is 1."""
        weights = self.weights[self.codes]
        columns = np.column_stack([self.codes, weights / weights.mean()])
        return torch.tensor(columns, dtype=torch.float32, device=device)

    def start(self) -> Tensor:
        return _as_scores(torch.tensor(np.log(np.bincount(self.codes) * self.weights)))

    @staticmethod
    def loss(scores: Tensor, targets: Tensor) -> Tensor:
        losses = functional.cross_entropy(as_logits(scores), targets[:, 0].long(), reduction="none")
        return (losses * targets[:, 1]).mean()

    def finish(self, network: ValueNetwork, scores: Tensor, rows: Ints) -> None:
        """Undo the class weights, and fit a slope and intercepts to the validation rows.

        Shapley values are linear in the game, so they stay Shapley values.
        """
        log_weights = torch.tensor(np.log(self.weights))
        tilt, codes = _as_scores(log_weights), torch.tensor(self.codes[rows])
        # Weights make a network overfit its rare classes, so more is left to correct.
        spread = _CALIBRATION_PRIOR + log_weights.std()
        free = torch.zeros(1 + self.n_outputs, dtype=torch.float64, requires_grad=True)
        optimiser = torch.optim.LBFGS([free], max_iter=100, line_search_fn="strong_wolfe")

        def objective() -> Tensor:
            optimiser.zero_grad()
            logits = as_logits((scores.double() - tilt) * free[0].exp() + free[1:])
            value = functional.cross_entropy(logits, codes)
            value = value + (free / spread).square().sum() / (2 * len(codes))
            value.backward()
            return value

        optimiser.step(objective)
        slope, intercepts = free.detach()[0].exp(), free.detach()[1:]
        network.gain *= slope.item()
        network.shift.copy_((network.shift.cpu() - tilt) * slope + intercepts)

    def judge(self, scores: Tensor, rows: Ints) -> dict[str, float]:
        """The AUC is the mean of each class's against the rest."""
        logs, codes = as_logits(scores.double()).log_softmax(1).numpy(), self.codes[rows]
        present = np.unique(codes)
        aucs = [roc_auc_score(codes == k, logs[:, k]) for k in present if len(present) > 1]
        log_loss = -logs[np.arange(len(codes)), codes].mean()
        return {"auc": float(np.mean(aucs or np.nan)), "log_loss": float(log_loss)}


@dataclass(frozen=True, eq=False)
class Numbers:
    """Targets, (rows, outputs). They are standardised while the network learns."""

    values: Floats

    @property
    def n_outputs(self) -> int:
        return self.values.shape[1]

    @property
    def strata(self) -> Ints:
        return np.zeros(len(self.values), dtype=int)

    def tensor(self, device: torch.device) -> Tensor:
        spread = self.values.std(axis=0)
        standard = (self.values - self.values.mean(axis=0)) / np.where(spread > 0, spread, 1)
        return torch.tensor(standard, dtype=torch.float32, device=device)

    def start(self) -> Tensor:
        return torch.zeros(self.n_outputs)

    @staticmethod
    def loss(scores: Tensor, targets: Tensor) -> Tensor:
        return functional.mse_loss(scores, targets)

    def finish(self, network: ValueNetwork, scores: Tensor, rows: Ints) -> None:
        network.gain.copy_(torch.tensor(self.values.std(axis=0)))
        network.shift.copy_(torch.tensor(self.values.mean(axis=0)))

    def judge(self, scores: Tensor, rows: Ints) -> dict[str, float]:
        true, predicted = self.values[rows], scores.numpy()
        r2 = r2_score(true, predicted) if len(rows) > 1 else np.nan
        return {"r2": float(r2), "rmse": float(root_mean_squared_error(true, predicted))}


def as_logits(scores: Tensor) -> Tensor:
    """One column a class."""
    return functional.pad(scores, (1, 0)) if scores.shape[-1] == 1 else scores


def split_rows(strata: Ints, fraction: float, seed: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Training and validation rows, in random order. Every stratum keeps a training row.

    With too few rows to hold any out, both are all the rows.
    """
    order = np.random.default_rng(seed).permutation(len(strata))
    is_held = np.zeros(len(strata), dtype=bool)
    for stratum in np.unique(strata):
        members = np.flatnonzero(strata[order] == stratum)
        is_held[members[: int(fraction * len(members))]] = True
    return (order[~is_held], order[is_held]) if is_held.any() else (order, order)


def _as_scores(logits: Tensor) -> Tensor:
    return logits.diff() if len(logits) == 2 else logits - logits.mean()
