"""A scorecard's points, and ranked reasons as columns of the command's CSV."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from kinshap.cli.options import Reading, ReasonCodes
from kinshap.cli.paths import kind_of
from kinshap.cli.reading.blocks import match_name
from kinshap.cli.reading.files import Source
from kinshap.cli.run import Run
from kinshap.explanation import Explanation
from kinshap.results.ranks import by_label, check_labels, rank_outputs
from kinshap.tables.schema import listed


@dataclass(frozen=True)
class Points:
    """Points fall as the log-odds of the explained class rise."""

    factor: float
    offset: float

    @classmethod
    def read(cls, text: str | None) -> Points | None:
        if text is None:
            return None
        try:
            score, odds, doubling = map(float, text.split(","))
            slope = doubling / math.log(2)
            points = cls(-slope, score - slope * math.log(odds))
        except ValueError:
            points = cls(0, 0)
        if not (points.factor and math.isfinite(points.factor + points.offset)):
            raise ValueError(
                f"--points is {text!r}. Write SCORE,ODDS,DOUBLING: 600,50,20 means 600 points at "
                "odds of 50 to 1 against the explained class, and 20 more for twice those odds."
            )
        return points

    @staticmethod
    def check(info: Mapping[str, Any], outputs: Sequence[str]) -> None:
        if info["scale"] != "log-odds" or len(outputs) > 1:
            raise ValueError(
                f"--points needs the log-odds of one class, but the values are on the scale "
                f"{info['scale']!r} for {listed(list(outputs))}. Explain a classifier of two "
                "classes with --output raw, or leave --points out."
            )

    def __call__(self, explanation: Explanation) -> Explanation:
        self.check(explanation.info, explanation.output_names)
        return explanation.rescale(self.factor, self.offset, name="points")


class InPoints:
    """An explainer whose results are in points, on this machine and on a worker."""

    def __init__(self, explain: Any, points: Points) -> None:
        self.__wrapped__, self._points = explain, points
        if (problem := getattr(explain, "problem", None)) is not None:
            points.check(problem.info, problem.model.output_names)

    def __call__(self, rows: pd.DataFrame) -> Explanation:
        return self._points(self.__wrapped__(rows))


class ReasonColumns:
    """What --reasons and its flags ask for. All of it is checked before a row is explained."""

    def __init__(self, run: Run, options: ReasonCodes, out: Sequence[Path]) -> None:
        given = [k for k in ("direction", "labels", "min_value") if vars(options)[k] is not None]
        if "html" in map(kind_of, out) and "direction" in given:
            given.remove("direction")
        if options.reasons is None and given:
            raise ValueError(f"--{given[0].replace('_', '-')} is for reasons. Add --reasons K.")
        if options.reasons is not None and "csv" not in map(kind_of, out):
            raise ValueError("--reasons are columns of a CSV file. Add --out reasons.csv.")
        if not math.isfinite(options.min_value or 0):
            raise ValueError(f"--min-value is {options.min_value}. Pass a size, 0 or more.")
        self._options = options
        self._labels = {} if options.labels is None else _read_labels(run, options.labels)

    def match(self, features: list[str]) -> None:
        """Take the file's names for the features that they spell."""
        spelled = {match_name(name, features) or name: own for name, own in self._labels.items()}
        self._labels = check_labels(spelled, features)

    def of(self, explanation: Explanation) -> pd.DataFrame:
        """One line a row. Ranks that a row has no reason for are empty."""
        options = self._options
        columns: dict[str, pd.Series] = {}
        if options.reasons is None:
            return pd.DataFrame()
        summed, wording = by_label(explanation, self._labels)
        direction: Any = str(options.direction or "both")
        order, is_listed, certain = rank_outputs(
            summed, options.reasons, direction, options.min_value or 0.0
        )
        rows, several = np.arange(len(summed)), len(summed.shape) == 3
        for output, rank in np.ndindex(order.shape[1:]):
            features = order[:, output, rank]
            cells = (rows, features, output)[: 2 + several]
            end = f":{rank + 1}" + f":{summed.output_names[output]}" * several
            found = {
                "reason": pd.Series(wording.take(features)),
                "reason_value": pd.Series(summed.values[cells]),
                "reason_std_error": pd.Series(summed.std_errors[cells]),
                "reason_certain": pd.Series(certain[:, output, rank], dtype="boolean"),
            }
            columns |= {k + end: own.where(is_listed[:, output, rank]) for k, own in found.items()}
        return pd.DataFrame(columns)


def _read_labels(run: Run, path: Path) -> dict[str, str]:
    source = Source(path, Reading(), run.note)
    wanted = source.first.find(["feature", "label"], "which the file of --labels needs")
    names, words = (source.column(name).fillna("").astype(str).str.strip() for name in wanted)
    if names.duplicated().any():
        twice = listed(names[names.duplicated()].tolist())
        raise ValueError(f"{path} has {twice} twice. Give each feature one label.")
    return dict(zip(names, words, strict=True))
