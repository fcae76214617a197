"""A ViaSHAP model for `kinshap train`, and what the command says of it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any

import numpy as np
import pandas as pd

from kinshap.cli.loading.fitting import as_target, goal_of, warn_if_perfect
from kinshap.cli.loading.via_files import torch_threads
from kinshap.cli.options import Computing, Task
from kinshap.cli.reading.labels import label_text
from kinshap.cli.run import Run
from kinshap.results.learned import fidelity_line
from kinshap.results.text import counted
from kinshap.tables.schema import listed
from kinshap.via import ViaSHAPClassifier, ViaSHAPRegressor

_LEAST_FIDELITY = 0.9
_SCORE_NAMES = {"auc": "AUC", "log_loss": "log loss", "r2": "R²", "rmse": "RMSE"}


def fit_via(
    asked: Mapping[str, Any],
    run: Run,
    X: pd.DataFrame,
    y: pd.Series,
    task: Task | None,
    computing: Computing,
) -> tuple[Any, dict[str, Any]]:
    """The model, and its record for scripts. `asked` holds the command's training options."""
    target, known = str(y.name), y.notna().to_numpy()
    if gaps := int((~known).sum()):
        run.note(f"{counted(gaps, 'row')} without {target!r} took no part in the training.")
    values, task = as_target(target, y[known], task)
    options = {
        "hidden_layer_sizes" if name == "layer" else name: _plain(given)
        for name, given in asked.items()
        if given not in (None, [])
    }
    classifies = task == Task.classification
    if "class_weight" in options:
        if not classifies:
            raise ValueError(
                f"{target!r} is predicted as a number, so it has no classes for --class-weight. "
                "Leave that out, or pass --task classification."
            )
        options["class_weight"] = _class_weights(options["class_weight"], values)
    kind = ViaSHAPClassifier if classifies else ViaSHAPRegressor
    model = kind(random_state=computing.seed, progress=computing.progress, **options)
    with torch_threads(computing.n_jobs):
        model.fit(X[known], values)
    run.note(
        f"Trained a ViaSHAP {model.network} on {counted(len(values), 'row')} × "
        f"{counted(X.shape[1], 'feature')}, to predict {goal_of(model, target)}."
    )
    if model.masking == "marginal":
        run.note("Under marginal masking, the model's file holds the training rows.")
    return model, {
        "target": target,
        "task": str(task),
        "rows": len(values),
        "features": list(X.columns),
        "outputs": model.output_names_,
        "options": model.get_params(),
        "validation_scores": model.validation_scores_,
        "fidelity": model.fidelity_.summary(),
    }


def tell_quality(run: Run, model: Any) -> list[str]:
    """The summary's sentences. What needs the user's attention becomes a warning."""
    scores = model.validation_scores_
    warn_if_perfect(run, scores.get("auc", scores.get("r2")))
    if model.fidelity_.r2 < _LEAST_FIDELITY:
        run.warn(
            "The learned values are far from the model's true Shapley values. Train with more "
            "--refine-steps or a higher --beta, or explain it with --dependence marginal."
        )
    told = ", ".join(f"{_SCORE_NAMES.get(name, name)} {each:.4g}" for name, each in scores.items())
    return [
        f"On the held-out rows, which also told the training when to stop: {told}.",
        f"{fidelity_line(model.fidelity_.summary())}.",
    ]


def _plain(given: Any) -> Any:
    return given.value if isinstance(given, Enum) else given


def _class_weights(given: Sequence[str], values: np.ndarray) -> str | dict[Any, float]:
    if list(given) == ["balanced"]:
        return "balanced"
    classes = {label_text(label): label for label in np.unique(values).tolist()}
    weights = dict.fromkeys(classes.values(), 1.0)
    for text in given:
        name, _, number = text.rpartition("=")
        weight = float(pd.to_numeric(number, errors="coerce"))
        if name not in classes or not 0 < weight < math.inf:
            raise ValueError(
                f"--class-weight is {text!r}. Pass balanced alone, or CLASS=N with N above 0 and "
                f"one of the classes {listed(list(classes))}."
            )
        weights[classes[name]] = weight
    return weights
