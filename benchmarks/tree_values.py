"""Exact tree values beside shap, shapiq, woodelf and XGBoost's own, set-up counted.

Usage: python benchmarks/tree_values.py TABULAR_FOLDER [TABLE ...] [--small]

Everyone has their default threads, and is warmed up on a tiny model first, so imports and
compilation are left out. Needs Unix, for the alarm that stops a peer that has already lost.
"""

import argparse
import signal
import warnings
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import shap
import shapiq
import woodelf
import xgboost
from measuring import print_header, print_row, timed
from sklearn.ensemble import RandomForestRegressor

import kinshap

TABLES = ["taiwan_credit_default", "california_housing", "adult"]
PATIENCE = 15.0
AGREEMENT = 1e-4  # of the largest value: some peers work in float32
TRIAL_SECONDS = 0.5
MODELS = {
    "XGBoost 300 × depth 6": lambda: xgboost.XGBRegressor(n_estimators=300, learning_rate=0.05),
    "Forest 30, fully grown": lambda: RandomForestRegressor(
        30, max_features="sqrt", random_state=0, n_jobs=-1
    ),
}
BOOSTED, FOREST = MODELS


class Case(NamedTuple):
    model: str
    rows: int
    background: int
    """0 for `tree_path`."""

    def __str__(self):
        work = f"marginal, {self.rows:,} × {self.background:,}"
        return f"{self.model}; {work if self.background else f'tree_path, {self.rows:,} rows'}"


CASES = [
    Case(BOOSTED, 10_000, 20_000),
    Case(BOOSTED, 100, 1_000),
    Case(BOOSTED, 10_000, 0),
    Case(FOREST, 100, 1_000),
    Case(FOREST, 100, 0),
]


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


def with_xgboost(model, X, _):
    return model.get_booster().predict(xgboost.DMatrix(X), pred_contribs=True)[:, :-1]


PEERS = {"shap": with_shap, "shapiq": with_shapiq, "XGBoost": with_xgboost, "woodelf": with_woodelf}


def warm_up(explainers):
    X = pd.DataFrame(np.random.default_rng(0).random((50, 3)), columns=list("abc"))
    model = xgboost.XGBRegressor(n_estimators=2).fit(X, X["a"])
    for explain in explainers:
        explain(model, X, X)
        explain(model, X, None)


def time_by_rows(explain, model, X, background):
    """The values of the first rows, seconds, and whether the seconds are extrapolated.

    For peers that take a set-up and then the same time for each row. Trials grow until their rows
    take TRIAL_SECONDS, and a straight line gives the rest.
    """
    one_row = partial(explain, model, X[:1], background)
    if (one := timed(one_row)[1]) < TRIAL_SECONDS:
        one = min(one, timed(one_row)[1])
    n_rows = 2
    while True:
        values, seconds = timed(partial(explain, model, X[:n_rows], background))
        if n_rows >= len(X):
            return values, seconds, False
        each = max(seconds - one, 1e-3) / (n_rows - 1)
        if each * len(X) < 2 * TRIAL_SECONDS:
            n_rows = min(len(X), 32 * n_rows)
        elif seconds - one >= TRIAL_SECONDS:
            return values, seconds + each * (len(X) - n_rows), True
        else:
            n_rows = min(max(2 * n_rows, int(1.3 * TRIAL_SECONDS / each)), 8 * n_rows)


class Overrun(BaseException):
    """Not an Exception, so that no peer catches it."""


def overrun(*_):
    raise Overrun


def run_peer(name, peer, patience, ours, *job):
    """The peer's seconds, or infinity if it fails, and its cell in the table."""
    signal.signal(signal.SIGALRM, overrun)
    try:
        if name in ("shap", "shapiq"):
            values, seconds, extrapolated = time_by_rows(peer, *job)
        else:
            signal.setitimer(signal.ITIMER_REAL, patience if name == "woodelf" else 0)
            (values, seconds), extrapolated = timed(partial(peer, *job)), False
    except Overrun:
        return patience, f"> {figure(patience)}"
    except NotImplementedError:
        return np.inf, ""
    except Exception as error:
        return np.inf, f"fails ({type(error).__name__})"
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    cell = f"{'≈ ' * extrapolated}{figure(seconds)}"
    error = np.abs(np.asarray(values) - ours[: len(values)]).max() / np.abs(ours).max()
    return seconds, cell if error <= AGREEMENT else f"{cell} (differs by {error:.1g})"


def figure(number):
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def read(path):
    """Shuffled, with labels as codes. All values are float32, which every peer routes alike."""
    frame = pd.read_parquet(path).sample(frac=1, random_state=0).reset_index(drop=True)
    for name in frame.select_dtypes(exclude="number"):
        frame[name] = pd.factorize(frame[name])[0]
    target = frame.pop("target")
    X = frame.astype(np.float32).astype(float)
    return X.set_axis([f"x{k}" for k in range(X.shape[1])], axis=1), target / target.std()


def measure(case, model, X, own=with_kinshap, peers=PEERS):
    """One line of the table."""
    rows, background = (
        X.sample(n, random_state=seed).reset_index(drop=True) if n else None
        for seed, n in enumerate((case.rows, case.background))
    )
    runs = [timed(partial(own, model, rows, background)) for _ in range(3)]
    ours, seconds = runs[0][0], np.median([seconds for _, seconds in runs])
    fastest, mark, cells = np.inf, "", []
    for name, peer in peers.items():
        if name == "XGBoost" and (case.background or case.model != BOOSTED):
            cells.append("")
            continue
        patience = min(PATIENCE, 1.1 * fastest)
        theirs, cell = run_peer(name, peer, patience, ours, model, rows, background)
        cells.append(cell)
        if theirs < fastest:
            fastest, mark = theirs, cell[:2] if cell[0] in "≈>" else ""
    return [case, figure(seconds), *cells, f"{mark}{figure(fastest / seconds)}×"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the folder that holds TABLE.parquet")
    parser.add_argument("tables", nargs="*", default=TABLES)
    parser.add_argument("--small", action="store_true", help="a twentieth of all rows")
    options = parser.parse_args()
    scale = 20 if options.small else 1
    warnings.simplefilter("ignore")
    warm_up([with_kinshap, with_shap, with_shapiq, with_woodelf])
    print_header("Table", "Work", "kinshap", *PEERS, "Fastest ÷ kinshap")
    for table in options.tables:
        X, target = read(options.folder / f"{table}.parquet")
        training = X[: 20_000 // scale], target[: 20_000 // scale]
        fitted = {name: make().fit(*training) for name, make in MODELS.items()}
        for model, *sizes in CASES:
            # A short table gets a smaller job, since kinshap would merge repeated rows.
            case = Case(model, *(min(size // scale, len(X)) for size in sizes))
            print_row(table, *measure(case, fitted[model], X))
    print(
        "\nSeconds. ≈ is extrapolated from fewer rows, and > was stopped. A peer that finished is "
        f"within {AGREEMENT:g} of kinshap, relative to the largest value, "
        "unless its cell says otherwise."
    )


if __name__ == "__main__":
    main()
