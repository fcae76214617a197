"""Columns that only name the rows are drawn on their own, and so get no credit."""

from __future__ import annotations

import numpy as np
from scipy.sparse import csr_array
from scipy.special import ndtri

from kinshap._runtime.arrays import Floats, Ints
from kinshap._runtime.linalg import product
from kinshap.dependence.background import Background
from kinshap.dependence.base import Sampler
from kinshap.dependence.columns import ColumnProfile
from kinshap.dependence.wrappers import Fit, IndependentParts

_TESTED_ROWS = 2**15
_WAVES = 4
_LEVEL = 0.005
"""How often chance links an ID to some other column."""
_IN_STEP = 0.99
"""The rank correlation of a column that only follows an ID, as a date of entry does."""
_MOST_IDS = 8


def set_identifiers_apart(background: Background, fit: Fit) -> Sampler:
    sets = background.whole.cached(_identifier_sets)
    if not sets:
        return fit(background)
    parts = [*sets, np.delete(background.columns, np.concatenate(sets))]
    samplers = [fit(background.select(part)) for part in parts]
    return IndependentParts(background, parts, samplers, samplers[-1].info)


def _identifier_sets(background: Background) -> list[Ints]:
    """The columns of each ID, with those that follow it, where they tell nothing of the rest.

    Rows with near IDs are a chance sample, from which a model would learn noise. Other columns
    stay, since they can matter in threes although no pair shows it.
    """
    profile = background.profile
    ids = [k for k, column in enumerate(profile) if column.is_identifier][:_MOST_IDS]
    if not ids:
        return []
    from scipy.sparse.csgraph import connected_components

    rows = background.one_row_a_unit(_TESTED_ROWS, np.random.default_rng(0))
    waves = np.concatenate([_waves(profile[k], rows) for k in ids])
    correlations, scores, n_tests = zip(*(_links(waves, c, rows) for c in profile), strict=True)
    linked = np.array(scores) > -ndtri(_LEVEL / 2 / sum(n_tests))
    belongs = np.array([each.max() > _IN_STEP for each in correlations])
    shared = csr_array(linked.T.astype(int) @ linked)
    n_sets, set_of_id = connected_components(shared, directed=False)
    members = (np.flatnonzero(linked[:, set_of_id == k].any(axis=1)) for k in range(n_sets))
    apart = [each for each in members if len(each) and belongs[each].all()]
    sets = [np.sort(np.hstack([profile[k].columns for k in each])) for each in apart]
    return sets[:-1] if sum(map(len, apart)) == len(profile) else sets


def _waves(column: ColumnProfile, rows: Ints) -> Floats:
    """(waves, rows) The ranks and cosines of them, with mean 0 and length 1."""
    ranks = column.middle_ranks()[column.codes[rows]]
    waves = np.array([ranks, *(np.cos(k * np.pi * ranks) for k in range(2, _WAVES + 1))])
    waves -= waves.mean(axis=1, keepdims=True)
    return waves / (np.sqrt(np.square(waves).sum(axis=1, keepdims=True)) + 1e-9)


def _links(waves: Floats, column: ColumnProfile, rows: Ints) -> tuple[Floats, Floats, int]:
    """Each ID's rank correlation with a column and its largest z-score, and out of how many."""
    correlations = np.abs(product(waves, _waves(column, rows).T))
    tests = [correlations]
    for each in (column, *column.flags):
        if each.discrete:
            codes = each.codes[rows]
            sums = np.abs([np.bincount(codes, wave) for wave in waves])
            tests.append(sums / np.sqrt(np.bincount(codes).clip(1)))
    scores = np.hstack(tests).reshape(len(waves) // _WAVES, -1) * np.sqrt(len(rows))
    return correlations[::_WAVES, 0], scores.max(axis=1), scores.shape[1]
