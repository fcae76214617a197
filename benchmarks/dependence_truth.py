"""Error against the true conditional Shapley values, on data that are not Gaussian.

Usage: python benchmarks/dependence_truth.py

Each population is a mixture of normals, so its conditionals are known. Errors are means over
several backgrounds drawn from it. `gaussian` and `copula` get a category as its code.
"""

from dataclasses import dataclass
from itertools import product
from math import comb

import numpy as np
import pandas as pd
from measuring import print_header, print_row, relative_error
from scipy import stats
from scipy.special import softmax

import kinshap

BACKGROUND_ROWS, ROWS, TRUTH_DRAWS, N_BACKGROUNDS = 5000, 40, 20_000, 6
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


def true_values(population, row, rng):
    """With 0 as the payoff of the empty coalition."""
    n = len(row)
    values = np.zeros(n)
    for known in map(np.array, product([False, True], repeat=n)):
        size = known.sum()
        payoff = model(population.draw(TRUTH_DRAWS, rng, row, known)).mean() if size else 0
        values[known] += payoff / (n * comb(n - 1, max(size - 1, 0)))
        values[~known] -= payoff / (n * comb(n - 1, min(size, n - 1)))
    return values


def error(name, population, rows, truth, background):
    tables = [pd.DataFrame(each, columns=list("abcde")) for each in (rows, background)]
    if population.labels is not None:
        kind = int if name in ("gaussian", "copula") else pd.CategoricalDtype(range(4))
        tables = [table.astype({"e": int}).astype({"e": kind}) for table in tables]
    values = kinshap.explain(model, *tables, dependence=name).values
    return relative_error(values, truth - model(background).mean() / rows.shape[1])


def main():
    print_header("Data", *NAMES, "auto / gaussian", "Its range over the backgrounds")
    for label, population in populations():
        rng = np.random.default_rng(0)
        rows = population.draw(ROWS, rng)
        truth = np.array([true_values(population, row, rng) for row in rows])
        backgrounds = [population.draw(BACKGROUND_ROWS, rng) for _ in range(N_BACKGROUNDS)]
        errors = pd.DataFrame(
            {name: error(name, population, rows, truth, background) for name in NAMES}
            for background in backgrounds
        )
        means, ratios = errors.mean(), errors["auto"] / errors["gaussian"]
        print_row(
            label,
            *(f"{mean:.3f}" for mean in means),
            f"{means['auto'] / means['gaussian']:.2f}",
            f"{ratios.min():.2f} to {ratios.max():.2f}",
        )


if __name__ == "__main__":
    main()
