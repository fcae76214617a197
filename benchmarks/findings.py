"""Errors over rows: how often they cover, and how long the operations on a result take.

python benchmarks/findings.py coverage
python benchmarks/findings.py time
"""

import sys
import time

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier

import kinshap

TRIALS, SUBJECTS, MOST_VISITS = 1000, 20_000, 6


def population(rng, shift):
    """Subjects with 1 to 6 rows each, which share most of their data."""
    subjects = np.repeat(np.arange(SUBJECTS), rng.integers(1, MOST_VISITS + 1, SUBJECTS))
    own = rng.normal(shift, 1, (SUBJECTS, 6))[subjects]
    z = 0.9 * own + 0.44 * rng.normal(size=own.shape)
    columns = {"age": z[:, 0], "income": np.exp(z[:, 1]), "debt": z[:, 2] + 0.5 * z[:, 1]}
    columns |= {"owner": 1.0 * (own[:, 3] > 0), "arrears": 1.0 * (z[:, 4] > 1), "noise": z[:, 5]}
    return pd.DataFrame(columns), subjects


def coverage():
    rng = np.random.default_rng(0)
    tables, subjects = zip(*(population(rng, shift) for shift in (0, 0.3)), strict=True)
    X = tables[0]
    risk = X["debt"] - np.log(X["income"]) + X["arrears"] - 0.5 * X["owner"] + 0.3 * X["age"] ** 2
    y = risk + rng.logistic(size=len(X)) > 1.5
    model = HistGradientBoostingClassifier(max_iter=50, max_depth=3, random_state=0).fit(X, y)
    options = {"dependence": "marginal", "output": "raw"}
    whole = kinshap.explain(model, pd.concat(tables, ignore_index=True), X[:200], **options)
    first, second = np.split(whole.values, [len(X)])
    importance, difference = np.abs(first).mean(axis=0), second.mean(axis=0) - first.mean(axis=0)
    # A feature that the model never splits on has the value 0, which is always covered.
    used = importance > 0
    print("| A group has | `population_error` | By feature | `compare_groups` | By feature |")
    print("|---|---|---|---|---|")
    for size, repeated in ((40, False), (300, False), (40, True), (300, True)):
        covered = []
        for _ in range(TRIALS):
            rows, labels, groups = [], [], []
            for side, own in enumerate(subjects):
                if repeated:
                    picked = np.flatnonzero(np.isin(own, rng.choice(SUBJECTS, size, replace=False)))
                else:
                    picked = rng.choice(len(own), size)
                rows += list(picked + side * len(X))
                labels += list(own[picked] + side * SUBJECTS)
                groups += [side] * len(picked)
            sample = whole[rows].with_subjects(labels) if repeated else whole[rows]
            sizes = sample[: groups.index(1)].importance()
            shares = sample.compare_groups(groups).to_frame()
            misses = sizes["importance"] - importance, shares["difference"] - difference
            errors = sizes["population_error"], shares["std_error"]
            covered.append(np.abs(misses) <= 1.96 * np.array(errors))
        rates = np.mean(covered, axis=0)[:, used]
        cells = [f"{own.mean():.1%} | {own.min():.1%} to {own.max():.1%}" for own in rates]
        print(f"| {size} {'subjects' if repeated else 'rows'} | {' | '.join(cells)} |", flush=True)


def timings():
    from sklearn.linear_model import LinearRegression

    rng, n_rows = np.random.default_rng(0), 1_000_000
    X = pd.DataFrame(rng.normal(size=(n_rows, 30))).add_prefix("x")
    models = [LinearRegression().fit(X[:100], rng.normal(size=100)) for _ in range(2)]
    a, b = (kinshap.explain(model, X, X[:1000], dependence="marginal") for model in models)
    by, subjects = rng.integers(4, size=n_rows), rng.integers(n_rows // 3, size=n_rows)
    halves, repeated = [a[: n_rows // 2], a[n_rows // 2 :]], a.with_subjects(subjects)
    operations = {
        "a - b": lambda: a - b,
        "2 * a": lambda: 2 * a,
        "rescale": lambda: a.rescale(-28.9, 487, name="points"),
        "rename": lambda: a.rename({"x0": "Income"}),
        "combine": lambda: a.combine({"Debt": ["x1", "x2", "x3"]}),
        "reasons": lambda: a.reasons(3, direction="lowers", labels={"x0": "Low"}, min_value=0.01),
        "concat": lambda: kinshap.concat(halves),
        "disagreements": lambda: a.disagreements(b),
        "with_subjects": lambda: a.with_subjects(subjects),
        # A result remembers its totals, and a copy doesn't.
        "importance": lambda: a.with_info().importance(),
        "importance, by subject": lambda: repeated.with_info().importance(),
        "compare_groups": lambda: a.compare_groups(by),
        "compare_groups, by subject": lambda: repeated.compare_groups(by),
    }
    print("| Operation | CPU seconds |\n|---|---|")
    for name, operation in operations.items():
        seconds = []
        for _ in range(3):
            start = time.process_time()
            operation()
            seconds.append(time.process_time() - start)
        print(f"| {name} | {np.median(seconds):.2f} |", flush=True)


if __name__ == "__main__":
    {"coverage": coverage, "time": timings}[sys.argv[1]]()
