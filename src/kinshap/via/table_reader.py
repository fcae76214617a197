"""What a ViaSHAP model of a table knows of its columns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from sklearn.utils.validation import check_array
from torch import Tensor

from kinshap.tables.containers import open_table
from kinshap.tables.schema import column_names, find_columns
from kinshap.via.features import Category, Feature, Quantity, encode, fit_feature
from kinshap.via.table_networks import TableBody

MAX_FEATURES = 2000
_MOST_SWAPPED = 0.3


@dataclass(frozen=True)
class TableReader:
    features: list[Feature]
    has_names: bool
    network: str
    hidden: Sequence[int]
    dropout: float

    precision = torch.float64
    """So that a row's result doesn't depend on the rows beside it."""
    fidelity_rows = 200
    evaluations_per_player = 128

    @classmethod
    def fit(cls, X: Any, network: str, hidden: Sequence[int], dropout: float) -> TableReader:
        frame, names = _open(X)
        if frame.shape[1] > MAX_FEATURES:
            raise ValueError(
                f"X has {frame.shape[1]:,} columns, and ViaSHAP takes at most {MAX_FEATURES:,}. "
                "Pass fewer."
            )
        labels = names or [f"x{k}" for k in range(frame.shape[1])]
        features = list(map(fit_feature, labels, (series for _, series in frame.items())))
        return cls(features, names is not None, network, list(map(int, hidden)), dropout)

    @property
    def names(self) -> list[str]:
        return [feature.name for feature in self.features]

    @property
    def info(self) -> dict[str, Any]:
        return {}

    def baseline(self) -> pd.DataFrame:
        return pd.DataFrame({feature.name: [feature.baseline] for feature in self.features})

    def open(self, X: Any, model: str) -> pd.DataFrame:
        """The model's columns of X, matched by name where both have names."""
        frame, names = _open(X)
        if self.has_names and names is not None:
            if names != self.names:
                frame = frame.iloc[:, find_columns(self.names, names, "X")]
        elif frame.shape[1] != len(self.features):
            raise ValueError(
                f"X has {frame.shape[1]} features, but {model} is expecting {len(self.features)} "
                "features as input. Pass the columns that it was trained on, in the same order."
            )
        return frame

    def inputs(self, opened: pd.DataFrame) -> Tensor:
        return torch.from_numpy(encode(self.features, opened))

    def shown(self, opened: pd.DataFrame) -> pd.DataFrame:
        return opened.set_axis(self.names, axis=1)

    def body(self, n_outputs: int) -> TableBody:
        n_codes = [f.n_codes if isinstance(f, Category) else 0 for f in self.features]
        return TableBody(self.network, self.hidden, n_codes, n_outputs, self.dropout)

    def augment(self, batch: Tensor) -> Tensor:
        return batch

    def explore(self, batch: Tensor) -> Tensor:
        """Each row takes a few of its features from its neighbour in the batch."""
        rates = _MOST_SWAPPED * torch.rand_like(batch[:, :1, :1]).square()
        return torch.where(torch.rand_like(batch[..., :1]) < rates, batch.roll(1, 0), batch)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> TableReader:
        features = [(Category if "levels" in f else Quantity)(**f) for f in saved["features"]]
        return replace(cls(**saved), features=features)


def _open(X: Any) -> tuple[pd.DataFrame, list[str] | None]:
    if not hasattr(X, "columns"):
        is_text = isinstance(X, list | tuple) and np.asarray(X).dtype.kind == "U"
        dtype = object if is_text else None
        X = np.ma.filled(X.astype(float), np.nan) if isinstance(X, np.ma.MaskedArray) else X
        X = check_array(X, accept_sparse=True, dtype=dtype, ensure_all_finite=False)
        X = sparse.csr_array(X) if sparse.issparse(X) else X
    frame, container = open_table(X, "X")
    # A frame made from an array has numbers for names, which are only positions.
    is_named = container.has_names and not isinstance(frame.columns, pd.RangeIndex)
    return frame, column_names(frame, "X") if is_named else None
