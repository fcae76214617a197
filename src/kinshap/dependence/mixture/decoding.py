"""From a component's standard scores back to values that occur in the background."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from kinshap._numba import routine
from kinshap._runtime.arrays import Bools, Floats, Ints
from kinshap.dependence.background import Background
from kinshap.dependence.columns import LEAST_MASS
from kinshap.dependence.mixture.components import Components, Estimator
from kinshap.dependence.mixture.moments import Rows
from kinshap.dependence.mixture.variables import Variables
from kinshap.dependence.scores import ENTRIES_PER_UNIT, TABLE_ENTRIES, TABLE_REACH

_NORMAL = ndtri((np.arange(128) + 0.5) / 128)
_MOST_ASTRAY = 0.2
"""How far the mean of a component's draws may be from its rows', in their standard deviations."""


class Decoder(NamedTuple):
    """A variable's score becomes an index, and the index a value of each of its columns.

    A discrete variable's index is its level. A continuous one's is an entry of its quantile
    table or, where another column shows it, the rank of that value after the table's end.
    """

    lines: Floats
    """(continuous variables, components, 4) The entry's shift and slope on the standard score,
    and the least and the largest entry."""
    mass_entries: Ints
    """(continuous variables, 2) The entries of a point mass, from and before; equal if none."""
    mass_cuts: Floats
    """(continuous variables, components, 2) The standard scores between which it is drawn."""
    cuts: Floats
    """(components, slots) The lower end of each slice, in the order of the slices."""
    levels: Ints
    """(slots,) The level of each slice."""
    first_slot: Ints
    variable: Ints
    """(columns,) -1 for a constant, as in the next."""
    missing_variable: Ints
    missing_level: Ints
    first_value: Ints
    values: Floats
    copy_of: Ints
    """(columns,) The first column with the same type and values."""
    column_of_reading: Ints


def make_decoder(
    background: Background,
    variables: Variables,
    estimator: Estimator,
    found: Components,
    rows: Rows,
) -> Decoder:
    n_columns = background.matrix.shape[1]
    variable, missing_variable, missing_level = np.full((3, n_columns), -1)
    values = [background.matrix[0, [column]] for column in range(n_columns)]
    n_readings = np.bincount([reading.variable for reading in variables.readings])
    for profile, own, level_of_code in variables.readings:
        columns = profile.columns
        if profile.kind == "is spike":
            continue
        if profile.kind == "is missing":
            missing_variable[columns], missing_level[columns] = own, level_of_code[1]
            continue
        variable[columns] = own
        table = profile.values[np.argsort(level_of_code)]
        if not profile.discrete:
            quantiles = table[variables.margins[own].quantile_table()]
            table = np.append(quantiles, table) if n_readings[own] > 1 else quantiles
        for k, column in enumerate(columns):
            values[column] = 1.0 * (table == k + 1) if profile.kind == "one-hot" else table
    cuts = np.zeros(found.probabilities.shape, dtype=np.float32)
    levels = np.zeros(len(estimator.shares), dtype=np.int32)
    for slots in estimator.level_slots():
        first, shares = slots.min(), found.probabilities[:, slots]
        cuts[:, np.sort(slots)] = ndtri((np.cumsum(shares, axis=1) - shares).clip(0, 1))
        levels[np.sort(slots)] = slots - first
    counts = found.memberships(rows) * rows.counts if len(found) > 1 else rows.counts[None]
    lines = np.array([found.means + TABLE_REACH, found.spreads]).T * ENTRIES_PER_UNIT
    lines = np.dstack([lines, _limits(variables, lines, counts, rows)])
    firsts: dict[object, int] = {}
    copy_of = [
        firsts.setdefault((variable[k], column.kind, str(column.dtype), values[k].tobytes()), k)
        if column.labels is None
        else k
        for k, column in enumerate(background.schema.columns)
    ]
    return Decoder(
        np.ascontiguousarray(lines, dtype=np.float32), *_point_masses(variables, counts, rows),
        cuts, levels, variables.first_slot,
        variable, missing_variable, missing_level, np.cumsum([0, *map(len, values)]),
        np.concatenate(values), np.array(copy_of), variables.column_of_reading,
    )  # fmt: skip


def _limits(variables: Variables, lines: Floats, counts: Floats, rows: Rows) -> Floats:
    """(continuous variables, components, 2) Entries that keep a component's draws near its rows.

    Scores close the distance between a group that stands apart and the other rows, so its normal
    spills into values that are nothing like its own. It is cut off where its mean is theirs again.
    """
    limits = np.zeros(lines.shape)
    limits[..., 1] = TABLE_ENTRIES - 1
    for k, margin in enumerate(variables.margins if len(counts) > 1 else []):
        numbers = variables.leaders[k].column.numbers
        numbers = numbers / np.abs(numbers).max()
        ranks = margin.scores.astype(np.float32).searchsorted(rows.scores[:, k])
        own, present = numbers.take(ranks, mode="clip"), rows.slots[:, k] > 0
        common = (ranks == margin.shares.argmax()) & (margin.shares.max() >= LEAST_MASS)
        terms = np.array([present, common, own - own[0], np.square(own - own[0])]) * present
        size, *sums = np.einsum("kr,tr->tk", counts, terms)
        at_mass, mean, square = sums / (size + 1e-12)
        entries = (lines[k, :, :1] + lines[k, :, 1:] * _NORMAL).clip(0, TABLE_ENTRIES - 1)
        drawn = numbers[margin.quantile_table()[entries.astype(int)]] - own[0]
        excess = drawn.mean(axis=1) - mean
        astray = np.square(excess) > _MOST_ASTRAY**2 * (square - mean**2) + 1e-24
        for c in np.flatnonzero(astray & (size >= 1) & (at_mass < LEAST_MASS)):
            side = int(excess[c] > 0)
            means = (np.minimum if side else np.maximum).outer(drawn[c], drawn[c]).mean(axis=1)
            limits[k, c, side] = entries[c, np.abs(means - mean[c]).argmin()]
    return limits


def _point_masses(variables: Variables, counts: Floats, rows: Rows) -> tuple[Ints, Floats]:
    """Give each column's commonest value the share that it has among a component's own rows.

    A normal that is fitted to the values beside a point mass would spill into it.
    """
    entries = np.zeros((variables.n_continuous, 2), dtype=np.int32)
    cuts = np.zeros((variables.n_continuous, len(counts), 2), dtype=np.float32)
    heavy = [k for k, margin in enumerate(variables.margins) if margin.shares.max() >= LEAST_MASS]
    for k in heavy:
        margin = variables.margins[k]
        rank = int(margin.shares.argmax())
        entries[k] = margin.quantile_table().searchsorted([rank, rank + 1])
        sides = np.sign(rows.scores[:, k] - np.float32(margin.scores[rank]))
        below, on, above = (
            np.einsum("kr,r->k", counts, (sides == side) * (rows.slots[:, k] > 0) * 1.0)
            + shares.sum()
            for side, shares in enumerate(np.split(margin.shares, [rank, rank + 1]), start=-1)
        )
        total = below + on + above
        cuts[k, :, 0], cuts[k, :, 1] = ndtri(below / total), -ndtri(above / total)
    return entries, cuts


@routine
def decode(
    decoder: Decoder,
    order: Ints,
    n_known: int,
    sources: Ints,
    known: Bools,
    row_values: Floats,
    row_levels: Ints,
    chosen: Ints,
    latent: Floats,
    indices: Ints,
    draw: int,
    out: Floats,
) -> None:
    """Write one draw of every row."""
    n_rows, n_continuous = len(chosen), len(decoder.lines)
    for u in range(len(order) - n_known):
        variable = order[n_known + u]
        index = indices[variable]
        if variable < n_continuous:
            lines = decoder.lines[variable]
            for row in range(n_rows):
                component = np.uintp(chosen[row])
                entry = lines[component, 0] + lines[component, 1] * latent[row, np.uintp(u)]
                entry = entry if entry > lines[component, 2] else lines[component, 2]
                index[row] = entry if entry < lines[component, 3] else lines[component, 3]
            start, stop = decoder.mass_entries[variable, 0], decoder.mass_entries[variable, 1]
            cuts = decoder.mass_cuts[variable]
            for row in range(n_rows if start < stop else 0):
                # What spills into the point mass is mirrored back out of it.
                component, score = np.uintp(chosen[row]), latent[row, np.uintp(u)]
                lower = max(min(index[row], 2 * start - 1 - index[row]), 0)
                upper = min(max(index[row], 2 * stop - 1 - index[row]), TABLE_ENTRIES - 1)
                is_lower, is_upper = score < cuts[component, 0], score > cuts[component, 1]
                index[row] = start + is_lower * (lower - start) + is_upper * (upper - start)
            continue
        size = decoder.first_slot[variable + 1] - decoder.first_slot[variable]
        for row in range(n_rows):
            index[row] = decoder.first_slot[variable]
        while size > 1:
            half = size // 2
            for row in range(n_rows):
                cut = decoder.cuts[np.uintp(chosen[row]), np.uintp(index[row] + half)]
                index[row] += half * (latent[row, np.uintp(u)] >= cut)
            size -= half
        for row in range(n_rows):
            index[row] = decoder.levels[np.uintp(index[row])]
    for column in range(len(known)):
        samples, variable = out[column, draw], decoder.variable[column]
        values = decoder.values[decoder.first_value[column] :]
        source = sources[variable] if variable >= 0 else -1
        shown = (
            column if known[column] else decoder.column_of_reading[source] if source >= 0 else -1
        )
        if shown >= 0 and decoder.copy_of[shown] == decoder.copy_of[column]:
            for row in range(n_rows):
                samples[row] = row_values[shown, row]
            continue
        if variable < 0:
            for row in range(n_rows):
                samples[row] = values[0]
        elif source >= 0:
            skip = TABLE_ENTRIES if variable < n_continuous else 0
            for row in range(n_rows):
                samples[row] = values[skip + row_levels[row, source]]
        else:
            index = indices[variable]
            for row in range(n_rows):
                samples[row] = values[np.uintp(index[row])]
        flag, missing = decoder.missing_variable[column], decoder.missing_level[column]
        if flag >= 0:
            source = sources[flag]
            for row in range(n_rows):
                level = row_levels[row, source] if source >= 0 else indices[flag, row]
                samples[row] = np.nan if level == missing else samples[row]
