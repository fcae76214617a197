"""A linear model on 15 Gaussian features, beside shap's correlation-dependent LinearExplainer.

Usage: python benchmarks/linear.py
"""

import os
import warnings
from itertools import combinations
from math import comb

os.environ["TQDM_DISABLE"] = "1"

import numpy as np
import shap
from measuring import print_header, print_row, timed
from sklearn.linear_model import LinearRegression

import kinshap

N_FEATURES, N_ROWS = 15, 10_000


def by_definition(slopes, X):
    """Shapley's formula over every coalition, with the conditional means solved one by one."""
    n, covariance = len(slopes), np.cov(X.T)
    matrix = np.zeros((n, n))
    for size in range(1, n + 1):
        for known in map(list, combinations(range(n), size)):
            effect = np.linalg.solve(covariance[np.ix_(known, known)], covariance[known] @ slopes)
            weights = np.full(n, -1 / (n * comb(n - 1, size)) if size < n else 0.0)
            weights[known] = 1 / (n * comb(n - 1, size - 1))
            matrix[known] += np.outer(effect, weights)
    return (X - X.mean(axis=0)) @ matrix


def with_shap(model, X):
    masker = shap.maskers.Impute({"mean": X.mean(axis=0), "cov": np.cov(X.T)}, method="linear")
    return shap.LinearExplainer(model, masker).shap_values(X)


def with_kinshap(model, X):
    return kinshap.explain(model, X, dependence="gaussian").values


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N_ROWS, N_FEATURES)) @ rng.normal(size=(N_FEATURES, N_FEATURES))
    model = LinearRegression().fit(X, X @ rng.normal(size=N_FEATURES))
    truth = by_definition(model.coef_, X)
    print_header("Library", "Seconds", "Largest error")
    for name, explain in (("shap", with_shap), ("kinshap", with_kinshap)):
        values, seconds = timed(lambda explain=explain: explain(model, X), repeats=3)
        print_row(name, f"{seconds:.3f}", f"{np.abs(values - truth).max():.1e}")
