"""Small fitted tree models of every library and kind, with their own predictions."""

from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import ensemble, tree
from sklearn.pipeline import Pipeline

from kinshap._runtime.workers import Workers
from kinshap.models import Model, make_predictor
from kinshap.models.compiled.trees import load_trees
from kinshap.tables import read_table
from kinshap.trees.bins import distinct_edges

ROWS = 300


def own_prediction(model, table, raw=False):
    """(rows, outputs) from the model's own methods, with one output for two classes."""
    final = model[-1] if isinstance(model, Pipeline) else model
    library = type(final).__module__.split(".")[0]
    raw = raw or getattr(final, "objective", None) == "binary:hinge"
    if library == "xgboost" and not hasattr(final, "fit"):
        result = model.inplace_predict(table, predict_type="margin" if raw else "value")
    elif raw and library != "sklearn":
        options = {
            "xgboost": {"output_margin": True},
            "lightgbm": {"raw_score": True},
            "catboost": {"prediction_type": "RawFormulaVal"},
        }
        result = model.predict(table, **options[library])
        if getattr(final, "boosting_type", None) == "rf":
            result = result / final.n_iter_
    elif raw and hasattr(model, "decision_function"):
        result = model.decision_function(table)
    elif raw and type(model).__name__ == "HistGradientBoostingRegressor":
        result = model._raw_predict(table)
    elif hasattr(model, "predict_proba"):
        result = model.predict_proba(table)
        if isinstance(result, list):
            result = np.column_stack([target[:, 1] for target in result])
        elif result.shape[1] == 2:
            result = result[:, 1]
    else:
        result = model.predict(table)
    return np.asarray(result, dtype=float).reshape(table.shape[0], -1)


@dataclass
class Case:
    """A fitted model and a table that it reads."""

    model: Any
    X: Any

    @cached_property
    def table(self):
        return read_table(self.X)

    def predict(self, matrix, raw=False):
        return own_prediction(self.model, self.table.schema.decode(matrix), raw)

    def load(self, raw=False, distort=np.asarray):
        """The trees, checked against the model's predictions for distorted rows."""
        schema, background = self.table.schema, self.table.matrix
        predictor = replace(make_predictor(len, "prediction"), model=self.model, raw=raw)
        model = Model(predictor, schema, np.arange(background.shape[1]))
        model.predict_inputs = partial(_distorted, self, raw, distort)
        try:
            outputs = self.predict(background, raw)
        except Exception:
            outputs = None
        return load_trees(model, background, outputs, Workers(1))

    def awkward_rows(self, trees, n_rows=1500):
        """Shuffled columns, with numbers at and beside every edge, and gaps where X has them."""
        rng = np.random.default_rng(1)
        rows = np.empty((n_rows, len(self.table.schema.columns)), order="F")
        for k, column in enumerate(self.table.schema.columns):
            rows[:, k] = rng.choice(self.table.matrix[:, k], n_rows)
            edges = distinct_edges(trees.ensemble)[k] if trees.thread_safe else np.zeros(0)
            edges = np.append(edges[np.abs(edges) < 1e30], np.nanmedian(rows[:, k]))
            if column.labels is None:
                near = [edges, np.nextafter(edges, np.inf), edges.astype(np.float32), edges - 1]
                near = np.concatenate(near)
                near = np.ceil(near).clip(*column.bounds) if column.kind == "integer" else near
                rows[:, k] = np.where(
                    rng.random(n_rows) < 0.6, rng.choice(near, n_rows), rows[:, k]
                )
        return rows + 0.0


def _distorted(case, raw, distort, rows):
    return case.predict(distort(rows), raw)


