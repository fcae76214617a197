"""The cells of the surface benchmark: their tables, their models and the call that is timed."""

import io
from contextlib import chdir, redirect_stdout
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import typer
import xgboost
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import kinshap
from kinshap.cli import app

STRINGS = 19
TABLES = {
    5: "elevators",
    STRINGS: "telco_churn",
    30: "first_order_theorem_proving",
    300: "generated",
}
"""By the number of features. A wider table gives its first columns."""
TRAINING_ROWS = 3000


def encoded(final):
    columns = make_column_transformer(
        (SimpleImputer(), make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    return make_pipeline(columns, StandardScaler(), final)


def network():
    return MLPClassifier((64, 32), max_iter=20, random_state=0)


MODELS = {
    "linear margin": LogisticRegression,
    "linear probability": LogisticRegression,
    "boosted margin": partial(xgboost.XGBClassifier, max_bin=64),
    "boosted probability": partial(xgboost.XGBClassifier, max_bin=64),
    "deep forest": partial(RandomForestClassifier, 30, random_state=0),
    "MLP": network,
    "MLP as a function": network,
    "scorecard Pipeline": lambda: encoded(LogisticRegression()),
    "boosted Pipeline": lambda: encoded(HistGradientBoostingClassifier(random_state=0)),
    "MLP Pipeline": lambda: encoded(network()),
}


@cache
def read(folder, n_features):
    """At least 10,000 shuffled rows, and two classes. Numeric tables are standardised."""
    rng = np.random.default_rng(0)
    if TABLES[n_features] == "generated":
        X = pd.DataFrame(
            rng.normal(size=(10_000, n_features))
            + rng.normal(size=(10_000, n_features // 10)).repeat(10, axis=1)
        )
        effects = rng.permutation(1 / np.arange(1, n_features + 1))
        target = X @ effects + X[0] * X[15] / 4 + rng.normal(size=len(X)) / 2
    else:
        X = pd.read_parquet(folder / f"{TABLES[n_features]}.parquet").sample(frac=1, random_state=0)
        target = X.pop("target").rank(method="dense")
        X = X.iloc[np.arange(max(len(X), 10_000)) % len(X), :n_features].reset_index(drop=True)
        target = np.resize(target, len(X))
    if n_features != STRINGS:
        # In float32, which every peer's trees route alike.
        X = ((X - X.mean()) / X.std()).astype(np.float32).astype(float)
    return X.set_axis([f"x{k}" for k in range(n_features)], axis=1), target > np.mean(target)


@cache
def fit(make, folder, n_features, named):
    X, y = read(folder, n_features)
    return make().fit((X if named else X.to_numpy())[:TRAINING_ROWS], y[:TRAINING_ROWS])


@dataclass(frozen=True)
class Cell:
    model: str
    features: int = 30
    rows: int = 100
    background: int = 1000
    dependence: str = "marginal"
    method: str = "auto"
    through: str = "array"
    tolerance: float = 0.005

    def __str__(self):
        work = f"{self.dependence}, {self.method}" if self.method != "auto" else self.dependence
        if self.tolerance != Cell.tolerance:
            work += f", tolerance {self.tolerance}"
        sizes = f"{self.rows:,} × {self.features} on {self.background:,}"
        return f"{self.model}; {work}; {sizes}; {self.through}"


class Job:
    """A cell with its model and tables. `frame` and `whole` are its rows and background."""

    def __init__(self, cell, folder, scratch):
        self.cell, self.folder, self.scratch = cell, folder, scratch
        X = read(folder, cell.features)[0]
        self.frame, self.whole = X[-cell.rows :], X[: cell.background]
        self.is_margin = cell.model.endswith("margin")
        self.model = self.fitted(named=cell.through != "array")
        if cell.through == "command":
            self.model.save_model(scratch / "model.json")
            self.frame.to_parquet(scratch / "rows.parquet", index=False)
            self.whole.to_parquet(scratch / "background.parquet", index=False)
        self._tables = [self._convert(table) for table in (self.frame, self.whole)]

    def fitted(self, named):
        return fit(MODELS[self.cell.model], self.folder, self.cell.features, named)

    def first(self, n_rows):
        """The same job for its first rows, through the library."""
        through = "pandas" if self.cell.through == "command" else self.cell.through
        job = Job(replace(self.cell, through=through), self.folder, self.scratch)
        job._tables[0] = job._tables[0][:n_rows]
        return job

    def explain(self, **options):
        cell, model = self.cell, self.model
        options = {
            "dependence": cell.dependence,
            "method": cell.method,
            "output": "raw" if self.is_margin else "prediction",
            "tolerance": cell.tolerance,
        } | options
        if cell.through == "command":
            return self._command(options)
        if cell.model.endswith("function"):
            return kinshap.explain(lambda X: model.predict_proba(X)[:, 1], *self._tables, **options)
        return kinshap.explain(model, *self._tables, **options)

    def _convert(self, frame):
        if self.cell.through == "array":
            return np.ascontiguousarray(frame)
        return pl.from_pandas(frame) if self.cell.through == "polars" else frame

    def _command(self, options):
        """From files to a file, in this process: start-up is in command.py."""
        words = ["explain", "rows.parquet", "--background=background.parquet", "--model=model.json"]
        words += [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
        with chdir(self.scratch), redirect_stdout(io.StringIO()):
            Path("out.parquet").unlink(missing_ok=True)
            if typer.main.get_command(app).main(
                [*words, "--out=out.parquet"], standalone_mode=False
            ):
                raise RuntimeError("The command failed.")


CONDITIONAL = ("gaussian", "cluster_gaussian", "copula", "mixture", "empirical", "ctree", "auto")
SIZED = ("linear margin", "boosted margin", "MLP", "MLP as a function")
AXES = {
    "models": [
        Cell(model, STRINGS, through="pandas") if "Pipeline" in model else Cell(model)
        for model in MODELS
    ],
    "dependences": [
        *(Cell("boosted probability", rows=10, dependence=name) for name in CONDITIONAL),
        *(Cell(model, dependence="tree_path") for model in ("boosted margin", "deep forest")),
        Cell("linear margin", dependence="gaussian"),
        *(Cell(model, rows=10, dependence="auto") for model in ("deep forest", "MLP")),
        Cell("scorecard Pipeline", STRINGS, rows=20, dependence="auto", through="pandas"),
    ],
    "methods": [
        Cell("MLP", 5, method="exact"),
        *(Cell("MLP", rows=20, method=name) for name in ("kernel", "permutation", "divisive")),
    ],
    "containers": [
        *(Cell("boosted margin", through=kind) for kind in ("pandas", "polars", "command")),
        *(Cell("MLP as a function", rows=20, through=kind) for kind in ("pandas", "polars")),
        Cell("scorecard Pipeline", STRINGS, rows=20, through="polars"),
    ],
    "rows": [
        *(Cell(model, rows=1) for model in (*SIZED, "deep forest")),
        Cell("scorecard Pipeline", STRINGS, rows=1, through="pandas"),
        *(Cell(model, rows=10_000) for model in SIZED[:2]),
        Cell("MLP", rows=10_000, tolerance=0.05),
    ],
    "features": [
        *(Cell(model, 5) for model in SIZED),
        *(Cell(model, 300) for model in SIZED[:2]),
        *(Cell(model, 300, rows=4) for model in (*SIZED[2:], "linear probability")),
    ],
}
SCALED = [
    Cell("linear margin", rows=1000, background=500),
    Cell("boosted margin", rows=1000, background=500),
    Cell("deep forest", rows=50, background=500),
    Cell("MLP as a function", rows=20, background=500, tolerance=0.02),
    Cell("scorecard Pipeline", STRINGS, 100, 500, through="pandas", tolerance=0.02),
    *(
        Cell("boosted probability", rows=20, background=500, dependence=name, tolerance=0.02)
        for name in ("gaussian", "mixture", "empirical", "ctree")
    ),
]
