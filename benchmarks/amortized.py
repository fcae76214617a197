"""`method="amortized"` against known conditional values, and its speed beside the default's.

python benchmarks/amortized.py TRUTH_FOLDER [SIZE] [CASES] [OLD_PYTHON]

The cases are those of truth.py, with one background of SIZE rows. OLD_PYTHON is the command that
runs Python with kinshap 0.2.0, whose default is then timed too. Times are CPU times on one thread.
"""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from truth import Z95, read_case

import kinshap

PORTFOLIO_ROWS, SAMPLED_ROWS = 20_000, 128


def timed(function, *arguments, **options):
    started = time.process_time()
    return function(*arguments, **options), time.process_time() - started


def time_default(folder, size):
    """The seconds of the set-up, and of a row."""
    _, model, population, rows, _ = read_case(Path(folder))
    kinshap.Explainer(model, population[:500], n_jobs=1)(rows[:1])
    explainer, set_up = timed(kinshap.Explainer, model, population[: int(size)], n_jobs=1)
    return set_up, timed(explainer, population[-SAMPLED_ROWS:])[1] / SAMPLED_ROWS


def measure(folder, size, old_python):
    case, model, population, rows, truth = read_case(folder)
    default_set_up, default_row = time_default(folder, size)
    options = {"method": "amortized", "n_jobs": 1}
    explainer, set_up = timed(kinshap.Explainer, model, population[:size], **options)
    result = explainer(rows)
    portfolio, seconds = timed(explainer, population[-PORTFOLIO_ROWS:])
    row, off = seconds / PORTFOLIO_ROWS, np.abs(result.values - truth)
    error, importance = off.mean() / np.abs(truth).mean(), result.importance()
    importance_off = (importance["importance"] - np.abs(truth).mean(axis=0)).abs()
    line = {
        "error": error,
        "of 0.2.0's": error / case["kinshap 0.2.0"].get(f"error at {size}", np.nan),
        "coverage": (off <= Z95 * result.std_errors).mean(),
        "width": result.std_errors.mean() / off.mean(),
        "importance coverage": (importance_off <= Z95 * importance["std_error"]).mean(),
        "% sampled": 100 * portfolio.info["row_counts"]["sampled"] / PORTFOLIO_ROWS,
        "set-up s": set_up,
        "µs a row": 1e6 * row,
        "× default": default_row / row,
        "pays from": (set_up - default_set_up) / (default_row - row),
    }
    if old_python:
        command = [*old_python.split(), __file__, "--default", str(folder), str(size)]
        line["× 0.2.0"] = float(subprocess.check_output(command).split()[-1]) / row
    return line


def main(folder, size="5000", cases="", old_python=""):
    folders = [each.parent for each in sorted(Path(folder).glob("*/case.json"))]
    chosen = [each for each in folders if not cases or each.name in cases.split(",")]
    table = pd.DataFrame({own.name: measure(own, int(size), old_python) for own in chosen}).T
    table.loc["geometric mean"] = np.exp(np.log(table.clip(lower=1e-9)).mean())
    print(table.round(3).to_string())


if __name__ == "__main__":
    if sys.argv[1] == "--default":
        print(*time_default(*sys.argv[2:]))
    else:
        main(*sys.argv[1:])
