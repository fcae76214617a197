"""The reproduction in parts that run side by side, each on one core."""

import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import experiments
import figures
import numpy as np
import pairing
import sharing
import tables
import wrong_distribution
from experiments import Sizes
from measuring import Batch, markdown, measure_all, number, thesis_kernel, thesis_methods
from threadpoolctl import threadpool_limits

import kinshap


@dataclass
class Part:
    tables: dict[str, str]
    title: str = ""
    """Empty for a part that compares no methods."""
    results: dict = field(default_factory=dict)
    sharing: list[float] = field(default_factory=list)
    truth: list[str] = field(default_factory=list)
    published: int | None = None
    """The number of the thesis's table."""
    pairing: list[str] = field(default_factory=list)


def run(part: Callable[..., Part], *arguments) -> Part:
    # Equal time is reached by running out of evaluations.
    warnings.simplefilter("ignore", kinshap.ConvergenceWarning)
    with threadpool_limits(1):
        return part(*arguments)


def linear(table: int, between: float, sizes: Sizes, out: Path) -> Part:
    batches = experiments.linear(between, sizes)
    methods = thesis_methods([50, 100, 150, 200], [3, 6])
    part = _beside_published(f"Linear, {between:g}", batches, methods, table)
    if table == 1:
        figures.run_times(batches[: sizes.reruns], out / "thesis_run_times.png")
    return part


def forest(table: int, between: float, sizes: Sizes) -> Part:
    batches, methods = experiments.forest(between, sizes), thesis_methods([50, 100], [3])
    return _beside_published(f"Forest, {between:g}", batches, methods, table)


def credit(data: Path, sizes: Sizes) -> Part:
    model, background, rows = experiments.credit_case(data, sizes)
    tolerance = 2 * sizes.truth_tolerance
    batches = experiments.gaussian_batches(model, background, rows, sizes.credit[1], tolerance)
    many = {"KernelSHAP, 1,000 × 100": {"method": thesis_kernel(1000, 100)}}
    part = _compare("Credit", batches, thesis_methods([50, 100], [4]) | many)
    offset = wrong_distribution.gaussian_offset(model, background)
    excesses = [part.results[f"Unscaled, {k}Gaussian, 4"].gaps.mean() for k in ("", "cluster ")]
    part.tables["credit_ranks"] = tables.ranks(part.results)
    part.tables["credit_offset"] = markdown(
        ["Gaussian's offset", "Unscaled excess, Gaussian", "Unscaled excess, cluster Gaussian"],
        [list(map(number, (offset, *excesses)))],
    )
    return part


def distributions(data: Path, sizes: Sizes) -> Part:
    on_credit = wrong_distribution.table(*experiments.credit_case(data, sizes))
    on_skewed = wrong_distribution.skewed_table(sizes)
    return Part({"credit_dependence": on_credit, "skewed_dependence": on_skewed})


def exact_seconds(sizes: Sizes) -> float:
    """CPU time a row of the closed form for the thesis's 100 rows, its one matrix included."""
    model, background, _ = experiments.linear_case(0.1, sizes, seed=0)
    for _ in range(2):  # The first run compiles.
        explainer = kinshap.Explainer(model, background, dependence="gaussian", n_jobs=1)
        start = time.process_time()
        explainer(background[:100])
    return (time.process_time() - start) / 100


def _compare(title: str, batches: list[Batch], methods: dict) -> Part:
    errors = np.mean([batch.truth.std_errors for batch in batches])
    truth = [title, str(sum(len(batch.rows) for batch in batches)), number(errors)]
    return Part({}, title, measure_all(batches, methods), sharing.relative_errors(batches), truth)


def _beside_published(title: str, batches: list[Batch], methods: dict, table: int) -> Part:
    part = _compare(title, batches, methods)
    part.tables[f"table_{table}"] = tables.errors(part.results, table)
    part.published, part.pairing = table, [title, *pairing.line(batches, table)]
    return part
