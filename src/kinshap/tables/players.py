"""Which columns act as which player."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pandas.api.types import is_list_like

from kinshap._runtime.arrays import Bools, Ints
from kinshap.tables.schema import listed


@dataclass(frozen=True, eq=False)
class Players:
    """The players of a game, in the order of their first columns."""

    names: tuple[str, ...]
    of_column: Ints
    """Each column's player, or -1 for a column that is never revealed."""

    def __len__(self) -> int:
        return len(self.names)

    @classmethod
    def from_groups(
        cls, columns: Sequence[str], groups: Mapping[str, Iterable[Any]] | None = None
    ) -> Players:
        """One player a group, and one for each other column. Members are names or positions."""
        group_of: dict[int, str] = {}
        position_of = {name: k for k, name in enumerate(columns)}
        for group, members in name_members(groups, columns).items():
            for position in map(position_of.__getitem__, members):
                if position in group_of:
                    raise ValueError(
                        f"Groups overlap: column {columns[position]!r} is in {group_of[position]!r}"
                        f" and again in {group!r}. Keep each column in one group."
                    )
                group_of[position] = group
        single = {name for k, name in enumerate(columns) if k not in group_of}
        if clashes := sorted(single & set(group_of.values())):
            raise ValueError(
                f"The group {listed(clashes)} has the name of a column outside it. Rename it."
            )
        owners = [group_of.get(k, name) for k, name in enumerate(columns)]
        number = {name: k for k, name in enumerate(dict.fromkeys(owners))}
        return cls(tuple(number), np.array([number[owner] for owner in owners]))

    def columns(self, player: int | np.integer[Any]) -> Ints:
        return np.flatnonzero(self.of_column == player)

    def keep(self, kept: Bools) -> Players:
        """The game among the kept players alone."""
        number = np.append(np.where(kept, np.cumsum(kept) - 1, -1), -1)
        names = tuple(name for name, stays in zip(self.names, kept, strict=True) if stays)
        return Players(names, number[self.of_column])

    def known_columns(self, coalitions: Bools) -> Bools:
        """(coalitions, players) to (coalitions, columns)."""
        if np.array_equal(self.of_column, np.arange(len(self))):
            return np.array(coalitions, order="C")
        return np.pad(coalitions, ((0, 0), (0, 1))).take(self.of_column, axis=1)


def name_members(groups: Any, columns: Sequence[str]) -> dict[str, list[str]]:
    """Users' groups, with each member as the name of one of `columns`."""
    if not isinstance(groups, Mapping | None):
        raise TypeError('groups must be a dict such as {"name": ["column", "column"]}.')
    named, known = {}, set(columns)
    for group, given in (groups or {}).items():
        members = list(given) if is_list_like(given) else [given]
        if not members:
            raise ValueError(f"The group {group!r} is empty. Give it a column, or remove it.")
        named[str(group)] = [column_name(member, columns) for member in members]
        if unknown := [name for name in named[str(group)] if name not in known]:
            raise ValueError(
                f"The group {group!r} names {listed(unknown)}, which is not a column that is "
                f"explained. Choose from {listed(columns)}."
            )
    return named


def column_name(given: Any, columns: Sequence[str]) -> str:
    """A name as it is, or the name at a position."""
    by_position = isinstance(given, int | np.integer) and str(given) not in columns
    return columns[given] if by_position and 0 <= given < len(columns) else str(given)
