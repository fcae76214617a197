"""The cost of one evaluation of a wrapped booster, beside the bare one and the wrapper's predict.

Usage: python benchmarks/wrapped_models.py TABULAR_FOLDER [TABLE]

The table needs a target of two classes. Times are CPU times on one core.
"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from imblearn.pipeline import make_pipeline as with_resampling
from imblearn.under_sampling import RandomUnderSampler
from measuring import print_header, print_row
from sklearn.calibration import CalibratedClassifierCV as Calibrated
from sklearn.ensemble import StackingClassifier, VotingClassifier
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits
from xgboost import XGBClassifier

from kinshap._runtime.workers import Workers
from kinshap.models import Model, make_predictor
from kinshap.models.compiled import compile_model
from kinshap.tables import read_table

N_FITTED, N_ROWS = 10_000, 16_384


def booster(depth=5):
    return XGBClassifier(n_estimators=100, max_depth=depth, n_jobs=1)


def pair():
    return [("deep", booster()), ("shallow", booster(4))]


# The model, and the number of boosters in it.
MODELS = {
    "Bare": (booster(), 1),
    "Sigmoid, one booster": (Calibrated(booster(), ensemble=False), 1),
    "Isotonic, one booster": (Calibrated(booster(), method="isotonic", ensemble=False), 1),
    "Sigmoid, five folds": (Calibrated(booster()), 5),
    "Isotonic, five folds": (
        Calibrated(make_pipeline(StandardScaler(), booster()), method="isotonic"),
        5,
    ),
    "Resampling Pipeline": (with_resampling(RandomUnderSampler(random_state=0), booster()), 1),
    "Threshold": (FixedThresholdClassifier(booster(), threshold=0.3), 1),
    "Voting": (VotingClassifier(pair(), voting="soft"), 2),
    "Stacking": (StackingClassifier(pair(), cv=2), 2),
}


def nanoseconds(evaluator, rows, repeats):
    seconds = []
    for _ in range(repeats):
        start = time.process_time()
        evaluator.predict(rows)
        seconds.append(time.process_time() - start)
    return 1e9 * min(seconds) / len(rows)


def main(folder, name="taiwan_credit_default"):
    frame = pd.read_parquet(Path(folder) / f"{name}.parquet").sample(N_FITTED, random_state=0)
    y = pd.factorize(frame.pop("target"), sort=True)[0]
    X = frame.select_dtypes("number").to_numpy(dtype=float)
    table, rng = read_table(X), np.random.default_rng(0)
    # Like the rows of a sampler, these mix the values of many rows.
    rows = np.asfortranarray(rng.permuted(X[rng.integers(len(X), size=N_ROWS)], axis=0))
    print_header(
        "Model", "kinshap, ns a row", "÷ bare, a booster", "Its own predict", "Own ÷ kinshap"
    )
    bare = None
    for title, (estimator, n_boosters) in MODELS.items():
        predictor = make_predictor(estimator.fit(X, y), "prediction")
        model = Model(predictor, table.schema, np.arange(X.shape[1]))
        outputs = model.predict(table.matrix)
        forms = compile_model(model, table.matrix, outputs, outputs.std(axis=0), Workers(1))
        assert forms.compiled is not None, forms.obstacle
        ours, own = nanoseconds(forms.compiled, rows, 20), nanoseconds(model, rows, 2)
        bare = bare or ours
        ratios = f"{ours / n_boosters / bare:.2f}", f"{own:,.0f}", f"{own / ours:.0f}×"
        print_row(title, f"{ours:.0f}", *ratios)


if __name__ == "__main__":
    with threadpool_limits(1):
        main(*sys.argv[1:])
