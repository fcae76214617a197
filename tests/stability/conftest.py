from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from threadpoolctl import threadpool_limits


@pytest.fixture(scope="package", autouse=True)
def one_thread():
    with threadpool_limits(1):
        yield


@pytest.fixture(scope="package")
def linear():
    """A linear model, and each feature's spread at a background of one row."""
    X = np.random.default_rng(0).normal(size=(400, 4)) * [1, 2, 3, 0.5] + [0, 5, -2, 1]
    slopes = np.array([1.0, -1.0, 0.2, 0.5])
    model = LinearRegression().fit(X, X @ slopes)
    return SimpleNamespace(X=X, slopes=slopes, model=model, unit=np.abs(slopes) * X.std(axis=0))


@pytest.fixture(scope="package")
def patients():
    """Mixed columns with gaps, and an outcome in about a quarter of the rows."""
    rng, n = np.random.default_rng(1), 400
    X = pd.DataFrame(
        {
            "pressure": rng.normal(120, 15, n),
            "marker": rng.lognormal(0, 0.5, n),
            "visits": rng.poisson(3, n),
            "smoker": rng.integers(0, 2, n),
            "ward": pd.Categorical(rng.choice(list("abc"), n, p=[0.6, 0.38, 0.02])),
        }
    )
    risk = (X["pressure"] - 120) / 15 + X["marker"] + 0.5 * X["smoker"] + rng.normal(size=n)
    X.loc[rng.random(n) < 0.3, "marker"] = np.nan
    return X, (risk > 2.4).astype(int).to_numpy()
