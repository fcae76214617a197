"""A column as numbers, however its file writes them."""

from __future__ import annotations

import math
import re
import shlex
from collections import Counter
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import infer_dtype

from kinshap._runtime.arrays import Bools, Floats
from kinshap.cli.reading.sheet import Sheet

GAPS = ("", "na", "n/a", "#n/a", "<na>", "nan", "null")
_NUMBER_GAPS = (*GAPS, "none", "?", ".")
"""Among labels, these three may well be labels."""
_STORED_NUMBERS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
_SPACES = " \u00a0\u202f'’"
_OTHER_MARK = {".": ",", ",": "."}
_EITHER_WAY = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"
_SURE_POINT = re.compile(rf"(?!{_EITHER_WAY}$)-?\d+\.\d+")
_PROVING_CELLS = 20
_FEWEST_SUMMED = 10


def _pattern(mark: str) -> str:
    thousands = f"[{_OTHER_MARK[mark]}{_SPACES}]"
    whole = rf"(\d+|[1-9]\d{{0,2}}({thousands}\d{{3}})+)"
    return rf"[-+]?({whole}([{mark}]\d*)?|[{mark}]\d+)(e[-+]?\d+)?"


def stores_numbers(cells: pd.Series) -> bool:
    """Whether the file itself gives the column a numeric or boolean type."""
    return infer_dtype(cells, skipna=True) in _STORED_NUMBERS


def numerals(sheet: Sheet, name: str) -> pa.Array:
    """A column's text in lower case, with null for a gap."""
    text = pa.array(sheet.frame[name].astype("string[pyarrow]"), pa.large_string())
    text = pc.replace_substring(pc.utf8_lower(pc.utf8_trim_whitespace(text)), "−", "-")
    gaps = [*_NUMBER_GAPS, *(gap.strip().lower() for gap in sheet.options.missing or ())]
    return pc.if_else(pc.is_in(text, pa.array(gaps, text.type)), None, text)


def matches(text: pa.Array, pattern: str) -> Bools:
    return np.asarray(pc.match_substring_regex(text, f"^({pattern})$").fill_null(False))


def read_numbers(sheet: Sheet, name: str, fix: str = "") -> pd.Series:
    """Integers or booleans where the file writes them so without a gap, and else floats.

    `fix` is one more way out, for the message about a cell that is no number.
    """
    cells = sheet.frame[name]
    if not stores_numbers(cells):
        values = _parse(sheet, name, fix)
    elif isinstance(cells.dtype, np.dtype) and cells.dtype != object:
        values = cells.to_numpy()
    elif cells.hasnans or cells.dtype == object:
        values = cells.astype(object).mask(cells.isna(), np.nan).to_numpy(dtype=float)
    else:
        values = np.asarray(cells.tolist())
    for marker in sheet.options.missing or ():
        if (gaps := values == pd.to_numeric(marker, errors="coerce")).any():
            values = np.where(gaps, np.nan, values)
    if (infinite := np.isinf(values)).any():
        raise ValueError(
            f"{sheet.holds(name, int(infinite.argmax()))}, which is infinite. Replace it with a "
            "number, or pass --missing inf to read it as a gap."
        )
    _refuse_sum(sheet, name, values)
    return pd.Series(values)


def _refuse_sum(sheet: Sheet, name: str, values: np.ndarray) -> None:
    """A spreadsheet's row of sums needs no label, and would pass for one more case."""
    if sheet.lines is None:
        return
    above, sums = values[:-1] if sheet.is_last else values, sheet.ledger.sums
    own = np.array([(above > 0).sum(), (above < 0).sum(), np.nansum(above, dtype=float)])
    positive, negative, total = sums[name] = own + (sums[name] if sheet.start else 0)
    if not sheet.is_last or positive < _FEWEST_SUMMED or negative:
        return
    if math.isclose(values[-1], total, rel_tol=1e-6):
        raise ValueError(
            f"{sheet.holds(name, len(above))}, the sum of the rows above it. Remove the line."
        )


def _plain_decimals(sheet: Sheet, name: str) -> Floats | None:
    """The usual column at Arrow's speed: bare numbers, whose first few prove a decimal point."""
    if "," in (sheet.options.decimal, sheet.ledger.marks.get(name)) or sheet.lines is None:
        return None
    text = pa.array(sheet.frame[name])
    if not any(map(_SURE_POINT.fullmatch, text[:_PROVING_CELLS].to_pylist())):
        return None
    try:
        return np.array(pc.if_else(pc.equal(text, ""), None, text).cast(pa.float64()), dtype=float)
    except pa.ArrowInvalid:
        return None


