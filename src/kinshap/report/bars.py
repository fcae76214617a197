"""Bar charts and waterfalls as lines of a table, which fit any width and can be read aloud."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kinshap._runtime.arrays import Bools, Floats
from kinshap.plots import words
from kinshap.results.uncertainty import Z95, widening

_ROUNDING = 1e-6


@dataclass(frozen=True)
class Bar:
    label: str
    text: str
    kind: str
    """"raises", "lowers", "size", or "level" for either end of a waterfall."""
    places: tuple[float, float, float]
    """Its start, its end and the reach of its error, in percent of the chart's width."""
    data: str = ""


def without_rounding(scale: float, *arrays: Floats) -> list[Floats]:
    """With 0 for what is only rounding beside `scale`, and would pass for an exact finding."""
    return [np.where(np.abs(array) < _ROUNDING * scale, 0.0, array) for array in arrays]


def stands_out(values: Floats, errors: Floats) -> Bools:
    """Which values differ from 0, at 95% confidence for all of them at once."""
    return np.abs(values) > Z95 * widening(np.inf, values.size) * errors


def bar_chart(labels: Sequence[str], values: Floats, errors: Floats, signed: bool) -> list[Bar]:
    """Without `signed`, the values are sizes, and the chart starts at 0."""
    texts = words.column(values, errors, "+" * signed)
    places = _places(np.zeros_like(values), values, errors, signed)
    kinds = np.where(values < 0, "lowers", "raises" if signed else "size")
    return list(map(Bar, labels, texts, kinds, places))


def waterfall(
    labels: Sequence[str],
    values: Floats,
    errors: Floats,
    ends: dict[str, float],
    most: int,
    data: Sequence[str] | None = None,
) -> list[Bar]:
    """The steps between two named levels, largest first. Those past `most` are one step."""
    order = np.argsort(-np.abs(values), kind="stable")
    order, rest = order[:most], order[most:]
    names, notes = [labels[k] for k in order], [data[k] if data else "" for k in order]
    steps, step_errors = values[order], errors[order]
    if len(rest):
        # The sum of the errors holds whatever their correlations are.
        names, notes = [*names, f"{len(rest):,} more"], [*notes, ""]
        steps = np.append(steps, values[rest].sum())
        step_errors = np.append(step_errors, errors[rest].sum())
    (first, start), (last, end) = ends.items()
    levels = start + np.append(0, np.cumsum(steps))
    places = _places(
        np.r_[start, levels[:-1], end], np.r_[levels, end], np.r_[0, step_errors, 0], True
    )
    lines = zip(bar_chart(names, steps, step_errors, True), places[1:], notes, strict=False)
    return [
        Bar(first, words.level(start, levels), "level", places[0]),
        *(replace(bar, places=place, data=note) for bar, place, note in lines),
        Bar(last, words.level(end, levels), "level", places[-1]),
    ]


def _places(starts: Floats, ends: Floats, errors: Floats, signed: bool) -> list[Any]:
    reaches = Z95 * np.nan_to_num(errors, posinf=0)
    low = min(starts.min(), (ends - reaches).min()) if signed else 0
    span = (max(starts.max(), (ends + reaches).max()) - low) or 1
    shares = np.column_stack([starts - low, ends - low, reaches]) * 100 / span
    return list(map(tuple, shares.round(2).tolist()))
