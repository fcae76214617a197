"""Python objects as JSON that keeps their types. Reading it back runs no code from the file."""

from __future__ import annotations

import datetime as dt
import json
import uuid
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
from pyarrow.lib import string_to_tzinfo, tzinfo_to_string

_dumps = json.JSONEncoder(ensure_ascii=False).encode


def _timestamp_parts(moment: pd.Timestamp) -> list[Any]:
    return [moment.to_datetime64(), moment.tzinfo]


def _timestamp(parts: list[Any]) -> pd.Timestamp:
    moment, zone = pd.Timestamp(parts[0]), parts[1]
    return moment if zone is None else moment.tz_localize("UTC").tz_convert(zone)


# The tags are part of the file format. Each type has a tag, its parts, and its way back.
_TYPES: dict[type, tuple[str, Callable[[Any], Any], Callable[[Any], Any]]] = {
    tuple: ("tuple", list, tuple),
    dict: ("dict", lambda d: [list(item) for item in d.items()], dict),
    frozenset: ("frozenset", list, frozenset),
    bytes: ("bytes", bytes.hex, bytes.fromhex),
    complex: ("complex", str, complex),
    Decimal: ("decimal", str, Decimal),
    Fraction: ("fraction", str, Fraction),
    uuid.UUID: ("uuid", str, uuid.UUID),
    dt.date: ("date", str, dt.date.fromisoformat),
    dt.time: ("time", str, dt.time.fromisoformat),
    dt.datetime: (
        "datetime",
        lambda t: [str(t.replace(tzinfo=None)), t.tzinfo, t.fold],
        lambda p: dt.datetime.fromisoformat(p[0]).replace(tzinfo=p[1], fold=p[2]),
    ),
    dt.timedelta: (
        "timedelta",
        lambda t: [t.days, t.seconds, t.microseconds],
        lambda p: dt.timedelta(*p),
    ),
    dt.timezone: ("offset", lambda zone: zone.utcoffset(None), dt.timezone),
    ZoneInfo: ("zone", str, ZoneInfo),
    pd.Timestamp: ("Timestamp", _timestamp_parts, _timestamp),
    pd.Timedelta: ("Timedelta", pd.Timedelta.to_timedelta64, pd.Timedelta),
    pd.Period: (
        "Period",
        lambda p: [p.ordinal, p.freqstr],
        lambda p: pd.Period(ordinal=p[0], freq=p[1]),
    ),
    pd.Interval: ("Interval", lambda i: [i.left, i.right, i.closed], lambda p: pd.Interval(*p)),
    type(pd.NA): ("NA", lambda _: None, lambda _: pd.NA),
    type(pd.NaT): ("NaT", lambda _: None, lambda _: pd.NaT),
}
_READERS = {tag: read for tag, _, read in _TYPES.values()} | {
    "numpy": lambda p: np.array(p[1], dtype=p[0])[()],
    "dateutil": lambda name: pd.DatetimeTZDtype(tz=f"dateutil/{name}").tz,
}


def to_text(value: Any) -> str:
    return _dumps(_tagged(value))


def _tagged(value: Any) -> Any:
    kind = type(value)
    if value is None or kind in (str, int, float, bool):
        return value
    if kind is list:
        return [_tagged(item) for item in value]
    if kind in _TYPES:
        tag, parts, _ = _TYPES[kind]
        return {tag: _tagged(parts(value))}
    if isinstance(value, np.generic) and value.dtype.kind != "V":
        return {"numpy": [value.dtype.str, _plain(value)]}
    if isinstance(value, dt.tzinfo):
        # Other libraries' zones go by name.
        if kind.__name__ == "tzfile":
            return {"dateutil": tzinfo_to_string(value)}
        zone = string_to_tzinfo(tzinfo_to_string(value))
        offset = zone.utcoffset(None)
        return _tagged(ZoneInfo(str(zone)) if offset is None else dt.timezone(offset))
    raise TypeError(f"it holds a {kind.__name__}, which only pickle could store")


def _plain(value: np.generic) -> Any:
    if isinstance(value, np.longdouble | np.clongdouble):
        return str(value)
    return _tagged((value.astype(np.int64) if value.dtype.kind in "mM" else value).item())


def _untagged(entry: dict[str, Any]) -> Any:
    ((tag, parts),) = entry.items()
    return _READERS[tag](parts)


from_text: Callable[[str], Any] = json.JSONDecoder(object_hook=_untagged).decode
