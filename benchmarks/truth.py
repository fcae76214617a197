"""The default's error and coverage against known conditional values.

python benchmarks/truth.py TRUTH_FOLDER [SIZES] [CASES] [BACKGROUNDS]

Each case's folder has an XGBoost model, a population, some rows and their true values. Backgrounds
are disjoint slices of the population, up to four of each size.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import xgboost

import kinshap

Z95 = 1.96


def read_case(folder):
    case = json.loads((folder / "case.json").read_text())
    model = getattr(xgboost, case["estimator"])(enable_categorical=True)
    model.load_model(folder / "model.ubj")
    names = ("population", "rows", "values")
    population, rows, values = (pd.read_parquet(folder / f"{name}.parquet") for name in names)
    return case, model, population, rows, values.to_numpy()


def measure(model, rows, background, truth):
    started = time.process_time()
    explainer = kinshap.Explainer(model, background)
    fitted = time.process_time()
    result = explainer(rows)
    finished = time.process_time()
    off, importance = np.abs(result.values - truth), result.importance()
    reasons = result.reasons(3)
    true_ranks = np.array(result.feature_names)[np.argsort(-np.abs(truth), axis=1)[:, :3]].ravel()
    importance_off = (importance["importance"] - np.abs(truth).mean(axis=0)).abs()
    return {
        "error": off.mean() / np.abs(truth).mean(),
        "coverage": (off <= Z95 * result.std_errors).mean(),
        "width": result.std_errors.mean() / off.mean(),
        "certain": reasons["certain"].mean(),
        "certain and wrong": (reasons["certain"] & (reasons["feature"] != true_ranks)).mean(),
        "importance coverage": (importance_off <= Z95 * importance["std_error"]).mean(),
        "evaluations": result.n_evaluations.mean(),
        "set-up CPU s": fitted - started,
        "CPU ms a row": 1000 * (finished - fitted) / len(rows),
    }


def main(folder, sizes="200,1000,5000,40000", cases="", most_backgrounds="4"):
    folders = [each.parent for each in sorted(Path(folder).glob("*/case.json"))]
    for size in map(int, sizes.split(",")):
        lines = {}
        for own in (each for each in folders if not cases or each.name in cases.split(",")):
            case, model, population, rows, truth = read_case(own)
            starts = range(0, len(population) - size + 1, size)[: int(most_backgrounds)]
            runs = [measure(model, rows, population[k : k + size], truth) for k in starts]
            line = pd.DataFrame(runs).mean()
            line["of 0.2.0's"] = line["error"] / case["kinshap 0.2.0"].get(
                f"error at {size}", np.nan
            )
            lines[own.name] = line
        table = pd.DataFrame(lines).T
        geometric = np.exp(np.log(table["of 0.2.0's"]).mean())
        table.loc["mean"] = table.mean()
        table.loc["mean", "of 0.2.0's"] = geometric
        table["certain and wrong"] /= table["certain"]
        print(f"{size:,} background rows\n{table.round(3).to_string()}\n", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
