"""Marginal values of a neural network beside shap, lightshap and shapiq, at equal error.

Usage: python benchmarks/black_box.py TABULAR_FOLDER [TABLE ...]

The peers average over a part of the background, so each is run on a grid of parts and budgets,
cheapest first, until a run takes too long. Errors are against the whole background. Each run is set
beside kinshap at the loosest tolerance at which its error is no larger. A peer's cell has the time
ratio and error of the run that comes closest to kinshap, among those with a useful error.
"""

import logging
import sys
import warnings
from functools import partial
from itertools import chain, product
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
USEFUL_ERROR = 0.25
GIVE_UP_SECONDS = 2.5
GRID = sorted(product((100, 400, 2000), (1, 4, 16)), key=np.prod)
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


def peer_runs(peer, predict, rows, background, truth):
    """Seconds and error of each setting."""
    peer(predict, rows[:1], background[:20], 4)
    for size, walks in GRID:
        try:
            values, seconds = timed(partial(peer, predict, rows, background[:size], walks))
        except (ValueError, np.linalg.LinAlgError):
            continue  # A budget that is too small for this peer.
        yield seconds, relative_error(values, truth)
        if seconds > GIVE_UP_SECONDS:
            return


def own_runs(predict, rows, background, truth, least_error):
    """Seconds and error, over three seeds, of ever tighter tolerances."""
    explain = partial(kinshap.explain, predict, rows, background, dependence="marginal")
    for tolerance in 0.2 * 0.75 ** np.arange(20):
        runs = [timed(partial(explain, tolerance=tolerance, seed=seed)) for seed in range(3)]
        error = np.mean([relative_error(result.values, truth) for result, _ in runs])
        yield np.median([seconds for _, seconds in runs]), error
        if error <= least_error:
            return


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
    peers = [list(peer_runs(peer, predict, rows, background, truth)) for peer in PEERS]
    least_error = min(error for _, error in chain(*peers))
    ours = list(own_runs(predict, rows, background, truth, least_error))

    def ratio(seconds, error):
        return seconds / next((own for own, reached in ours if reached <= error), np.inf)

    def closest(runs, most_error):
        found = [(ratio(*run), run[1]) for run in runs if run[1] <= most_error]
        return "{:.1f}× at {:.2f}".format(*min(found)) if found else "–"

    cells = [closest(runs, USEFUL_ERROR) for runs in peers]
    cells += [closest(chain(*peers), most_error) for most_error in (least_error, np.inf)]
    print_row(f"{path.stem} ({n_features})", *cells)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    titles = (peer.__name__.replace("_", " ") for peer in PEERS)
    print_header("Table (features)", *titles, "The most accurate run", "Any run")
    for name in sys.argv[2:] or TABLES:
        measure(Path(sys.argv[1]) / f"{name}.parquet", TABLES[name])
