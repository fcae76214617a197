"""The runs on tables. Each yields its name, and a function that returns its record."""

import time
from functools import partial
from importlib.util import find_spec
from itertools import product

import numpy as np
import pandas as pd
import torch
from measuring import relative_error, timed
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import train_test_split

from kinshap.via import Fidelity, ViaSHAPClassifier

NETWORKS = ("mlp", "mlp_matched", "rbf_kan", "kan")
SPLIT_AT_THE_MEAN = ("ailerons", "elevators", "pol")
TABLES = (
    *("adult", "taiwan_credit_default", "magic_telescope", *SPLIT_AT_THE_MEAN, "mozilla4", "jm1"),
    *("mc1", "support2", "telco_churn", "first_order_theorem_proving", "hmeq", "pc2", "phoneme"),
    *("satellite", "spambase", "pc1", "german_credit", "pima_diabetes"),
)
N_SPLITS = 2
"""Of the default network and the trees. The others have the first split alone."""
BETAS = (0, 0.1, 1, 100)
BETA_TABLES = ("elevators", "magic_telescope", "hmeq")
PAPER = {
    "network": "kan",
    "training": "joint",
    "n_coalitions": 32,
    "batch_size": 64,
    "learning_rate": 0.001,
    "weight_decay": 0,
}
CHECKED_ROWS = 200


def split(data, table, seed):
    """85% to fit, of which early stopping takes its share, and 15% to test."""
    X = pd.read_parquet(data / "tabular" / f"{table}.parquet")
    y = X.pop("target")
    y = pd.factorize(y < y.mean() if table in SPLIT_AT_THE_MEAN else y, sort=True)[0]
    return train_test_split(X, y, test_size=0.15, stratify=y, random_state=seed)


def judge(y, probabilities):
    scores = probabilities[:, 1] if probabilities.shape[1] == 2 else probabilities
    probabilities = probabilities / probabilities.sum(axis=1, keepdims=True)
    return {
        "auc": roc_auc_score(y, scores, multi_class="ovr"),
        "log_loss": log_loss(y, probabilities),
    }


def judge_values(model, X):
    fidelity = model.fidelity(X)
    errors = model.explain(X).std_errors.reshape(fidelity.true.shape)
    covered = np.abs(fidelity.learned - fidelity.true) <= 1.96 * errors
    return fidelity.summary() | {"coverage": covered[errors > 0].mean()}


def fit_network(data, table, seed=0, **options):
    X, X_test, y, y_test = split(data, table, seed)
    started, cpu_started = time.perf_counter(), time.process_time()
    model = ViaSHAPClassifier(random_state=seed, **options).fit(X, y)
    return {
        "fit_seconds": time.perf_counter() - started,
        "fit_cpu_seconds": time.process_time() - cpu_started,
        "table": table,
        "split": seed,
        "model": model.network,
        "beta": model.beta,
        "epochs": model.n_iter_,
        **judge(y_test, model.predict_proba(X_test)),
        **judge_values(model, X_test[:CHECKED_ROWS]),
    }


def fit_peer(data, table, seed, name):
    X, X_test, y, y_test = split(data, table, seed)
    text = X.select_dtypes(exclude="number").columns
    both = pd.concat([X, X_test]).astype(dict.fromkeys(text, "category"))
    probabilities = PEERS[name](both, y, seed)
    return {"table": table, "split": seed, "model": name, **judge(y_test, probabilities)}


def xgboost(both, y, seed):
    from xgboost import XGBClassifier

    model = XGBClassifier(enable_categorical=True, random_state=seed)
    return model.fit(both[: len(y)], y).predict_proba(both[len(y) :])


def forest(both, y, seed):
    from sklearn.ensemble import RandomForestClassifier

    X = pd.get_dummies(both, dummy_na=True)
    return RandomForestClassifier(random_state=seed).fit(X[: len(y)], y).predict_proba(X[len(y) :])


def tabnet(both, y, seed):
    """At its defaults, but with batches small enough for a small table to have several."""
    from pytorch_tabnet.tab_model import TabNetClassifier
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    X = pd.get_dummies(both)
    steps = make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler())
    X = steps.fit(X[: len(y)]).transform(X)
    X_fit, X_held, y_fit, y_held = train_test_split(
        X[: len(y)], y, test_size=0.15, stratify=y, random_state=seed
    )
    model, size = TabNetClassifier(seed=seed, verbose=0), int(np.clip(len(y) // 8, 128, 1024))
    model.fit(X_fit, y_fit, eval_set=[(X_held, y_held)], batch_size=size)
    return model.predict_proba(X[len(y) :])


PEERS = {"xgboost": xgboost, "forest": forest, "tabnet": tabnet}


def tree_runs(data):
    for seed, table, name in product(range(N_SPLITS), TABLES, ("xgboost", "forest")):
        yield f"auc-{name}-{table}-{seed}", partial(fit_peer, data, table, seed, name)


def tabnet_runs(data):
    for table in TABLES if find_spec("pytorch_tabnet") else ():
        yield f"auc-tabnet-{table}-0", partial(fit_peer, data, table, 0, "tabnet")


def network_runs(data):
    for seed, table, network in product(range(N_SPLITS), TABLES, NETWORKS):
        if seed == 0 or network == ViaSHAPClassifier().network:
            work = partial(fit_network, data, table, seed, network=network)
            yield f"auc-{network}-{table}-{seed}", work


def beta_runs(data):
    for table, beta in product(BETA_TABLES, BETAS):
        yield f"beta-{table}-{beta}", partial(fit_network, data, table, beta=beta)


def recipe_runs(data):
    device = "gpu" if torch.cuda.is_available() else "cpu"
    for name, options in (("paper", PAPER), ("defaults", {})):
        yield f"recipe-{device}-{name}", partial(fit_network, data, "elevators", **options)


def serving_runs(data):
    yield "serving", partial(serve, data)


def serve(data):
    """The cost of explaining, and shap's KernelExplainer on the same game as its samples grow."""
    import shap

    X, X_test, y, _ = split(data, "elevators", 0)
    model = ViaSHAPClassifier().fit(X.to_numpy(), y)
    many = X.sample(100_000, replace=True, random_state=0).to_numpy()
    pairs = [
        [timed(partial(call, many))[1] for call in (model.decision_function, model.explain)]
        for _ in range(7)
    ]
    rows = X_test.to_numpy()[:100]
    fidelity = model.fidelity(rows)
    explainer = shap.KernelExplainer(model.decision_function, model.baseline_.to_numpy())
    ladder = []
    for n_samples in (40, 50, 75, 100, 200, 500, 2000):
        work = partial(explainer.shap_values, rows, nsamples=n_samples, l1_reg=False, silent=True)
        values, seconds = timed(work)
        values = values[..., None]
        ladder.append(
            Fidelity.of(fidelity.learned, values, 0 * values).summary()
            | {"n_samples": n_samples, "row_seconds": seconds / len(rows)}
            | {"error": relative_error(values, fidelity.true)}
        )
    predicting, explaining = np.min(pairs, axis=0)
    return {
        "predicting": predicting,
        "explaining": explaining,
        "one_row": timed(partial(model.explain, rows[:1]), 20)[1],
        "error": relative_error(fidelity.learned, fidelity.true),
        "kernel": ladder,
    }
