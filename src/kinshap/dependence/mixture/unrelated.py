"""Small sets of columns that go with each other and with no other, such as two coordinates."""

from __future__ import annotations

import numpy as np
from scipy.sparse import csr_array
from scipy.special import ndtr, ndtri

from kinshap._runtime.arrays import Bools, Floats, Ints
from kinshap.dependence.mixture.fitting import Fitting
from kinshap.dependence.mixture.moments import Rows
from kinshap.dependence.mixture.variables import Variables

_MOST_VARIABLES = 8
_MOST_SETS = 8
_MOST_SEARCHED = 256
"""The search takes time by the square of the variables."""
_WAVES = 4
_LEVEL = 0.005
"""How often chance links a variable to some other."""


def unrelated_sets(fitting: Fitting) -> list[Ints]:
    """The columns of each set of several variables."""
    from scipy.sparse.csgraph import connected_components

    variables, rows = fitting.variables, fitting.rows
    if len(variables) > _MOST_SEARCHED:
        return []
    linked = _linked(variables, rows, fitting.estimator.standard_scores(rows), fitting.units)
    shown_by: dict[int, int] = {}
    for reading in variables.readings:
        for column in reading.column.columns.tolist():
            linked[shown_by.setdefault(column, reading.variable), reading.variable] = True
    n_sets, set_of_variable = connected_components(csr_array(linked), directed=False)
    sizes = np.bincount(set_of_variable)
    columns, set_of_column = np.array(list(shown_by)), set_of_variable[list(shown_by.values())]
    small = np.flatnonzero((sizes > 1) & (sizes <= _MOST_VARIABLES) & (n_sets > 1))
    return [np.sort(columns[set_of_column == k]) for k in small[:_MOST_SETS]]


def _linked(variables: Variables, rows: Rows, standard: Floats, units: Ints) -> Bools:
    """Whether a score, a wave in its ranks or a level is correlated with another's, past chance."""
    n, c = len(variables), variables.n_continuous
    angles = np.pi * ndtr(standard)
    shapes = np.hstack([standard, *(np.cos(k * angles) for k in range(2, _WAVES + 1))])
    shares = rows.counts / rows.counts.sum()
    shapes -= np.einsum("r,rs->s", shares, shapes)
    shapes /= np.sqrt(np.einsum("r,rs,rs->s", shares, shapes, shapes)) + 1e-6
    weighted = shapes * (shares / np.sqrt(np.square(shares).sum())).astype(shapes.dtype)[:, None]
    evidence = np.abs(weighted.T @ shapes).reshape(_WAVES, n, _WAVES, n).max(axis=(0, 2))
    n_tests = _WAVES**2 * n
    if c < n:
        by_level = rows.by_level(c, variables.first_slot[-1])
        sums = np.abs(by_level @ shapes).reshape(-1, _WAVES, n).max(axis=1)
        errors = np.sqrt(by_level.power(2).sum(axis=1))[:, None] + 1e-12
        strongest = np.maximum.reduceat(sums / errors, variables.first_slot[c:-1])
        evidence[c:] = np.maximum(evidence[c:], strongest)
        n_tests += _WAVES * (len(sums) - c)
    # At worst a unit's rows are copies of each other.
    evidence *= np.sqrt((units[-1] + 1) / len(units))
    return evidence > -ndtri(_LEVEL / 2 / n_tests)
