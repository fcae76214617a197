"""SAGE's game (Covert, Lundberg and Lee, 2020): minus the loss of the expected prediction.

The loss of a mean of n draws is too high by about c / n, and that of half as many by twice that.
So twice the first less the second has no such term (Quenouille's jackknife), whatever the loss.
For squared error it is the product of two independent residuals, which has no bias at all.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from kinshap._runtime.arrays import Bools, Floats, Ints
from kinshap.dependence.draws import sobol_uniforms
from kinshap.game import Coalitions, Game, Hints, Request
from kinshap.models import Model
from kinshap.models.scales import PREDICTION, PROBABILITY, RISK, UNKNOWN
from kinshap.tables.schema import listed

GAIN, BIAS, MEMBERS = 0, 1, slice(2, None)
"""The outputs of a `LossGame`. Shapley values are linear, so each passes on to the values."""

_OWN_FUNCTION = "pass a function of y and the predictions as the loss"
_LEAST_PROBABILITY = np.finfo(float).eps
"""As in scikit-learn's `log_loss`."""


@dataclass(frozen=True, eq=False)
class Loss:
    name: str
    function: Callable[[Any, Floats], Any]
    """From outcomes and predictions to one loss a row."""
    outcomes: Any
    is_users: bool = False

    @classmethod
    def of(cls, given: Any, y: Any, model: Model, scale: str, outputs: Floats) -> Loss:
        """`outputs` are the model's on the background, and `y` has no missing value."""
        if callable(given):
            return cls(getattr(given, "__name__", "").strip("<>") or "function", given, y, True)
        if scale == RISK and outputs.shape[1] == 1:
            scale = PROBABILITY
        name = given or ("log_loss" if scale == PROBABILITY else "squared_error")
        if name not in ("log_loss", "squared_error"):
            raise ValueError(
                f'loss is {given!r}. Choose "log_loss" or "squared_error", or {_OWN_FUNCTION}.'
            )
        if scale not in (PROBABILITY, PREDICTION, UNKNOWN):
            raise ValueError(
                f"{name} doesn't fit a model's {scale}. Leave output out, calibrate a classifier "
                f"that has no probabilities, or {_OWN_FUNCTION}."
            )
        in_range = scale != PREDICTION and outputs.min() >= -1e-6 and outputs.max() <= 1 + 1e-6
        is_one = outputs.shape[1] == 1
        of_classes = in_range and (is_one or np.allclose(outputs.sum(axis=1), 1, atol=1e-4))
        if name == "log_loss":
            if not of_classes:
                raise ValueError(
                    "log_loss needs the probabilities of one outcome's classes, which this model "
                    f'doesn\'t give. Use loss="squared_error", or {_OWN_FUNCTION}.'
                )
            return cls(name, _log_loss, _indicators(y, model))
        if of_classes and y.ndim == 1 and not (is_one and model.predictor.classes is None):
            return cls(name, _squared_error, _indicators(y, model))
        return cls(name, _squared_error, _numbers(y, outputs.shape[1]))

    def __call__(self, predictions: Floats, rows: Ints) -> Floats:
        """(..., rows, outputs) predictions of these rows to (..., rows) losses."""
        outcomes = self.outcomes[rows]
        if not self.is_users:
            return self.function(outcomes, predictions)
        flat = predictions.reshape(-1, predictions.shape[-1]).copy()
        outcomes = outcomes[np.arange(len(flat)) % len(rows)]
        losses = np.asarray(self.function(outcomes, flat[:, 0] if flat.shape[1] == 1 else flat))
        if losses.shape != (len(flat),):
            raise ValueError(
                f"The loss function returned shape {losses.shape} for {len(flat):,} rows. It must "
                "return one loss a row, and not their mean: lambda y, p: abs(y - p)."
            )
        if not np.isfinite(losses).all():
            raise ValueError(
                "The loss function returned NaN or infinity for the prediction "
                f"{flat[np.isfinite(losses).argmin()].tolist()}. Have it clip what it can't take."
            )
        return losses.reshape(predictions.shape[:-1]).astype(float)


def _log_loss(indicators: Floats, probabilities: Floats) -> Floats:
    if indicators.shape[1] == 1:
        of_outcome = np.abs(probabilities[..., 0] - (1 - indicators[:, 0]))
    else:
        of_outcome = probabilities[..., np.arange(len(indicators)), indicators.argmax(axis=1)]
    return -np.log(np.maximum(of_outcome, _LEAST_PROBABILITY))


def _squared_error(outcomes: Floats, predictions: Floats) -> Floats:
    return np.square(outcomes - predictions).sum(axis=-1)


