"""A column as numbers or dates, however its file writes them."""

from __future__ import annotations

import re
import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import infer_dtype

from kinshap._runtime.arrays import Bools
from kinshap.cli.reading.blocks import Block

MISSING_WORDS = ("", "na", "n/a", "#n/a", "<na>", "nan", "null")
_MISSING_NUMBERS = (*MISSING_WORDS, "none", "?", ".", "nat")
"""Among labels, the last four may well be labels."""
_STORED_NUMBERS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
_TRUE, _FALSE = ("true", "yes", "y"), ("false", "no", "n")
CURRENCY = r"(\p{Sc}|usd|eur|gbp|chf)"
_UNIT = rf"\pZ?(?P<unit>{CURRENCY.strip('()')}|%)\pZ?"
_SPACES = " \u00a0\u202f'’"
_OTHER_MARK = {".": ",", ",": "."}
_NUMBERS = {
    mark: rf"[-+]?((\d+|[1-9]\d{{0,2}}([{other}{_SPACES}]\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)"
    r"(e[-+]?\d+)?|[-+]?inf(inity)?"
    for mark, other in _OTHER_MARK.items()
}
"""By the decimal mark."""
_EITHER_MARK = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"
_SURE_POINT = re.compile(rf"(?!{_EITHER_MARK}$)-?\d+\.\d+")
_PROVING_CELLS = 20

_DAY, _MONTH, _TIME = r"(0?[1-9]|[12]\d|3[01])", r"(0?[1-9]|1[0-2])", r"([ t,]+\d.*)?"
_SHORT_DATE = rf"(\d\d?)[-/.](\d\d?)[-/.](\d{{4}}|\d\d){_TIME}"
_DATES = {
    "dmy": rf"{_DAY}[-/.]{_MONTH}[-/.](\d{{4}}|\d\d){_TIME}",
    "mdy": rf"{_MONTH}[-/.]{_DAY}[-/.](\d{{4}}|\d\d){_TIME}",
    "ymd": rf"\d\d[-/.]{_MONTH}[-/.]{_DAY}{_TIME}",
}
"""By the order of day, month and year, for dates that don't begin with a whole year."""
_MONTH_NAME = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DATE = (
    rf"(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?(st|nd|rd|th)?[- /]?{_MONTH_NAME}[- /,]*\d{{2,4}}"
    rf"|([a-z]+,? )?{_MONTH_NAME} \d\d?(st|nd|rd|th)?,? \d{{4}}){_TIME}|{_SHORT_DATE}"
)
_TERSE_DATE = rf"\d{{8}}|\d{{4}}-\d\d|{_MONTH_NAME}[- ]\d{{4}}"
"""These pass for numbers or labels, unless the model or the user asks for dates."""
DURATION = r"-?\d+ days?(,? \+?\d\d?:\d\d:\d\d(\.\d+)?)?"


def stores_numbers(cells: pd.Series) -> bool:
    """Whether the file itself gives the column a numeric or boolean type."""
    return infer_dtype(cells, skipna=True) in _STORED_NUMBERS


def lowered(cells: pd.Series, missing: Sequence[str] | None) -> pa.Array:
    """A column's text in lower case, with null for a missing number or date."""
    text = pa.array(cells.astype("string[pyarrow]"), pa.large_string())
    text = pc.replace_substring(pc.utf8_lower(pc.utf8_trim_whitespace(text)), "−", "-")
    words = [*_MISSING_NUMBERS, *(word.strip().lower() for word in missing or ())]
    return pc.if_else(pc.is_in(text, pa.array(words, text.type)), None, text)


def matches(text: pa.Array, pattern: str) -> Bools:
    return np.asarray(pc.match_substring_regex(text, f"^({pattern})$").fill_null(False))


def _convention(
    block: Block, name: str, text: pa.Array, forms: Mapping[str, str], is_open: Bools
) -> list[str]:
    """Which of `forms` a column follows: as its cells prove, or else its file's other columns.

    `is_open` marks the cells whose value depends on it. Several are returned if it stays open.
    """
    origin, key = block.origin, (name, *forms)

    def misfits(cells: pa.Array) -> np.ndarray:
        cells = cells.drop_null()
        return np.array([(~matches(cells, form)).sum() for form in forms.values()])

    def best(counts: np.ndarray) -> list[str]:
        return [form for form, count in zip(forms, counts, strict=True) if count == counts.min()]

    if key in origin.learned:
        return [origin.learned[key]]
    if len(found := best(misfits(text))) > 1:
        if not is_open.any():
            return found[:1]
        if (counts := origin.learned.get(tuple(forms))) is None:
            counts = defaultdict(lambda: np.zeros(len(forms), int))
            for each in [block] if block.is_last and not block.start else origin.blocks():
                for column, cells in each.frame.items():
                    if not stores_numbers(cells):
                        counts[column] += misfits(_bare(lowered(cells, origin.options.missing)))
            origin.learned[tuple(forms)] = counts
        # Other columns count only in a text file, which one program wrote.
        others = [best(own) for own in counts.values() if origin.separator and own.min() == 0]
        proven = {each[0] for each in others if len(each) == 1}
        found = best(counts[name])
        found = list(proven) if len(proven) == 1 and proven < set(found) else found
    if len(found) == 1:
        origin.learned[key] = found[0]
    return found


