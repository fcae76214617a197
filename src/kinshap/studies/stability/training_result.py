"""The result of `training_stability`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from kinshap._runtime.arrays import Ints
from kinshap.results.text import counted
from kinshap.studies.stability.spread import Spread, agreement
from kinshap.studies.stability.study import Output, Study
from kinshap.studies.stability.training_sets import SMOTE
from kinshap.tables.schema import listed

if TYPE_CHECKING:
    from kinshap.plots.stability import TrainingPlots

SCORE_NAMES = {
    "balanced_accuracy": "balanced accuracy",
    "f1": "F1",
    "auc": "AUC",
    "r2": "R²",
    "rmse": "RMSE",
}
_MOST_WIDENING = 100.0
"""Splits with the very same training rows have no bound, but ranks need a finite one."""


class TrainingStability(Study):
    """How scores and explanations move with the training set's size and class balance.

    Splits that share a part q of their training rows differ less than independent samples would:
    by a factor of 1 − q in variance for a smooth model, and by less for any other (Efron and
    Stein, 1981). So the spread across splits is a lower bound, and `..._upper` is the upper one.
    The ranks' intervals are those at the upper bound.

    Examples
    --------
    >>> import numpy as np, kinshap
    >>> from sklearn.linear_model import LinearRegression
    >>> X = np.random.default_rng(0).normal(size=(100, 2))
    >>> options = {"fractions": [1.0], "cv": 2, "dependence": "marginal", "n_jobs": 1}
    >>> study = kinshap.training_stability(LinearRegression(), X, X @ [2, 1], **options)
    >>> study.summary()["r2"].round(3).tolist()
    [1.0]
    """

    keys, size_key, repeat_key = ("estimator", "fraction", "balance"), "fraction", "split"
    true_balance = SMOTE

    def __init__(
        self,
        settings: pd.DataFrame,
        spreads: Sequence[Spread],
        info: dict[str, Any],
        rows: Ints,
        scores: pd.DataFrame,
        overlaps: pd.Series,
    ) -> None:
        self._scores, self._overlaps = scores, overlaps.to_numpy()
        with np.errstate(divide="ignore"):
            self._widening = 1 / np.sqrt(1 - self._overlaps)
        super().__init__(settings, self._widened(spreads), info, rows)

    def _widened(self, spreads: Sequence[Spread]) -> list[Spread]:
        pairs = zip(spreads, self._widening.clip(max=_MOST_WIDENING), strict=True)
        return [replace(spread, widening=factor) for spread, factor in pairs]

    @property
    def plot(self) -> TrainingPlots:
        """`plot()` or `plot.score_against_stability()`, and those of `stability`."""
        from kinshap.plots.stability import TrainingPlots

        return TrainingPlots(self)

    @property
    def score_names(self) -> dict[str, str]:
        """The columns of scores, each with its name in a sentence. The first is the default."""
        return {column: name for column, name in SCORE_NAMES.items() if column in self._scores}

    def to_frame(self, output: Output = None) -> pd.DataFrame:
        """One line for each estimator, fraction, balance and feature, with the mean scores."""
        frame, n_features = super().to_frame(output), len(self._info["feature_names"])
        for name in ("importance_std", "value_std"):
            frame[f"{name}_upper"] = frame[name] * np.repeat(self._widening, n_features)
        for name, means in self._score_means().items():
            frame[name] = np.repeat(means.to_numpy(), n_features)
        return frame

    def summary(self, output: Output = None) -> pd.DataFrame:
        """One line for each estimator, fraction and balance: its scores beside its spread."""
        frame = super().summary(output).assign(overlap=self._overlaps)
        frame["relative_spread_upper"] = frame["relative_spread"] * self._widening
        outputs, top_k = self._outputs(output), self._info["top_k"]
        least = [agreement(each.independent_importances(outputs), top_k) for each in self._spreads]
        for name, column in pd.DataFrame(least).items():
            frame[f"{name}_lower"] = np.minimum(column, frame[name])
        return frame.join(self._score_means())

    def scores(self) -> pd.DataFrame:
        """Each split's scores on its validation rows, which are all real."""
        return self._scores.copy()

    def read_score(self, score: str | None) -> str:
        """The column of a score that the study has; by default the first."""
        if score is not None and score not in self.score_names:
            raise ValueError(f"score is {score!r}. Choose from {listed(list(self.score_names))}.")
        return score or next(iter(self.score_names))

    def verdict(self, score: str | None = None, output: Output = None) -> pd.DataFrame:
        """Two lines of `summary` for each estimator: its best-scoring and its most stable setting.

        `criterion` is "score" or "stability", and `agree` says whether they are the same setting.
        """
        score, summary = self.read_score(score), self.summary(output)
        merit = -summary[score] if score == "rmse" else summary[score]
        # A model that is constant has nothing to be stable about, and ties go to the other aim.
        ranked = summary.assign(merit=-merit, spread=summary["relative_spread"].fillna(np.inf))
        parts = []
        for _, own in ranked.groupby("estimator", sort=False):
            orders = (["merit", "spread"], ["spread", "merit"])
            best, steadiest = (own.sort_values(order).index[0] for order in orders)
            labels = {"criterion": ["score", "stability"], "agree": best == steadiest}
            parts.append(summary.loc[[best, steadiest]].assign(**labels))
        return pd.concat(parts, ignore_index=True)

    def findings(self, score: str | None = None) -> list[str]:
        """What the study found and what limits it, in sentences."""
        score, found = self.read_score(score), []

        def described(line: Any) -> str:
            return (
                f"{100 * line.fraction:g}% of the data with balance {line.balance} "
                f"({self.score_names[score]} {getattr(line, score):.3f}, importance "
                f"± {line.relative_spread:.1%})"
            )

        for name, pair in self.verdict(score).groupby("estimator", sort=False):
            best, steadiest = pair.itertuples()
            if best.agree:
                found.append(f"{name}: {described(best)} scores best, and is also the most stable.")
                continue
            close = " The two scores are within the noise between splits."
            found.append(
                f"{name}: the best-scoring setting is not the most stable. {described(best)} "
                f"scores best, and {described(steadiest)} is the most stable."
                + close
                * self._scores_tie(best, steadiest, score)
            )
        found.append(
            f"Splits share up to {self._overlaps.max():.0%} of their training rows. Independent "
            "samples would differ by between the spread across splits and its upper bound. The "
            "ranks' intervals are those at the upper bound."
        )
        return found + self._noise_notes()

    def _scores_tie(self, one: Any, other: Any, score: str) -> bool:
        """Whether two settings' scores, paired by split, are within two standard errors."""
        settings = self._scores.groupby(list(self.keys))[score]
        first, second = (
            settings.get_group(tuple(getattr(line, key) for key in self.keys)).to_numpy()
            for line in (one, other)
        )
        differences = first - second
        return bool(
            abs(differences.mean()) <= 2 * differences.std(ddof=1) / np.sqrt(len(differences))
        )

    def _score_means(self) -> pd.DataFrame:
        settings = self._scores.groupby(list(self.keys), sort=False)[list(self.score_names)]
        return settings.mean().reset_index(drop=True)

    def __repr__(self) -> str:
        names, summary = self.score_names, self.summary()
        table = [("estimator", "balance", "rows", *names.values(), "importance ±", "Kendall's tau")]
        for _, series in summary.groupby(self.series_keys, sort=False):
            table += [
                (
                    *(line.estimator, line.balance, f"{line.size:,}"),
                    *(f"{getattr(line, name):.3f}" for name in names),
                    f"{line.relative_spread:.1%} to {line.relative_spread_upper:.1%}",
                    f"{line.kendall_tau_lower:.2f} to {line.kendall_tau:.2f}",
                )
                for line in series.itertuples()
            ]
        title = f"Training stability over {counted(self._info['splits'], 'split')} a setting"
        return self._text(title, table, self.findings())
