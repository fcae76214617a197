"""Which other Python libraries answer a cell's question, and their time and values."""

import sys
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import black_box
import numpy as np
import pandas as pd
import shap
import shapiq
import tree_values
from measuring import timed, warm_timed

JUDGED_ROWS = 4
TRIAL_SECONDS = 0.15
PART, WALKS = 100, 4
"""Sampling peers get shap's default of 100 background rows, and a budget of four walks."""
_RUNS, _COMPILED = {}, set()


class Run(NamedTuple):
    peer: str
    values: np.ndarray
    """Of the first few rows at least."""
    set_up: float
    each: float
    n_timed: int

    def seconds(self, n_rows):
        return self.set_up + self.each * n_rows


def shap_linear(model, rows, background):
    masker = shap.maskers.Independent(background, max_samples=len(background))
    return shap.LinearExplainer(model, masker).shap_values(rows)


def shap_correlated(model, rows, background):
    moments = {"mean": background.mean(axis=0), "cov": np.cov(background.T)}
    masker = shap.maskers.Impute(moments, method="linear")
    return shap.LinearExplainer(model, masker).shap_values(rows)


def shap_exact(predict, rows, background):
    masker = shap.maskers.Independent(background, max_samples=len(background))
    return shap.ExactExplainer(predict, masker)(rows, silent=True).values


def shapiq_conditional(imputer, predict, rows, background):
    n = rows.shape[1]
    game = imputer(predict, background, sample_size=PART // 2, random_state=0)
    approximator = shapiq.approximator.LeverageSHAP(n, random_state=0)
    results = [approximator.approximate(2 * WALKS * n + 2, game.fit(row)) for row in rows]
    return np.array([[result[(k,)] for k in range(n)] for result in results])


def as_function(job):
    """The model as a function of arrays in which strings are codes, the rows, the background."""
    both = pd.concat([job.frame, job.whole])
    labels = {name: pd.factorize(both[name]) for name in both.select_dtypes(exclude="number")}
    matrix = np.ascontiguousarray(both.assign(**{k: codes for k, (codes, _) in labels.items()}))
    model = job.fitted(named=bool(labels))

    def predict(table):
        if labels:
            columns = zip(both.columns, table.T, strict=True)
            table = pd.DataFrame(
                {k: labels[k][1].take(v.astype(int)) if k in labels else v for k, v in columns}
            )
        return model.predict_proba(table)[:, 1]

    return predict, matrix[: len(job.frame)], matrix[len(job.frame) :]


def tree_peers(job):
    background = None if job.cell.dependence == "tree_path" else job.whole
    model = job.fitted(named=True)
    for name, explain in tree_values.PEERS.items():
        is_boosted = job.cell.model.startswith("boosted")
        # woodelf takes minutes on deep trees, and XGBoost has no marginal values.
        if name.startswith("shap") or (is_boosted and (name == "woodelf" or background is None)):
            run = partial(explain, model, background=background)
            if name == "XGBoost":
                run = partial(explain, model, _=None)
            yield name, run, job.frame, not name.startswith("shap")


def peers_of(job):
    """Each peer's name, its function of rows, the rows, and whether it takes them all at once."""
    cell = job.cell
    if cell.method == "divisive":
        return
    if cell.dependence in ("marginal", "tree_path") and cell.model in EXACT_TREES:
        yield from tree_peers(job)
        return
    predict, rows, background = as_function(job)
    if cell.model == "linear margin":
        explain = shap_linear if cell.dependence == "marginal" else shap_correlated
        yield "shap linear", partial(explain, job.fitted(False), background=background), rows, True
    elif cell.method == "exact":
        yield "shap exact", partial(shap_exact, predict, background=background), rows, False
    elif cell.dependence == "marginal":
        for peer in black_box.PEERS:
            run = partial(peer, predict, background=background[:PART], walks=WALKS)
            yield peer.__name__.replace("_", " "), run, rows, False
    elif cell.dependence in IMPUTERS:
        run = partial(shapiq_conditional, IMPUTERS[cell.dependence], predict, background=background)
        yield f"shapiq {cell.dependence}", run, rows, False


EXACT_TREES = ("boosted margin", "deep forest")
IMPUTERS = {
    "gaussian": shapiq.imputer.GaussianImputer,
    "copula": shapiq.imputer.GaussianCopulaImputer,
}


def run_peers(job):
    """Each peer's run, or None where it fails. Cells that ask the same question share them."""
    method = job.cell.method if job.cell.method in ("exact", "divisive") else "auto"
    model = job.cell.model.removesuffix(" as a function")
    question = replace(job.cell, model=model, method=method, through="array")
    if question not in _RUNS:
        _RUNS[question] = []
        for name, *peer in peers_of(job):
            try:
                _RUNS[question].append(run_peer(name, *peer))
            except Exception as error:
                print(f"{name} fails on {job.cell}: {error!r:.200}", file=sys.stderr)
                _RUNS[question].append(None)
    return _RUNS[question]


def run_peer(name, explain, rows, at_once):
    """A peer that works row by row is timed on a few, and a straight line gives the rest."""
    if name not in _COMPILED:
        explain(rows[:1])
        _COMPILED.add(name)
    n_rows = len(rows) if at_once else min(len(rows), JUDGED_ROWS)
    values, seconds = warm_timed(partial(explain, rows[:n_rows]))
    set_up = 0.0
    if n_rows < len(rows):
        one = warm_timed(partial(explain, rows[:1]))[1]
        while seconds - one < TRIAL_SECONDS and n_rows < len(rows):
            n_rows = min(len(rows), 4 * n_rows)
            values, seconds = timed(partial(explain, rows[:n_rows]))
        set_up = max(0.0, one - max(0.0, seconds - one) / (n_rows - 1))
    values = np.asarray(values)
    values = values[..., -1] if values.ndim == 3 else values
    return Run(name, values, set_up, (seconds - set_up) / n_rows, n_rows)
