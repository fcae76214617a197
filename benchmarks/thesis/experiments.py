"""The thesis's data and models."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import Batch
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression

import kinshap
from kinshap.dependence import Gaussian
from kinshap.studies.method_comparison import vary


@dataclass(frozen=True)
class Sizes:
    background: int = 10_000
    trees: int = 100
    linear: tuple[int, int] = (25, 4)
    """Batches, and rows in each."""
    forest: tuple[int, int] = (25, 2)
    credit: tuple[int, int] = (10, 2)
    reruns: int = 5
    truth_tolerance: float = 0.001


QUICK = Sizes(1000, 5, (2, 2), (2, 2), (2, 2), 2, 0.01)


def covariance(n_clusters: int, between: float) -> np.ndarray:
    cluster = np.arange(3 * n_clusters) // 3
    matrix = np.where(cluster[:, None] == cluster, 0.9, between)
    np.fill_diagonal(matrix, 1.0)
    return matrix


def gaussian_rows(sigma: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    return rng.normal(size=(count, len(sigma))) @ np.linalg.cholesky(sigma).T


def true_gaussian(sigma: np.ndarray) -> Gaussian:
    return Gaussian(mean=np.zeros(len(sigma)), covariance=sigma)


def linear_case(between: float, sizes: Sizes, seed: int) -> tuple:
    """A fitted linear model, its background, and rows to explain."""
    rng, sigma = np.random.default_rng(seed), covariance(5, between)
    background = gaussian_rows(sigma, sizes.background, rng)
    slopes = np.append(0, rng.normal(size=14))
    model = LinearRegression(fit_intercept=False).fit(background, background @ slopes)
    return model, background, gaussian_rows(sigma, sizes.linear[1], rng)


def linear(between: float, sizes: Sizes) -> list[Batch]:
    """Each batch has its own coefficients. The methods see the model as a plain function."""
    batches, dependence = [], true_gaussian(covariance(5, between))
    for seed in range(sizes.linear[0]):
        model, background, rows = linear_case(between, sizes, seed)
        truth = kinshap.explain(model, rows, background, dependence=dependence, n_jobs=1)
        explainer = kinshap.Explainer(
            lambda X, slopes=model.coef_: X @ slopes, background, dependence="gaussian", n_jobs=1
        )
        batches.append(Batch(explainer, rows, truth))
    return batches


def fit_forest(data, labels, sizes: Sizes) -> RandomForestClassifier:
    """Nodes of under 10 rows stay whole, as in the probability forests of R's ranger."""
    model = RandomForestClassifier(sizes.trees, min_samples_split=10, random_state=0)
    return model.fit(data, labels)


def forest_case(between: float, sizes: Sizes) -> tuple:
    """A background, its classes, and rows to explain."""
    rng, sigma = np.random.default_rng(0), covariance(3, between)
    background = gaussian_rows(sigma, sizes.background, rng)
    x1, x2, x3, x4, x5, x6, x7, x8, x9 = background.T
    swing = (np.sign(x1 * (x2 - 0.2)) + 0.5 * x3 + np.exp(x4)) * np.cos(x5)
    eta = (swing + 0.1 * np.log(np.abs(x6))) / (20 + x7) + 0.1 * (x8 + x9**2)
    return background, eta > 0, gaussian_rows(sigma, np.prod(sizes.forest), rng)


def forest(between: float, sizes: Sizes) -> list[Batch]:
    background, classes, rows = forest_case(between, sizes)
    model = fit_forest(background, classes, sizes)
    return gaussian_batches(model, background, rows, sizes.forest[1], sizes.truth_tolerance)


def credit_case(data: Path, sizes: Sizes) -> tuple:
    """The 20 numeric columns, since a Gaussian can't hold the 3 categories."""
    table = pd.read_parquet(data / "tabular" / "taiwan_credit_default.parquet")
    table = table.sample(frac=1, random_state=0)
    defaulted, table = table.pop("target"), table.select_dtypes("number").astype(float)
    background = table[: sizes.background]
    model = fit_forest(background, defaulted[: sizes.background], sizes)
    return model, background, table[-np.prod(sizes.credit) :]


def gaussian_batches(model, background, rows, size: int, tolerance: float) -> list[Batch]:
    explainer = kinshap.Explainer(model, background, dependence="gaussian", n_jobs=1)
    truth = vary(explainer, tolerance=tolerance)(rows)
    parts = [slice(start, start + size) for start in range(0, len(rows), size)]
    return [Batch(explainer, rows[part], truth[part]) for part in parts]
