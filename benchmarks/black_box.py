"""Marginal values of a neural network beside shap, lightshap and shapiq, at equal error.

Usage: python benchmarks/black_box.py TABULAR_FOLDER [TABLE ...]

The peers average over a part of the background, so each is tried on a grid of parts and budgets,
cheapest first, until its error against the whole background is within the target. kinshap then
runs at the loosest tolerance at which its error is no more than the fastest peer's.
"""

import logging
import sys
import warnings
from functools import partial
from itertools import product
from pathlib import Path

import lightshap
import numpy as np
import pandas as pd
import shap
import shapiq
from measuring import print_header, print_row, relative_error, timed
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import kinshap

TABLES = {"magic_telescope": 10, "satellite": 25, "spambase": 57}
N_ROWS, N_BACKGROUND = 8, 2000
TARGET_ERROR = 0.06
GIVE_UP_SECONDS = 6
GRID = sorted(product((250, 500, 1000, 2000), (1, 2, 4, 8, 16)), key=np.prod)
"""Background rows, and the budget in forward and backward walks through the features."""


def shap_permutation(predict, rows, background, walks):
    masker = shap.maskers.Independent(background, max_samples=len(background))
    explainer = shap.PermutationExplainer(predict, masker, seed=0)
    return explainer(rows, max_evals=walks * (2 * rows.shape[1] + 1), silent=True).values


def shap_kernel(predict, rows, background, walks):
    budget = 2 * walks * rows.shape[1]
    explainer = shap.KernelExplainer(predict, background)
    return explainer.shap_values(rows, nsamples=budget, l1_reg=0, silent=True)


def lightshap_permutation(predict, rows, background, walks):
    return lightshap.explain_any(
        predict, rows, background, method="permutation", how="sampling", max_iter=walks,
        random_state=0, verbose=False,
    ).shap_values  # fmt: skip


def lightshap_kernel(predict, rows, background, walks):
    return lightshap.explain_any(
        predict, rows, background, method="kernel", how="h1", max_iter=walks,
        random_state=0, verbose=False,
    ).shap_values  # fmt: skip


def shapiq_leverage(predict, rows, background, walks):
    n = rows.shape[1]
    imputer = shapiq.MarginalImputer(predict, background, sample_size=len(background))
    approximator = shapiq.approximator.LeverageSHAP(n, random_state=0)
    results = [approximator.approximate(2 * walks * n + 2, imputer.fit(row)) for row in rows]
    return np.array([[result[(k,)] for k in range(n)] for result in results])


PEERS = (shap_permutation, shap_kernel, lightshap_permutation, lightshap_kernel, shapiq_leverage)


def plain_walks(predict, row, background, rng, n_orders=2):
    """The truth, without kinshap: each background row, on orders of its own and their reverses."""
    n = len(row)
    ranks = [
        rng.permuted(np.tile(np.arange(n), (len(background), 1)), axis=1) for _ in range(n_orders)
    ]
    steps = []
    for rank in ranks + [n - 1 - rank for rank in ranks]:
        outputs = np.array([predict(np.where(rank < k, row, background)) for k in range(n + 1)])
        steps.append(np.take_along_axis(np.diff(outputs, axis=0).T, rank, axis=1).mean(axis=0))
    return np.mean(steps, axis=0)


def fastest_setting(peer, predict, rows, background, truth):
    """Seconds and error at the cheapest setting within the target, or at the last one tried."""
    peer(predict, rows[:1], background[:20], 4)
    for size, walks in GRID:
        try:
            values, seconds = timed(partial(peer, predict, rows, background[:size], walks))
        except (ValueError, np.linalg.LinAlgError):
            continue  # A budget that is too small for this peer.
        error = relative_error(values, truth)
        if error <= TARGET_ERROR or seconds > GIVE_UP_SECONDS:
            break
    return seconds, error


def measure(path, n_features):
    table = pd.read_parquet(path).sample(frac=1, random_state=0)
    X, y = table.iloc[:, :n_features].to_numpy(float), table["target"].to_numpy()
    network = MLPClassifier((64, 32), max_iter=30, random_state=0)
    model = make_pipeline(StandardScaler(), network).fit(X[N_ROWS:], y[N_ROWS:])
    rows, background = X[:N_ROWS], X[-N_BACKGROUND:]

    def predict(table):
        return model.predict_proba(table)[:, 1]

    rng = np.random.default_rng(0)
    truth = np.array([plain_walks(predict, row, background, rng) for row in rows])
    peers = {peer: fastest_setting(peer, predict, rows, background, truth) for peer in PEERS}
    peer_seconds, peer_error = min(peers.values(), key=lambda p: (p[1] > TARGET_ERROR, p[0]))
    for tolerance in 0.05 * 0.8 ** np.arange(25):
        run = partial(
            kinshap.explain, predict, rows, background, dependence="marginal", tolerance=tolerance
        )
        runs = [timed(partial(run, seed=seed)) for seed in range(3)]
        error = np.mean([relative_error(result.values, truth) for result, _ in runs])
        if error <= peer_error:
            break
    seconds = np.median([seconds for _, seconds in runs])
    cells = (
        f"{seconds:.2f} s, {error:.3f}" for seconds, error in [*peers.values(), (seconds, error)]
    )
    print_row(f"{path.stem} ({n_features})", *cells, f"{peer_seconds / seconds:.1f}×")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    titles = (peer.__name__.replace("_", " ") for peer in PEERS)
    print_header("Table (features)", *titles, "kinshap", "Against the fastest")
    for name in sys.argv[2:] or TABLES:
        measure(Path(sys.argv[1]) / f"{name}.parquet", TABLES[name])
