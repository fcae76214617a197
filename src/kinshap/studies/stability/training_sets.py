"""The rows that each model is trained on, scored on and explained for, and their class balance."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from kinshap._runtime.arrays import Bools, Floats, Ints
from kinshap.methods.base import check_count
from kinshap.studies.stability.study import NATURAL, is_number, one_or_more, spell_balance
from kinshap.tables import Column

_MOST_EXPLAINED = 0.1
_PAIRED_SPLITS = 20
SMOTE, UNDERSAMPLE = "smote", "undersample"
SMOTE_NEIGHBOURS = 5


class Splits:
    """No model is trained on the explained rows, so they are new to all of them alike.

    Everything is dealt by subject. Without repeated subjects, each row is its own.
    """

    def __init__(
        self,
        codes: Ints,
        classes: list[str],
        units: Ints | None,
        cv: Any,
        max_rows: int,
        seed: int,
        are_scored: bool = True,
    ) -> None:
        """A regression has no `classes`, and `codes` that are all 0."""
        self.codes, self.classes, self.has_subjects = codes, classes, units is not None
        self._are_scored = are_scored
        self.units = units = np.arange(len(codes)) if units is None else units
        rng = np.random.default_rng([seed, *b"splits"])
        fold_seed, shuffled = int(rng.integers(2**32)), rng.permutation(len(codes))
        # A subject counts for the rarest class that it has, and a random row of it is explained.
        by_rarity = np.argsort(-np.bincount(codes)[codes], kind="stable")
        strata, shown = np.empty((2, units.max() + 1), dtype=int)
        strata[units[by_rarity]], shown[units[shuffled]] = codes[by_rarity], shuffled
        order = rng.permutation(len(strata)) if self.has_subjects else shuffled
        by_class = order[np.argsort(strata[order], kind="stable")]
        self.folds = self._read_folds(cv, fold_seed, by_class)
        count = max(1, min(max_rows, int(_MOST_EXPLAINED * len(strata))))
        held_out = by_class[(2 * np.arange(count) + 1) * len(strata) // (2 * count)]
        self.explained = np.sort(shown[held_out])
        self.background = np.flatnonzero(~np.isin(units, held_out))
        self._pools = []
        for training, _ in self.folds:
            # Each split has its own order, so a small fraction is another sample in each.
            pool = rng.permutation(np.setdiff1d(units[training], held_out))
            self._pools.append([pool[strata[pool] == code] for code in np.unique(strata)])

    def __len__(self) -> int:
        return len(self.folds)

    def training(self, split: int, fraction: float) -> Ints:
        """A share of each class's subjects in the split's training fold, as rows."""
        parts = [pool[: round(fraction * len(pool))] for pool in self._pools[split]]
        rows = self.folds[split][0]
        return np.unique(rows[np.isin(self.units[rows], np.concatenate(parts))])

    def check_subjects_together(self) -> None:
        for number, (training, validation) in enumerate(self.folds):
            if np.isin(self.units[validation], self.units[training]).any():
                raise ValueError(
                    f"Split {number} of cv validates on subjects that it trains on. Pass a number "
                    "of folds, or a splitter for groups such as GroupKFold."
                )

    def size(self, fraction: float) -> int:
        return round(np.mean([len(self.training(k, fraction)) for k in range(len(self))]))

    def overlap(self, fraction: float) -> float:
        """The mean share of their rows that two splits' training sets have in common."""
        sets = [self.training(k, fraction) for k in range(min(len(self), _PAIRED_SPLITS))]
        shares = [np.isin(a, b).sum() / np.sqrt(len(a) * len(b)) for a, b in combinations(sets, 2)]
        return float(np.mean(shares))

    def check_enough(self, fraction: float, least: int, purpose: str) -> None:
        sets = (self.codes[self.training(k, fraction)] for k in range(len(self)))
        counts = np.array([np.bincount(own, minlength=self.codes.max() + 1) for own in sets])
        if counts.min() < least:
            which = (
                f" of class {self.classes[counts.min(axis=0).argmin()]!r}" if self.classes else ""
            )
            raise ValueError(
                f"At fraction {fraction:g}, a training fold has {counts.min()} rows{which}, and "
                f"{purpose} needs {least}. Use larger fractions, or more data."
            )

    def _read_folds(self, cv: Any, seed: int, by_class: Ints) -> list[tuple[Ints, Ints]]:
        """`by_class` has the subjects, sorted by class and otherwise in random order."""
        from sklearn.model_selection import KFold, PredefinedSplit, StratifiedKFold

        counts, n_rows = np.bincount(self.codes), len(self.codes)
        if is_number(cv) or cv is None or isinstance(cv, str | bool):
            check_count("cv", cv, least=2)
            if not self.has_subjects:
                kind = StratifiedKFold if self.classes else KFold
                cv = kind(int(cv), shuffle=True, random_state=seed)
            elif len(by_class) < cv:
                raise ValueError(
                    f"X has {len(by_class)} subjects, too few for {cv} folds. Lower cv, or use "
                    "more data."
                )
            else:
                cv = PredefinedSplit(by_class.argsort()[self.units] % int(cv))
        if (
            self._are_scored
            and isinstance(cv, KFold | StratifiedKFold)
            and counts.min() < cv.n_splits
        ):
            which = f"The class {self.classes[counts.argmin()]!r}" if self.classes else "X"
            raise ValueError(
                f"{which} has {counts.min()} rows, too few for {cv.n_splits} folds. Lower cv, or "
                "use more data."
            )
        every = np.arange(n_rows)
        if type(cv).__name__.endswith(("GroupKFold", "GroupShuffleSplit", "GroupOut", "GroupsOut")):
            if not self.has_subjects:
                raise ValueError(
                    f"cv is a {type(cv).__name__}, which needs each row's group. Pass its splits, "
                    "cv=list(splitter.split(X, y, groups)), or the groups as subjects=."
                )
            cv = cv.split(every[:, None], self.codes, self.units)
        pairs = cv.split(every[:, None], self.codes) if hasattr(cv, "split") else cv
        folds = [(every[training], every[validation]) for training, validation in pairs]
        if len(folds) < 2:
            raise ValueError(f"cv gives {len(folds)} splits, and 2 or more are needed.")
        for number, (training, validation) in enumerate(folds):
            if np.isin(validation, training).any():
                raise ValueError(
                    f"Split {number} of cv validates on training rows. Keep them apart."
                )
            seen = np.bincount(self.codes[validation], minlength=len(counts))
            if self._are_scored and (seen.min() == 0 or len(validation) < 2):
                raise ValueError(
                    f"Split {number} of cv can't be scored: it needs two validation rows, and one "
                    "of each class. Use fewer folds, stratified for a classifier."
                )
        return folds


def read_fractions(given: Any) -> list[float]:
    fractions = one_or_more("fractions", given)
    for fraction in fractions:
        if not (is_number(fraction) and 0 < fraction <= 1):
            raise ValueError(
                f"fractions has {fraction!r}. Pass shares of the data, above 0 and at most 1."
            )
    return sorted(set(map(float, fractions)))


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
