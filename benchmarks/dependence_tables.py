"""MSE_v of `auto` and of every candidate on real tables, on rows that took no part in the choice.

Usage: python benchmarks/dependence_tables.py DATA_FOLDER [TABLE ...]

A table with categories or gaps is also scored on its numeric columns with the medians filled in,
because `gaussian` and `copula` apply only there. Scores are shares of the output's variance.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from kinshap.engine.fit import compile_setting
from kinshap.engine.shortcuts import Setting
from xgboost import XGBClassifier, XGBRegressor

from kinshap._runtime.workers import Workers, count_threads
from kinshap.dependence import DEPENDENCES, NotApplicable
from kinshap.engine.inputs import read_inputs
from kinshap.engine.selection import choose_dependence
from kinshap.engine.selection.held_out import HeldOut
from kinshap.engine.selection.scoring import Candidate, Scorer
from kinshap.methods import Stopping

TABLES = [
    *("hmeq", "support2", "adult", "german_credit", "spambase", "taiwan_credit_default"),
    *("magic_telescope", "california_housing", "wine_quality", "abalone", "phoneme"),
]
CANDIDATES = [name for name in DEPENDENCES if name != "cluster_gaussian"]
TEST_ROWS = 3000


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


def forms(name, features):
    yield name, features
    numbers = features.select_dtypes("number")
    numbers = numbers.fillna(numbers.median())
    if not numbers.equals(features):
        yield f"{name}, numeric", numbers


def score_all(model, features, workers):
    """The scorer, and each candidate scored on test rows by a fit to the other rows."""
    inputs = read_inputs(model, features)
    outputs = inputs.model.predict_table(inputs.background.matrix, "the table")
    setting = Setting(inputs.model, inputs.background, outputs, Stopping(seed=0))
    # A small table is tested in all five folds, and a larger one in its first alone.
    n_rows = len(outputs) if len(outputs) < 2000 else min(TEST_ROWS, len(outputs) // 5)
    tests = HeldOut(setting.background, seed=1, n_rows=n_rows, passes=-(-TEST_ROWS // n_rows))
    scorer = Scorer(
        setting, compile_setting(setting, workers).evaluator, tests, workers, 32, np.ones(1)
    )
    scored = {}
    for name in CANDIDATES:
        candidate = Candidate(DEPENDENCES[name]())
        try:
            scorer.extend(candidate, len(tests.blocks))
        except NotApplicable:
            continue
        scored[name] = candidate
    return scorer, scored


def choose_by_fold(scorer):
    choices = {}
    for fold in {block.fold for block in scorer.held_out.blocks}:
        rows = scorer.held_out.training(fold)
        outputs = scorer.setting.model.predict_table(rows.matrix, "the table")
        setting = replace(scorer.setting, background=rows, outputs=outputs)
        choices[fold] = choose_dependence(setting, scorer.model, scorer.workers)[0].name
    return choices


def as_chosen(scorer, scored, choices):
    blocks = enumerate(scorer.held_out.blocks)
    return Candidate(None, losses=[scored[choices[block.fold]].losses[k] for k, block in blocks])


def main(folder, *tables):
    print(f"| Table | {' | '.join(CANDIDATES)} | auto chose | auto above the best |")
    print("|---" * (len(CANDIDATES) + 3) + "|")
    excesses, ratios = [], []
    with Workers(count_threads(None)) as workers:
        for table in tables or TABLES:
            raw, target = load(folder, table)
            for name, features in forms(table, raw):
                scorer, scored = score_all(boosted(features, target), features, workers)
                choices = choose_by_fold(scorer)
                auto = as_chosen(scorer, scored, choices)
                scores = {each: scorer.mse_v(scored[each]).value for each in scored}
                best = min(scores, key=scores.get)
                excess, error = np.array(scorer.difference(auto, scored[best])) / scores[best]
                excesses.append(excess)
                if "copula" in scores:
                    normal = min(scores["gaussian"], scores["copula"])
                    ratios.append(scorer.mse_v(auto).value / normal)
                variance = scorer.setting.scale[0] ** 2
                cells = [f"{scores[c] / variance:.3f}" if c in scores else "–" for c in CANDIDATES]
                cells += [", ".join(sorted(set(choices.values()))), f"{excess:.1%} ± {error:.1%}"]
                print(f"| {name} | {' | '.join(cells)} |", flush=True)
    print(f"\nauto is at most {max(excesses):.1%} above the best candidate.")
    gain = 1 - np.exp(np.log(ratios).mean())
    print(f"On geometric average it is {gain:.1%} below the better of gaussian and copula.")


if __name__ == "__main__":
    main(*sys.argv[1:])