def make_table(kind):
    """A table of five columns, and a score that depends on all of them."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(ROWS, 5))
    X[:, 1] = rng.integers(0, 7, ROWS)
    X[:, 2] *= rng.random(ROWS) < 0.6
    X[:, 4] = X[:, 4] > 0
    score = X[:, 0] + np.sin(2 * X[:, 1]) + (X[:, 2] == 0) + X[:, 3] * (X[:, 4] - 0.3)
    if kind in ("gaps", "frame"):
        for k in (0, 2):
            gaps = rng.random(ROWS) < 0.15
            X[gaps, k], score[gaps] = np.nan, score[gaps] + k - 1
    if kind in ("frame", "labels"):
        labels = np.array(["pear", "fig", "apple", "kiwi", "date", "lime", "plum"])
        fruit = pd.Categorical(labels[X[:, 1].astype(int)], categories=labels)
        if kind == "frame":
            fruit[::17] = np.nan
        columns = {"a": X[:, 0], "fruit": fruit, "b": X[:, 2].astype(np.float32)}
        return pd.DataFrame({**columns, "n": (9 * X[:, 3]).astype(int), "flag": X[:, 4] > 0}), score
    forms = {
        "float32": lambda: X.astype(np.float32),
        "sparse": lambda: sparse.csr_matrix(X),
        "large": lambda: (X * 20).astype(np.int64) + 2**25,
        "sentinel": lambda: np.where(X == 0, -999.0, X),
    }
    return forms.get(kind, lambda: X)(), score


def make_target(score, kind):
    return {
        "real": score,
        "positive": np.exp(score / 2),
        "binary": (score > 0.5).astype(int),
        "classes": np.digitize(score, [-0.3, 0.9]),
        "several": np.column_stack([score, -(score**2), np.sin(score)]),
        "labels": np.column_stack([score > 0, score > 1, np.abs(score) > 1]).astype(int),
    }[kind]


def xgb(name="XGBRegressor", **options):
    import xgboost

    return getattr(xgboost, name)(**{"n_estimators": 9, "max_depth": 4, "n_jobs": 1, **options})


def lgb(name="LGBMRegressor", **options):
    import lightgbm

    small = {"n_estimators": 9, "min_child_samples": 4, "min_data_per_group": 4, "cat_smooth": 1}
    return getattr(lightgbm, name)(**{**small, "n_jobs": 1, "verbose": -1, **options})


def cat(name="CatBoostRegressor", **options):
    import catboost

    quiet = {"verbose": 0, "thread_count": 1, "allow_writing_files": False}
    return getattr(catboost, name)(**{"iterations": 9, "depth": 4, **quiet, **options})


def skl(name, **options):
    model = getattr(tree if "Tree" in name and "Trees" not in name else ensemble, name)
    size = {"max_iter": 9} if "Hist" in name else {"n_estimators": 6}
    size = {} if model.__module__.startswith("sklearn.tree") else size
    return model(random_state=0, **{**size, **options})


XGBC, LGBC, CATC = "XGBClassifier", "LGBMClassifier", "CatBoostClassifier"
HIST, BOOST = "HistGradientBoosting", "GradientBoosting"
BAGGED = {"boosting_type": "rf", "subsample": 0.7, "subsample_freq": 1}

# Name: the maker, the class, the table, the target, the options.
RECIPES = {
    "tree": (skl, "DecisionTreeRegressor", "gaps", "real", {}),
    "tree_classes": (skl, "DecisionTreeClassifier", "float32", "classes", {}),
    "forest": (skl, "RandomForestRegressor", "gaps", "several", {}),
    "forest_binary": (skl, "RandomForestClassifier", "sparse", "binary", {}),
    "forest_labels": (skl, "RandomForestClassifier", "large", "labels", {}),
    "extra_trees": (skl, "ExtraTreesRegressor", "plain", "real", {}),
    "boosting": (skl, BOOST + "Regressor", "plain", "real", {"loss": "huber"}),
    "boosting_classes": (skl, BOOST + "Classifier", "plain", "classes", {}),
    "boosting_exponential": (skl, BOOST + "Classifier", "plain", "binary", {"loss": "exponential"}),
    "hist_frame": (skl, HIST + "Classifier", "frame", "classes", {}),
    "hist_poisson": (skl, HIST + "Regressor", "gaps", "positive", {"loss": "poisson"}),
    "hist_codes": (skl, HIST + "Regressor", "float32", "real", {"categorical_features": [1]}),
    "xgb": (xgb, "XGBRegressor", "gaps", "real", {}),
    "xgb_frame": (xgb, XGBC, "frame", "binary", {"enable_categorical": True}),
    "xgb_codes": (
        xgb,
        "XGBRegressor",
        "plain",
        "real",
        {"enable_categorical": True, "feature_types": list("qcqqq")},
    ),
    "xgb_classes": (xgb, XGBC, "float32", "classes", {}),
    "xgb_softmax": (xgb, XGBC, "plain", "classes", {"objective": "multi:softmax"}),
    "xgb_labels": (xgb, XGBC, "large", "labels", {}),
    "xgb_sparse": (xgb, "XGBRegressor", "sparse", "real", {}),
    "xgb_sentinel": (xgb, "XGBRegressor", "sentinel", "real", {"missing": -999}),
    "xgb_tweedie": (xgb, "XGBRegressor", "plain", "positive", {"objective": "reg:tweedie"}),
    "xgb_hinge": (xgb, "XGBRegressor", "plain", "binary", {"objective": "binary:hinge"}),
    "xgb_dart": (xgb, "XGBRegressor", "gaps", "real", {"booster": "dart", "rate_drop": 0.4}),
    "xgb_pruned": (xgb, "XGBRegressor", "plain", "real", {"tree_method": "exact", "gamma": 4}),
    "xgb_forest": (xgb, "XGBRFRegressor", "plain", "real", {}),
    "xgb_vector": (xgb, "XGBRegressor", "gaps", "several", {"multi_strategy": "multi_output_tree"}),
    "lgb": (lgb, "LGBMRegressor", "gaps", "real", {}),
    "lgb_frame": (lgb, LGBC, "frame", "binary", {"sigmoid": 0.7}),
    "lgb_codes": (lgb, "LGBMRegressor", "plain", "real", {"categorical_column": [1]}),
    "lgb_classes": (lgb, LGBC, "float32", "classes", {}),
    "lgb_one_vs_all": (lgb, LGBC, "plain", "classes", {"objective": "multiclassova"}),
    "lgb_zero": (lgb, "LGBMRegressor", "gaps", "real", {"zero_as_missing": True}),
    "lgb_sparse": (lgb, "LGBMRegressor", "sparse", "positive", {"objective": "poisson"}),
    "lgb_large": (lgb, "LGBMRegressor", "large", "real", {}),
    "lgb_sqrt": (lgb, "LGBMRegressor", "plain", "real", {"reg_sqrt": True}),
    "lgb_lambda": (lgb, "LGBMRegressor", "plain", "binary", {"objective": "cross_entropy_lambda"}),
    "lgb_dart": (lgb, "LGBMRegressor", "plain", "real", {"boosting_type": "dart"}),
    "lgb_forest": (lgb, LGBC, "plain", "binary", BAGGED),
    "cat": (cat, "CatBoostRegressor", "gaps", "real", {"nan_mode": "Max", "depth": 7}),
    "cat_classes": (cat, CATC, "gaps", "classes", {}),
    "cat_two_classes": (cat, CATC, "plain", "binary", {"loss_function": "MultiClass"}),
    "cat_poisson": (cat, "CatBoostRegressor", "sparse", "positive", {"loss_function": "Poisson"}),
    "cat_uncertain": (
        cat,
        "CatBoostRegressor",
        "plain",
        "real",
        {"loss_function": "RMSEWithUncertainty"},
    ),
    "cat_depthwise": (cat, CATC, "gaps", "classes", {"grow_policy": "Depthwise"}),
    "cat_lossguide": (cat, CATC, "float32", "binary", {"grow_policy": "Lossguide"}),
    "cat_one_hot": (cat, CATC, "labels", "binary", {"cat_features": [1], "one_hot_max_size": 9}),
    "cat_statistics": (
        cat,
        CATC,
        "labels",
        "binary",
        {"cat_features": [1], "max_ctr_complexity": 1},
    ),
}


@cache
def fitted(name):
    """The Case of one of RECIPES."""
    make, kind, table, target, options = RECIPES[name]
    X, score = make_table(table)
    return Case(make(kind, **options).fit(X, make_target(score, target)), X)
