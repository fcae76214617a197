"""One part of the rows, and the work on it. That is the same in the process and on a worker."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator
from itertools import count
from typing import NamedTuple

import pandas as pd
import pyarrow as pa

from kinshap._runtime.workers import SHARE, Share
from kinshap.explanation import Explanation
from kinshap.io import explanation_file
from kinshap.io import stored_columns as stored
from kinshap.results.totals import Totals

Explain = Callable[[pd.DataFrame], Explanation]
"""An `Explainer`, or anything else that explains each row on its own. Workers need it pickled."""

_PART_VALUES = (2**19, 2**21)
_WIDE_ROWS = 4096
"""Each column of a part has a fixed cost, so wide parts get these rows, or the most values."""
_PART_EVALUATIONS = 2**26
_FEWEST_SAMPLED_ROWS = 256
_PARTS_A_THREAD = 8


class Part(NamedTuple):
    number: int
    start: int
    """The position of its first row among all."""
    rows: pd.DataFrame


class Finished(NamedTuple):
    number: int
    totals: Totals
    file: pa.Buffer | None
    """The part as Parquet, if the run has a folder."""
    warned: list[str]


def usual_part_rows(explain: Explain, n_rows: int, n_columns: int, cluster_threads: int) -> int:
    """Some seconds of work and tens of megabytes, and enough parts to keep a cluster busy."""
    from kinshap.explainer import Explainer

    route = explain.planner.route if isinstance(explain, Explainer) else None
    width = n_columns * (len(route.base) if route else 1)
    size = min(max(_PART_VALUES[0] // width, _WIDE_ROWS), _PART_VALUES[1] // width)
    if route and (evaluations := route.evaluations_per_row):
        size = min(size, max(_FEWEST_SAMPLED_ROWS, int(_PART_EVALUATIONS / evaluations)))
    if cluster_threads:
        shared = -(-n_rows // (_PARTS_A_THREAD * cluster_threads))
        size = min(size, max(_FEWEST_SAMPLED_ROWS, shared))
    return max(1, size)


def cut(frames: Iterable[pd.DataFrame], size: int, done: Container[int] = ()) -> Iterator[Part]:
    """Frames of any lengths as parts of `size` rows, less those that are `done`."""
    for number, pieces in zip(count(), _pieces(frames, size)):
        if number not in done:
            yield Part(number, number * size, pd.concat(pieces) if pieces[1:] else pieces[0])


def _pieces(frames: Iterable[pd.DataFrame], size: int) -> Iterator[list[pd.DataFrame]]:
    pieces, room = [], size
    for frame in frames:
        start = 0
        while start < len(frame):
            pieces.append(piece := frame.iloc[start : start + room])
            start, room = start + len(piece), room - len(piece)
            if not room:
                yield pieces
                pieces, room = [], size
    if pieces:
        yield pieces


def explain_part(explain: Explain, part: Part, share: Share) -> Explanation:
    token = SHARE.set(share)
    try:
        return explain(part.rows)
    except Exception as error:
        if part.number:
            error.add_note(f"This was in the part that begins after {part.start:,} rows.")
        raise
    finally:
        SHARE.reset(token)


def finish(explanation: Explanation, part: Part, run: str | None, warned: list[str]) -> Finished:
    """All that is left to do with the result is to write bytes and add totals."""
    number, index = part.number, part.rows.index
    if run is None:
        return Finished(number, Totals.of(explanation), None, warned)
    header, tables = explanation_file.as_tables(explanation)
    dtypes = {str(name): dtype for name, dtype in part.rows.dtypes.items()}
    for name, note in zip(stored.read_headers(header["headers"]), header["columns"], strict=True):
        stored.note_ranks(note, dtypes.get(str(name)))
    for level, note in enumerate(header["index"]["levels"][: index.nlevels]):
        stored.note_ranks(note, index.get_level_values(level).dtype)
    file = pa.BufferOutputStream()
    explanation_file.write(file, header | {"part": [run, number], "warnings": warned}, tables)
    return Finished(number, Totals.of(explanation), file.getvalue(), warned)
