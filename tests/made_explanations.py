"""Explanations built from given arrays, with no model behind them."""

import numpy as np
import pandas as pd

from kinshap.explanation import Explanation

INFO = {
    "dependence": "copula",
    "question": "conditional",
    "method": "kernel",
    "output": "prediction",
    "scale": "probability",
    "nested": {"scores": [1.5, None]},
}


def explanation_of(values, errors=0.0, *, data=None, **members):
    values = np.array(values, dtype=float)
    rows, features, *outputs = values.shape
    if data is None:
        numbers = np.random.default_rng(1).normal(size=(rows, features))
        data = pd.DataFrame(numbers, columns=[f"x{k}" for k in range(features)])
    base = np.full((rows, *outputs), 0.25)
    defaults = {
        "values": values,
        "std_errors": np.broadcast_to(errors, values.shape),
        "base_values": base,
        "predictions": base + values.sum(axis=1),
        "converged": np.ones(rows, dtype=bool),
        "n_evaluations": np.arange(rows),
        "feature_names": list(data.columns),
        "output_names": [f"class {k}" for k in range(*outputs)] if outputs else ["default"],
        "data": data,
        "info": INFO,
    }
    return Explanation(**(defaults | members))


def noisy(*shape, **members):
    rng = np.random.default_rng(0)
    draws = rng.standard_normal((*shape, 8), dtype=np.float32) * np.float32(0.01 / 8**0.5)
    return explanation_of(rng.normal(size=shape), 0.01, error_draws=draws, **members)


def mixed(rows=40):
    """Gaps, labels, dates, a constant, a group, and names that look like markup."""
    rng = np.random.default_rng(2)
    north = rng.integers(2, size=rows)
    data = pd.DataFrame(
        {
            "income": np.where(np.arange(rows) % 4 == 1, np.nan, rng.normal(size=rows)),
            "$\\bad{$": pd.Categorical(np.resize(["_low", "$\\high{$", None], rows)),
            "north": north,
            "south": 1 - north,
            7: pd.array(np.resize([1, None, 3, 4], rows), dtype="Int64"),
            "opened": pd.date_range("2020-01-01", periods=rows, freq="h", tz="UTC"),
            "constant": 1,
            "flag": pd.array(np.resize([True, None, False], rows), dtype="boolean"),
            "notes": np.resize(np.array(["a", 1, None], dtype=object), rows),
            "empty": np.nan,
        }
    ).set_axis([f"id{k}" for k in range(rows)])
    names = [str(c) for c in data.columns if c not in ("north", "south")] + ["region"]
    groups = {"region": ["north", "south"]}
    return noisy(rows, len(names), data=data, feature_names=names, feature_columns=groups)
