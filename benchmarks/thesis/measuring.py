"""Running one method over an experiment, and writing tables."""

import time
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kinshap import Explainer, Explanation
from kinshap.methods import Divisive, Kernel
from kinshap.studies import metrics
from kinshap.studies.method_comparison import vary

DRAWS = 1000
BASELINE = "KernelSHAP, 50"
AUTO = "auto, in the first line's time"
JOINS = {"Rescaled": "rescale", "Unscaled": "none", "Additive": "additive"}
DEPENDENCES = {"Gaussian": "gaussian", "cluster Gaussian": "cluster_gaussian"}


class Batch(NamedTuple):
    """Rows that are explained in one call, and so share their coalitions and draws."""

    explainer: Explainer
    rows: Any
    truth: Explanation


@dataclass
class Result:
    explanations: list[Explanation]
    truth: np.ndarray
    seconds: float
    """CPU time a row."""

    def joined(self, member: str) -> np.ndarray:
        return np.concatenate([getattr(each, member) for each in self.explanations])

    @property
    def row_errors(self) -> np.ndarray:
        return np.abs(self.joined("values") - self.truth).mean(axis=1)

    @property
    def mae(self) -> float:
        return metrics.mean_absolute_error(self.joined("values"), self.truth)

    @property
    def gaps(self) -> np.ndarray:
        gains = self.joined("predictions") - self.joined("base_values")
        return self.joined("values").sum(axis=1) - gains


def measure(batches: list[Batch], **options: Any) -> Result:
    """Each batch gets its own seed. Fitting the dependence is not timed."""
    explanations, seconds = [], 0.0
    for seed, batch in enumerate(batches, start=1):
        explainer = vary(batch.explainer, seed=seed, **options)
        start = time.process_time()
        explanations.append(explainer(batch.rows))
        seconds += time.process_time() - start
    truth = np.concatenate([batch.truth.values for batch in batches])
    return Result(explanations, truth, seconds / len(truth))


def thesis_kernel(n_coalitions: int, draws: int = DRAWS) -> Kernel:
    return Kernel(n_coalitions=n_coalitions, n_draws=draws, paired=False)


def thesis_methods(coalitions: list[int], leaf_sizes: list[int]) -> dict[str, dict[str, Any]]:
    methods = {f"KernelSHAP, {count}": {"method": thesis_kernel(count)} for count in coalitions}
    for name, join in JOINS.items():
        for words, dependence in DEPENDENCES.items():
            for size in leaf_sizes:
                method = Divisive(max_leaf_size=size, join=join, n_draws=DRAWS)
                methods[f"{name}, {words}, {size}"] = {"method": method, "dependence": dependence}
    return methods


def measure_all(batches: list[Batch], methods: dict[str, dict[str, Any]]) -> dict[str, Result]:
    """The methods, and then `auto` in no more time than the baseline took."""
    for options in (*methods.values(), {}):
        first = batches[0]
        vary(first.explainer, **options)(first.rows[:1])  # Compiles.
    results = {label: measure(batches, **options) for label, options in methods.items()}
    budget, cap = results[BASELINE].seconds, 50 * DRAWS
    while (auto := measure(batches, tolerance=0, max_evaluations=cap)).seconds > budget:
        cap = int(auto.joined("n_evaluations").max() * 0.97 * budget / auto.seconds)
    return results | {AUTO: auto}


def number(value: float | None) -> str:
    if value is None:
        return ""
    return (f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}").replace("-", "−")


def score(value: float | None) -> str:
    return number(value) if value is None or abs(value) >= 10 else f"{value:.2f}".replace("-", "−")


def markdown(header: list[str], lines: list[list[str]]) -> str:
    rule = ["---", *["---:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(line)} |" for line in (header, rule, *lines)) + "\n"