def read_numbers(block: Block, name: str, fix: str = "") -> pd.Series:
    """Integers or booleans where the file writes them so and none is missing, and else floats.

    `fix` is one more way out, for the message about a cell that is no number.
    """
    cells = block.frame[name]
    if not stores_numbers(cells):
        values = _parse_numbers(block, name, fix)
    elif isinstance(cells.dtype, np.dtype) and cells.dtype != object:
        values = cells.to_numpy()
    elif cells.hasnans or cells.dtype == object:
        values = cells.astype(object).mask(cells.isna(), np.nan).to_numpy(dtype=float)
    else:
        values = np.asarray(cells.tolist())
    for marker in block.origin.options.missing or ():
        if (marked := values == pd.to_numeric(marker, errors="coerce")).any():
            values = np.where(marked, np.nan, values)
    return pd.Series(values)


def _parse_numbers(block: Block, name: str, fix: str) -> np.ndarray:
    origin, cells, key = block.origin, block.frame[name], (name, *_NUMBERS)
    # The usual column goes at Arrow's speed: bare numbers, whose first few prove a decimal point.
    if origin.is_text and "," not in (origin.options.decimal, origin.learned.get(key)):
        text = pa.array(cells)
        if any(map(_SURE_POINT.fullmatch, text[:_PROVING_CELLS].to_pylist())):
            with suppress(pa.ArrowInvalid):
                values = pc.if_else(pc.equal(text, ""), None, text).cast(pa.float64())
                origin.learned[key] = "."
                _check_unit(block, name, "", np.asarray(values.is_valid()))
                return np.array(values, dtype=float)
    text = lowered(cells, origin.options.missing)
    filled = np.asarray(text.is_valid())
    if np.array_equal(pc.is_in(text, pa.array(_TRUE + _FALSE, text.type)), filled):
        _check_unit(block, name, "yes or no", filled)
        truth = np.asarray(pc.is_in(text, pa.array(_TRUE, text.type)))
        return truth if filled.all() else np.where(filled, truth, np.nan)
    if np.array_equal(matches(text, r"-?\d{1,15}"), filled):
        _check_unit(block, name, "", filled)
        return np.array(text.cast(pa.int64()).to_numpy(zero_copy_only=False))
    found = [""]
    if np.array_equal(matches(text, r"[-+]?[\d.,]+(e[-+]?\d+)?"), filled):
        _check_unit(block, name, "", filled)
    else:
        units = pc.struct_field(pc.extract_regex(text, _UNIT), "unit").fill_null("")
        is_number = matches(text := _bare(text), r"[-+]?[.,]?\d.*")
        for unit in (found := units.filter(is_number).unique().to_pylist()):
            _check_unit(block, name, unit, is_number & np.asarray(pc.equal(units, unit)))
    mark = origin.options.decimal or _decimal_mark(block, name, text)
    if (wrong := filled & ~matches(text, _NUMBERS[mark])).any():
        cell = block.first_cell(name, wrong)
        if matches(text, _NUMBERS[_OTHER_MARK[mark]])[wrong.argmax()]:
            raise ValueError(
                f"{cell}, but its decimal mark is {mark!r}. Write all of its numbers one way."
            )
        # A cell with a digit holds a value, and so does each word of a column that has no numbers.
        is_labelled = wrong.sum() == filled.sum() and len(text.drop_null().unique()) > 1
        is_word = not re.match(r"(?!#).*\d", word := str(cell.value).strip()[:80])
        if is_word and not is_labelled and word.lower() not in _TRUE + _FALSE:
            fix = f" If it stands for a missing value, pass --missing {shlex.quote(word)}.{fix}"
        raise ValueError(f"{cell}, which is not a plain number. Write it as one.{fix}")
    text = pc.replace_substring_regex(text, rf"^\+|[{_OTHER_MARK[mark]}{_SPACES}]", "")
    text = pc.replace_substring(text, mark, ".")
    if "%" in found and origin.options.percent == "fraction":
        # Dividing by 100 would round twice, and could cross a tree's threshold.
        text = pc.replace_substring_regex(text, r"^([^e]*\d\.?)$", r"\1e-2")
    return np.array(text.cast(pa.float64()), dtype=float)


