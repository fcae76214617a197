"""Error against the true conditional Shapley values, on data that are not Gaussian.

Usage: python benchmarks/dependence_truth.py

Each population is a mixture of normals, so its conditionals are known. The error is
mean |estimate − truth| / mean |truth|. `gaussian` and `copula` get a category as its code.
"""

from dataclasses import dataclass
from itertools import product
from math import comb

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import softmax

import kinshap

BACKGROUND_ROWS, ROWS, TRUTH_DRAWS = 5000, 40, 20_000
NAMES = ["gaussian", "copula", "mixture", "empirical", "ctree", "auto"]


@dataclass
class Population:
    """Equally likely normals. With `labels`, the last column is a category that follows them."""

    means: np.ndarray
    covariances: np.ndarray
    labels: np.ndarray | None = None

    def draw(self, size, rng, row=None, known=None):
        """Rows given the known values of a row."""
        n = self.means.shape[1]
        known = np.zeros(n + 1, bool) if known is None else known
        seen, hidden = np.flatnonzero(known[:n]), np.flatnonzero(~known[:n])
        label_known = self.labels is not None and known[n]
        fits = np.log(self.labels[:, int(row[n])]) if label_known else np.zeros(len(self.means))
        if len(seen):
            for k, (mean, cov) in enumerate(zip(self.means, self.covariances, strict=True)):
                fits[k] += stats.multivariate_normal.logpdf(
                    row[seen], mean[seen], cov[seen][:, seen]
                )
        parts = []
        for k, count in enumerate(rng.multinomial(size, softmax(fits))):
            mean, cov = self.means[k], self.covariances[k]
            part = np.empty((count, n + (self.labels is not None)))
            slopes = np.linalg.solve(cov[seen][:, seen], cov[seen][:, hidden]).T
            centre = mean[hidden] + (slopes @ (row[seen] - mean[seen]) if len(seen) else 0)
            factor = np.linalg.cholesky(cov[hidden][:, hidden] - slopes @ cov[seen][:, hidden])
            part[:, hidden] = centre + rng.standard_normal((count, len(hidden))) @ factor.T
            if self.labels is not None:
                part[:, n] = rng.choice(self.labels.shape[1], count, p=self.labels[k])
            parts.append(part)
        rows = np.vstack(parts)
        return rng.permutation(rows) if row is None else np.where(known, row, rows)


def populations():
    def linked(n, correlation):
        return correlation ** np.abs(np.subtract.outer(range(n), range(n)))

    centres = np.array([[-3, 3, 0, -3, 2], [3, 3, -3, 0, -3], [0, -3, 3, 3, 2], [3, -3, -3, -3, 0]])
    shapes = np.array([linked(5, correlation) for correlation in (0.6, -0.5, 0.3, 0.0)])
    yield "separated clusters", Population(centres, shapes)
    # Student's t with 3 degrees of freedom, from 32 quantiles of its random scale.
    scales = 3 / stats.chi2.ppf((np.arange(32) + 0.5) / 32, 3)
    yield "heavy tails", Population(np.zeros((32, 5)), scales[:, None, None] * linked(5, 0.5))
    labels = np.full((4, 4), 0.05) + 0.8 * np.eye(4)[[2, 0, 3, 1]]
    yield "mixed with categories", Population(centres[:, :4] * 0.6, shapes[:, :4, :4], labels)


def model(table):
    a, b, c, d, e = np.asarray(table, dtype=float).T
    return np.tanh(a) + np.tanh(b) * np.tanh(c) + np.minimum(np.abs(d), 3) + (np.round(e) == 1)


def true_values(population, row, base, rng):
    n = len(row)
    values = np.zeros(n)
    for known in map(np.array, product([False, True], repeat=n)):
        size = known.sum()
        payoff = model(population.draw(TRUTH_DRAWS, rng, row, known)).mean() if size else base
        values[known] += payoff / (n * comb(n - 1, max(size - 1, 0)))
        values[~known] -= payoff / (n * comb(n - 1, min(size, n - 1)))
    return values


def main():
    print(f"| Data | {' | '.join(NAMES)} | auto chose | auto / gaussian |")
    print("|---" * (len(NAMES) + 3) + "|")
    for label, population in populations():
        rng = np.random.default_rng(0)
        background, rows = population.draw(BACKGROUND_ROWS, rng), population.draw(ROWS, rng)
        base = model(background).mean()
        truth = np.array([true_values(population, row, base, rng) for row in rows])
        errors = {}
        for name in NAMES:
            tables = [pd.DataFrame(each, columns=list("abcde")) for each in (rows, background)]
            if population.labels is not None:
                kind = int if name in ("gaussian", "copula") else pd.CategoricalDtype(range(4))
                tables = [table.astype({"e": int}).astype({"e": kind}) for table in tables]
            explanation = kinshap.explain(model, *tables, dependence=name)
            errors[name] = np.abs(explanation.values - truth).mean() / np.abs(truth).mean()
        cells = [f"{error:.3f}" for error in errors.values()]
        cells += [explanation.info["dependence"], f"{errors['auto'] / errors['gaussian']:.2f}"]
        print(f"| {label} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
