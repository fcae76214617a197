"""`kinshap.stability` of a boosted model beside a loop over shap's TreeExplainer.

    python benchmarks/stability_speed.py DATA_FOLDER

Both get the same backgrounds, whole, and one thread. shap runs a few repeats of each size, and
its time for all of them is extrapolated.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
import shap
import xgboost
from measuring import print_header, print_row
from threadpoolctl import threadpool_limits

import kinshap

REPEATS, ROWS, SHAP_REPEATS = 50, 500, 2
SIZES = {"small": [10, 20, 40, 70, 100], "usual": [50, 100, 250, 500, 1000]}
OPTIONS = {"dependence": "marginal", "output": "raw", "n_jobs": 1, "progress": False}


def cpu_timed(work):
    start = time.process_time()
    return work(), time.process_time() - start


def shap_values(model, X, background):
    masker = shap.maskers.Independent(background, max_samples=len(background))
    explainer = shap.TreeExplainer(model, masker, feature_perturbation="interventional")
    assert len(explainer.data) == len(background)
    return explainer.shap_values(X, check_additivity=False)


def compare(model, X, background, sizes):
    """Our seconds, shap's extrapolated seconds, and the largest relative gap in the results."""

    def study(repeats):
        result = kinshap.stability(model, X, background, sizes=sizes, repeats=repeats, **OPTIONS)
        return result, result.to_frame(), result.summary()

    few, frame, _ = study(SHAP_REPEATS)
    _, ours = cpu_timed(lambda: study(REPEATS))
    theirs, gaps = 0.0, []
    for size in sizes:
        tables = [background[few.resample(size, repeat)] for repeat in range(SHAP_REPEATS)]
        values, seconds = cpu_timed(lambda t=tables: [shap_values(model, X, each) for each in t])
        theirs += seconds * REPEATS / SHAP_REPEATS
        # For two repeats, the unbiased standard deviation is √π/2 of their distance.
        expected = {
            "importance": np.abs(values).mean(axis=(0, 1)),
            "value_std": np.sqrt(np.pi) / 2 * np.abs(values[0] - values[1]).mean(axis=0),
        }
        for name, truth in expected.items():
            gaps.append(np.abs(frame[frame["size"] == size][name] - truth).max() / truth.max())
    return ours, theirs, max(gaps)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with tabular/*.parquet")
    table = pd.read_parquet(parser.parse_args().data / "tabular/taiwan_credit_default.parquet")
    table = table.sample(frac=1, random_state=0)
    y, data = table.pop("target"), table.select_dtypes("number").to_numpy(float)
    X, background = data[:ROWS], data[ROWS:]
    model = xgboost.XGBClassifier(n_estimators=100, max_depth=6, random_state=0, n_jobs=1)
    model.fit(background, y[ROWS:])
    print(
        f"XGBoost, 100 trees of depth 6; {REPEATS} repeats × {ROWS} rows; shap {shap.__version__}"
    )
    print_header("Sizes", "kinshap, CPU s", "shap, CPU s (extrapolated)", "Ratio", "Largest gap")
    for sizes in SIZES.values():
        ours, theirs, gap = compare(model, X, background, sizes)
        print_row(sizes, f"{ours:.2f}", f"{theirs:.0f}", f"{theirs / ours:.0f}×", f"{gap:.1e}")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
