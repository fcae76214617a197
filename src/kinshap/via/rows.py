"""Which rows validate a model, and which more are needed to know its errors."""

from __future__ import annotations

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from kinshap._runtime.arrays import Bools, Ints

_REPEATED_SHARE = 0.35
"""Of a class's distinct rows. A bootstrap repeats 42% of them, and public tables up to 32%."""
_ENOUGH_ROWS = 30
_ENOUGH_CASES = 10
_MIXED_SHARE = 0.5


def split_rows(inputs: Tensor, strata: Ints, fraction: float, seed: int) -> tuple[Ints, Ints]:
    """Training and validation rows, in random order. A stratum of two rows or more is in both.

    Copies of a row stay together. With too few rows to hold any out, both are all the rows.
    """
    order = np.random.default_rng(seed).permutation(len(strata))
    originals = _originals(inputs.numpy(), strata, seed)
    candidates = order[originals[order] == order]
    if fraction * len(candidates) < 1:
        return order, order
    is_held = np.zeros(len(strata), dtype=bool)
    for stratum in np.unique(strata):
        members = candidates[strata[candidates] == stratum]
        is_held[members[: max(int(fraction * len(members)), len(members) > 1)]] = True
    held = is_held[originals[order]]
    return (order[~held], order[held]) if held.any() else (order, order)


def _originals(inputs: NDArray[np.generic], strata: Ints, seed: int) -> Ints:
    """Where each row first stands if the table was oversampled or joined, else its own number.

    Rows that repeat because the columns have few values are no copies: new rows repeat them too.
    """
    keys = _keys(inputs) * (strata.max() + 1) + strata
    _, firsts, groups, counts = np.unique(keys, True, True, True)
    repeated = np.bincount(strata[firsts], counts > 1) / np.bincount(strata[firsts])
    if repeated.max() > _REPEATED_SHARE:
        rng = np.random.default_rng(seed)
        mixed = [rng.permutation(column) for column in inputs[firsts].swapaxes(0, 1)]
        if _keys(np.stack(mixed, axis=1)).max() + 1 > 0.95 * len(firsts):
            return firsts[groups]
    return np.arange(len(inputs))


def _keys(inputs: NDArray[np.generic]) -> Ints:
    """Equal rows get the same number, counting from 0."""
    return pd.factorize(np.array([hash(row.tobytes()) for row in inputs]))[0]


def probe_rows(checked: Tensor, inputs: Tensor, most: int, seed: int) -> tuple[Tensor, Bools]:
    """Rows of a table that show the errors which `checked` can't, and their values that do so.

    Too few rows are joined by mixtures of rows. A feature that is seldom off its baseline, such as
    a rare flag, is set in some of them as it is in `inputs`.
    """
    rng, n_features = np.random.default_rng(seed), inputs.shape[1]
    cells, known = inputs.numpy(), checked.numpy()
    shape = (2 * max(0, _ENOUGH_ROWS - len(known)), n_features)
    own = rng.integers(len(cells), size=(shape[0], 1))
    donors = np.where(rng.random(shape) < _MIXED_SHARE, rng.integers(len(cells), size=shape), own)
    mixtures = cells[donors, np.arange(n_features)]

    is_set = np.asarray(known.any(axis=-1))
    cases = (is_set & (is_set.sum(axis=1, keepdims=True) > 1)).sum(axis=0)
    seldom = np.flatnonzero(cases < min(_ENOUGH_CASES, len(known) / 2))
    sources = {k: rows for k in seldom if len(rows := np.flatnonzero(cells[:, k].any(axis=-1)))}
    # A feature that is alone in its row has no error, so each host has another one set.
    hosts = known[is_set.any(axis=1)] if is_set.any() else cells[cells.any(axis=(1, 2))]
    planted = hosts[rng.integers(len(hosts) or 1, size=min(most, _ENOUGH_CASES * len(sources)))]
    is_planted = np.zeros(planted.shape[:2], dtype=bool)
    for turn, (feature, rows) in enumerate(sources.items()):
        places = (turn * _ENOUGH_CASES + np.arange(_ENOUGH_CASES)) % len(planted)
        planted[places, feature] = cells[rng.choice(rows, _ENOUGH_CASES), feature]
        is_planted[places, feature] = True
    wanted = np.concatenate([np.ones(shape, dtype=bool), is_planted])
    return torch.from_numpy(np.concatenate([mixtures, planted])), wanted
