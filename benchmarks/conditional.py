"""Conditional values against R shapr's recorded error and cost, on the reference cases.

Usage: python benchmarks/conditional.py REFERENCE_FOLDER [speed] [accuracy]

Cost is the time a row divided by XGBoost's time for one prediction in a batch of 500,000.
"""

import json
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import xgboost
from measuring import print_header, print_row, relative_error, timed

import kinshap

CASES = ("thesis9", "credit16", "blocks24")
TOLERANCES = 0.04 * 0.93 ** np.arange(40)
COVERAGE_SEEDS = 30


class Case:
    def __init__(self, folder):
        self.name = folder.name
        described = json.loads((folder / "case.json").read_text())
        self.shapr = described["shapr"]
        self.model = getattr(xgboost, described["estimator"])()
        self.model.load_model(folder / "model.json")
        self.background = pd.read_parquet(folder / "background.parquet")
        self.rows = pd.read_parquet(folder / "rows.parquet")
        self.truth = pd.read_parquet(folder / "values.parquet").to_numpy()

    def explain(self, rows, model=None, **options):
        model = self.model if model is None else model
        return kinshap.explain(model, rows, self.background, dependence="gaussian", **options)

    def error(self, **options):
        runs = (self.explain(self.rows, seed=seed, **options) for seed in range(3))
        return np.mean([relative_error(run.values, self.truth) for run in runs])

    def as_function(self):
        """The model as a function, which hides its trees."""
        return partial(self.model.get_booster().inplace_predict, validate_features=False)

    def seconds_per_prediction(self):
        batch = np.resize(self.background.to_numpy("float32"), (500_000, self.rows.shape[1]))
        return timed(partial(self.as_function(), batch), repeats=3)[1] / len(batch)


def speed(cases):
    print_header(
        "Case", "Tolerance", "Error", "shapr's", "Evaluations a row",
        "ms a row", "Against shapr", "As a black box",
    )  # fmt: skip
    ratios = []
    for case in cases:
        errors = ((tolerance, case.error(tolerance=tolerance)) for tolerance in TOLERANCES)
        tolerance, error = next(found for found in errors if found[1] <= case.shapr["error"])
        rows = pd.concat([case.rows, case.background[:240]])
        run = partial(case.explain, rows, tolerance=tolerance)
        result, seconds = timed(run, repeats=3)
        black_box_seconds = timed(partial(run, case.as_function()), repeats=2)[1]
        shapr_seconds = case.shapr["cost"] * case.seconds_per_prediction() * len(rows)
        ratios.append([shapr_seconds / seconds, shapr_seconds / black_box_seconds])
        print_row(
            case.name, f"{tolerance:.4f}", f"{error:.3f}", f"{case.shapr['error']:.3f}",
            f"{result.n_evaluations.mean():,.0f}", f"{1000 * seconds / len(rows):.2f}",
            *(f"{ratio:,.0f}×" for ratio in ratios[-1]),
        )  # fmt: skip
    means = np.exp(np.log(ratios).mean(axis=0))
    print_row("Geometric mean", *[""] * 5, *(f"{mean:,.0f}×" for mean in means))


def accuracy(cases):
    print_header("Case", "Error at the defaults", "Share of shapr's", "95% intervals cover")
    for case in cases:
        runs = [case.explain(case.rows, seed=seed) for seed in range(COVERAGE_SEEDS)]
        error = np.mean([relative_error(run.values, case.truth) for run in runs])
        covered = [np.abs(run.values - case.truth) <= 1.96 * run.std_errors for run in runs]
        share = error / case.shapr["error"]
        print_row(case.name, f"{error:.3f}", f"{share:.0%}", f"{np.mean(covered):.1%}")


if __name__ == "__main__":
    loaded = [Case(Path(sys.argv[1]) / name) for name in CASES]
    for part in (speed, accuracy):
        if part.__name__ in sys.argv[2:] or not sys.argv[2:]:
            part(loaded)
