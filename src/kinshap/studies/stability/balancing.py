"""Making a training set's classes equally large."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from kinshap.arrays import Floats, Ints
from kinshap.studies.stability.extra import import_extra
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


def over_sampling() -> Any:
    return import_extra("imblearn.over_sampling", f'balance="{SMOTE}"')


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
    """SMOTE's new rows, with the types and the gaps of real ones.

    Numbers are standardised, so that units don't choose the neighbours. A gap is filled with its
    class's median, and a flag for it is interpolated too: a new row has the gaps of its nearer
    parent. A vote among neighbours, as for categories, would make gaps a sign of the larger class.
    """
    frame = pd.DataFrame(matrix)
    is_label = np.array([c.kind == "category" for c in columns]) | (frame.nunique().to_numpy() <= 2)
    numbers, labels = frame.loc[:, ~is_label], frame.loc[:, is_label]
    centre, spread = numbers.mean(), numbers.std()
    scores = (numbers - centre) / spread
    scores = scores.fillna(scores.groupby(codes).transform("median")).fillna(0.0)
    gappy = numbers.columns[numbers.isna().any()]
    found = [pd.factorize(labels[k], use_na_sentinel=False) for k in labels]
    parts = [scores.to_numpy(), numbers[gappy].isna().to_numpy(), *(own for own, _ in found)]
    table = np.column_stack(parts).astype(float)

    library, n_numbers = over_sampling(), numbers.shape[1] + len(gappy)
    options = {"k_neighbors": SMOTE_NEIGHBOURS, "random_state": seed}
    if 0 < n_numbers < table.shape[1]:
        smote = library.SMOTENC(list(range(n_numbers, table.shape[1])), **options)
    else:
        smote = (library.SMOTE if n_numbers else library.SMOTEN)(**options)
    table, all_codes = smote.fit_resample(table, codes)
    new = np.asarray(table[len(matrix) :], dtype=float)
    new_scores, flags, new_labels = np.split(new, [numbers.shape[1], n_numbers], axis=1)

    rows = np.empty((len(new), matrix.shape[1]))
    values = new_scores * spread.to_numpy() + centre.to_numpy()
    rows[:, ~is_label] = values.clip(numbers.min().to_numpy(), numbers.max().to_numpy())
    whole = [k for k in numbers if (numbers[k].dropna() % 1 == 0).all()]
    rows[:, whole] = rows[:, whole].round()
    rows[:, gappy] = np.where(flags > 0.5, np.nan, rows[:, gappy])
    for k, (_, distinct), own in zip(labels, found, new_labels.T, strict=True):
        rows[:, k] = distinct.to_numpy()[own.astype(int)]
    return rows, all_codes[len(matrix) :]
