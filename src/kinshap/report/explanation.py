"""The report on an explanation."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from os import PathLike

from kinshap.atomic import atomic_write
from kinshap.explanation import Explanation
from kinshap.report.page import render_page
from kinshap.report.sections import accuracy, dependence, features, overview, repeat, waterfalls
from kinshap.report.sections.marginal import marginal_section, matching_rows
from kinshap.report.sections.rows import RowTable
from kinshap.report.subject import Subject

_BYTES_A_ROW, _LEAST_BYTES = 49, 4_900_000
"""The file's size: under 5 MB for 100,000 rows, and in proportion beyond."""


def write_report(
    explanation: Explanation,
    path: str | PathLike[str],
    *,
    marginal: Explanation | None = None,
    rows: Iterable[Hashable] | None = None,
    command: str | None = None,
    title: str | None = None,
    notes: Iterable[str] = (),
) -> None:
    """Write one HTML file that needs no network. It appears whole or not at all.

    Parameters
    ----------
    marginal : Explanation
        The same rows, or a sample of them with their index labels, under marginal dependence.
    rows : index labels
        The rows that get waterfalls; by default the highest, median and lowest prediction.
    command : str
        The command line that repeats the run; by default `info["command"]`, or a Python call.
    title : str
        The page's heading.
    notes : sentences
        Shown at the top of the page; by default `info["notes"]`.
    """
    subject = Subject(explanation)
    chosen = waterfalls.choose_rows(subject, rows)
    pair = None if marginal is None else (matching_rows(explanation, marginal), marginal)
    notes = notes or subject.info.get("notes") or ()
    with atomic_write(path) as file:
        lead = overview.lead(subject, [notes] if isinstance(notes, str) else list(notes))
        before = [
            overview.scope_section(subject),
            features.importance_section(subject),
            features.effects_section(subject),
            dependence.clusters_section(subject),
            dependence.choice_section(subject),
            marginal_section(subject, pair),
            accuracy.accuracy_section(subject),
            waterfalls.waterfalls_section(subject, chosen),
        ]
        last = repeat.repeat_section(subject, command or subject.info.get("command"))
        title = title or "Explanation of a model’s predictions"
        room = max(_LEAST_BYTES, _BYTES_A_ROW * len(explanation))
        room -= len(render_page(title, lead, [*before, last], "rows.js"))
        table = RowTable(subject).section(room)
        file.write(render_page(title, lead, [*before, table, last], "rows.js"))
