"""Models refitted at each training size and class balance, and explained in one fixed way."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import islice, product
from typing import Any

import numpy as np
import pandas as pd

from kinshap._runtime.options import resolve
from kinshap._runtime.workers import Workers, count_threads
from kinshap.dependence import Dependence
from kinshap.engine.selection import read_dependence
from kinshap.methods import METHODS, Method, Stopping
from kinshap.methods.base import check_count
from kinshap.models import make_predictor
from kinshap.models.scales import MARGIN, PREDICTION, UNKNOWN
from kinshap.studies.stability import balancing
from kinshap.studies.stability.labels import read_classes, read_target
from kinshap.studies.stability.parallel import run_all
from kinshap.studies.stability.refitting import FixedDependence, Job, Refitter, name_estimators
from kinshap.studies.stability.splits import Splits, read_fractions
from kinshap.studies.stability.spread import Repeat, Spread
from kinshap.studies.stability.training_result import TrainingStability
from kinshap.tables import read_table
from kinshap.version import __version__


def training_stability(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    fractions: Any = (0.1, 0.25, 0.5, 0.75, 1.0),
    balance: Any = None,
    cv: Any = 10,
    top_k: int = 3,
    max_rows: int = 100,
    dependence: str | Dependence = "auto",
    method: str | Method = "auto",
    output: str = "prediction",
    groups: Mapping[str, Iterable[Any]] | None = None,
    tolerance: float = 0.02,
    max_evaluations: int | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> TrainingStability:
    """How scores and explanations move when the model is trained on another sample.

    Only the model changes: all are explained for the same real rows, against the same real
    background, under one fitted dependence and on one scale. Options not listed are those of
    `Explainer`.

    Parameters
    ----------
    estimator : a scikit-learn estimator or Pipeline, or a list or {name: estimator} of several
        It is cloned for each fit, so no part may be frozen. Preprocessing belongs inside it.
    X : table of shape (rows, columns)
        The training data.
    y : array of shape (rows,)
        Its target.
    fractions : shares of a split's training fold
    balance : "none", "smote", "undersample", or several of these
        Applied to the training rows alone. By default "none", and for a classifier also "smote".
    cv : int, a scikit-learn splitter, or pairs of training and validation positions
        A number gives that many shuffled folds, stratified for a classifier.
    top_k : int
        How many leading features the overlap between splits looks at.
    max_rows : int
        How many rows are kept from training and explained; at most a tenth of `X`.
    n_jobs : int
        joblib workers; by default those of `joblib.parallel_config`, or all usable cores.

    Returns
    -------
    TrainingStability
        The scores, the importances and their spread, for each estimator, fraction and balance.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.linear_model import LinearRegression
    >>> from kinshap import training_stability
    >>> X = np.random.default_rng(0).normal(size=(100, 2))
    >>> options = {"fractions": [1.0], "cv": 2, "dependence": "marginal", "n_jobs": 1}
    >>> study = training_stability(LinearRegression(), X, X @ [2, 1], **options)
    >>> study.info["splits"]
    2
    """
    for name, count, least in (("top_k", top_k, 1), ("max_rows", max_rows, 1), ("seed", seed, 0)):
        check_count(name, count, least)
    _check_explainer_options(dependence, method, tolerance, max_evaluations, n_jobs)
    estimators, fractions, seed = name_estimators(estimator), read_fractions(fractions), int(seed)
    classifies = _classify(estimators)
    balances = balancing.read_balances(balance, classifies)
    table = read_table(X, "X")
    target = read_target(y, X, len(table.matrix), "X")
    codes, classes = read_classes(target) if classifies else (np.zeros(len(target), int), [])
    splits = Splits(codes, classes, cv, int(max_rows), seed)
    splits.check_enough(fractions[0], 2, "a model")
    if balancing.SMOTE in balances:
        splits.check_enough(fractions[0], balancing.SMOTE_NEIGHBOURS + 1, "SMOTE")

    options = {"dependence": dependence, "method": method, "output": output, "groups": groups}
    options |= {"tolerance": tolerance, "max_evaluations": max_evaluations}  # type: ignore[dict-item]
    refitter = Refitter(estimators, table.schema, table.matrix, target, splits, options, seed)
    refitter, info = _rehearse(refitter, fractions[0], balances[0], n_jobs)

    settings = list(product(estimators, fractions, balances))
    jobs = [Job._make((*setting, split)) for setting in settings for split in range(len(splits))]
    scores: list[dict[str, Any]] = []
    with Workers(rows=len(jobs) * len(splits.explained), progress=progress) as bar:

        def finished() -> Iterator[Repeat]:
            runs = run_all(refitter, jobs, n_jobs, "processes")
            for (own, repeat), job in zip(runs, jobs, strict=True):
                bar.advance(len(splits.explained))
                scores.append(job._asdict() | own)
                yield repeat

        results = finished()
        spreads = [Spread.of(islice(results, len(splits))) for _ in settings]
        next(results, None)  # lets joblib finish
    frame = pd.DataFrame(settings, columns=TrainingStability.keys)
    frame.insert(2, "size", frame["fraction"].map({f: splits.size(f) for f in fractions}))
    overlaps = frame["fraction"].map({f: splits.overlap(f) for f in fractions})
    info |= {"splits": len(splits), "top_k": int(top_k), "tolerance": tolerance, "seed": seed}
    info |= {"model": ", ".join(estimators), "version": __version__}
    return TrainingStability(frame, spreads, info, splits.explained, pd.DataFrame(scores), overlaps)


def _check_explainer_options(
    dependence: Any, method: Any, tolerance: float, max_evaluations: int | None, n_jobs: int | None
) -> None:
    """`Explainer` would refuse them too, but only once a model is fitted."""
    Stopping(tolerance=tolerance, max_evaluations=max_evaluations)
    count_threads(n_jobs)
    resolve("method", method, Method, METHODS)  # type: ignore[type-abstract]
    read_dependence(dependence)


def _classify(estimators: dict[str, Any]) -> bool:
    from sklearn.base import is_classifier

    kinds = {is_classifier(estimator) for estimator in estimators.values()}
    if len(kinds) > 1:
        raise ValueError("estimator mixes classifiers and regressors. Study one kind at a time.")
    return kinds.pop()


def _rehearse(
    refitter: Refitter, fraction: float, balance: str, n_jobs: int | None
) -> tuple[Refitter, dict[str, Any]]:
    """Fit each estimator once on little data, to fail early and to fit the one dependence."""
    jobs = [Job(name, fraction, balance, 0) for name in refitter.estimators]
    models = dict(zip(refitter.estimators, list(run_all(refitter.fit, jobs, 1, None)), strict=True))
    options = refitter.options
    scales = {name: make_predictor(each, options["output"]).scale for name, each in models.items()}
    # Regressors of one target predict in its unit, but each model's margin has its own.
    named = {PREDICTION if scale == UNKNOWN else scale for scale in scales.values()}
    if len(scales) > 1 and (len(named) > 1 or MARGIN in named):
        fix = "Leave output out" if options["output"] == "raw" else "Calibrate those with a margin"
        raise ValueError(
            f"The estimators' outputs are not on one scale: {scales}. {fix} to explain their "
            "predictions, or study them one at a time."
        )
    first, *others = models.values()
    replay = refitter.replay(first, n_jobs)
    if (sampler := replay.problem.sampler) is not None and replay.info["question"] == "conditional":
        refitter = replace(refitter, options=options | {"dependence": FixedDependence(sampler)})
    for model in others:
        refitter.replay(model, n_jobs)
    return refitter, replay.info
