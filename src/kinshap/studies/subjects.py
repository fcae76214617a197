"""Which rows of a user's table belong to one subject."""

from __future__ import annotations

from typing import Any

import numpy as np

from kinshap._runtime.arrays import Floats, Ints
from kinshap.dependence import Background
from kinshap.dependence.background import number_distinct
from kinshap.tables import Table, read_table
from kinshap.tables.schema import column_names, find_columns


def read_subjects(table: Any, subjects: Any, role: str) -> Any:
    """The labels that the option gives or names, or None."""
    if not isinstance(subjects, str):
        return subjects
    find_columns([subjects], column_names(table, role) or [], f"{role}, for subjects,")
    return read_table(table, role, keep=[subjects]).frame.iloc[:, 0].to_numpy()


def read_features(table: Any, subjects: Any, role: str) -> tuple[Table, Any]:
    """The table without a column that `subjects` names, and the subjects' labels."""
    labels, keep = read_subjects(table, subjects, role), None
    if isinstance(subjects, str):
        keep = [name for name in column_names(table, role) or () if name != subjects]
    return read_table(table, role, keep=keep), labels


def repeated_subjects(background: Background) -> Ints | None:
    """(distinct rows,) Each row's subject, given or found, or None if no subject has two rows."""
    n_rows = len(background.matrix) if background.subjects is None else background.size
    return background.units if background.n_units < max(n_rows, len(background.matrix)) else None


def place_rows(matrix: Floats, labels: Any, used: Ints | slice = slice(None)) -> Ints:
    """The place of each of the `used` rows among the distinct rows of their background."""
    labels = None if labels is None else np.asarray(labels, object)[used]
    return number_distinct(matrix[used], labels)
