"""Matching a model, a background table and the options that name its columns."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from kinshap.dependence import Background
from kinshap.models import Model, Predictor, make_predictor
from kinshap.tables import Players, read_table
from kinshap.tables.schema import column_names, find_columns, listed


@dataclass(frozen=True, eq=False)
class Inputs:
    model: Model
    background: Background
    n_rows: int
    extra_features: list[str]
    ignored_columns: list[str]
    """Columns of the background that the model doesn't read, and that were not asked for."""


def read_inputs(
    model: Any,
    background: Any,
    *,
    output: str = "prediction",
    groups: Mapping[str, Iterable[Any]] | None = None,
    extra_features: Iterable[Any] | None = None,
    weights: Any = None,
) -> Inputs:
    predictor = make_predictor(model, output)
    extras = [extra_features] if isinstance(extra_features, str) else extra_features
    extras = [] if extras is None else list(extras)
    available = column_names(background, "The background")
    read = predictor.input_names(available)
    keep = None
    if available is not None and read is not None:
        keep = list(dict.fromkeys([*read, *_extra_names(extras, available)]))
    table = read_table(background, "The background", default_names=read, keep=keep)
    names = table.schema.names
    extras = _extra_names(extras, names)
    if read is None or not table.schema.named:
        read = [name for name in names if name not in extras]
    _check_model_columns(predictor, read, extras)
    positions = np.array(find_columns(read, names, "The background"))
    return Inputs(
        Model(predictor, table.schema, positions),
        Background.from_table(table, Players.from_groups(names, groups), weights),
        len(table.matrix),
        extras,
        [name for name in available or () if name not in names],
    )


def _extra_names(extras: list[Any], names: list[str]) -> list[str]:
    def name_of(extra: Any) -> str:
        by_position = isinstance(extra, int | np.integer) and str(extra) not in names
        return names[extra] if by_position and 0 <= extra < len(names) else str(extra)

    wanted = list(dict.fromkeys(map(name_of, extras)))
    find_columns(wanted, names, "For extra_features, the background")
    return wanted


def _check_model_columns(predictor: Predictor, read: list[str], extras: list[str]) -> None:
    if both := [name for name in extras if name in read]:
        raise ValueError(
            f"extra_features has {listed(both)}, which the model reads. List only columns that it "
            "doesn't read: the others are explained anyway."
        )
    if not read or predictor.n_inputs not in (None, len(read)):
        raise ValueError(
            f"The model takes {predictor.n_inputs or 'some'} columns, but the background gives it "
            f"{len(read)}. Pass the columns that it was trained on, and name any others in "
            "extra_features."
        )
