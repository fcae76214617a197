import os
import signal
import warnings
from pathlib import Path

import cloudpickle
import numpy as np
import pandas as pd
import pytest
from cli.conftest import cli, loans  # noqa: F401

import kinshap


class Book:
    """60 rows in rows.parquet, their background, and a pickled model that can be made to fail.

    When it meets the row 35, the model does what the file `trap` says, once. It logs in `calls`,
    and warns of each row whose number is in the file `odd`.
    """

    def __init__(self):
        rng = np.random.default_rng(0)
        table = pd.DataFrame(rng.normal(size=(100, 3)), columns=["a", "b", "c"])
        self.rows, self.background = table[:60], table[60:]
        trap, calls, fatal = Path("trap").resolve(), Path("calls").resolve(), table["a"][35]

        def model(X):
            if (X["a"] == fatal).any() and trap.exists():
                action = trap.read_text()
                if action != "always raise":
                    trap.unlink()
                if action == "kill":
                    os.kill(os.getpid(), signal.SIGKILL)
                raise RuntimeError("the trap")
            return np.tanh(X["a"] * X["b"]) + X["c"]

        odd, firsts = Path("odd").resolve(), table["a"].to_numpy()

        def logged(X):
            for row in map(int, odd.read_text().split()) if odd.exists() else ():
                if (X["a"] == firsts[row]).any():
                    warnings.warn(f"Row {row} is odd.", stacklevel=1)
            with calls.open("a") as log:
                log.writelines(f"{a!r}\n" for a in X["a"].unique().tolist())
            return model(X)

        self.model = model
        Path("model.pkl").write_bytes(cloudpickle.dumps(logged))
        self.rows.to_parquet("rows.parquet")
        self.background.to_parquet("background.parquet")

    def words(self, *more, rows="rows.parquet", out="out"):
        files = ["--model", "model.pkl", "--allow-pickle", "--background", "background.parquet"]
        return ["explain", rows, *files, "--part-rows", "10", "--out", out, *more]

    def marginal(self, *more, **files):
        return self.words("--dependence", "marginal", *more, **files)

    def check(self, out="out", dependence="marginal", **options):
        """What was saved is what one call of the library gives."""
        found = kinshap.load(out)
        truth = kinshap.explain(
            self.model, self.rows, self.background, dependence=dependence, **options
        )
        assert found == truth.with_info(**found.info)
        return found

    def explained(self):
        """The rows that the model was asked about since the last call."""
        seen = set(map(float, Path("calls").read_text().split()))
        Path("calls").write_text("")
        return self.rows.index[self.rows["a"].isin(seen)].tolist()


@pytest.fixture
def book(cli):  # noqa: F811
    return Book()


@pytest.fixture
def small_blocks(monkeypatch):
    """Files are read 16 rows at a time."""
    monkeypatch.setattr("kinshap.cli.reading.blocks._BLOCK_ROWS", (16, 16))
