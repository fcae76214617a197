"""Which real rows each model is trained on, scored on and explained for."""

from __future__ import annotations

from itertools import combinations
from typing import Any

import numpy as np

from kinshap._runtime.arrays import Ints
from kinshap.methods.base import check_count
from kinshap.studies.stability.labels import is_number, one_or_more

_MOST_EXPLAINED = 0.1
_PAIRED_SPLITS = 20


class Splits:
    """No model is trained on the explained rows, so they are new to all of them alike."""

    def __init__(self, codes: Ints, classes: list[str], cv: Any, max_rows: int, seed: int) -> None:
        """A regression has no `classes`, and `codes` that are all 0."""
        self.codes, self.classes = codes, classes
        rng = np.random.default_rng([seed, *b"splits"])
        folds = self._read_folds(cv, int(rng.integers(2**32)))
        shuffled = rng.permutation(len(codes))
        by_class = shuffled[np.argsort(codes[shuffled], kind="stable")]
        count = max(1, min(max_rows, int(_MOST_EXPLAINED * len(codes))))
        self.explained = np.sort(by_class[(2 * np.arange(count) + 1) * len(codes) // (2 * count)])
        self.background = np.setdiff1d(np.arange(len(codes)), self.explained)
        self.validation = [validation for _, validation in folds]
        self._pools = []
        for training, _ in folds:
            # Each split has its own order, so a small fraction is another sample in each.
            pool = rng.permutation(np.setdiff1d(training, self.explained))
            self._pools.append([pool[codes[pool] == code] for code in range(max(1, len(classes)))])

    def __len__(self) -> int:
        return len(self.validation)

    def training(self, split: int, fraction: float) -> Ints:
        """A share of each class of the split's training fold."""
        parts = [rows[: round(fraction * len(rows))] for rows in self._pools[split]]
        return np.sort(np.concatenate(parts))

    def size(self, fraction: float) -> int:
        return round(np.mean([len(self.training(k, fraction)) for k in range(len(self))]))

    def overlap(self, fraction: float) -> float:
        """The mean share of their rows that two splits' training sets have in common."""
        sets = [self.training(k, fraction) for k in range(min(len(self), _PAIRED_SPLITS))]
        shares = [np.isin(a, b).sum() / np.sqrt(len(a) * len(b)) for a, b in combinations(sets, 2)]
        return float(np.mean(shares))

    def check_enough(self, fraction: float, least: int, purpose: str) -> None:
        counts = np.array([[round(fraction * len(rows)) for rows in pool] for pool in self._pools])
        if counts.min() < least:
            which = (
                f" of class {self.classes[counts.min(axis=0).argmin()]!r}" if self.classes else ""
            )
            raise ValueError(
                f"At fraction {fraction:g}, a training fold has {counts.min()} rows{which}, and "
                f"{purpose} needs {least}. Use larger fractions, or more data."
            )

    def _read_folds(self, cv: Any, seed: int) -> list[tuple[Ints, Ints]]:
        from sklearn.model_selection import KFold, StratifiedKFold

        counts, n_rows = np.bincount(self.codes), len(self.codes)
        if is_number(cv) or cv is None or isinstance(cv, str | bool):
            check_count("cv", cv, least=2)
            cv = (StratifiedKFold if self.classes else KFold)(
                int(cv), shuffle=True, random_state=seed
            )
        if isinstance(cv, KFold | StratifiedKFold) and counts.min() < cv.n_splits:
            which = f"The class {self.classes[counts.argmin()]!r}" if self.classes else "X"
            raise ValueError(
                f"{which} has {counts.min()} rows, too few for {cv.n_splits} folds. Lower cv, or "
                "use more data."
            )
        every = np.arange(n_rows)
        if type(cv).__name__.endswith(("GroupKFold", "GroupShuffleSplit", "GroupOut", "GroupsOut")):
            raise ValueError(
                f"cv is a {type(cv).__name__}, which needs each row's group. Pass its splits: "
                "cv=list(splitter.split(X, y, groups))."
            )
        pairs = cv.split(every[:, None], self.codes) if hasattr(cv, "split") else cv
        folds = [(every[training], every[validation]) for training, validation in pairs]
        if len(folds) < 2:
            raise ValueError(f"cv gives {len(folds)} splits, and a spread needs 2 or more.")
        for number, (training, validation) in enumerate(folds):
            if np.isin(validation, training).any():
                raise ValueError(
                    f"Split {number} of cv validates on training rows. Keep them apart."
                )
            seen = np.bincount(self.codes[validation], minlength=len(counts))
            if seen.min() == 0 or len(validation) < 2:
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
