"""The command's start-up beside `import shap`, and its overhead beside the library call.

    python benchmarks/command.py [--rows 10000] [--repeats 3]

Every time is the least wall time of a fresh process. Start-up is the same command on 2 rows with a
background of 50: the imports, the model and the compiled kernels, and next to no work. The library
call is timed warm, on frames in memory.
"""

import argparse
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import xgboost

import kinshap

FEATURES, BACKGROUND = 12, 2000
CASES = {
    "marginal, exact trees": {"dependence": "marginal", "output": "raw"},
    "conditional, sampled": {"dependence": "copula", "tolerance": 0.05},
}


def least_time(work, repeats):
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def python(*words, folder=None):
    subprocess.run([sys.executable, *words], cwd=folder, check=True, capture_output=True)


def make_case(n_rows):
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(n_rows + BACKGROUND, FEATURES))
    X = pd.DataFrame(noise + noise[:, :1]).add_prefix("x").round(5)
    y = X["x0"] * X["x1"] + np.sin(X).sum(axis=1) + rng.normal(size=len(X)) > 1
    model = xgboost.XGBClassifier(n_estimators=100, max_depth=4).fit(X, y)
    return model, X[:n_rows], X[n_rows:]


def time_command(folder, rows, background, kind, options, repeats):
    for name, table in (("rows", rows), ("background", background)):
        getattr(table, f"to_{kind}")(folder / f"{name}.{kind}", index=False)
    words = ["-m", "kinshap", "explain", f"rows.{kind}", "--background", f"background.{kind}"]
    words += ["--model", "model.json", "--out", "out.parquet"]
    words += [f"--{name}={value}" for name, value in options.items()]
    return least_time(partial(python, *words, folder=folder), repeats)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    repeats = arguments.repeats

    ours = least_time(partial(python, "-m", "kinshap", "--help"), repeats + 1)
    theirs = least_time(partial(python, "-c", "import shap"), repeats + 1)
    print(f"--help {ours:.2f} s, import shap {theirs:.2f} s: {ours / theirs:.2f} (target 0.25)")

    model, rows, background = make_case(arguments.rows)
    print(f"{len(rows):,} rows. The ratio is (command - start-up) / library; the target is 1.2.")
    with TemporaryDirectory() as name:
        folder = Path(name)
        model.save_model(folder / "model.json")
        for case, options in CASES.items():
            call = partial(kinshap.explain, model, rows, background, progress=False, **options)
            truth = call()
            library = least_time(call, repeats)
            for kind in ("parquet", "csv"):
                start_up = time_command(folder, rows[:2], background[:50], kind, options, repeats)
                command = time_command(folder, rows, background, kind, options, repeats)
                np.testing.assert_allclose(
                    kinshap.load(folder / "out.parquet").values, truth.values
                )
                print(
                    f"{case}, from {kind}: library {library:.2f} s, command {command:.2f} s, "
                    f"start-up {start_up:.2f} s: {(command - start_up) / library:.2f}"
                )


if __name__ == "__main__":
    main()
