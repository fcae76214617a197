"""Which columns act as which player."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kinshap.arrays import Bools, Ints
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
        if not isinstance(groups, Mapping | None):
            raise TypeError('groups must be a dict such as {"name": ["column", "column"]}.')
        group_of: dict[int, str] = {}
        for group, members in (groups or {}).items():
            for position in _member_positions(str(group), members, columns):
                if position in group_of:
                    raise ValueError(
                        f"Groups overlap: column {columns[position]!r} is in {group_of[position]!r}"
                        f" and again in {group!r}. Keep each column in one group."
                    )
                group_of[position] = str(group)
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
        return np.ascontiguousarray(np.pad(coalitions, ((0, 0), (0, 1)))[:, self.of_column])


def _member_positions(group: str, members: Iterable[Any], columns: Sequence[str]) -> list[int]:
    members = [members] if isinstance(members, str) else list(members)
    if not members:
        raise ValueError(f"The group {group!r} is empty. Give it a column, or remove it.")
    positions = []
    for member in members:
        if str(member) in columns:
            positions.append(columns.index(str(member)))
        elif isinstance(member, int | np.integer) and 0 <= member < len(columns):
            positions.append(int(member))
        else:
            raise ValueError(
                f"The group {group!r} names {member!r}, which is not a column that is explained. "
                f"Choose from {listed(columns)}."
            )
    return positions
