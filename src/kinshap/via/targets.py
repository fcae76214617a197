"""What is predicted: its loss, its scale, and the last adjustment of the scores."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from pandas.api.types import infer_dtype
from sklearn.metrics import r2_score, roc_auc_score, root_mean_squared_error
from torch import Tensor
from torch.nn import functional

from kinshap._runtime.arrays import Floats, Ints
from kinshap.tables.schema import listed
from kinshap.via.network import ValueNetwork

_CALIBRATION_PRIOR = 0.2
"""How far the validation rows are expected to move the log of the slope, and the intercepts."""
_FEW_ROWS = 10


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

    def finish(self, network: ValueNetwork, inputs: Tensor, rows: Ints) -> None:
        """Undo the class weights, and fit a slope and intercepts to the validation rows.

        Shapley values are linear in the game, so they stay Shapley values.
        """
        scores = network.over_rows(network.scores, inputs[rows]).double()
        log_weights = torch.tensor(np.log(self.weights))
        offsets, codes = _as_scores(log_weights), torch.tensor(self.codes[rows])
        # Rounding to whole rows gives a rare class the wrong share of the validation rows.
        held = np.bincount(self.codes[rows], minlength=len(self.weights))
        due = np.bincount(self.codes) * len(rows) / len(self.codes)
        worth = torch.tensor(np.where(held < _FEW_ROWS, due / np.maximum(held, 1), 1))
        # Weights make a network overfit its rare classes, so more is left to correct.
        spread = _CALIBRATION_PRIOR + log_weights.std()
        free = torch.zeros(1 + self.n_outputs, dtype=torch.float64, requires_grad=True)
        optimiser = torch.optim.LBFGS([free], max_iter=100, line_search_fn="strong_wolfe")

        def objective() -> Tensor:
            optimiser.zero_grad()
            logits = as_logits((scores - offsets) * free[0].exp() + free[1:])
            value = functional.cross_entropy(logits, codes, worth)
            value = value + (free / spread).square().sum() / (2 * len(codes))
            value.backward()
            return value

        optimiser.step(objective)
        slope, intercepts = free.detach()[0].exp(), free.detach()[1:]
        network.gain *= slope.item()
        network.shift.copy_((network.shift.cpu() - offsets) * slope + intercepts)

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

    def finish(self, network: ValueNetwork, inputs: Tensor, rows: Ints) -> None:
        """Restore the units, and the mean, which clipped gradients miss on a skewed target."""
        network.gain.copy_(torch.tensor(self.values.std(axis=0)))
        mean = network.over_rows(network.scores, inputs).mean(0)
        network.shift.copy_(torch.tensor(self.values.mean(axis=0)) - mean)

    def judge(self, scores: Tensor, rows: Ints) -> dict[str, float]:
        true, predicted = self.values[rows], scores.numpy()
        r2 = r2_score(true, predicted) if len(rows) > 1 else np.nan
        return {"r2": float(r2), "rmse": float(root_mean_squared_error(true, predicted))}


def as_logits(scores: Tensor) -> Tensor:
    """One column a class."""
    return functional.pad(scores, (1, 0)) if scores.shape[-1] == 1 else scores


def class_weights(given: Any, classes: NDArray[Any], counts: Ints) -> Floats:
    """scikit-learn's own function would miss the label "1", which it looks up as a number."""
    if not isinstance(given, Mapping):
        if given is not None and not (isinstance(given, str) and given == "balanced"):
            raise ValueError(f'class_weight is {given!r}. Pass None, "balanced" or a dict.')
        return np.ones(len(counts)) if given is None else counts.sum() / (len(counts) * counts)
    is_match = np.array([[label == key for key in given] for label in classes], dtype=bool)
    if not (is_match.any(axis=0).all() or is_match.any(axis=1).all()):
        raise ValueError(
            f"class_weight names {listed(list(given))}. Name y's classes, which are "
            f"{listed(classes.tolist())}."
        )
    weights = np.where(is_match, np.array(list(given.values()), dtype=float), 1).prod(axis=1)
    if not (np.isfinite(weights) & (weights > 0)).all():
        raise ValueError(f"class_weight gives {weights.tolist()}. Each must be above 0.")
    return weights


def complete(y: Any) -> NDArray[Any]:
    """As an array, since scikit-learn would turn nullable integers and flags into floats."""
    if y is None:
        raise ValueError("ViaSHAP requires y to be passed, but the target y is None.")
    y = np.asarray(y)
    if (missing := pd.isna(y)).any():
        raise ValueError(
            f"y contains NaN or another missing value, first in row {np.argwhere(missing)[0, 0]}. "
            "Drop the rows that have no target."
        )
    return y


def plain_labels(y: NDArray[Any]) -> NDArray[Any]:
    kind = infer_dtype(y)
    if kind not in ("string", "integer", "floating", "mixed-integer-float", "boolean"):
        raise ValueError(
            f"Unknown label type: y holds {listed(sorted({type(label).__name__ for label in y}))}. "
            "Pass only text, whole numbers or flags, for instance with y.astype(str)."
        )
    return y if kind == "string" else np.array(y.tolist())


def _as_scores(logits: Tensor) -> Tensor:
    return logits.diff() if len(logits) == 2 else logits - logits.mean()
