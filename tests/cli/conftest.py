import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_limits
from typer.testing import CliRunner

import kinshap
from kinshap.cli import app


class Command:
    """Runs `kinshap` in this process, in a scratch folder."""

    def __call__(self, *words):
        return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)

    def json(self, *words):
        result = self(*words, "--json")
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout)

    def explain(self, *words):
        """Marginal values, which are exact for trees and linear models."""
        self.json("explain", *words, "--dependence", "marginal", "--out", "result.parquet")
        return kinshap.load("result.parquet")

    def error(self, *words):
        before = set(Path().iterdir())
        result = self(*words)
        assert result.exit_code == 2, result.output
        assert set(Path().iterdir()) == before
        return result.stderr


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with threadpool_limits(1):
        yield Command()


@pytest.fixture
def loans():
    rng, n = np.random.default_rng(0), 200
    table = pd.DataFrame(
        {
            "income": rng.lognormal(10, 0.5, n).round(2),
            "debt ratio": rng.normal(0.3, 0.3, n).round(4),
            "age": rng.integers(20, 70, n),
            "region": rng.choice(["North", "South", "NA"], n),
            "zip": rng.choice(["00501", "01234", "10001"], n),
            "grade": rng.choice([10, 20, 30], n),
        }
    )
    risk = 2 * table["debt ratio"] + (table["region"] == "NA") - (table["zip"] == "01234")
    table["bad"] = (risk + (table["grade"] == 20) + rng.normal(0, 0.4, n) > 0.9).astype(int)
    return table


@pytest.fixture
def linear(cli, loans):
    """A linear model of three numeric columns in model.skops, and the table in loans.csv."""
    import skops.io
    from sklearn.linear_model import LinearRegression

    model = LinearRegression().fit(loans[["income", "debt ratio", "age"]], loans["bad"])
    skops.io.dump(model, "model.skops")
    loans.to_csv("loans.csv", index=False)
    return model
