"""What a summary needs of all rows. The totals of parts add up to those of the whole."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import pandas as pd

from kinshap.results.learned import frame_heading
from kinshap.results.uncertainty import AbsoluteSums

if TYPE_CHECKING:
    from kinshap.explanation import Explanation


@dataclass(frozen=True, eq=False)
class Totals:
    sums: AbsoluteSums
    n_converged: int
    feature_names: list[str]
    output_names: list[str]
    info: dict[str, Any]

    @classmethod
    def of(cls, explanation: Explanation) -> Totals:
        return cls(
            AbsoluteSums.of(explanation.values, explanation.std_errors, explanation.error_draws),
            int(explanation.converged.sum()),
            explanation.feature_names,
            explanation.output_names,
            explanation.info,
        )

    @property
    def n_rows(self) -> int:
        return self.sums.n_rows

    def __add__(self, later: Totals) -> Totals:
        return replace(
            self,
            sums=self.sums + later.sums,
            n_converged=self.n_converged + later.n_converged,
            info=common_info([self.info, later.info]),
        )

    def with_info(self, entries: Mapping[str, Any]) -> Totals:
        return replace(self, info={**self.info, **entries})

    def importance(self) -> pd.DataFrame:
        if not self.n_rows:
            raise ValueError("This explanation has no rows to average. Select at least one.")
        sizes, errors = self.sums.means()
        index = pd.Index(self.feature_names, name="feature")
        if sizes.ndim == 2:
            index = pd.MultiIndex.from_product([index, pd.Index(self.output_names, name="output")])
        frame = pd.DataFrame({"importance": sizes.ravel(), "std_error": errors.ravel()}, index)
        frame.attrs, frame.columns.name = self.info, frame_heading(self.info)
        return frame


def common_info(infos: list[dict[str, Any]]) -> dict[str, Any]:
    """Parts have the same info, unless rows of one left a shortcut. Then that one says so.

    Their counts of learned and sampled rows add up.
    """
    common = max(infos, key=lambda info: "general_path" in info)
    if counts := common.get("row_counts"):
        totals = {kind: sum(info["row_counts"][kind] for info in infos) for kind in counts}
        return common | {"row_counts": totals}
    return common
