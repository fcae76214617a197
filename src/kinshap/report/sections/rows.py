"""The sections on single rows: waterfalls of a few, and a table of every row's reasons."""

from __future__ import annotations

import base64
import zlib
from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from kinshap._runtime.arrays import Bools, Floats, Ints
from kinshap._runtime.workers import slices
from kinshap.explanation import Explanation
from kinshap.report.figures import embed
from kinshap.report.page import Section
from kinshap.report.subject import Subject, by_output
from kinshap.results.ranks import rank_features
from kinshap.results.text import printable
from kinshap.results.uncertainty import BLOCK_CELLS
from kinshap.tables.schema import listed

_REASONS, _PAGE_LINES = 3, 25
_LONGEST_LABEL = 200
_MOST_DIGITS = 12
MAX_WATERFALLS = 50


def row_label(label: Hashable) -> str:
    text = ", ".join(map(str, label)) if isinstance(label, tuple) else str(label)
    fits = len(text) <= _LONGEST_LABEL and text.isprintable()
    return text if fits else printable(text, _LONGEST_LABEL)


def _rank_lines(explanation: Explanation, outputs: Ints, k: int) -> tuple[Ints, Floats, Bools]:
    """For (rows, lines) outputs: each line's `k` strongest features, their values and certainty."""
    values = by_output(explanation.values, explanation)
    errors = explanation._errors if len(explanation.shape) == 3 else explanation._errors[:, :, None]
    rows, parts = np.repeat(np.arange(len(outputs)), outputs.shape[1]), []
    columns = outputs.ravel()
    for block in slices(len(rows), BLOCK_CELLS // values.shape[1]):
        cells = np.s_[rows[block], :, columns[block]]
        value = values[cells]
        order, _, certain = rank_features(value, errors[cells], k, "both")
        parts.append((order, np.take_along_axis(value, order, axis=1), certain))
    order, top, certain = map(np.concatenate, zip(*parts, strict=True))
    return order, top, certain


class RowTable:
    """Numbers are whole multiples of the last digit shown, so the script rounds nothing again."""

    def __init__(self, subject: Subject, explanation: Explanation) -> None:
        """`explanation` has the subject's rows, or the first of them."""
        self.subject, predictions = subject, by_output(explanation.predictions, explanation)
        self.labels = [row_label(label) for label in explanation.index.tolist()]
        outputs = subject.listed_outputs(predictions)
        self.per_row, self.n_reasons = outputs.shape[1], min(_REASONS, subject.n_features)
        order, values, certain = _rank_lines(explanation, outputs, self.n_reasons)
        predictions = np.take_along_axis(predictions, outputs, axis=1).ravel()
        power = _last_digit(values[:, 0], predictions)
        self.decimals, self.suffix = (-power, "") if -8 <= power <= 0 else (2, f"e{power + 2}")
        self.columns: dict[str, np.ndarray] = {
            "output": outputs.ravel(),
            "prediction": np.rint(predictions / 10.0**power).astype(np.int64),
            "unconverged": np.repeat(~explanation.converged & (not subject.biased), self.per_row),
        }
        for rank in range(self.n_reasons):
            # A feature whose value is 0 is no reason.
            self.columns[f"feature{rank}"] = np.where(values[:, rank] == 0, -1, order[:, rank])
            self.columns[f"value{rank}"] = np.rint(values[:, rank] / 10.0**power).astype(np.int64)
            self.columns[f"uncertain{rank}"] = ~certain[:, rank]

    def section(self, room: int) -> Section:
        """The section with as many rows as fit into `room` bytes, and at least one page."""
        n_rows = len(self.labels)
        while True:
            section = self._section(n_rows)
            size = len(section.body.encode(errors="replace"))
            if size <= room or n_rows <= _PAGE_LINES:
                return section
            n_rows = max(_PAGE_LINES, int(0.99 * n_rows * room / size))

    def _section(self, n_rows: int) -> Section:
        subject, n_lines = self.subject, n_rows * self.per_row
        labels = np.array([label.encode() for label in self.labels[:n_rows]])
        data = {
            "rows": n_rows,
            "perRow": self.per_row,
            "pageLines": _PAGE_LINES,
            "reasons": self.n_reasons,
            "decimals": self.decimals,
            "suffix": self.suffix,
            "features": subject.labels,
            "outputs": subject.outputs,
            "labels": _pack(labels),
            "columns": {name: _pack(_unsigned(c[:n_lines])) for name, c in self.columns.items()},
        }
        page = [self._line(line) for line in range(min(n_lines, _PAGE_LINES))]
        names = [str(name) for name in subject.explanation.index.names if name is not None]
        return subject.section(
            "rows",
            "Each row’s reasons",
            data=data,
            page=page,
            n_lines=n_lines,
            heading=", ".join(names) or "Row",
        )

    def _line(self, line: int) -> dict[str, Any]:
        cells = {name: int(column[line]) for name, column in self.columns.items()}
        reasons = [
            cells[f"feature{rank}"] >= 0
            and {
                "feature": self.subject.labels[cells[f"feature{rank}"]],
                "value": self._text(cells[f"value{rank}"], "+"),
                "lowers": cells[f"value{rank}"] < 0,
                "uncertain": cells[f"uncertain{rank}"],
            }
            for rank in range(self.n_reasons)
        ]
        return {
            "label": self.labels[line // self.per_row],
            "output": self.subject.outputs[cells["output"]],
            "prediction": self._text(cells["prediction"], ""),
            "unconverged": cells["unconverged"],
            "reasons": reasons,
        }

    def _text(self, units: int, sign: str) -> str:
        text = f"{units / 10**self.decimals:{sign if units else ''},.{self.decimals}f}"
        return (text + self.suffix).replace("-", "−").replace("e−", "e-")


def _last_digit(strongest: Floats, predictions: Floats) -> int:
    """The power of ten that gives a usual row's strongest value three digits."""
    sizes = np.abs(strongest[strongest != 0])
    largest = max(sizes.max(initial=0), np.abs(predictions).max()) or 1.0
    power = int(np.floor(np.log10(np.median(sizes) if sizes.size else largest))) - 2
    power = 0 if 0 < power < 7 else power
    return max(power, int(np.ceil(np.log10(largest))) - _MOST_DIGITS)


def _unsigned(column: Ints) -> np.ndarray:
    """0, -1, 1, -2 … as 0, 1, 2, 3 …, in the fewest bytes."""
    folded = 2 * np.abs(column.astype(np.int64)) - (column < 0)
    return folded.astype(np.min_scalar_type(folded.max()).newbyteorder("<"))


def _pack(items: np.ndarray) -> str:
    """All first bytes, then all second bytes, and so on: bytes in the same place are alike."""
    planes = items.view(np.uint8).reshape(len(items), -1).T
    packer = zlib.compressobj(strategy=zlib.Z_RLE)
    # Each plane ends its block, and so gets a code of its own.
    blocks = [packer.compress(plane.tobytes()) + packer.flush(zlib.Z_BLOCK) for plane in planes]
    return base64.b64encode(b"".join(blocks) + packer.flush()).decode()


def named_rows(index: pd.Index, wanted: Sequence[Hashable]) -> dict[int, str]:
    """The positions of the rows with these labels, which need no reason to be drawn."""
    found = [index.to_flat_index().get_indexer_for([label]) for label in wanted]
    if missing := [label for label, places in zip(wanted, found, strict=True) if places[0] < 0]:
        raise ValueError(
            f"rows has {listed(missing)}, but no explained row has such an index label. The labels "
            f"begin with {listed(index[:5].tolist())}."
        )
    chosen = {int(position): "" for places in found for position in places}
    if len(chosen) > MAX_WATERFALLS:
        raise ValueError(
            f"rows names {len(chosen):,} rows, and a report has at most {MAX_WATERFALLS} "
            "waterfalls. Name fewer: the table lists the reasons of the others."
        )
    return chosen


def telling_rows(subject: Subject) -> dict[int, str]:
    """The positions of the rows that get waterfalls by default, each with the reason for it."""
    if subject.n_rows == 1:
        return {0: ""}
    if subject.rival_outputs:
        scores, what = subject.predictions.max(axis=1), "prediction for a row’s leading output"
    else:
        (output,) = subject.strongest_outputs(1)
        scores, what = subject.predictions[:, output], "prediction"
    order = np.argsort(scores, kind="stable")
    median = "sample’s median" if subject.n_sampled else "median"
    places = {len(order) - 1: "highest", (len(order) - 1) // 2: median, 0: "lowest"}
    return {int(order[place]): f"the {name} {what}" for place, name in places.items()}


def waterfalls_section(subject: Subject, rows: Explanation, chosen: dict[int, str]) -> Section:
    index = rows.index
    shown: list[dict[str, str]] = []
    for position, reason in chosen.items():
        leading = int(rows.predictions[position].argmax())
        output = leading if subject.rival_outputs else subject.strongest_outputs(1)[0]
        label = row_label(index[position : position + 1].tolist()[0])
        draw = partial(rows.plot.waterfall, position, output=output)
        figure = embed(draw, f"Waterfall {len(shown) + 1}: the row {label}")
        shown.append({"label": label, "reason": reason, "figure": figure})
    return subject.section("waterfalls", "Single rows, step by step", shown=shown)
