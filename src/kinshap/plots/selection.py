"""Which output, rows and features a plot shows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from kinshap._runtime.arrays import Floats, Ints
from kinshap.tables.schema import listed

if TYPE_CHECKING:
    from kinshap.explanation import Explanation


def one_output(explanation: Explanation, output: int | str | None) -> Explanation:
    names = explanation.output_names
    if output is None and len(names) > 1:
        raise ValueError(
            f"This plot shows one output, and there are {len(names)}. Pass output= with one of "
            f"{listed(names)}."
        )
    if len(explanation.shape) == 3:
        return explanation[:, :, 0 if output is None else output]
    if output not in (None, 0, names[0]):
        raise ValueError(f"The only output is {names[0]!r}, not {output!r}. Leave output= out.")
    return explanation


def one_row(explanation: Explanation, row: Any) -> Explanation:
    picked = explanation[[row]]
    if len(picked) != 1:
        raise ValueError(f"{len(picked)} rows are labelled {row!r}. Pass one row's position.")
    return picked


def strongest(sizes: Floats, max_features: int) -> Ints:
    """Positions of the largest sizes. A single leftover takes the line that it would fold into."""
    if max_features < 1:
        raise ValueError(f"max_features is {max_features}, but must be 1 or more.")
    order = np.argsort(-sizes, kind="stable")
    return order if len(order) <= max_features + 1 else order[:max_features]


def strongest_features(explanation: Explanation, max_features: int) -> Ints:
    sizes = np.abs(explanation.values).sum(axis=0)
    return strongest(sizes.reshape(len(sizes), -1).sum(axis=1), max_features)


def sample_rows(values: Floats, most: int) -> Ints:
    """A fixed random sample in random order, with the rows of each column's extremes on top."""
    rows = np.random.default_rng(0).permutation(len(values))[:most]
    extremes = np.union1d(values.argmin(axis=0), values.argmax(axis=0))
    return np.concatenate([rows, np.setdiff1d(extremes, rows)])