def _parse(sheet: Sheet, name: str, fix: str) -> np.ndarray:
    if (decimals := _plain_decimals(sheet, name)) is not None:
        sheet.ledger.marks[name] = "."
        return decimals
    text = numerals(sheet, name)
    filled = np.asarray(text.is_valid())
    words = pc.is_in(text, pa.array(["true", "false"], text.type))
    if np.array_equal(words, filled):
        truth = matches(text, "true")
        return truth if filled.all() else np.where(filled, truth, np.nan)
    if matches(text, r"-?\d{1,15}").all():
        return np.asarray(text.cast(pa.int64()))
    mark = sheet.options.decimal or _decimal_mark(sheet, name, text)
    if mark == ".":
        with suppress(pa.ArrowInvalid):
            return np.array(text.cast(pa.float64()), dtype=float)
    if (wrong := filled & ~matches(text, f"{_pattern(mark)}|[-+]?inf(inity)?")).any():
        row = int(wrong.argmax())
        cell = shlex.quote(str(sheet.frame[name].iloc[row]).strip()[:80])
        if matches(text[row : row + 1], _pattern(_OTHER_MARK[mark]))[0]:
            raise ValueError(
                f"{sheet.holds(name, row)}, but its decimal mark is {mark!r}. Write all of its "
                "numbers one way."
            )
        raise ValueError(
            f"{sheet.holds(name, row)}, which is not a plain number. Correct it, or pass "
            f"--missing {cell} if it means a gap.{fix}"
        )
    return _as_floats(text, mark)


def _as_floats(text: pa.Array, mark: str) -> Floats:
    bare = pc.replace_substring_regex(text, rf"^\+|[{_OTHER_MARK[mark]}{_SPACES}]", "")
    return np.array(pc.replace_substring(bare, mark, ".").cast(pa.float64()), dtype=float)


def _decimal_mark(sheet: Sheet, name: str, text: pa.Array) -> str:
    """The mark that the column proves, or else its file. Commas between fields imply a point."""
    marks = sheet.ledger.marks
    if name in marks:
        return marks[name]
    unsure = matches(text, _EITHER_WAY)
    if not (_has(text, ",") or unsure.any() or matches(text, r".*\..*\..*").any()):
        return marks.setdefault(name, ".") if _has(text, ".") else "."
    own = _evidence(text)
    if unsure.any() and not (own["."] or own[","]):
        own = _evidence_of_file(sheet, name)[name]
    if own["."] or own[","] or not unsure.any():
        return marks.setdefault(name, max(".,", key=own.__getitem__))
    # Only columns of nothing but numbers count, and only in text files, which have one author.
    columns = sheet.ledger.evidence.values() if sheet.separator else ()
    proven = {m for other in columns for m in ".," if other[m] and not other[f"against {m}"]}
    if len(proven) == 1:
        return marks.setdefault(name, proven.pop())
    if not (proven or own["commas"]) and sheet.separator == ",":
        return marks.setdefault(name, ".")
    row = int(unsure.argmax())
    cell = text[row].as_py()
    mark = cell[-4]
    raise ValueError(
        f"{sheet.holds(name, row)}, which may be a decimal or {cell.replace(mark, '')}. Pass "
        f"--decimal '{mark}' for the first, or --decimal '{_OTHER_MARK[mark]}' for the second."
    )


def _has(text: pa.Array, mark: str) -> bool:
    return bool(pc.any(pc.match_substring(text, mark)).as_py())


def _evidence(text: pa.Array) -> Counter[str]:
    """How many cells are numbers under one decimal mark only, and how many are none under each."""
    fits = {mark: matches(text, _pattern(mark)) for mark in ".,"}
    counts = Counter(commas=int(_has(text, ",")))
    for mark, other in _OTHER_MARK.items():
        counts[mark] = int((fits[mark] & ~fits[other]).sum())
        counts[f"against {mark}"] = len(text) - text.null_count - int(fits[mark].sum())
    return counts


def _evidence_of_file(sheet: Sheet, name: str) -> dict[str, Counter[str]]:
    ledger = sheet.ledger
    if name not in ledger.evidence:
        found: dict[str, Counter[str]] = {n: Counter() for n in sheet.names if sheet.separator}
        found[name] = Counter()
        is_whole = sheet.is_last and not sheet.start
        for block in [sheet] if is_whole or ledger.blocks is None else ledger.blocks():
            for column in found.keys() & block.names:
                found[column] += _evidence(numerals(block, column))
        ledger.evidence |= found
    return ledger.evidence
