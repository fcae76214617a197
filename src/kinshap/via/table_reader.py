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

from kinshap._runtime.arrays import Bools
from kinshap.tables.containers import is_one_row, open_table, row_as_frame
from kinshap.tables.schema import column_names, find_columns
from kinshap.via.features import Category, Feature, Quantity, encode, fit_feature
from kinshap.via.rows import probe_rows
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
    def fidelity_rows(self) -> int:
        """Fewer on a wide table, where a row costs more and has more values."""
        return int(np.clip(20_000 // len(self.features), 30, 200))

    @property
    def evaluations(self) -> int:
        """A row, for its true values."""
        return int(np.clip(2**14, 16 * len(self.features), 128 * len(self.features)))

    @property
    def info(self) -> dict[str, Any]:
        return {}

    def baseline(self) -> pd.DataFrame:
        return pd.DataFrame({feature.name: feature.baseline for feature in self.features})

    def open(self, X: Any, model: str) -> pd.DataFrame:
        """The model's columns of X, matched by name where both have names."""
        X = row_as_frame(X).infer_objects() if is_one_row(X) else X
        frame, names = _open(X)
        wanted = self.names if self.has_names else _positions(len(self.features))
        given = names or _positions(frame.shape[1])
        # A frame's numbers still name its columns after some were dropped or moved.
        has_all = hasattr(X, "columns") and set(wanted) <= set(given)
        if (self.has_names and names) or (has_all and (self.has_names or names)):
            if given != wanted:
                frame = frame.iloc[:, find_columns(wanted, given, "X")]
        elif frame.shape[1] != len(self.features):
            raise ValueError(
                f"X has {frame.shape[1]} features, but {model} is expecting {len(self.features)} "
                "features as input. Pass the columns that it was trained on, in the same order."
            )
        return frame

    def inputs(self, opened: pd.DataFrame) -> Tensor:
        return torch.from_numpy(encode(self.features, opened))

    def shown(self, opened: pd.DataFrame) -> pd.DataFrame:
        names = self.names
        return opened if opened.columns.tolist() == names else opened.set_axis(names, axis=1)

    def body(self, n_outputs: int) -> TableBody:
        n_codes = [f.n_codes if isinstance(f, Category) else 0 for f in self.features]
        return TableBody(self.network, self.hidden, n_codes, n_outputs, self.dropout)

    def augment(self, batch: Tensor) -> Tensor:
        return batch

    def explore(self, batch: Tensor) -> Tensor:
        """Each row takes a few of its features from its neighbour in the batch."""
        rates = _MOST_SWAPPED * torch.rand_like(batch[:, :1, :1]).square()
        return torch.where(torch.rand_like(batch[..., :1]) < rates, batch.roll(1, 0), batch)

    def probes(self, checked: Tensor, inputs: Tensor, seed: int) -> tuple[Tensor, Bools]:
        return probe_rows(checked, inputs, self.fidelity_rows // 2, seed)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> TableReader:
        features = [(Category if "levels" in f else Quantity)(**f) for f in saved["features"]]
        return replace(cls(**saved), features=features)


def _positions(count: int) -> list[str]:
    return list(map(str, range(count)))


def _open(X: Any) -> tuple[pd.DataFrame, list[str] | None]:
    if not hasattr(X, "columns") and not isinstance(X, Tensor):
        is_text = isinstance(X, list | tuple) and np.asarray(X).dtype.kind == "U"
        dtype = object if is_text else None
        X = np.ma.filled(X.astype(float), np.nan) if isinstance(X, np.ma.MaskedArray) else X
        X = check_array(X, accept_sparse=True, dtype=dtype, ensure_all_finite=False)
        X = sparse.csr_array(X) if sparse.issparse(X) else X
    frame, container = open_table(X, "X")
    # A frame made from an array has numbers for names, which are only positions.
    is_named = container.has_names and frame.columns.tolist() != list(range(frame.shape[1]))
    return frame, column_names(frame, "X") if is_named else None