def _indicators(y: Any, model: Model) -> Floats:
    """(rows, outputs) 1 for each row's class. A single output is that of the second class."""
    names, classes = model.output_names, model.predictor.classes
    if y.ndim != 1:
        raise ValueError(f"y has shape {y.shape}. Pass one label a row, or {_OWN_FUNCTION}.")
    known = list(range(max(2, len(names)))) if classes is None else np.asarray(classes).tolist()
    place: dict[Any, int] = {name: k for k, name in enumerate(names if len(names) > 1 else ())}
    place |= {key: k for k, label in enumerate(known) for key in (str(label), label)}
    codes, labels = pd.factorize(y)
    places = np.array([place.get(label, place.get(str(label), -1)) for label in labels])
    if (places < 0).any():
        raise ValueError(
            f"y has the labels {listed(labels[places < 0].tolist())}, which the model doesn't "
            f"know. Its classes are {listed(known)}. Recode y, or drop those rows."
        )
    return np.eye(len(known))[places[codes], -len(names) :]


def _numbers(y: Any, n_outputs: int) -> Floats:
    try:
        numbers = np.asarray(y, dtype=float).reshape(len(y), -1)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"squared_error needs numbers in y ({error}). Pass the classifier itself, whose "
            "classes tell what the labels mean, or recode y."
        ) from error
    if numbers.shape[1] != n_outputs or not np.isfinite(numbers).all():
        raise ValueError(
            f"squared_error needs {n_outputs} finite numbers for each row of y, one for each of "
            f"the model's outputs. Correct y, or {_OWN_FUNCTION}."
        )
    return numbers


class LossGame(Game):
    """Besides its `GAIN`, a payoff has the `BIAS` that may be left, and each of the `MEMBERS`'
    own gain less that of the committee's mean prediction.

    A payoff's draws come in independent runs. Each half of those is one member's.
    """

    def __init__(self, game: Game, loss: Loss, places: Ints) -> None:
        """`places` are those of the game's rows among the loss's outcomes."""
        self.game, self.loss, self.places = game, loss, places
        self.n_players, self.exact_draws, self.scale = game.n_players, game.exact_draws, np.zeros(1)
        self.hints = Hints(draws_match_empty=game.hints.draws_match_empty)
        self.n_runs = 8 if game.members else 4
        self.empty, self.full = self._exact(game.empty, places), self._exact(game.full, places)
        for k, member in enumerate(game.members):
            self.empty[:, MEMBERS][:, k] = -loss(member.empty, places) - self.empty[:, GAIN]

    def _exact(self, predictions: Floats, places: Ints) -> Floats:
        payoffs = np.zeros((*predictions.shape[:-1], MEMBERS.start + len(self.game.members)))
        payoffs[..., GAIN] = -self.loss(predictions, places)
        return payoffs

    def payoffs(self, request: Request, rows: Ints) -> Floats:
        game, places, n_runs = self.game, self.places[rows], self.n_runs
        if request.draws is None or request.draws.min() >= (game.exact_draws or np.inf):
            return self._exact(game.payoffs(Request(request.coalitions), rows), places)
        assert request.streams is not None
        uniforms = sobol_uniforms(np.ones(len(request.streams), int), request.streams, n_runs + 2)
        players = np.cumsum(game.shares)[:-1].searchsorted(uniforms[:, n_runs:])
        runs = Request(
            _Repeated(request.coalitions, n_runs),
            (request.draws // n_runs).repeat(n_runs),
            uniforms[:, :n_runs].ravel(),
            members=players.repeat(n_runs // 2) if game.members else None,
        )
        means = game.payoffs(runs, rows).reshape(len(uniforms), n_runs, len(rows), -1)
        losses, corrected = self.loss(means, places), []
        while means.shape[1] > 1:
            means, coarser = (means[:, ::2] + means[:, 1::2]) / 2, losses
            losses = self.loss(means, places)
            corrected.append((coarser[:, ::2] + coarser[:, 1::2]) / 2 - 2 * losses)
        payoffs = np.zeros((len(uniforms), len(rows), self.full.shape[1]))
        payoffs[..., GAIN] = gains = corrected[-1][:, 0]
        # What the correction still gains from a doubling of the draws is about what it lacks.
        payoffs[..., BIAS] = corrected[1].mean(axis=1) - corrected[0].mean(axis=1)
        if game.members:
            own, both = corrected[-2], corrected[-2].mean(axis=1)
            for half, member in enumerate(players.T):
                # The mean of both halves holds half of this member's own deviation.
                deviations = 2 * (own[:, half] - both) + both - gains
                deviations /= 2 * game.shares[member, None]
                payoffs[np.arange(len(member)), :, MEMBERS.start + member] += deviations
        return payoffs


@dataclass(frozen=True, eq=False)
class _Repeated:
    coalitions: Bools | Coalitions
    times: int

    def __len__(self) -> int:
        return len(self.coalitions) * self.times

    def __getitem__(self, run: slice, /) -> Bools:
        places = np.arange(*run.indices(len(self))) // self.times
        return self.coalitions[places[0] : places[-1] + 1][places - places[0]]
