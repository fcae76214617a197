"""The command's start-up beside `import shap`, and its overhead beside the library call.

    python benchmarks/command.py [--rows 10000] [--repeats 3]

The library call is timed warm, on frames in memory. The command is timed warm too, in this process,
from its files to its Parquet output. Start-up is what a fresh process takes beyond that: the
imports, the parser of options and the compiled kernels. Every time is the least wall time of the
repeats.
"""

import argparse
import io
import subprocess
import sys
from contextlib import chdir, redirect_stdout
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import typer
import xgboost
from measuring import timed

import kinshap
from kinshap.cli import app

FEATURES, BACKGROUND = 12, 2000
CASES = {
    "marginal, exact trees": {"dependence": "marginal", "output": "raw"},
    "conditional, sampled": {"dependence": "copula", "tolerance": 0.05},
}


def python(*words):
    subprocess.run([sys.executable, *words], check=True, capture_output=True)


def run_quietly(parser, words):
    with redirect_stdout(io.StringIO()):
        if parser.main(words, standalone_mode=False):
            sys.exit("The command failed.")


def make_case(n_rows):
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(n_rows + BACKGROUND, FEATURES))
    X = pd.DataFrame(noise + noise[:, :1]).add_prefix("x").round(5)
    y = X["x0"] * X["x1"] + np.sin(X).sum(axis=1) + rng.normal(size=len(X)) > 1
    model = xgboost.XGBClassifier(n_estimators=100, max_depth=4).fit(X, y)
    return model, X[:n_rows], X[n_rows:]


def write_inputs(rows, background, kind, options):
    """The words of the command that explains these tables."""
    for name, table in (("rows", rows), ("background", background)):
        getattr(table, f"to_{kind}")(f"{name}.{kind}", index=False)
    words = ["explain", f"rows.{kind}", "--background", f"background.{kind}"]
    words += ["--model", "model.json", "--out", "out.parquet"]
    return words + [f"--{name}={value}" for name, value in options.items()]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    repeats = arguments.repeats

    ours = timed(partial(python, "-m", "kinshap", "--help"), repeats + 1)[1]
    theirs = timed(partial(python, "-c", "import shap"), repeats + 1)[1]
    print(f"--help {ours:.2f} s, import shap {theirs:.2f} s: {ours / theirs:.2f} (target 0.25)")

    model, rows, background = make_case(arguments.rows)
    print(f"{len(rows):,} rows. The target for command / library is 1.2.")
    with TemporaryDirectory() as folder, chdir(folder):
        model.save_model("model.json")
        for case, options in CASES.items():
            call = partial(kinshap.explain, model, rows, background, progress=False, **options)
            truth = call()
            library = timed(call, repeats)[1]
            for kind in ("csv", "parquet"):
                words = write_inputs(rows, background, kind, options)
                run = partial(run_quietly, typer.main.get_command(app), words)
                Path("out.parquet").unlink(missing_ok=True)
                command = timed(run, repeats + 1)[1]
                np.testing.assert_allclose(kinshap.load("out.parquet").values, truth.values)
                print(
                    f"{case}, from {kind}: library {library:.3f} s, command {command:.3f} s: "
                    f"{command / library:.2f}"
                )
            fresh = timed(partial(python, "-m", "kinshap", *words), repeats)[1]
            print(
                f"{case}: a fresh process takes {fresh:.2f} s, {fresh - command:.2f} s of start-up"
            )


if __name__ == "__main__":
    main()
