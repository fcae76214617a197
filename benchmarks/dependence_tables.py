"""Checks of the default on real tables, where the true values are unknown.

Usage: python benchmarks/dependence_tables.py DATA_FOLDER [TABLE ...]

- Halves: the share of values that agree within their errors between two disjoint backgrounds.
- Shuffled: a shuffled copy of the most important column is an extra feature. These are the share of
  its values that are 1.96 errors from 0, and its importance in errors.
- MSE_v of the committee and of the best of its kinds alone, as a share of the output's variance, on
  rows that took no part in the fits or the weights.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import print_header, print_row
from xgboost import XGBClassifier, XGBRegressor

import kinshap

TABLES = [
    *("hmeq", "support2", "adult", "german_credit", "spambase", "taiwan_credit_default"),
    *("magic_telescope", "california_housing", "wine_quality", "abalone"),
]
CANDIDATES = ["committee", "mixture", "empirical", "latent_tree"]
EXPLAINED_ROWS, MOST_BACKGROUND_ROWS, SCORED_ROWS = 64, 6000, 2000


def load(folder, name):
    """A table's features, with text as categories, and its target."""
    (path,) = Path(folder).rglob(f"{name}.parquet")
    frame = pd.read_parquet(path).sample(frac=1, random_state=0).reset_index(drop=True)
    target = frame.pop("target")
    text = frame.columns.difference(frame.select_dtypes("number").columns)
    return frame.astype(dict.fromkeys(text, "category")), target


def boosted(features, target):
    kind = XGBClassifier if target.nunique() == 2 else XGBRegressor
    options = {"max_depth": 5, "learning_rate": 0.1, "enable_categorical": True, "n_jobs": 1}
    return kind(n_estimators=100, **options).fit(features, target)


def measure(model, table):
    rows, background = table[:EXPLAINED_ROWS], table[EXPLAINED_ROWS:]
    first, second = (kinshap.explain(model, rows, background[k::2]) for k in range(2))
    allowed = 1.96 * np.hypot(first.std_errors, second.std_errors)
    agree = np.mean(np.abs(first.values - second.values) <= allowed)

    strongest = table[first.importance()["importance"].idxmax()]
    wider = table.assign(shuffled=strongest.sample(frac=1, random_state=1).set_axis(table.index))
    rows, background = wider[:EXPLAINED_ROWS], wider[EXPLAINED_ROWS:]
    result = kinshap.explain(model, rows, background, extra_features=["shuffled"])[:, "shuffled"]
    stands_out = np.mean(np.abs(result.values) > 1.96 * result.std_errors)
    importance = result.importance().iloc[0]

    comparison = kinshap.compare_dependence(model, table, CANDIDATES, max_rows=SCORED_ROWS)
    scores = comparison.to_frame().set_index("dependence")["mse_v"] / comparison.info["variance"]
    committee = scores.pop("committee")
    in_errors = importance["importance"] / importance["std_error"]
    return agree, stands_out, in_errors, committee, scores.min(), scores.idxmin()


def main(folder, *tables):
    print_header(
        *(
            "Table",
            "Halves agree",
            "Shuffled values beyond 1.96 errors",
            "Its importance, in errors",
        ),
        *("MSE_v, committee", "Best single model", "Ratio"),
    )
    lines = []
    for name in tables or TABLES:
        features, target = load(folder, name)
        model = boosted(features, target)
        agree, stands_out, in_errors, own, best, kind = measure(
            model, features[:MOST_BACKGROUND_ROWS]
        )
        lines.append([agree, stands_out, in_errors, own / best])
        shares = f"{agree:.0%}", f"{stands_out:.0%}", f"{in_errors:.1f}"
        print_row(name, *shares, f"{own:.3f}", f"{best:.3f} ({kind})", f"{own / best:.3f}")
    agree, stands_out, in_errors, ratio = np.mean(lines, axis=0)
    print_row(
        "Mean", f"{agree:.0%}", f"{stands_out:.0%}", f"{in_errors:.1f}", "", "", f"{ratio:.3f}"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
