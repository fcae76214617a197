"""The tree evaluator beside each library's own predict, on one core, binning and link counted.

Usage: python benchmarks/tree_evaluator.py TABULAR_FOLDER [TABLE ...]
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from catboost import CatBoostRegressor
from lightgbm import LGBMRegressor
from measuring import print_header, print_row, timed
from sklearn.ensemble import RandomForestRegressor
from threadpoolctl import threadpool_limits
from xgboost import XGBRegressor

from kinshap._runtime.workers import Workers
from kinshap.models import Model, make_predictor
from kinshap.models.compiled.trees import load_trees
from kinshap.tables import read_table

TABLES = ["taiwan_credit_default", "california_housing"]
N_FITTED, N_ROWS = 10_000, 32_768
MODELS = {
    "XGBoost 100 × depth 5": partial(XGBRegressor, n_estimators=100, max_depth=5, n_jobs=1),
    "XGBoost 300 × depth 6": partial(XGBRegressor, n_estimators=300, max_depth=6, n_jobs=1),
    "LightGBM 100 × 31 leaves": partial(LGBMRegressor, n_jobs=1, verbose=-1),
    "CatBoost 300 × depth 6": partial(
        CatBoostRegressor, iterations=300, thread_count=1, verbose=0, allow_writing_files=False
    ),
    "Forest 30, fully grown": partial(RandomForestRegressor, 30, max_features=0.3, random_state=0),
}


def own_predict(model):
    if isinstance(model, XGBRegressor):
        return model.get_booster().inplace_predict
    if isinstance(model, CatBoostRegressor):
        return partial(model.predict, thread_count=1)
    return model.predict


def measure(model, X):
    own, table = own_predict(model), read_table(X)
    wrapped = Model(make_predictor(model, "prediction"), table.schema, np.arange(X.shape[1]))
    load = partial(load_trees, wrapped, table.matrix, wrapped.predict(table.matrix), Workers(1))
    trees, loading = timed(load, repeats=2)
    # Like the rows of a sampler, these mix the values of many rows.
    rng = np.random.default_rng(0)
    rows = np.asfortranarray(rng.permuted(X[rng.integers(len(X), size=N_ROWS)], axis=0))
    assert trees.agrees(rows, wrapped.predict(rows)).all()
    # The peer gets the layout that suits it best, ready made.
    layout = np.asfortranarray if isinstance(model, CatBoostRegressor) else np.ascontiguousarray
    theirs = timed(partial(own, layout(rows, dtype=np.float32)), repeats=5)[1] / N_ROWS
    ours = timed(partial(trees.predict, rows), repeats=15)[1] / N_ROWS
    nanoseconds = (f"{1e9 * seconds:,.0f}" for seconds in (ours, trees.seconds_per_row, theirs))
    return *nanoseconds, f"{theirs / ours:.1f}×", f"{1e3 * loading:.0f}"


def main(folder, *tables):
    print_header(
        "Table", "Model", "kinshap, ns a row", "Its own estimate", "The library",
        "Library ÷ kinshap", "Loading, ms",
    )  # fmt: skip
    for table in tables or TABLES:
        frame = pd.read_parquet(Path(folder) / f"{table}.parquet").sample(frac=1, random_state=0)
        X = frame[:N_FITTED].drop(columns="target").select_dtypes("number").to_numpy(dtype=float)
        y = pd.factorize(frame["target"][:N_FITTED], sort=True)[0].astype(float)
        for name, make in MODELS.items():
            print_row(table, name, *measure(make().fit(X, y), X))


if __name__ == "__main__":
    with threadpool_limits(1):
        main(*sys.argv[1:])
