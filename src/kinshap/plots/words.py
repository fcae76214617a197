"""The text on plots."""

from __future__ import annotations

import datetime as dt
import textwrap
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from kinshap._runtime.arrays import Floats
from kinshap.results import learned, text
from kinshap.results.text import counted, printable, question
from kinshap.results.uncertainty import Z95

if TYPE_CHECKING:
    from kinshap.explanation import Explanation

_SHORT, _LINE = 38, 48
APART = "  ·  "
UNREAD = " †"
UNREAD_NOTE = "† The model never reads this feature."


def number(value: float, digits: int = 3) -> str:
    whole = 10 ** (digits - 1) <= abs(value) < 1e12
    return format(value + 0.0, ",.0f" if whole else f",.{digits}g").replace("-", "−")


def level(value: float, among: Floats) -> str:
    """An output of the model, with enough digits to tell it from the others."""
    largest = np.abs(among).max()
    ratio = largest / np.ptp(among) if np.ptp(among) else 1
    digits = int(np.clip(4 + np.floor(np.log10(max(ratio, 1))), 3, 15))
    if not 1e-7 <= abs(value) < 1e12:
        return number(value, digits)
    decimals = max(0, digits - 1 - int(np.floor(np.log10(abs(value)))))
    return f"{value:,.{decimals}f}".replace("-", "−")


def column(values: Floats, errors: Floats | None = None, sign: str = "") -> list[str]:
    """Numbers with the same decimals, each with its 95% error rounded up where it has one."""
    power = int(np.floor(np.log10(np.abs(values).max() or 1)))
    unit, suffix = (1.0, "") if -4 <= power < 9 else (10.0**power, f"e{power}")
    decimals = 2 if suffix else max(0, (3 if -2 < power < 0 else 2) - power)
    texts = [f"{value / unit:{sign},.{decimals}f}{suffix}" if value else "0" for value in values]
    if errors is not None:
        reaches = np.ceil(Z95 * errors / unit * 10**decimals) / 10**decimals
        for k in np.flatnonzero(reaches > 0):
            texts[k] += f" ± {reaches[k]:,.{decimals}f}{suffix}"
    return [each.replace("-", "−") for each in texts]


def cell(value: Any) -> str:
    """One data value."""
    if pd.isna(value) is True:
        return "missing"
    if isinstance(value, float | np.floating):
        return number(float(value), 5).replace(",", "")
    if isinstance(value, dt.datetime | pd.Timedelta):
        return str(value).removesuffix(" 00:00:00")
    return printable(value, 24)


def cells(names: list[str], values: tuple[Any, ...]) -> str:
    """One row of a feature's columns. A one-hot row goes by the name of its hot column."""
    texts = [cell(value) for value in values]
    hot = [name for name, own in zip(names, texts, strict=True) if own not in ("0", "False")]
    if len(names) > 1 and len(hot) == 1 and {"1", "True"} & set(texts):
        return printable(hot[0], 24)
    return printable(", ".join(texts), 30)


def wrapped(name: str) -> str:
    """A name on at most two lines. One too long for that loses its middle."""
    name = printable(name, len(name))
    if len(name) <= _SHORT:
        return name
    breaks = [k for k in range(1, len(name)) if name[k - 1] in " _-./"]
    if len(name) > 2 * _LINE:
        head = max((k for k in breaks if _SHORT <= k < _LINE), default=_LINE - 1)
        tail = min((k for k in breaks if _SHORT <= len(name) - k <= _LINE), default=-_LINE)
        return f"{name[:head]}…\n{name[tail:]}"
    fitting = [k for k in breaks if max(k, len(name) - k) <= _LINE] or [len(name) // 2]
    cut = min(fitting, key=lambda k: abs(2 * k - len(name)))
    return f"{name[:cut].rstrip()}\n{name[cut:]}"


def feature_marks(explanation: Explanation) -> list[str]:
    """A mark for each feature that the model never reads, and nothing for the others."""
    extra = set(map(str, explanation.info.get("extra_features") or ()))
    groups = explanation.feature_columns
    return [
        UNREAD * (set(groups.get(name) or [name]) <= extra) for name in explanation.feature_names
    ]


def feature_labels(explanation: Explanation) -> list[str]:
    """Features' names, with their marks."""
    marks = feature_marks(explanation)
    return [wrapped(name) + marks[k] for k, name in enumerate(explanation.feature_names)]


def row_labels(row: Explanation) -> list[str]:
    """`feature_labels`, each with the one row's data value."""
    labels = feature_labels(row)
    for k, name in enumerate(row.feature_names):
        if (data := row.feature_data(name)).shape[1]:
            labels[k] += f" = {cells(list(data.columns), next(data.itertuples(index=False)))}"
    return labels


def subtitle(explanation: Explanation, *, named: bool = True, n_rows: int | None = None) -> str:
    """Which question the values answer, for which output and how many rows."""
    asked = question(explanation.info)
    what = "interaction values" if "interactions" in explanation.info else "Shapley values"
    parts = [f"{asked[0].upper()}{asked[1:]} {what}"] if named else []
    if len(explanation.output_names) == 1 and explanation.output_names != ["output"]:
        parts.append(f"output: {printable(explanation.output_names[0], 30)}")
    if (n_rows := n_rows or len(explanation)) > 1:
        parts.append(counted(n_rows, "row"))
    return APART.join(parts)


def value_label(explanation: Explanation, what: str = "Shapley value") -> str:
    return f"{what} ({explanation.info['scale']})"


def error_notes(
    explanation: Explanation, *, bars: bool = True, unit: str | None = None
) -> list[str]:
    """`unit` is what the rows are a sample of, where the error bars count that."""
    errors, info = explanation.std_errors, explanation.info
    widest = f"The widest 95% error of a value is ± {number(Z95 * errors.max(), 2)}."
    sources = text.error_sources(info, unit, exact=not errors.any())
    size = f"Error bars are 95% intervals that count {sources}." if bars else widest
    if learned.is_learned(info):
        notes = [learned.caveat(info), size]
    elif np.isnan(errors).any():
        notes = ["The method is biased, so its errors are unknown."]
    else:
        notes = [size] * bool(sources)
    return notes + text.assumption(info)


def caveats(explanation: Explanation, labels: list[str]) -> list[str]:
    notes = text.history(explanation.info)
    if count := explanation.n_omitted:
        notes.append(f"Not shown: {counted(count, 'other feature')}.")
    count = len(explanation) - int(explanation.converged.sum())
    if count and not np.isnan(explanation.std_errors).any():
        notes.append(f"{counted(count, 'row')} did not converge.")
    if any(UNREAD in label for label in labels):
        notes.append(UNREAD_NOTE)
    return notes


def sample_note(shown: int, rows: int) -> list[str]:
    note = f"{shown:,} of {rows:,} rows are drawn: a random sample, and the extremes."
    return [note] if shown < rows else []


def paragraph(notes: list[str], width: int) -> str:
    return textwrap.fill(" ".join(dict.fromkeys(notes)), width)
