"""Which columns act as which player."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
from pandas.api.types import is_list_like

from kinshap._runtime.arrays import Bools, Ints
from kinshap.tables.schema import Schema, listed


@dataclass(frozen=True, eq=False)
class Players:
    """The players of a game, in the order of their first columns."""

    names: tuple[str, ...]
    of_column: Ints
    """Each column's player, or -1 for a column that is never revealed."""
    tiers: Ints | None = None
    """Each player's tier, where earlier tiers always join first."""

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
        tiers = None if self.tiers is None else self.tiers[kept]
        return Players(names, number[self.of_column], tiers)

    def in_order(self, order: Any, schema: Schema, role: str = "order") -> Players:
        """With a user's tiers. Those list players, or columns by name or position."""
        columns, tier_of = schema.names, np.full(len(schema.names), -1)
        owned = {name: [k] for k, name in enumerate(columns)}
        owned |= {name: self.columns(k).tolist() for k, name in enumerate(self.names)}
        for tier, members in enumerate(tiers := list_tiers(order, role)):
            for name in (column_name(each, schema.source_names or columns) for each in members):
                if name not in owned:
                    raise ValueError(
                        f"{role} names {name!r}, which is not a feature that is explained. Choose "
                        f"from {listed(self.names, 20)}."
                    )
                if (tier_of[owned[name]] >= 0).any():
                    raise ValueError(f"{role} names {name!r} twice. Put each feature in one tier.")
                tier_of[owned[name]] = tier
        tier_of[tier_of < 0] = len(tiers)
        of_player = tier_of[np.unique(self.of_column, return_index=True)[1]]
        if len(split := self.of_column[tier_of != of_player[self.of_column]]):
            raise ValueError(
                f"{role} splits the group {self.names[split[0]]!r}, whose columns act as one "
                "feature. Name the group itself, in one tier."
            )
        return replace(self, tiers=of_player)

    @property
    def order(self) -> list[list[str]] | None:
        """The names in each tier."""
        if (tiers := self.tiers) is None:
            return None
        return [list(compress(self.names, tiers == tier)) for tier in np.unique(tiers)]

    def known_columns(self, coalitions: Bools) -> Bools:
        """(coalitions, players) to (coalitions, columns)."""
        if np.array_equal(self.of_column, np.arange(len(self))):
            return np.array(coalitions, order="C")
        return np.pad(coalitions, ((0, 0), (0, 1))).take(self.of_column, axis=1)


def list_tiers(order: Any, role: str) -> list[list[Any]]:
    """A user's order as lists. A single name stands for a tier of its own."""
    if not is_list_like(order, allow_sets=False) or isinstance(order, Mapping):
        raise TypeError(f'{role} must be a list of tiers, such as [["age", "sex"], ["income"]].')
    tiers = [list(tier) if is_list_like(tier) else [tier] for tier in order]
    if not (tiers and all(tiers)):
        raise ValueError(f"{role} has an empty tier, or none. Give each tier a feature.")
    return tiers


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
