"""What assuming the wrong distribution costs: on the credit data, and where the truth is known."""

from copy import deepcopy

import numpy as np
import pandas as pd
from experiments import Sizes, covariance, fit_forest, forest_case, gaussian_rows, true_gaussian
from measuring import markdown, number, score

import kinshap
from kinshap.studies import metrics

CANDIDATES = ["marginal", "gaussian", "cluster_gaussian", "copula", "mixture"]


def table(model, background, rows, truth=None) -> str:
    """Each dependence's converged values against the truth, or else against `auto`'s."""
    scores = kinshap.compare_dependence(model, background, CANDIDATES, max_rows=500, n_jobs=1)
    mse_v = scores.to_frame().set_index("dependence")["mse_v"] / scores.info["variance"]
    found = {
        name: kinshap.explain(model, rows, background, dependence=name, n_jobs=1)
        for name in (*CANDIDATES, "auto")
    }
    reference = (truth or found["auto"]).values
    if truth is None:
        # Another seed shows how much of a difference is the fit's and the sampling's noise.
        found["auto"] = kinshap.explain(model, rows, background, seed=1, n_jobs=1)
    lines = []
    for name, explanation in found.items():
        values, chosen = explanation.values, explanation.info["dependence"]
        error = metrics.mean_absolute_error(values, reference)
        lines.append(
            [
                f"`{name}`" + (f" (chose `{chosen}`)" if name == "auto" else ""),
                number(mse_v.get(name)),
                number(error),
                f"{error / np.abs(reference).mean():.0%}",
                score(metrics.kendall_tau(values, reference)),
                score(metrics.top_k_agreement(values, reference, 3)),
            ]
        )
    header = ["Dependence", "MSE_v / variance", "MAE", "Of mean size", "Kendall's tau", "Top 3"]
    return markdown(header, lines)


def skewed_table(sizes: Sizes) -> str:
    """The second forest experiment with every column exponentiated, and so log-normal.

    The same forest with the logarithms of its thresholds plays the same game on the Gaussian
    columns, which gives the truth.
    """
    background, classes, rows = forest_case(0.2, sizes)
    rows = rows[: np.prod(sizes.credit)]
    model = fit_forest(np.exp(background), classes, sizes)
    on_logarithms = deepcopy(model)
    for tree in (estimator.tree_ for estimator in on_logarithms.estimators_):
        np.log(tree.threshold, out=tree.threshold, where=tree.children_left >= 0)
    options = {"dependence": true_gaussian(covariance(3, 0.2)), "tolerance": 0.002, "n_jobs": 1}
    truth = kinshap.explain(on_logarithms, rows, background, seed=1, **options)
    return table(model, np.exp(background), np.exp(rows), truth)


def gaussian_offset(model, background) -> float:
    """The mean prediction on Gaussian rows, less that on the background."""
    rng = np.random.default_rng(0)
    scores = gaussian_rows(background.corr().to_numpy(), len(background), rng)
    drawn = background.mean().to_numpy() + scores * background.std().to_numpy()
    drawn = pd.DataFrame(drawn, columns=background.columns)
    return float((model.predict_proba(drawn) - model.predict_proba(background))[:, 1].mean())