def _bare(text: pa.Array) -> pa.Array:
    """Numbers without their currency or percent sign. To accountants, (5) and 5- are -5."""
    text = pc.replace_substring_regex(text, _UNIT, "")
    return pc.replace_substring_regex(text, r"^(?:\((\d.*)\)|(\d.*)-)$", r"-\1\2")


def _check_unit(block: Block, name: str, unit: str, where: Bools) -> None:
    """The cells at `where` have this unit. A column has one, which only an amount may leave out."""
    if not where.any():
        return
    (seen := block.origin.learned.setdefault((name, "units"), set())).add(unit)
    if len(seen - {""}) > 1 or (len(seen) > 1 and seen & {"%", "yes or no"}):
        raise ValueError(
            f"{block.first_cell(name, where)}, but other cells have another unit. Write each as a "
            "plain number."
        )
    if unit == "%" and block.origin.options.percent is None:
        raise ValueError(
            f"{block.first_cell(name, where)}, which a model may take in two ways. Pass --percent "
            "points to read 14% as 14, or --percent fraction to read it as 0.14."
        )


def _decimal_mark(block: Block, name: str, text: pa.Array) -> str:
    if known := block.origin.learned.get((name, *_NUMBERS)):
        return known
    is_open = matches(text, _EITHER_MARK)
    marks = _convention(block, name, text, _NUMBERS, is_open)
    # Where commas part the fields, a point is a decimal point.
    if len(marks) == 1 or (block.origin.separator == "," and not matches(text, ".*,.*").any()):
        return marks[0]
    cell = text[int(is_open.argmax())].as_py()
    mark = cell[-4]
    raise ValueError(
        f"{block.first_cell(name, is_open)}, which may be a decimal or {cell.replace(mark, '')}. "
        f"Pass --decimal '{mark}' for the first, or --decimal '{_OTHER_MARK[mark]}' for the second."
    )


def read_times(block: Block, name: str, kind: str) -> pd.Series:
    """A column of the `kind` "date" or "duration". Stored types stay, but days become times."""
    cells = block.frame[name].reset_index(drop=True)
    stored = infer_dtype(cells, skipna=True)
    if stored == "date":
        return pd.to_datetime(cells)
    if stored.startswith(("date", "time", "period")):
        return cells
    text = lowered(cells, block.origin.options.missing)
    form = rf"{DATE}|{_TERSE_DATE}" if kind == "date" else rf"{DURATION}|\d+:\d\d:\d\d(\.\d+)?"
    filled = np.asarray(text.is_valid())
    # The parsers would make a date of nearly anything, such as "may" or "12".
    if not (wrong := filled & ~matches(text, form)).any():
        if kind == "date":
            values = _parse_dates(block, name, text)
        else:
            values = pd.to_timedelta(text.to_pandas(), errors="coerce")
        if not (wrong := filled & values.isna().to_numpy()).any():
            return values
    raise ValueError(
        f"{block.first_cell(name, wrong)}, which is no {kind}. Correct it, or empty the cell if it "
        f"is missing. To read the column as labels, pass --categorical {shlex.quote(name)}."
    )


def _parse_dates(block: Block, name: str, text: pa.Array) -> pd.Series:
    order: Any = block.origin.options.date_order
    if (is_short := matches(text, _SHORT_DATE)).any():
        orders = [order] if order else _convention(block, name, text, _DATES, is_short)
        if len(orders) > 1:
            raise ValueError(
                f"{block.first_cell(name, is_short)}, and no date in the file tells day, month "
                f"and year apart. Pass {' or '.join(f'--date-order {each}' for each in orders)}."
            )
        order = orders[0]
        if (wrong := is_short & ~matches(text, _DATES[order])).any():
            raise ValueError(
                f"{block.first_cell(name, wrong)}, but its dates are in the order {order}. Write "
                "them all one way."
            )
        # With the year first, the parser has nothing to guess. As in strptime, 69 is 1969.
        fields = "-".join(rf"\{order.index(field) + 1}" for field in "ymd")
        text = pc.replace_substring_regex(text, rf"^{_SHORT_DATE}$", rf"{fields}\4")
        text = pc.replace_substring_regex(text, r"^((69|[7-9]\d)-\d\d?-)", r"19\1")
        text = pc.replace_substring_regex(text, r"^(\d\d-\d\d?-)", r"20\1")
    cells = pc.utf8_upper(text).to_pandas()
    with suppress(ValueError):
        return pd.to_datetime(cells, format="ISO8601")
    try:
        return pd.to_datetime(cells, format="mixed", errors="coerce")
    except ValueError:
        # The offsets differ, as they do across a change to summer time.
        return pd.to_datetime(cells, format="mixed", errors="coerce", utc=True)
