"""The default path beside an earlier release, in the same run.

Usage: python benchmarks/default_speed.py EARLIER_SRC TRUTH_FOLDER DATA_FOLDER [CASE ...]

EARLIER_SRC is the `src` folder of a checkout of that release. Each release runs in a process of its
own, with its kernels compiled. A row's time is from the first call of a fitted explainer, on 128
rows, and latency is the median of later calls on one row each. A case named wide500 has 32 rows of
500 features.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from dependence_tables import boosted, load
from measuring import print_header, print_row, timed
from truth import read_case

import kinshap

TABLES = ["hmeq", "taiwan_credit_default", "support2", "adult", "spambase"]
ROWS, BACKGROUND_ROWS = 128, 5000


def wide(n_columns):
    """Skewed columns in correlated blocks of ten, of which the target reads one in twenty."""
    rng = np.random.default_rng(0)
    shape = (BACKGROUND_ROWS + 32, n_columns)
    scores = rng.normal(size=shape) + rng.normal(size=(shape[0], n_columns // 10)).repeat(
        10, axis=1
    )
    table = pd.DataFrame(np.exp(scores / 2)).add_prefix("x")
    return boosted(table, pd.Series(scores[:, ::20].sum(axis=1) > 0)), table[:32], table[32:]


def prepare(name, truth_folder, data_folder):
    if name.startswith("wide"):
        return wide(int(name[4:]))
    if (folder := Path(truth_folder) / name).is_dir():
        model, table = read_case(folder)[1:3]
    else:
        table, target = load(data_folder, name)
        model = boosted(table, target)
    return model, table[:ROWS], table[ROWS : ROWS + BACKGROUND_ROWS]


def measure(*arguments):
    model, rows, background = prepare(*arguments)
    kinshap.explain(model, rows[:2], background[:300], tolerance=1.0)
    explainer, set_up = timed(lambda: kinshap.Explainer(model, background))
    result, seconds = timed(lambda: explainer(rows))
    calls = range(7 if len(rows) == ROWS else 1)
    latency = np.median([timed(lambda k=k: explainer(rows[k : k + 1]))[1] for k in calls])
    print(
        json.dumps(
            [set_up, 1000 * seconds / len(rows), 1000 * latency, result.n_evaluations.mean()]
        )
    )


def main(earlier, truth_folder, data_folder, *cases):
    known = sorted(each.parent.name for each in Path(truth_folder).glob("*/case.json"))
    titles = "Set-up, s", "A row, ms", "One row alone, ms", "Evaluations a row"
    print_header("Case", *(f"{title} (earlier)" for title in titles), "A row is faster by")
    ratios = []
    for name in cases or known + TABLES:
        command = [sys.executable, __file__, "--measure", name, truth_folder, data_folder]
        now, before = (
            np.array(json.loads(subprocess.check_output(command, env=os.environ | own)))
            for own in ({}, {"PYTHONPATH": earlier})
        )
        ratios.append(before / now)
        cells = [f"{new:.3g} ({old:.3g})" for new, old in zip(now[:3], before, strict=False)]
        print_row(name, *cells, f"{now[3]:,.0f} ({before[3]:,.0f})", f"{ratios[-1][1]:.1f}×")
    means = np.exp(np.log(ratios).mean(axis=0))
    print_row("Geometric mean, earlier ÷ now", *(f"{each:.1f}×" for each in (*means, means[1])))


if __name__ == "__main__":
    measure(*sys.argv[2:]) if sys.argv[1] == "--measure" else main(*sys.argv[1:])
