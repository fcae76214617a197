"""Interactions beside shap, shapiq, woodelf and XGBoost's own, set-up counted.

Usage: python benchmarks/interactions.py TABULAR_FOLDER [trees] [black-box] [coverage]

Trees are measured as in tree_values.py. For a neural network, shapiq's estimators run on a grid of
background sizes and budgets, and each run is set beside kinshap's time at the same error,
interpolated between tolerances. Errors are those of the pairs, against the whole background.
"""

import sys
import warnings
from functools import partial
from itertools import product
from math import comb
from pathlib import Path

import numpy as np
import shap
import shapiq
import tree_values
import woodelf
import xgboost
from measuring import print_header, print_row, relative_error, timed
from scipy.special import softmax
from sklearn.neural_network import MLPClassifier
from tree_values import BOOSTED, CASES, FOREST, MODELS, Case, read

import kinshap

N_ROWS, SIZES = 3, (100, 400, 2000)
BUDGETS = {("magic_telescope", 10): (200, 500, 900), ("satellite", 25): (1500, 5000)}
ESTIMATORS = {
    "KernelSHAP-IQ": shapiq.approximator.KernelSHAPIQ,
    "SVARM-IQ": shapiq.approximator.SVARMIQ,
    "ProxySHAP": shapiq.approximator.ProxySHAP,
    "ProxySHAP with MSR": partial(shapiq.approximator.ProxySHAP, adjustment=True),
}
GIVE_UP_SECONDS = 1.5


def upper(matrices):
    first, second = np.triu_indices(matrices.shape[1], 1)
    return np.asarray(matrices)[:, first, second]


def halves(index_of_pair, n_features):
    pairs = zip(*np.array(np.triu_indices(n_features, 1)).tolist(), strict=True)
    return np.array([index_of_pair(pair) for pair in pairs]).T / 2


def with_kinshap(model, X, background):
    dependence = "tree_path" if background is None else "marginal"
    result = kinshap.interactions(
        model, X, background, dependence=dependence, output="raw", progress=False
    )
    if result.n_evaluations.any():
        raise RuntimeError("kinshap sampled, so this is not a comparison of exact values.")
    return upper(result.values)


def with_shap(model, X, background):
    if background is not None:
        raise NotImplementedError
    return upper(shap.TreeExplainer(model).shap_interaction_values(X))


def with_shapiq(model, X, background):
    explainer = shapiq.TreeExplainer(
        model,
        mode="pathdependent" if background is None else "interventional",
        reference_dataset=None if background is None else background.to_numpy(),
        max_order=2,
        index="SII",
        backend="shapiq",
    )
    values = explainer.explain_X(X.to_numpy()).values
    return halves(lambda pair: values.get(pair, np.zeros(len(X))), X.shape[1])


def with_woodelf(model, X, background):
    explainer = woodelf.WoodelfExplainer(model, background)
    return upper(explainer.shap_interaction_values(X, verbose=False))


def with_xgboost(model, X, _):
    return upper(model.get_booster().predict(xgboost.DMatrix(X), pred_interactions=True)[:, :-1])


def trees(folder):
    peers = {"shap": with_shap, "shapiq": with_shapiq, "XGBoost": with_xgboost}
    peers["woodelf"] = with_woodelf
    tree_values.warm_up([with_kinshap, with_shapiq, with_woodelf])
    X, target = read(folder / "taiwan_credit_default.parquet")
    fitted = {name: MODELS[name]().fit(X[:20_000], target[:20_000]) for name in (BOOSTED, FOREST)}
    print_header("Work", "kinshap", *peers, "Fastest ÷ kinshap")
    for case in [*CASES[:3], Case(BOOSTED, 100, 0), *CASES[3:]]:
        print_row(*tree_values.measure(case, fitted[case.model], X, with_kinshap, peers))


def with_estimator(estimator, predict, rows, background, budget):
    n, results = rows.shape[1], []
    imputer = shapiq.MarginalImputer(predict, background, sample_size=len(background))
    for row in rows:
        solver = estimator(n, max_order=2, index="SII", pairing_trick=True, random_state=0)
        results.append(solver.approximate(budget, imputer.fit(row)))
    return halves(lambda pair: [result[pair] for result in results], n)


def peer_runs(estimator, predict, rows, background, budgets, truth):
    """Seconds and error of each setting."""
    with_estimator(estimator, predict, rows[:1, :], background[:5], 100)
    for budget, size in sorted(product(budgets, SIZES), key=np.prod):
        job = estimator, predict, rows, background[:size], budget
        values, seconds = timed(partial(with_estimator, *job))
        yield seconds, relative_error(values, truth)
        if seconds > GIVE_UP_SECONDS:
            return


