"""One small case for every route. Run under release 0.2.0, this file wrote data/golden.npz."""

import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier, RandomForestRegressor
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, SplineTransformer, StandardScaler

import kinshap
from kinshap.methods import Divisive, Kernel

FILE = Path(__file__).parent / "data" / "golden.npz"


def numbers(n_columns, n_rows=200):
    noise = np.random.default_rng(n_columns).normal(size=(n_rows, n_columns + 1))
    return (noise[:, 1:] + noise[:, :1]).round(4)


def bent(rows):
    rows = np.asarray(rows)
    return rows[:, 0] * rows[:, 1] + np.abs(rows[:, 2]) + rows[:, 3:].sum(axis=1) / 4


def score(frame):
    return frame["a"] * (frame["grade"] == "B") + frame["b"].fillna(-1) + frame["n"] / 3


X, MID, WIDE, WIDEST = numbers(5), numbers(14), numbers(20), numbers(110)
FRAME = pd.DataFrame(
    {
        "a": X[:, 0],
        "b": np.where(X[:, 4] > 1.5, np.nan, X[:, 1]),
        "grade": np.array(["A", "B", "C"])[np.digitize(X[:, 2], [-1, 1])],
        "n": (X[:, 3] ** 2).astype(int),
    }
)
WEIGHTS = np.arange(200) % 3 + 1


@cache
def model(kind):
    y, complete = bent(X), FRAME.fillna({"b": 0.0})
    encoded = make_column_transformer((OneHotEncoder(), ["grade"]), remainder=StandardScaler())
    with warnings.catch_warnings(action="ignore"):
        return {
            "linear": lambda: Ridge().fit(X, y),
            "wide linear": lambda: RidgeCV().fit(WIDE, bent(WIDE)),
            "splines": lambda: make_pipeline(SplineTransformer(), Ridge()).fit(X, y),
            "encoded": lambda: make_pipeline(encoded, Ridge()).fit(complete, y),
            "network": lambda: MLPRegressor(hidden_layer_sizes=8, max_iter=5, random_state=0).fit(
                MID, bent(MID)
            ),
            "forest": lambda: RandomForestRegressor(5, max_depth=5, random_state=0).fit(X, y),
            "boosted": lambda: GradientBoostingClassifier(n_estimators=10, random_state=0).fit(
                MID, bent(MID) > 1
            ),
            "encoded forest": lambda: make_pipeline(
                encoded, RandomForestRegressor(5, max_depth=4, random_state=0)
            ).fit(complete, y),
        }[kind]()


def case(kind, background, dependence, **options):
    def run():
        explained = model(kind) if isinstance(kind, str) else kind
        settings = {"dependence": dependence, "tolerance": 0.02, **options}
        return kinshap.explain(explained, background[:3], background, **settings)

    return run


def game(n_players, **options):
    worth = np.arange(n_players) % 5
    return lambda: kinshap.shapley_values(
        lambda members: np.sqrt(members @ worth), n_players, tolerance=0.02, **options
    )


CASES = {
    "linear": case("linear", X, "marginal", weights=WEIGHTS),
    "linear on gaussian": case("linear", X, "gaussian", groups={"pair": [0, 1]}),
    "wide linear on gaussian": case("wide linear", WIDE, "gaussian"),
    "additive": case("splines", X, "marginal"),
    "additive with labels": case("encoded", FRAME.fillna({"b": 0.0}), "marginal"),
    "compiled linear": case("linear", X, "copula"),
    "compiled network": case("network", MID, "gaussian"),
    "compiled network, marginal": case("network", MID, "marginal"),
    "exact trees": case("forest", X, "marginal", weights=WEIGHTS),
    "exact trees in a pipeline": case("encoded forest", FRAME.fillna({"b": 0.0}), "marginal"),
    "tree paths": case("boosted", MID, "tree_path", output="raw"),
    "compiled trees": case("boosted", MID, "gaussian"),
    "compiled trees, marginal": case("boosted", MID, "marginal"),
    "enumerated": case(score, FRAME, "marginal", method="exact"),
    "enumerated with draws": case(bent, X, "gaussian", method="exact"),
    "permutation": case(bent, MID, "marginal"),
    "permutation past settled players": case(bent, WIDEST, "marginal"),
    "conditional permutation": case(bent, X, "gaussian", method="permutation"),
    "kernel": case(bent, MID, "gaussian", seed=3),
    "fixed kernel": case(bent, MID, "marginal", method=Kernel(n_coalitions=64, n_draws=20)),
    "two outputs": case(lambda rows: np.c_[bent(rows), rows[:, 0]], X, "gaussian"),
    "divisive": case(bent, MID, "marginal", method="divisive"),
    "divisive on clusters": case(bent, MID, "cluster_gaussian", method=Divisive(join="rescale")),
    "copula": case(bent, X, "copula"),
    "mixture": case(score, FRAME, "mixture"),
    "empirical": case(score, FRAME, "empirical"),
    "ctree": case(score, FRAME, "ctree"),
    "auto": case(score, FRAME, "auto"),
    "exact game": game(6),
    "sampled game": game(30),
    "divisive game": game(12, method="divisive"),
}

if __name__ == "__main__":
    results = {name: run() for name, run in CASES.items()}
    for name, result in results.items():
        print(name, result.info["method"], result.info.get("evaluator"))
    np.savez_compressed(
        FILE, **{name: np.stack([each.values, each.std_errors]) for name, each in results.items()}
    )
