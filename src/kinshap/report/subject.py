"""What several sections need to know of the explanation that they describe."""

from __future__ import annotations

from typing import Any

import numpy as np

from kinshap._runtime.arrays import Floats, Ints
from kinshap.explanation import Explanation
from kinshap.plots.words import feature_marks
from kinshap.report.excerpt import Excerpt
from kinshap.report.page import Section, fill_section
from kinshap.results import learned
from kinshap.results.text import (
    assumption,
    counted,
    counts_fit,
    error_sources,
    history,
    question,
    unattributed,
)

_MAX_OUTPUTS = 12
"""How many outputs get figures."""


def by_output(array: Floats, explanation: Explanation) -> Floats:
    """One of the explanation's arrays, with an axis for outputs even where there is one."""
    return array if len(explanation.shape) == 3 else array[..., None]


class Subject:
    """Counts and importance are those of all rows. Arrays hold the rows of `explanation`."""

    def __init__(
        self, excerpt: Excerpt, row_data: bool, population: str | None, outcome: str | None
    ) -> None:
        self.row_data, self.population, self.outcome = row_data, population, outcome
        self.fingerprints = excerpt.fingerprints
        explanation, totals = excerpt.sample, excerpt.totals
        self.explanation, self.info = explanation, explanation.info
        self.n_rows, self.n_features = totals.n_rows, explanation.shape[1]
        self.n_sampled = len(explanation) if len(explanation) < self.n_rows else None
        self.features, self.outputs = explanation.feature_names, explanation.output_names
        marks = feature_marks(explanation)
        self.labels = [name + mark for name, mark in zip(self.features, marks, strict=True)]
        self.unread = [name for name, mark in zip(self.features, marks, strict=True) if mark]
        self.several = len(self.outputs) > 1
        self.question, self.asked = self.info["question"], question(self.info)
        self.values = by_output(explanation.values, explanation)
        self.errors = by_output(explanation.std_errors, explanation)
        self.predictions = by_output(explanation.predictions, explanation)
        self.base_values = by_output(explanation.base_values, explanation)

        (self.sizes, self.size_errors), self.unit = totals.shown(), totals.unit
        self.ranking: Ints = np.argsort(-self.sizes.sum(axis=1), kind="stable")
        groups, has_data = explanation.feature_columns, explanation.data.shape[1] > 0
        self.with_data: list[int] = [
            k for k in self.ranking.tolist() if has_data and groups.get(self.features[k]) != []
        ]
        self.drawn = self.strongest_outputs(_MAX_OUTPUTS)

        self.row_errors: Floats = self.errors.max(axis=(1, 2))
        self.biased = bool(np.isnan(self.row_errors).any())
        self.learned = learned.is_learned(self.info)
        self.self_explaining = self.info["method"] == "learned"
        self.fidelity = learned.fidelity_line(self.info["fidelity"]) if self.learned else None
        self.exact = not (self.learned or self.row_errors.any())
        self.error = "error of the learned values" if self.learned else "error of the values"
        self.counts_fit = counts_fit(self.info)
        self.sources = error_sources(self.info)
        self.size_sources = error_sources(self.info, self.unit, self.exact)
        self.assumption, self.history = assumption(self.info), history(self.info)
        self.n_unconverged = 0 if self.biased else self.n_rows - totals.n_converged
        self.unattributed = unattributed(explanation)
        omitted = explanation.n_omitted
        self.remainder = f"{counted(omitted, 'feature')} left out" if omitted else "unattributed"

    @property
    def rival_outputs(self) -> bool:
        """Whether the outputs are classes, of which the highest is the model's answer."""
        if self.info["scale"] == "margin":
            return self.several
        totals = self.predictions.sum(axis=1)
        return self.several and self.predictions.min() >= 0 and np.allclose(totals, 1, atol=1e-4)

    def strongest_outputs(self, most: int) -> list[int]:
        """The positions of the outputs with the largest values, in their own order."""
        return sorted(np.argsort(-self.sizes.sum(axis=0), kind="stable")[:most].tolist())

    def listed_outputs(self, predictions: Floats) -> Ints:
        """(rows, lines) The outputs whose reasons are listed: a row's highest class, or all."""
        if self.rival_outputs:
            return predictions.argmax(axis=1)[:, None]
        return np.broadcast_to(np.arange(len(self.outputs)), predictions.shape)

    def section(
        self, anchor: str, title: str, template: str | None = None, /, **context: Any
    ) -> Section:
        name = f"explanation/{template or anchor}.html"
        return fill_section(anchor, title, name, subject=self, anchor=anchor, **context)
