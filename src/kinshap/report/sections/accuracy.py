"""How closely the values were computed."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from kinshap.plots import canvas, words
from kinshap.report.figures import embed
from kinshap.report.page import Section
from kinshap.report.subject import Subject
from kinshap.results.uncertainty import Z95

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FEWEST_DRAWN, _BINS = 10, 30


def accuracy_section(subject: Subject) -> Section:
    sampled = not (subject.exact or subject.biased)
    measures = {"Largest value, without its sign": _largest_values(subject)}
    if sampled:
        measures["Widest 95% error of a value, ±"] = Z95 * subject.row_errors
    if subject.explanation.n_evaluations.any() and not subject.learned:
        measures["Model evaluations"] = subject.explanation.n_evaluations
    figure = None
    if sampled and subject.n_rows >= _FEWEST_DRAWN and subject.row_errors.any():
        figure = embed(partial(_draw_errors, subject), "Histogram of each row’s widest error")
    spreads = {
        name: np.quantile(each, [0, 0.5, 1], method="nearest") for name, each in measures.items()
    }
    title = "Fidelity and accuracy" if subject.learned else "Convergence and accuracy"
    return subject.section("accuracy", title, spreads=spreads, figure=figure)


def _largest_values(subject: Subject) -> np.ndarray:
    return np.maximum(subject.values.max(axis=(1, 2)), -subject.values.min(axis=(1, 2)))


def _draw_errors(subject: Subject) -> Axes:
    explanation, reach = subject.explanation, Z95 * subject.row_errors
    ax = canvas.new_axes(None, 7.2, 2.9)
    ax.grid(axis="y", color=canvas.FAINT, linewidth=0.7)
    parts = [reach[explanation.converged], reach[~explanation.converged]]
    edges = np.linspace(0, reach.max(), _BINS + 1).tolist()
    ax.hist(parts, edges, stacked=True, color=canvas.PALETTE[:2], rwidth=0.9)
    if subject.n_unconverged:
        canvas.legend(ax, list(ax.containers), ["converged", "did not converge"])
    ax.set_xlim(left=0)
    ax.locator_params(axis="y", integer=True, nbins=4)
    ax.set_ylabel("Rows", fontsize=9.5, color=canvas.INK)
    xlabel = words.value_label(explanation, "The row’s widest 95% error, ±")
    return canvas.caption(ax, subject.error.capitalize(), words.subtitle(explanation), xlabel, [])
