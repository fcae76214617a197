"""Users' options as objects."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar

import numpy as np

Strategy = TypeVar("Strategy")


def resolve(
    option: str, given: Any, kind: type[Strategy], table: Mapping[str, type[Strategy]], *more: str
) -> Strategy:
    """The object that a name in `table` stands for, or `given` if it is one already."""
    if isinstance(given, kind):
        return given
    if isinstance(given, str) and given in table:
        return table[given]()
    names = ", ".join(f'"{name}"' for name in (*more, *table))
    package = kind.__module__.rpartition(".")[0]
    raise ValueError(f"{option} is {given!r}. Choose one of {names}, or an object from {package}.")


def settings_of(strategy: Any) -> dict[str, Any]:
    """A dependence's or a method's own options, as JSON can hold them."""
    if not is_dataclass(strategy):
        return {}
    given = {field.name: getattr(strategy, field.name) for field in fields(strategy)}
    plain = str | int | float | np.number | None
    return {name: value if isinstance(value, plain) else "given" for name, value in given.items()}
