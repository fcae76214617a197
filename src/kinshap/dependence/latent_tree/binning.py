"""Columns as variables of a few dozen bins, and from a bin back to values that occur."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.sparse import block_diag, csr_array
from scipy.special import ndtr, ndtri

from kinshap._runtime.arrays import Bools, Floats, Ints
from kinshap.dependence.background import Background
from kinshap.dependence.columns import LEAST_MASS, ColumnProfile
from kinshap.dependence.latent_tree.vectors import WIDTH
from kinshap.dependence.scores import TABLE_ENTRIES

N_BINS = 64
_MOST_LABELS = 256
_TAILS = 1.2
"""Bins are quantiles of a normal so much wider than the scores, so narrower in the tails."""


class Decoder(NamedTuple):
    """Each variable has a run of bins, padded to whole vectors. Each bin has a few quantiles."""

    variables: Ints
    """(columns,) A constant column has the variable after the last, with one bin."""
    first_bins: Ints
    """(variables + 2,)"""
    first_quantiles: Ints
    """(bins + 1,) Their places within the variable's table."""
    n_quantiles: Floats
    """(bins + 1,)"""
    tables: Ints
    """(columns,) Where each column's table starts in `values`."""
    values: Floats


class Binning:
    """A variable is a column, a one-hot block, or a family of columns that copy each other."""

    def __init__(self, background: Background) -> None:
        by_key: dict[tuple[str, bytes], list[ColumnProfile]] = {}
        for column in background.profile:
            key = column.ranking if column.ordered else column.partition
            key = column.columns.tobytes() if column.kind == "one-hot" else key
            by_key.setdefault((column.kind, key), []).append(column)
        self.families = list(by_key.values())
        self.columns = [family[0] for family in self.families]
        self.bin_of_code = [_assign_bins(column) for column in self.columns]
        sizes = [-(-(bins[-1] + 1) // WIDTH) * WIDTH for bins in self.bin_of_code]
        self.starts: Ints = np.cumsum([0, *sizes])
        self.owners = np.repeat(np.arange(len(sizes)), sizes)
        """(bins,) Each bin's variable."""
        self.bins = np.empty((len(background.matrix), len(sizes)), np.uint32)
        self.shares = np.zeros(self.starts[-1])
        for k, (column, bins) in enumerate(zip(self.columns, self.bin_of_code, strict=True)):
            self.bins[:, k] = (bins + self.starts[k])[column.codes]
            self.shares[self.starts[k] : self.starts[k + 1]] = np.bincount(
                bins, column.shares, sizes[k]
            )

    def readers(self) -> list[tuple[ColumnProfile, Ints]]:
        """Every column that varies, with the bin of each of its values."""
        found: list[tuple[ColumnProfile, Ints]] = []
        for family, bins in zip(self.families, self.bins.T, strict=True):
            for column in family:
                by_code = np.empty(len(column.values), np.uint32)
                by_code[column.codes] = bins
                found.append((column.without_rows(), by_code))
        return found

    def decoder(self, matrix: Floats) -> Decoder:
        variables = np.full(matrix.shape[1], len(self.families))
        tables = list(matrix[0, :, None])
        first, counts = np.zeros((2, len(self.shares) + 1), np.int64)
        for k, family in enumerate(self.families):
            own, rows = _quantiles(family[0], self.bin_of_code[k])
            part = slice(self.starts[k], self.starts[k] + len(own))
            first[part], counts[part] = np.cumsum(own) - own, own
            for column in np.concatenate([each.columns for each in family]):
                variables[column], tables[column] = k, matrix[rows, column]
        starts = np.cumsum([0, *map(len, tables[:-1])])
        first_bins = np.append(self.starts, self.starts[-1] + WIDTH)
        return Decoder(
            variables, first_bins, first, counts.astype(np.float32), starts, np.concatenate(tables)
        )

    def smoother(self, bandwidth: float) -> csr_array:
        """(bins, bins) Trades counts between near bins of a number, and keeps each bin's total.

        `bandwidth` is a share of a column's bins. Missing values and point masses stay as they are.
        """
        blocks = []
        for k, (column, bins) in enumerate(zip(self.columns, self.bin_of_code, strict=True)):
            shares = self.shares[self.starts[k] : self.starts[k + 1]]
            places = np.arange(len(shares))
            is_smooth = (shares > 0) & column.ordered
            is_smooth[bins[_is_mass(column)]] = False
            distances = (places[:, None] - places) / (bandwidth * (bins[-1] + 1))
            near = np.exp(-(distances**2) / 2) * (np.abs(distances) < 3)
            near *= np.outer(is_smooth, is_smooth)
            totals = near.sum(axis=1).clip(1)
            flows = near * np.minimum.outer(shares, shares) / np.maximum.outer(totals, totals)
            moved = flows / np.where(is_smooth, shares, 1)
            blocks.append(csr_array(moved + np.diag(1 - moved.sum(axis=0))))
        return block_diag(blocks, "csr", np.float32)

    def groups(self, count: int) -> Ints:
        """(bins,) Each variable's bins in at most `count` groups."""
        groups = np.zeros(len(self.shares), np.uint8)
        for column, bins, start in zip(self.columns, self.bin_of_code, self.starts, strict=False):
            shares = self.shares[start : start + bins[-1] + 1]
            own = np.argsort(-shares.round(12), kind="stable").argsort().clip(max=count - 1)
            if column.ordered and len(shares) > count:
                n_runs, n_numbers = count - column.has_missing, len(shares) - column.has_missing
                own = np.arange(len(shares)) * n_runs // n_numbers
            groups[start : start + len(shares)] = own
        return groups


def _is_mass(column: ColumnProfile) -> Bools:
    """(values,) Those that need not be like their neighbours."""
    spikes = [flag.spike for flag in column.flags]
    return np.isnan(column.values) | np.isin(column.values, spikes) | (column.shares > LEAST_MASS)


def _assign_bins(column: ColumnProfile) -> Ints:
    """(values,) Rising bins: one for each common value, and runs of the others."""
    n_values = len(column.values)
    if n_values <= (N_BINS if column.ordered else _MOST_LABELS):
        return np.arange(n_values)
    alone = _is_mass(column) | (column.shares > 1.5 / N_BINS)
    others = np.where(alone, 0, column.shares)
    ranks = (np.cumsum(others) - others / 2) / max(others.sum(), 1e-300)
    ranks = ndtr(ndtri(ranks.clip(1e-12, 1 - 1e-12)) / _TAILS).round(9)
    for n_runs in range(N_BINS, 0, -1):
        is_cut = (np.diff((ranks * n_runs).astype(int)) > 0) | alone[1:] | alone[:-1]
        if is_cut.sum() < N_BINS:
            break
    return np.append(0, np.cumsum(is_cut))


def _quantiles(column: ColumnProfile, bin_of_code: Ints) -> tuple[Ints, Ints]:
    """How many evenly spaced quantiles each bin has, and a background row that holds each."""
    shares, n_values = np.bincount(bin_of_code, column.shares), np.bincount(bin_of_code)
    counts = np.where(n_values > 1, np.ceil((shares * TABLE_ENTRIES).round(6)).clip(1), 1).astype(
        int
    )
    bins = np.repeat(np.arange(len(counts)), counts)
    places = (np.arange(len(bins)) - (np.cumsum(counts) - counts)[bins] + 0.5) / counts[bins]
    levels = np.cumsum(shares)[bins] - shares[bins] * (1 - places)
    last = np.cumsum(n_values) - 1
    codes = np.cumsum(column.shares).round(12).searchsorted(levels.round(12))
    holders = np.empty(len(column.values), int)
    holders[column.codes] = np.arange(len(column.codes))
    return counts, holders[codes.clip((last - n_values + 1)[bins], last[bins])]
