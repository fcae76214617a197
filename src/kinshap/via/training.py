"""Training, for tables and images alike, and the loss whose minimum is at the Shapley values.

The paper's loss is the mean of (v(S) − v(none) − Σ_S φ)² over pairs of a coalition and its
complement. A pair's loss is the sum of two squares: half the difference of its residuals, and half
their sum. The second holds no φ but their total. It is a penalty on interactions and nothing else.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kinshap._runtime.workers import Workers, slices
from kinshap.via.network import ValueNetwork

_LEAST_EPOCH_STEPS = 8
_AVERAGED_STEPS = 100
_MOST_WARM_UP_STEPS = 50
_REFINING_PACE = 0.4


@dataclass(frozen=True)
class Recipe:
    is_joint: bool
    beta: float
    n_pairs: int
    batch_size: int
    learning_rate: float
    weight_decay: float
    max_epochs: int
    patience: int | None
    refine_steps: int
    half_precision: bool
    progress: bool | None


@dataclass(frozen=True)
class Course:
    """What a network learns from. The tensors are on its device."""

    inputs: Tensor
    targets: Tensor
    training: Tensor
    validation: Tensor
    """Row numbers, as `training` is."""
    is_marginal: bool
    loss: Callable[[Tensor, Tensor], Tensor]
    augment: Callable[[Tensor], Tensor]
    """Changes a batch in ways that keep its labels true."""
    explore: Callable[[Tensor], Tensor]
    """Changes a batch into rows near it, whatever their labels."""


class Trainer:
    """Staged training first learns to predict, and then to share out those same predictions.

    The second stage needs no labels, so it sees new rows at every step and can't overfit. Joint
    training is the paper's: both losses at once, on the training rows.
    """

    def __init__(self, network: ValueNetwork, course: Course, recipe: Recipe) -> None:
        self.network, self.course, self.recipe = network, course, recipe
        self.history: list[dict[str, Any]] = []
        self._has_choice = recipe.beta > 0 and network.body.n_players > 1

    def run(self) -> ValueNetwork:
        self._learn_targets()
        if self._has_choice and not self.recipe.is_joint:
            self._refine()
        return self.network.eval().requires_grad_(False)

    def _learn_targets(self) -> None:
        course, recipe = self.course, self.recipe
        network, average = self.network.train(), copy.deepcopy(self.network).eval()
        epoch_steps = max(_LEAST_EPOCH_STEPS, len(course.training) // recipe.batch_size)
        averaged, latest = _floats(average), _floats(network)
        best_loss, best_epoch, best_state = math.inf, 0, {}

        def loss(rows: Tensor) -> Tensor:
            return self._target_loss(network, course.augment(course.inputs[rows]), rows)

        n_steps = recipe.max_epochs * epoch_steps
        for step in self._descend(loss, n_steps, 1.0, recipe.weight_decay, "Training"):
            torch._foreach_lerp_(averaged, latest, max(1 / _AVERAGED_STEPS, 5 / (step + 4)))
            if step % epoch_steps:
                continue
            epoch, held_out = step // epoch_steps, self._validation_loss(average)
            self.history.append({"epoch": epoch, "validation_loss": held_out})
            if held_out < best_loss - 1e-4 or recipe.patience is None:
                best_loss, best_epoch = held_out, epoch
                best_state = copy.deepcopy(average.state_dict())
            elif epoch - best_epoch >= recipe.patience:
                break
        network.load_state_dict(best_state)

    def _refine(self) -> None:
        course, recipe = self.course, self.recipe
        # Without dropout or batch statistics, masked and whole rows meet one function.
        network = self.network.eval()
        teacher = copy.deepcopy(network).requires_grad_(False)

        def loss(rows: Tensor) -> Tensor:
            inputs = course.explore(course.inputs[rows])
            played = play(network, inputs, self._donors(len(rows)), recipe.n_pairs)
            drift = (played.scores - teacher.scores(teacher.embed(inputs))).square().mean()
            return drift + recipe.beta * played.misallocation

        for _ in self._descend(loss, recipe.refine_steps, _REFINING_PACE, 0.0, "Refining values"):
            pass
        self._validation_loss(network)

    def _descend(
        self, loss: Callable[[Tensor], Tensor], n_steps: int, pace: float, decay: float, label: str
    ) -> Iterator[int]:
        """Take AdamW steps, with a warm-up and a cosine decay, and yield each one's number."""
        recipe, parameters = self.recipe, list(self.network.parameters())
        optimiser = torch.optim.AdamW(parameters, betas=(0.9, 0.99), weight_decay=decay, fused=True)
        warm_up = min(_MOST_WARM_UP_STEPS, n_steps / 10)
        n_rows = n_steps * min(recipe.batch_size, len(self.course.training))
        with Workers(rows=n_rows, progress=recipe.progress, label=label) as bar:
            for step, rows in zip(range(1, n_steps + 1), self._batches(), strict=False):
                shape = min(1, step / warm_up) * (1 + math.cos(math.pi * (step - 1) / n_steps)) / 2
                optimiser.param_groups[0]["lr"] = recipe.learning_rate * pace * shape
                optimiser.zero_grad()
                with torch.autocast(rows.device.type, torch.bfloat16, recipe.half_precision):
                    value = loss(rows)
                value.backward()
                torch.nn.utils.clip_grad_norm_(parameters, 2.0, foreach=True)
                optimiser.step()
                bar.advance(len(rows))
                yield step

    def _batches(self) -> Iterator[Tensor]:
        """Whole batches, from one shuffle after another."""
        rows, size = self.course.training, self.recipe.batch_size
        while True:
            order = rows[torch.randperm(len(rows), device=rows.device)]
            yield from order.split(size)[: max(1, len(rows) // size)]

    def _donors(self, count: int) -> Tensor | None:
        inputs = self.course.inputs
        if not self.course.is_marginal:
            return None
        return inputs[torch.randint(len(inputs), (count,), device=inputs.device)]

    def _target_loss(self, network: ValueNetwork, inputs: Tensor, rows: Tensor) -> Tensor:
        targets = self.course.targets[rows]
        if not (self.recipe.is_joint and self._has_choice):
            return self.course.loss(network.scores(network.embed(inputs)), targets)
        played = play(network, inputs, self._donors(len(rows)), self.recipe.n_pairs)
        shapley = played.misallocation + played.interaction
        return self.course.loss(played.scores, targets) + self.recipe.beta * shapley

    @torch.no_grad()
    def _validation_loss(self, network: ValueNetwork) -> float:
        rows, passes = self.course.validation, 1 + 2 * self.recipe.n_pairs * self.recipe.is_joint
        total = 0.0
        for part in slices(len(rows), network.block_rows // passes):
            loss = self._target_loss(network, self.course.inputs[rows[part]], rows[part])
            total += loss.item() * len(rows[part]) / len(rows)
        if not math.isfinite(total):
            raise FloatingPointError("Training diverged. Lower learning_rate, and fit again.")
        return total


def _floats(network: ValueNetwork) -> list[Tensor]:
    return [tensor for tensor in network.state_dict().values() if tensor.is_floating_point()]


class Played(NamedTuple):
    scores: Tensor
    misallocation: Tensor
    interaction: Tensor


def draw_coalitions(n_rows: int, n_pairs: int, n_players: int, device: torch.device) -> Tensor:
    """(pairs, rows, players, 1) zeros and ones, from the Shapley kernel."""
    sizes = torch.arange(1, n_players, device=device)
    chances = (1 / (sizes * (n_players - sizes))).cumsum(0)
    uniforms = torch.rand(n_pairs, n_rows, 1, device=device) * chances[-1]
    keys = torch.rand(n_pairs, n_rows, n_players, device=device)
    # A random order's inverse is a random order too.
    return (keys.argsort(-1) <= torch.searchsorted(chances, uniforms))[..., None].float()


def play(network: ValueNetwork, inputs: Tensor, donors: Tensor | None, n_pairs: int) -> Played:
    """Mask each row with its own donor or, without donors, with the baseline.

    The difference between the shares of a row and of its donor is fitted to the game between the
    two. Over donors, that puts the shares less their mean at the marginal Shapley values.
    """
    own = network.embed(inputs)
    other = network.embedded_baseline() if donors is None else network.embed(donors)
    known = draw_coalitions(len(own), n_pairs, own.shape[1], own.device)
    kept = known * (own - other)
    # One pass, so that batch normalisation treats masked and whole rows alike.
    passes = [own, other, (other + kept).flatten(0, 1), (own - kept).flatten(0, 1)]
    shares = network.shares(torch.cat(passes)).split([len(rows) for rows in passes])
    full, empty = shares[0].sum(1), shares[1].sum(1)
    inside, outside = (part.sum(1).unflatten(0, (n_pairs, -1)) for part in shares[2:])
    values = network.without_nulls(shares[0] - shares[1], own)
    difference = (inside - outside) / 2 - ((known - 0.5) * values).sum(2)
    total = (inside + outside - full - empty) / 2
    return Played(full + network.shift, difference.square().mean(), total.square().mean())
