"""Exact tree values from 1 to 10,000 rows and 5 to 300 features, beside the fastest peer.

Usage: python benchmarks/tree_sizes.py [MODEL ...]

Set-up is counted. The peers are shap and each library's own contributions, which need no set-up
and check nothing. tree_values.py has shapiq and woodelf, which only lead on large jobs.
"""

import sys
import warnings
from functools import partial

import catboost
import lightgbm
import numpy as np
import xgboost
from measuring import print_header, print_row, timed
from sklearn.ensemble import RandomForestRegressor
from sklearn.tree import DecisionTreeRegressor
from tree_values import figure, time_by_rows, with_kinshap, with_shap, with_xgboost

ROWS, FEATURES = (1, 100, 10_000), (5, 30, 300)
N_FITTED, N_BACKGROUND = 3000, 100
MODELS = {
    "XGBoost": xgboost.XGBRegressor,
    "LightGBM": partial(lightgbm.LGBMRegressor, verbose=-1),
    "CatBoost": partial(catboost.CatBoostRegressor, 300, verbose=0, allow_writing_files=False),
    "Forest": partial(RandomForestRegressor, 50, max_features="sqrt", random_state=0),
    "Tree": partial(DecisionTreeRegressor, max_depth=8, random_state=0),
}
OWN = {
    "XGBoost": with_xgboost,
    "LightGBM": lambda model, X, _: model.predict(X, pred_contrib=True),
    "CatBoost": lambda model, X, _: model.get_feature_importance(catboost.Pool(X), "ShapValues"),
}


def table(n_features):
    rng = np.random.default_rng(n_features)
    X = rng.normal(size=(max(ROWS), n_features)) + rng.normal(size=(max(ROWS), 1)) / 2
    y = np.sin(X[:, 0]) * X[:, 1] + np.tanh(X[:, 2:40].mean(axis=1) * 3)
    return X.astype(np.float32).astype(float), y + rng.normal(size=len(y)) / 3


def cell(name, model, rows, background):
    repeats = 1 if len(rows) == max(ROWS) else 3
    ours = timed(partial(with_kinshap, model, rows, background), repeats)[1]
    peers = {"shap": with_shap} | ({"own": OWN[name]} if background is None and name in OWN else {})
    ratios = {
        peer: time_by_rows(explain, model, rows, background)[1] / ours
        for peer, explain in peers.items()
    }
    beside = ", ".join(f"{peer} {figure(ratio)}×" for peer, ratio in ratios.items())
    return f"{figure(1000 * ours)} ms; {beside}"


def main(names):
    warnings.simplefilter("ignore")
    print_header("Model", "Features", "Dependence", *(f"Rows: {n:,}" for n in ROWS))
    for name in names or MODELS:
        for n_features in FEATURES:
            X, y = table(n_features)
            model = MODELS[name]().fit(X[:N_FITTED], y[:N_FITTED])
            for dependence, background in (("tree_path", None), ("marginal", X[:N_BACKGROUND])):
                with_kinshap(model, X[-max(ROWS) :], background)
                cells = (cell(name, model, X[-n_rows:], background) for n_rows in ROWS)
                print_row(name, n_features, dependence, *cells)
    print("\nkinshap's time, and each peer's over it. A slow peer's is extrapolated.")


if __name__ == "__main__":
    main(sys.argv[1:])
