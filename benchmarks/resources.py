"""Peak memory, one row's latency and the first call's compilation, each in a process of its own.

Usage: python benchmarks/resources.py [memory] [latency]
"""

import os
import resource
import sys
import tempfile
from functools import partial
from multiprocessing import get_context

import numpy as np
from measuring import print_header, print_row, timed

import kinshap


def correlated(n_rows, n_features):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_features)) + rng.normal(size=(n_rows, 1))
    return X, np.sin(X[:, 0]) * X[:, 1] + np.tanh(X[:, 2:8].sum(axis=1))


def peak_memory(n_rows, dependence, tolerance):
    X, _ = correlated(n_rows, 50)
    slopes = np.linspace(-1, 1, 50)

    def model(table):
        return np.tanh(np.einsum("rc,c->r", table, slopes) / 8) + table[:, 0] * table[:, 1] / 8

    options = {"dependence": dependence, "tolerance": tolerance}
    result, seconds = timed(partial(kinshap.explain, model, X, **options))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return f"{result.n_evaluations.sum():,}", f"{seconds:.0f}", f"{peak:.0f}"


def first_call_and_latency(dependence):
    from xgboost import XGBRegressor

    X, y = correlated(5000, 20)
    model = XGBRegressor(n_estimators=300, max_depth=6).fit(X, y)
    first = timed(partial(kinshap.explain, model, X[:1], X, dependence=dependence))[1]
    explainer = kinshap.Explainer(model, X, dependence=dependence)
    latencies = [timed(partial(explainer, X[[row]]))[1] for row in range(30)]
    return first, np.median(latencies)


def in_new_process(work, *arguments):
    with get_context("spawn").Pool(1) as pool:
        return pool.apply(work, arguments)


def memory():
    print_header(
        "Rows of 50 features", "Dependence", "Tolerance", "Evaluations", "Seconds", "Peak MB"
    )
    for case in (
        (1000, "gaussian", 0.005),
        (10_000, "gaussian", 0.005),
        (10_000, "marginal", 0.02),
    ):
        print_row(f"{case[0]:,}", *case[1:], *in_new_process(peak_memory, *case))


def latency():
    print_header("Dependence", "First call ever", "First call of a process", "One row after that")
    for dependence in ("marginal", "tree_path", "gaussian", "auto"):
        with tempfile.TemporaryDirectory() as cache:
            os.environ["NUMBA_CACHE_DIR"] = cache
            cold = in_new_process(first_call_and_latency, dependence)[0]
            warm, one_row = in_new_process(first_call_and_latency, dependence)
        print_row(dependence, f"{cold:.1f} s", f"{warm:.1f} s", f"{1000 * one_row:.1f} ms")


if __name__ == "__main__":
    for part in (memory, latency):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
