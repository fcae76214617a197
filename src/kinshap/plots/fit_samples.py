"""Sampled and real rows in two features."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from kinshap._runtime.arrays import Floats
from kinshap.plots import canvas, words
from kinshap.plots.scales import encoded_positions
from kinshap.results.text import counted

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

    from kinshap.studies.dependence_fit import DependenceFit
    from kinshap.tables.columns import Column

_ROWS = 1000
_MOST_LABELS = 10
_FEW_VALUES = 25
_TAIL = 0.005


def draw(fit: DependenceFit, x: int, y: int, ax: Axes | None) -> Axes:
    ax = canvas.new_axes(ax, 7.6, 5.9)
    rng = np.random.default_rng(0)
    # A small background's rows are each redrawn several times.
    n_rows = min(_ROWS, fit.n_real_rows)
    places: list[Floats] = []
    notes: list[str] = []
    for axis, k in ((ax.xaxis, x), (ax.yaxis, y)):
        values, column = fit.rows[:, :n_rows, k], fit.columns[k].column
        noise = rng.uniform(-1, 1, values.shape)
        if column.labels is None:
            values, has_ticks = encoded_positions(axis, values, column)
            places.append(_numbers(axis, values, noise, notes, has_ticks))
        else:
            places.append(_labels(axis, values, column) + 0.3 * noise)
    real, sampled = np.swapaxes(places, 0, 1)
    handles = [
        *ax.plot(*real, "o", color=canvas.PALETTE[0], markersize=4, markeredgewidth=0, alpha=0.5),
        *ax.plot(*sampled, "x", color=canvas.PALETTE[5], markersize=3, markeredgewidth=0.6),
    ]
    canvas.legend(ax, handles, ["Real", "Sampled"])
    ax.set_ylabel(words.wrapped(fit.names[y]), fontsize=9.5, color=canvas.INK, **canvas.PLAIN)
    subtitle = f"Dependence: {fit.dependence}  ·  {counted(n_rows, 'row')} of each"
    return canvas.caption(ax, "Sampled and real rows", subtitle, words.wrapped(fit.names[x]), notes)


def _numbers(
    axis: Axis, values: Floats, noise: Floats, notes: list[str], has_ticks: bool
) -> Floats:
    """Places on a numeric axis. Missing values get a strip of their own below the numbers."""
    missing = np.isnan(values)
    numbers = values[~missing] if not missing.all() else np.zeros(1)
    lowest, highest = np.quantile(numbers, [_TAIL, 1 - _TAIL])
    reach = (highest - lowest) / 4 or np.inf
    # A few far values would squeeze all the others into a corner.
    places = values.clip(lowest - reach, highest + reach)
    if (places != values)[~missing].any():
        notes.append("A few far values are drawn at the edge.")
    lowest, highest = max(lowest - reach, numbers.min()), min(highest + reach, numbers.max())
    span = highest - lowest or abs(lowest) or 1.0
    if 1 < len(distinct := np.unique(numbers)) <= _FEW_VALUES:
        places = places + 0.25 * np.diff(distinct).min() * noise
        notes.append("Equal values are spread out a little.")
    if missing.any():
        strip = np.nanmin(places, initial=lowest) - 0.14 * span
        axis.set_view_interval(lowest, lowest + span, ignore=True)
        ticks = axis.get_major_locator()()
        ticks = [
            tick for tick in ticks if strip + 0.1 * span <= tick <= highest and not missing.all()
        ]
        texts = [words.number(tick, 6) for tick in ticks]
        if has_ticks and ticks:
            texts = axis.get_major_formatter().format_ticks(ticks)
        axis.set_ticks([strip, *ticks], ["missing", *texts])
        places = np.where(missing, strip + 0.035 * span * noise, places)
    return places


def _labels(axis: Axis, codes: Floats, column: Column) -> Floats:
    """Places for the commonest labels, in their own order, and one more for all the others."""
    assert column.labels is not None
    codes = np.nan_to_num(codes, nan=-1)
    present, counts = np.unique(codes, return_counts=True)
    kept = np.sort(present[np.argsort(-counts, kind="stable")[:_MOST_LABELS]])
    names = [words.cell(column.labels[int(code)]) if code >= 0 else "missing" for code in kept]
    if len(kept) < len(present):
        names.append(counted(len(present) - len(kept), "other"))
    slanted = axis.axis_name == "x" and sum(map(len, names)) > 40  # type: ignore[attr-defined]
    style: dict[str, Any] = (
        {"rotation": 35, "ha": "right", "rotation_mode": "anchor"} if slanted else {}
    )
    axis.set_ticks(range(len(names)), names, **style, **canvas.PLAIN)
    return np.where(np.isin(codes, kept), kept.searchsorted(codes), len(kept)).astype(float)
