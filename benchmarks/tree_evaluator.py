"""The tree evaluator beside each library's own predict, on one core, binning and link counted.

Usage: python benchmarks/tree_evaluator.py TABLE.parquet TARGET [CASE ...]
"""

import sys
import time
from functools import partial

import numpy as np
import pandas as pd
from catboost import CatBoostRegressor
from lightgbm import LGBMRegressor
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from threadpoolctl import threadpool_limits
from xgboost import XGBClassifier, XGBRegressor

from kinshap.tables import read_table
from kinshap.trees.tree_model import load_trees

ROWS = 32_768
CASES = {
    "xgboost_100x5": XGBRegressor(n_estimators=100, max_depth=5, n_jobs=1),
    "xgboost_300x6": XGBRegressor(n_estimators=300, max_depth=6, n_jobs=1),
    "xgboost_100x10": XGBRegressor(n_estimators=100, max_depth=10, n_jobs=1),
    "xgboost_classes": XGBClassifier(n_estimators=50, max_depth=5, n_jobs=1),
    "lightgbm_100": LGBMRegressor(n_jobs=1, verbose=-1),
    "catboost_300x6": CatBoostRegressor(
        iterations=300, thread_count=1, verbose=0, allow_writing_files=False
    ),
    "histogram_100": HistGradientBoostingRegressor(early_stopping=False),
    "forest_30": RandomForestRegressor(30, max_features=0.3, random_state=0),
}


def fastest(work, repeats=3):
    """The least CPU time of a few runs."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def own_predict(model):
    if hasattr(model, "get_booster"):
        return model.get_booster().inplace_predict
    if isinstance(model, CatBoostRegressor):
        return partial(model.predict, thread_count=1)
    return model.predict


def measure(name, model, X):
    own, table = own_predict(model), read_table(X)

    def predict(matrix):
        return np.asarray(own(table.schema.decode(matrix)), dtype=float).reshape(len(matrix), -1)

    load = partial(load_trees, model, table.schema, False, predict, table.matrix)
    trees = load()
    rng = np.random.default_rng(0)
    rows = np.asfortranarray(rng.permuted(X[rng.integers(len(X), size=ROWS)], axis=0))
    assert trees.agrees(rows, predict(rows))
    # The peer gets the layout that suits it best, ready made.
    layout = np.asfortranarray if isinstance(model, CatBoostRegressor) else np.ascontiguousarray
    theirs = fastest(partial(own, layout(rows, dtype=np.float32)), 2) / ROWS
    ours = fastest(partial(trees.predict, rows), 7) / ROWS
    print(
        f"{name:16} {1e9 * ours:7.0f} ns a row (estimated {1e9 * trees.seconds_per_row:.0f}), "
        f"the library {1e9 * theirs:.0f}: {theirs / ours:.1f}x. "
        f"One row {1e6 * fastest(partial(trees.predict, rows[:1]), 20):.0f} us, "
        f"loading and checking {1e3 * fastest(load):.1f} ms."
    )


def main(path, target, *names):
    frame = pd.read_parquet(path).head(10_000)
    X = frame.drop(columns=target).select_dtypes("number").to_numpy(dtype=float)
    y = pd.factorize(frame[target], sort=True)[0].astype(float)
    for name in names or CASES:
        classes = (5 * y // (y.max() + 1)).astype(int)
        labels = np.unique(classes, return_inverse=True)[1] if "classes" in name else y
        measure(name, CASES[name].fit(X, labels), X)


if __name__ == "__main__":
    with threadpool_limits(1):
        main(*sys.argv[1:])
