"""Exact tree values beside shap, shapiq, woodelf and the libraries' own, set-up counted.

Usage: python benchmarks/tree_values.py DATA_FOLDER [--tables NAME ...] [--cases WORD ...] [--small]

Everyone has their default threads, and is warmed up on a tiny model first, so imports and
compilation are left out. Needs Unix, for the alarm that stops a peer that has already lost.
"""

import argparse
import signal
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import shap
import shapiq
import woodelf
import xgboost
from lightgbm import LGBMRegressor
from sklearn.ensemble import RandomForestRegressor

import kinshap

PATIENCE = 30.0
AGREEMENT = 1e-4  # of the largest value: some peers work in float32
TRIAL_SECONDS = 1.0
MODELS = {
    "XGBoost 300 × depth 6": lambda: xgboost.XGBRegressor(n_estimators=300, learning_rate=0.05),
    "XGBoost 50 × depth 10": lambda: xgboost.XGBRegressor(n_estimators=50, max_depth=10),
    "LightGBM 100 × 31 leaves": lambda: LGBMRegressor(verbose=-1),
    "Forest 30, fully grown": lambda: RandomForestRegressor(
        30, max_features="sqrt", random_state=0, n_jobs=-1
    ),
}
BOOSTED, DEEP, LOPSIDED, FOREST = MODELS


class Case(NamedTuple):
    model: str
    rows: int
    background: int
    """0 for `tree_path`."""

    def __str__(self):
        work = f"marginal, {self.rows:,} × {self.background:,}"
        return f"{self.model}; {work if self.background else f'tree_path, {self.rows:,} rows'}"


USUAL = [
    Case(BOOSTED, 10_000, 20_000),
    Case(BOOSTED, 100, 1_000),
    Case(BOOSTED, 10_000, 0),
    Case(FOREST, 100, 1_000),
    Case(FOREST, 100, 0),
]
PLAN = {
    "taiwan_credit_default": [
        *USUAL,
        Case(LOPSIDED, 10_000, 20_000),
        Case(LOPSIDED, 10_000, 0),
        Case(DEEP, 10_000, 20_000),
    ],
    "california_housing": USUAL,
    "spambase": [Case(BOOSTED, 100, 1_000), Case(FOREST, 100, 1_000), Case(FOREST, 100, 0)],
}


def with_kinshap(model, X, background):
    dependence = "tree_path" if background is None else "marginal"
    explanation = kinshap.explain(
        model, X, background, dependence=dependence, output="raw", progress=False
    )
    if explanation.std_errors.any():
        raise RuntimeError("kinshap sampled, so this is not a comparison of exact values.")
    return explanation.values


def with_shap(model, X, background):
    if background is None:
        explainer = shap.TreeExplainer(model, feature_perturbation="tree_path_dependent")
    else:
        whole = shap.maskers.Independent(background, max_samples=len(background))
        explainer = shap.TreeExplainer(model, whole, feature_perturbation="interventional")
        assert len(explainer.data) == len(background)
    return explainer.shap_values(X, check_additivity=False)


def with_shapiq(model, X, background):
    """Its own kernels. By default it hands large inputs to woodelf, which has its own column."""
    explainer = shapiq.TreeExplainer(
        model,
        mode="pathdependent" if background is None else "interventional",
        reference_dataset=None if background is None else background.to_numpy(),
        backend="shapiq",
    )
    values = explainer.explain_X(X.to_numpy()).values
    return np.column_stack([values.get((k,), np.zeros(len(X))) for k in range(X.shape[1])])


def with_woodelf(model, X, background):
    return woodelf.WoodelfExplainer(model, background).shap_values(X, verbose=False)


def with_library(model, X, _):
    if isinstance(model, LGBMRegressor):
        return model.predict(X, pred_contrib=True)[:, :-1]
    return model.get_booster().predict(xgboost.DMatrix(X), pred_contribs=True)[:, :-1]


PEERS = {"shap": with_shap, "shapiq": with_shapiq, "library": with_library, "woodelf": with_woodelf}


def timed(explain, *arguments):
    start = time.perf_counter()
    values = np.asarray(explain(*arguments))
    return time.perf_counter() - start, values


def warm_up(explainers):
    X = pd.DataFrame(np.random.default_rng(0).random((50, 3)), columns=list("abc"))
    model = xgboost.XGBRegressor(n_estimators=2).fit(X, X["a"])
    for explain in explainers:
        explain(model, X, X)
        explain(model, X, None)


