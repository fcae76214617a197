"""A run over all parts, in this process or on a cluster, from wherever an earlier one stopped."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, TypeVar

import numpy as np
import pandas as pd

from kinshap._runtime.workers import Share, Workers
from kinshap.batch.captured_warnings import hearing, tell
from kinshap.batch.folder import Folder
from kinshap.batch.parts import Explain, Finished, Part, cut, explain_part, finish
from kinshap.explanation import Explanation
from kinshap.io import explanation_file
from kinshap.results.totals import Totals

if TYPE_CHECKING:
    from kinshap.batch.cluster import Cluster

Item = TypeVar("Item")

_REPEATED_ROWS = 8
_ROUNDING = 1e-5
"""A float32 model's outputs differ between machines by less than this share of their size."""


class Tally:
    """Adds the parts' totals in their own order, so that the order of arrival changes no digit."""

    def __init__(self) -> None:
        self.totals: Totals | None = None
        self._next = 0
        self._early: dict[int, Totals] = {}

    def __contains__(self, number: object) -> bool:
        return number in self._early or number in range(self._next)

    @property
    def n_rows(self) -> int:
        return sum(each.n_rows for each in (self.totals, *self._early.values()) if each)

    def add(self, number: int, totals: Totals) -> None:
        self._early[number] = totals
        while self._next in self._early:
            totals = self._early.pop(self._next)
            self.totals = totals if self.totals is None else self.totals + totals
            self._next += 1


def resume(explain: Explain, folder: Folder) -> Tally:
    """The parts that an earlier command finished. One that is damaged doesn't count."""
    tally, is_checked = Tally(), False
    for number in folder.finished():
        try:
            with explanation_file.opened(folder.part_path(number)) as (header, tables):
                folder.check_part(number, header)
                part = explanation_file.from_tables(header, tables)
        except explanation_file.UnreadableFile:
            warnings.warn(
                f"{folder.path.name} had damaged parts, which were made anew.", stacklevel=2
            )
            continue
        if not is_checked:
            _check_repeats(explain, part[:_REPEATED_ROWS], folder)
            is_checked = True
        tell(header.get("warnings", ()))
        tally.add(number, Totals.of(part))
    return tally


def _check_repeats(explain: Explain, before: Explanation, folder: Folder) -> None:
    """Other libraries or another processor can fit the same files to another model."""
    # Saved rows list only their own categories, whose codes a model would misread.
    rows = before.data
    rows = rows.astype(dict.fromkeys(rows.select_dtypes("category"), object))
    again = explain_part(explain, Part(0, 0, rows), Share())
    size = np.abs(before.values).max() + np.abs(before.base_values).max()
    differences = np.abs(again.values - before.values).reshape(len(before), -1).max(axis=1)
    # Rounding can make a single row stop one round of sampling later.
    if np.median(differences) > _ROUNDING * size:
        raise ValueError(
            f"{folder.path} can't be resumed here: rows that it holds now get other values, "
            "although the files and options are the same. Resume it with the machine and the "
            "libraries that began it, or delete the folder to start again."
        )


def run_parts(
    explain: Explain,
    frames: Iterable[pd.DataFrame],
    part_rows: int,
    *,
    tally: Tally,
    folder: Folder | None,
    cluster: Cluster | None,
    bar: Workers,
) -> Totals:
    """Explain the parts that `tally` lacks. Reading and writing overlap with the computing."""
    run = None if folder is None else folder.manifest.run
    done = {number for number in ([] if folder is None else folder.finished()) if number in tally}
    bar.advance(tally.n_rows)

    def keep(result: Callable[[], Finished]) -> None:
        finished = result()
        if folder is not None:
            folder.write_part(finished.number, finished.file)
        tally.add(finished.number, finished.totals)

    with ThreadPoolExecutor(1) as reader, ThreadPoolExecutor(1) as writer:
        parts = _read_ahead(reader, cut(frames, part_rows, done))
        engine = _in_process if cluster is None else cluster.explain_parts
        writing: Future[None] | None = None
        with closing(engine(explain, parts, run, bar.advance)) as results:
            for result in results:
                if writing is not None:
                    writing.result()
                writing = writer.submit(keep, result)
        if writing is not None:
            writing.result()
    assert tally.totals is not None
    return tally.totals


def _read_ahead(reader: ThreadPoolExecutor, items: Iterator[Item]) -> Iterator[Item]:
    coming = reader.submit(next, items, None)
    while (item := coming.result()) is not None:
        coming = reader.submit(next, items, None)
        yield item


def _in_process(
    explain: Explain, parts: Iterator[Part], run: str | None, advance: Callable[[float], None]
) -> Generator[Callable[[], Finished]]:
    for part in parts:
        with hearing() as warned:
            explanation = explain_here(explain, part, advance)
        tell(warned)
        yield partial(finish, explanation, part, run, warned)


def explain_here(explain: Explain, part: Part, advance: Callable[[float], None]) -> Explanation:
    """`explain_part` on all of this process's threads, with the bar following inside the part."""
    left: float = len(part.rows)

    def follow(rows: float) -> None:
        nonlocal left
        advance(step := min(rows, left))
        left -= step

    explanation = explain_part(explain, part, Share(advance=follow))
    follow(left)
    return explanation
