"""Importance for the loss beside sage-importance, its coverage, and what an order costs.

Usage: python benchmarks/loss_and_orders.py [speed] [coverage] [orders]

All times are CPU seconds on one thread. `speed` needs `pip install sage-importance`.
"""

import sys
import time
from itertools import combinations
from math import comb

import numpy as np
import xgboost
from measuring import print_header, print_row

import kinshap
from kinshap.dependence import Causal

SAGE_PERMUTATIONS, SAGE_THRESHOLD = 1024, 0.025


def cpu_timed(work, *arguments, **options):
    start = time.process_time()
    return work(*arguments, **options), time.process_time() - start


def mixing(n):
    return np.eye(n) + 0.25 * np.random.default_rng(0).normal(size=(n, n))


def skewed(scores):
    return np.where(np.arange(scores.shape[1]) % 2, np.exp(scores / 2), scores)


def boosted(n):
    """15,000 rows, and 100 trees of depth 5 that were trained on the last 10,000."""
    rng = np.random.default_rng(1)
    Z = rng.normal(size=(15_000, n)) @ mixing(n)
    y = Z[:, 0] + Z[:, 5] * Z[:, 9] / 2 + np.sin(Z[:, 10]) + Z[:, 7] + rng.logistic(size=len(Z)) > 1
    X, y = skewed(Z), y.astype(int)
    model = xgboost.XGBClassifier(n_estimators=100, max_depth=5, learning_rate=0.1, n_jobs=1)
    return model.fit(X[5000:], y[5000:]), X, y


def speed():
    """sage's error falls as the root of its permutations, so a short run gives any other's time."""
    import sage

    model, X, y = boosted(20)
    rows, outcomes, background = X[:5000], y[:5000], X[5000:5512]
    estimator = sage.PermutationEstimator(
        sage.MarginalImputer(model.predict_proba, background), "cross entropy", random_state=0
    )
    short = {"n_permutations": SAGE_PERMUTATIONS, "detect_convergence": False, "bar": False}
    theirs, their_seconds = cpu_timed(estimator, rows, outcomes, **short)
    their_error = np.sqrt(np.mean(theirs.std**2))
    to_stop = their_seconds * (theirs.std.max() / np.ptp(theirs.values) / SAGE_THRESHOLD) ** 2
    print(f"sage: {their_seconds:.1f} s, error {their_error:.5f}; {to_stop:.0f} s to its own stop")
    print_header("Model", "Seconds", "Error", "sage at that error", "Ratio", "Difference / errors")
    options = {"loss": "log_loss", "dependence": "marginal", "n_jobs": 1}
    kinshap.loss_importance(model, rows[:200], outcomes[:200], background, **options)
    for name, given in (("trees", model), ("black box", lambda T: model.predict_proba(T)[:, 1])):
        ours, seconds = cpu_timed(
            kinshap.loss_importance, given, rows, outcomes, background, **options
        )
        error = np.sqrt(np.mean(ours.sampling_errors**2))
        needed = their_seconds * (their_error / error) ** 2
        apart = (ours.values - theirs.values) / np.hypot(theirs.std, ours.sampling_errors)
        figures = f"{seconds:.2f}", f"{error:.5f}", f"{needed:,.0f}", f"{needed / seconds:,.0f}"
        print_row(name, *figures, f"{np.sqrt(np.mean(apart**2)):.2f}")


def population_values(slopes, covariance, conditional):
    """Of squared error, for outcomes that are linear in normal scores."""
    n, values = len(slopes), np.zeros(len(slopes))
    for size in range(1, n + 1):
        for known in map(list, combinations(range(n), size)):
            own, joint = covariance[np.ix_(known, known)], covariance[known] @ slopes
            effect = np.linalg.solve(own, joint) if conditional else slopes[known]
            weights = np.full(n, -1 / (n * comb(n - 1, size)) if size < n else 0.0)
            weights[known] = 1 / (n * comb(n - 1, size - 1))
            values += weights * (2 * effect @ joint - effect @ own @ effect)
    return values


def coverage():
    """Each repeat has new rows. The committee gets a new background too."""
    slopes, mix = np.array([1, -0.8, 0.5, 0.3, 0.1, 0]), mixing(6)

    def model(X):
        return X[:, ::2] @ slopes[::2] + 2 * np.log(X[:, 1::2]) @ slopes[1::2]

    print_header("Dependence", "Rows", "Repeats", "Covered", "Error bar / error")
    for dependence, n_rows, repeats in (("marginal", 500, 200), ("auto", 500, 30)):
        expected, off, errors = population_values(slopes, mix.T @ mix, dependence == "auto"), [], []
        for seed in range(repeats):
            rng = np.random.default_rng(seed)
            X, background = (rng.normal(size=(count, 6)) @ mix for count in (n_rows, 2000))
            if dependence == "marginal":
                background -= background.mean(axis=0)
            y = X @ slopes + rng.normal(size=n_rows)
            options = {"dependence": dependence, "seed": seed, "n_jobs": 1}
            found = kinshap.loss_importance(model, skewed(X), y, skewed(background), **options)
            varies = found.std_errors > 1e-12
            off += list((found.values - expected)[varies])
            errors += list(found.std_errors[varies])
        covered = np.mean(np.abs(off) <= 1.96 * np.array(errors))
        width = np.linalg.norm(errors) / np.linalg.norm(off)
        print_row(dependence, n_rows, repeats, f"{covered:.1%}", f"{width:.2f}")


def orders():
    """100 rows of 12 features in three tiers, against 3,000."""
    model, X, _ = boosted(12)
    order, background = [range(4), range(4, 8)], X[5000:8000]
    kinshap.explain(model, X[:2], background, n_jobs=1)
    print_header("Values", "Set-up", "100 rows", "Evaluations a row")
    for name, options in {
        "conditional": {},
        "asymmetric": {"order": order},
        "causal": {"dependence": Causal(order)},
        "asymmetric causal": {"dependence": Causal(order), "order": order},
        "marginal": {"dependence": "marginal"},
        "asymmetric marginal": {"dependence": "marginal", "order": order},
    }.items():
        explainer, set_up = cpu_timed(kinshap.Explainer, model, background, n_jobs=1, **options)
        found, seconds = cpu_timed(explainer, X[:100])
        print_row(name, f"{set_up:.2f}", f"{seconds:.2f}", f"{found.n_evaluations.mean():,.0f}")


if __name__ == "__main__":
    for part in (speed, coverage, orders):
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            part()