def time_by_rows(explain, model, X, background):
    """Seconds, the values of the first rows, and whether the seconds are extrapolated.

    For peers that take a set-up and then the same time for each row. Trials grow until their rows
    take a second, and a straight line gives the rest.
    """
    one = min(timed(explain, model, X[:1], background)[0] for _ in range(2))
    n_rows = 2
    while True:
        seconds, values = timed(explain, model, X[:n_rows], background)
        if n_rows >= len(X):
            return seconds, values, False
        each = max(seconds - one, 1e-3) / (n_rows - 1)
        if each * len(X) < 2 * TRIAL_SECONDS:
            n_rows = min(len(X), 32 * n_rows)
        elif seconds - one >= TRIAL_SECONDS:
            return seconds + each * (len(X) - n_rows), values, True
        else:
            n_rows = min(max(2 * n_rows, int(1.3 * TRIAL_SECONDS / each)), 8 * n_rows)


class Overrun(BaseException):
    """Not an Exception, so that no peer catches it."""


def overrun(*_):
    raise Overrun


def run_peer(name, patience, ours, *job):
    """The peer's seconds, or infinity if it fails, and its cell in the table."""
    signal.signal(signal.SIGALRM, overrun)
    try:
        if name in ("shap", "shapiq"):
            seconds, values, extrapolated = time_by_rows(PEERS[name], *job)
        else:
            signal.setitimer(signal.ITIMER_REAL, patience if name == "woodelf" else 0)
            (seconds, values), extrapolated = timed(PEERS[name], *job), False
    except Overrun:
        return patience, f"> {figure(patience)}"
    except Exception as error:
        return np.inf, f"fails ({type(error).__name__})"
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    cell = f"{'≈ ' * extrapolated}{figure(seconds)}"
    error = np.abs(values - ours[: len(values)]).max() / np.abs(ours).max()
    return seconds, cell if error <= AGREEMENT else f"{cell} (differs by {error:.1g})"


def figure(number):
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def read(path):
    """Numeric columns, shuffled. They are float32 values, which every peer routes alike."""
    frame = pd.read_parquet(path).sample(frac=1, random_state=0).reset_index(drop=True)
    target = frame.pop("target")
    if not pd.api.types.is_numeric_dtype(target):
        target = pd.Series(pd.factorize(target)[0])
    X = frame.select_dtypes("number").astype(np.float32).astype(float)
    return X.set_axis([f"x{k}" for k in range(X.shape[1])], axis=1), target / target.std()


def measure(case, model, X):
    """One line of the table. A table with too few rows is drawn from with replacement."""
    rows, background = (
        X.sample(n, replace=n > len(X), random_state=seed).reset_index(drop=True) if n else None
        for seed, n in enumerate((case.rows, case.background))
    )
    runs = [timed(with_kinshap, model, rows, background) for _ in range(3)]
    seconds, ours = np.median([seconds for seconds, _ in runs]), runs[0][1]
    has_own = background is None and case.model != FOREST
    fastest, mark, cells = np.inf, "", []
    for name in PEERS:
        if name == "library" and not has_own:
            cells.append("")
            continue
        patience = min(PATIENCE, 1.1 * fastest)
        theirs, cell = run_peer(name, patience, ours, model, rows, background)
        cells.append(cell)
        if theirs < fastest:
            fastest, mark = theirs, cell[:2] if cell[0] in "≈>" else ""
    return [str(case), figure(seconds), *cells, f"{mark}{figure(fastest / seconds)}×"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder that holds NAME.parquet at any depth")
    parser.add_argument("--tables", nargs="+", default=list(PLAN))
    parser.add_argument("--cases", nargs="+", default=[], help="words that a case must contain")
    parser.add_argument("--small", action="store_true", help="a twentieth of all rows")
    options = parser.parse_args()
    scale = 20 if options.small else 1
    warnings.simplefilter("ignore")
    warm_up([with_kinshap, with_shap, with_shapiq, with_woodelf])
    print("| Table | Work | kinshap | shap | shapiq | The library | woodelf | Fastest ÷ kinshap |")
    print("|---" * 8 + "|")
    for table in options.tables:
        X, target = read(next(options.data.rglob(f"{table}.parquet")))
        fitted, n_fitted = {}, 20_000 // scale
        for case in PLAN.get(table, USUAL):
            if all(word in str(case) for word in options.cases):
                if case.model not in fitted:
                    fitted[case.model] = MODELS[case.model]().fit(X[:n_fitted], target[:n_fitted])
                sized = Case(case.model, case.rows // scale, case.background // scale)
                cells = measure(sized, fitted[case.model], X)
                print("|", " | ".join([table, *cells]), "|", flush=True)
    print(
        "\nSeconds. ≈ is extrapolated from fewer rows, and > was stopped. A peer that finished is "
        f"within {AGREEMENT:g} of kinshap, relative to the largest value, "
        "unless its cell says otherwise."
    )


if __name__ == "__main__":
    main()
