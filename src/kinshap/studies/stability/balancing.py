"""Making a training set's classes equally large."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from kinshap._runtime.arrays import Bools, Floats, Ints
from kinshap.studies.stability.labels import NATURAL, one_or_more, spell_balance
from kinshap.tables import Column

SMOTE, UNDERSAMPLE = "smote", "undersample"
SMOTE_NEIGHBOURS = 5


def read_balances(given: Any, classifies: bool) -> list[str]:
    if given is None:
        given = [NATURAL, SMOTE] if classifies else [NATURAL]
    balances = [spell_balance(each, SMOTE) for each in one_or_more("balance", given)]
    for balance in balances:
        if balance not in (NATURAL, SMOTE, UNDERSAMPLE):
            raise ValueError(
                f'balance has {balance!r}. Choose from "{NATURAL}", "{SMOTE}" and "{UNDERSAMPLE}".'
            )
        if balance != NATURAL and not classifies:
            raise ValueError(
                f"balance has {balance!r}, but a regression has no classes. Leave it out."
            )
    return list(dict.fromkeys(balances))


def rebalance(
    matrix: Floats, codes: Ints, columns: Sequence[Column], balance: str, seed: int
) -> tuple[Floats, Ints]:
    """Encoded rows and their classes, in an order that a model may cut anywhere."""
    rng, counts = np.random.default_rng(seed), np.bincount(codes)
    if balance == NATURAL or counts.min() == counts.max():
        return matrix, codes
    if balance == UNDERSAMPLE:
        members = [np.flatnonzero(codes == code) for code in range(len(counts))]
        kept = np.concatenate([rng.choice(rows, counts.min(), replace=False) for rows in members])
    else:
        new_rows, new_codes = _synthesise(matrix, codes, columns, seed)
        matrix, codes = np.vstack([matrix, new_rows]), np.concatenate([codes, new_codes])
        kept = np.arange(len(codes))
    order = rng.permutation(kept)
    return matrix[order], codes[order]


def _synthesise(
    matrix: Floats, codes: Ints, columns: Sequence[Column], seed: int
) -> tuple[Floats, Ints]:
    """SMOTE's new rows (Chawla et al., 2002), with real rows' types, labels and missing values.

    A new row starts as a copy of a real one, and only its numbers move towards a neighbour. Labels
    from the neighbours, as in SMOTE-NC, would make every rare label a sign of the larger class,
    and so give importance to columns that have none.
    """
    from sklearn.neighbors import NearestNeighbors

    frame, counts = pd.DataFrame(matrix), np.bincount(codes)
    is_label = np.array([c.kind == "category" for c in columns]) | (frame.nunique().to_numpy() <= 2)
    is_whole = ~is_label & ~(frame % 1 > 0).any().to_numpy()
    places, parts = _places(frame, is_label, codes), []
    for code in np.flatnonzero(counts < counts.max()):
        members, missing = np.flatnonzero(codes == code), counts.max() - counts[code]
        search = NearestNeighbors(n_neighbors=SMOTE_NEIGHBOURS).fit(places[members])
        neighbours = members[search.kneighbors(return_distance=False)]
        # imbalanced-learn's generator, so that complete numbers get the rows that it makes.
        rng = np.random.RandomState(seed)
        pairs = rng.randint(neighbours.size, size=missing)
        rows = matrix[members[pairs // SMOTE_NEIGHBOURS]]
        way = np.where(is_label, 0, np.nan_to_num(matrix[neighbours.ravel()[pairs]] - rows))
        rows += rng.uniform(size=(missing, 1)) * way
        parts.append(np.where(is_whole, rows.round(), rows))
    return np.vstack(parts), np.repeat(np.arange(len(counts)), counts.max() - counts)


def _places(frame: pd.DataFrame, is_label: Bools, codes: Ints) -> Any:
    """Where rows are for finding neighbours, whatever the units.

    Another label, or a missing value, is as far away as one standard deviation of a number.
    """
    from scipy import sparse

    numbers = frame.loc[:, ~is_label]
    scores = (numbers - numbers.mean()) / numbers.std()
    scores = scores.fillna(scores.groupby(codes).transform("median")).fillna(0.0)
    places = np.column_stack([scores, numbers.loc[:, numbers.isna().any()].isna()]).astype(float)
    found = [pd.factorize(labels, use_na_sentinel=False) for labels in frame.to_numpy().T[is_label]]
    flags = [sparse.eye(len(distinct), format="csr")[own] / 2**0.5 for own, distinct in found]
    return sparse.hstack([sparse.csr_matrix(places), *flags], format="csr") if flags else places
