"""One run of the training study: fit a model, score it and explain it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kinshap.dependence import Background, Dependence, Sampler
from kinshap.explainer import Explainer
from kinshap.models import make_predictor
from kinshap.models.wrappers import all_parts, comes_from, final_estimator
from kinshap.studies.stability.balancing import rebalance
from kinshap.studies.stability.labels import one_or_more
from kinshap.studies.stability.replay import Replay
from kinshap.studies.stability.splits import Splits
from kinshap.studies.stability.spread import Repeat
from kinshap.tables import Schema


class Job(NamedTuple):
    estimator: str
    fraction: float
    balance: str
    split: int


class FixedDependence(Dependence):
    """A dependence knows no model, so one fit to the fixed background serves them all."""

    name = "fitted"

    def __init__(self, sampler: Sampler) -> None:
        self.sampler = sampler

    def fit(self, background: Background, seed: int) -> Sampler:
        return self.sampler


@dataclass(frozen=True, eq=False)
class Refitter:
    estimators: dict[str, Any]
    schema: Schema
    matrix: Any
    target: Any
    splits: Splits
    options: dict[str, Any]
    """Those of `Explainer`."""
    seed: int

    def __call__(self, job: Job) -> tuple[dict[str, float], Repeat]:
        model = self.fit(job)
        runs = self.replay(model, n_jobs=1).whole(self._seed(job, 1), self.options["tolerance"])
        return self._score(model, job.split), Repeat.of(*runs)

    def fit(self, job: Job) -> Any:
        seed, codes = self._seed(job, 0), self.splits.codes
        rows = self.splits.training(job.split, job.fraction)
        matrix, target = self.matrix[rows], self.target[rows]
        if self.splits.classes:
            matrix, own = rebalance(matrix, codes[rows], self.schema.columns, job.balance, seed)
            target = self.target[np.unique(codes, return_index=True)[1]][own]
        model = _fresh(self.estimators[job.estimator], seed)
        try:
            model.fit(self.schema.decode(matrix), target)
        except Exception as error:
            error.add_note(
                f"The model raised this when kinshap fitted {job.estimator} at fraction "
                f"{job.fraction:g} with balance {job.balance}."
            )
            raise
        return model

    def replay(self, model: Any, n_jobs: int | None) -> Replay:
        X, background = map(self._table, (self.splits.explained, self.splits.background))
        explainer = Explainer(model, background, seed=self.seed, n_jobs=n_jobs, **self.options)
        return Replay(explainer, X)

    def _table(self, rows: Any) -> Any:
        return self.schema.decode(self.matrix[rows])

    def _seed(self, job: Job, use: int) -> int:
        return int(np.random.default_rng([self.seed, job.split, use]).integers(2**30))

    def _score(self, model: Any, split: int) -> dict[str, float]:
        from sklearn import metrics

        rows = self.splits.validation[split]
        # Each call gets its own table, since a model may write to its input.
        truth, predicted = self.target[rows], np.ravel(model.predict(self._table(rows)))
        if not self.splits.classes:
            rmse = metrics.root_mean_squared_error(truth, predicted)
            return {"r2": metrics.r2_score(truth, predicted), "rmse": rmse}
        scores = make_predictor(model, self.options["output"]).function(self._table(rows))
        scores, classes = np.reshape(scores, (len(rows), -1)), list(model.classes_)
        ranked = [-1] if len(classes) == 2 else range(len(classes))
        aucs = [metrics.roc_auc_score(truth == classes[k], scores[:, k]) for k in ranked]
        return {
            "balanced_accuracy": metrics.balanced_accuracy_score(truth, predicted),
            "f1": metrics.f1_score(truth, predicted, average="macro", zero_division=0),
            "auc": float(np.mean(aucs)),
        }


def name_estimators(given: Any) -> dict[str, Any]:
    """One estimator, a list of them or a mapping, each under a name of its own."""
    if isinstance(given, Mapping):
        pairs = one_or_more("estimator", given.items())
    else:
        several = one_or_more("estimator", given) if isinstance(given, list | tuple) else [given]
        pairs = [(type(final_estimator(each)).__name__, each) for each in several]
    named: dict[str, Any] = {}
    for place, (name, estimator) in enumerate(pairs, start=1):
        if isinstance(estimator, type) or not hasattr(estimator, "get_params"):
            raise TypeError(
                f"estimator has a {type(estimator).__name__}, which can't be cloned and refitted. "
                "Pass a scikit-learn estimator or Pipeline, or a list or dict of them."
            )
        _check_refittable(str(name), estimator)
        named[f"{name} #{place}" if str(name) in named else str(name)] = estimator
    return named


def _check_refittable(name: str, estimator: Any) -> None:
    """A part that keeps its fit has seen the validation rows, and would never vary."""
    from sklearn.base import clone

    originals = {id(part) for part in all_parts(estimator)}
    for part in all_parts(clone(estimator)):
        options = getattr(part, "__dict__", {})
        is_prefit = options.get("prefit") is True or str(options.get("cv")) == "prefit"
        if is_prefit or id(part) in originals:
            raise ValueError(
                f"{name} can't be refitted: its {type(part).__name__} keeps an earlier fit. Pass "
                "the estimator without FrozenEstimator or prefit, so that every part is trained on "
                "each sample, as in CalibratedClassifierCV(forest)."
            )


def _fresh(estimator: Any, seed: int) -> Any:
    """An unfitted copy that runs on one thread, with a seed wherever the user left none."""
    from sklearn.base import clone

    model = clone(estimator)
    for part in all_parts(model):
        if not hasattr(part, "set_params"):
            continue
        own = part.get_params(deep=False)
        if comes_from(part, "catboost"):
            part.set_params(thread_count=1, allow_writing_files=False)
        if own.get("random_state", 0) is None:
            part.set_params(random_state=seed)
        if own.get("n_jobs") is not None or comes_from(part, "lightgbm"):
            part.set_params(n_jobs=1)
    return model