def own_runs(run, truth, least_error):
    """Seconds and error, over two seeds, of ever tighter tolerances."""
    for tolerance in 0.1 * 0.6 ** np.arange(10):
        runs = [timed(partial(run, tolerance=tolerance, seed=seed)) for seed in range(2)]
        error = np.mean([relative_error(upper(result.values), truth) for result, _ in runs])
        yield np.mean([seconds for _, seconds in runs]), error
        if error <= least_error:
            return


def black_box(path, n_features, budgets):
    X, target = read(path)
    X = ((X - X.mean()) / X.std()).to_numpy()[:3000, :n_features]
    labels = target[:3000] == target.mode()[0]
    network = MLPClassifier((64, 32), max_iter=30, random_state=0).fit(X[N_ROWS:], labels[N_ROWS:])
    rows, background = X[:N_ROWS], X[-SIZES[-1] :]

    def predict(table):
        return network.predict_proba(table)[:, 1]

    run = partial(kinshap.interactions, predict, rows, background, dependence="marginal")
    # Exact at 10 features. At 25 it is a far longer run on another seed.
    truth = upper(run(tolerance=0, max_evaluations=5_000_000, seed=99).values)
    job = predict, rows, background, budgets, truth
    peers = [list(peer_runs(estimator, *job)) for estimator in ESTIMATORS.values()]
    ours = list(own_runs(run, truth, min(error for runs in peers for _, error in runs)))

    def own_seconds(error):
        seconds, errors = np.log(np.maximum(ours, 1e-3)).T
        return np.exp(np.interp(-np.log(error), np.maximum.accumulate(-errors), seconds))

    def closest(runs):
        ratios = [(seconds / own_seconds(error), error) for seconds, error in runs if error < 1]
        return "{:.1f}× at {:.2f}".format(*min(ratios)) if ratios else "–"

    print_row(f"{path.stem} ({n_features})", *map(closest, peers))


def quadratic(X):
    return X @ np.cos(np.arange(X.shape[1])) + X[:, 0] * X[:, 1] - X[:, 2] * X[:, 3]


def mixture_truth(rows, components):
    """The pairs of `quadratic` in an even mixture of Gaussians, from every coalition."""
    n = rows.shape[1]
    first, second = np.triu_indices(n, 1)
    weights = np.array([1 / ((n - 1) * comb(n - 2, size)) for size in range(n - 1)])
    total = np.zeros((len(rows), len(first)))
    for known in map(np.array, product([False, True], repeat=n)):
        payoffs, fits = [], []
        for mean, covariance in components:
            own, apart = covariance[np.ix_(known, known)], (rows - mean)[:, known]
            slopes = covariance[:, known] @ (precision := np.linalg.inv(own))
            left = covariance - slopes @ covariance[known]
            payoffs.append(quadratic(mean + apart @ slopes.T) + left[0, 1] - left[2, 3])
            fits.append(
                -(((apart @ precision) * apart).sum(axis=1) + np.linalg.slogdet(own)[1]) / 2
            )
        inside = 1 * known[first] + known[second]
        signed = (-1.0) ** inside * weights[known.sum() - inside] / 2
        total += np.outer((softmax(fits, axis=0) * payoffs).sum(axis=0), signed)
    return total


def coverage():
    """Of the default's intervals, against the population that 2,000 background rows came from."""
    print_header("Features", "Gaussians", "Error", "Coverage")
    for n, n_components in product((5, 10), (1, 3)):
        rng = np.random.default_rng([n, n_components])
        roots = np.eye(n) + 0.3 * rng.normal(size=(n_components, n, n))
        means = rng.normal(size=(n_components, n))
        drawn = rng.integers(n_components, size=2030)
        X = means[drawn] + np.einsum("rab,rb->ra", roots[drawn], rng.normal(size=(2030, n)))
        truth = mixture_truth(X[:30], list(zip(means, roots @ roots.mT, strict=True)))
        result = kinshap.interactions(quadratic, X[:30], X[30:], progress=False)
        covered = np.abs(upper(result.values) - truth) <= 1.96 * upper(result.std_errors)
        error = relative_error(upper(result.values), truth)
        print_row(n, n_components, f"{error:.2f}", f"{covered.mean():.1%}")


def main():
    folder, parts = Path(sys.argv[1]), sys.argv[2:] or ["trees", "black-box", "coverage"]
    warnings.simplefilter("ignore")
    if "trees" in parts:
        trees(folder)
    if "black-box" in parts:
        print_header("Table (features)", *ESTIMATORS)
        for (table, n_features), budgets in BUDGETS.items():
            black_box(folder / f"{table}.parquet", n_features, budgets)
        print("\nThe peer's time over kinshap's, and the error, where the peer comes closest.")
    if "coverage" in parts:
        coverage()


if __name__ == "__main__":
    main()
