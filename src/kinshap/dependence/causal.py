"""Known features are set by intervention, and unknown ones are drawn tier by tier.

This is Theorem 1 of Heskes, Sijben, Bucur and Claassen (2020). A tier's unknown features are drawn
given all earlier tiers, and also given the tier's own known features unless it is confounded.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from kinshap._runtime.arrays import Bools, Floats, Ints
from kinshap._runtime.options import resolve, settings_of
from kinshap._runtime.workers import slices
from kinshap.dependence.background import Background
from kinshap.dependence.base import SHARED, Dependence, Plan, Sampler, SamplingHints
from kinshap.dependence.committee import Committee
from kinshap.dependence.draws import bits_of, scramble, sobol_uniforms, spread_uniforms
from kinshap.dependence.registry import DEPENDENCES
from kinshap.tables.players import list_tiers

_RUN_DRAWS = 8
"""A plan gives all its rows the same noise. So a run of this many earlier draws is drawn from this
many times, and each keeps another of its results."""
_PREPARED_CELLS = 2**17
_ROLE = "Causal's order"


@dataclass(frozen=True, eq=False)
class Causal(Dependence):
    """Causal Shapley values: what setting a feature does, directly and through its effects.

    They rest on the order that you give, which kinshap can't check against the data.

    Parameters
    ----------
    order : list of lists of features
        Tiers, with causes before their effects. Features that it doesn't name form a last tier.
    confounded : bool or list of bool, default False
        For all tiers, or one for each. True says that a tier's features go together through a
        hidden common cause, so setting one leaves the others alone. False says that they act on
        each other. With one for each named tier, a last tier of unnamed features is not confounded.
    conditional : str or Dependence, default "auto"
        The conditional model that draws each tier. By default the committee, whose errors count
        the doubt about that model.

    Examples
    --------
    >>> import numpy as np
    >>> import kinshap
    >>> from kinshap.dependence import Causal
    >>> X = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 1000)
    >>> chain = Causal([["x0"], ["x1"]], conditional="gaussian")
    >>> found = kinshap.explain(lambda X: X[:, 0], np.ones((1, 2)), X, dependence=chain)
    >>> np.allclose(found.values, [1, 0], atol=0.1)  # An effect gets no credit for its cause.
    True
    """

    order: Sequence[Any]
    confounded: bool | Sequence[bool] = False
    _: KW_ONLY
    conditional: str | Dependence = "auto"

    name = question = "causal"
    in_auto = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "order", list_tiers(self.order, _ROLE))
        flags = np.asarray(self.confounded)
        if flags.dtype != bool or flags.ndim > 1:
            raise TypeError(
                f"confounded is {self.confounded!r}. Pass True or False, or one of them a tier."
            )
        object.__setattr__(self, "confounded", flags.tolist())
        if (model := self.conditional_model).question != Committee.question:
            raise ValueError(
                f'Causal draws each tier from a conditional model, and "{model.name}" is none. Use '
                'conditional="auto", or a model such as "gaussian".'
            )
        for trait in ("takes_infinity", "counts_neighbours"):
            object.__setattr__(self, trait, getattr(model, trait))

    @property
    def conditional_model(self) -> Dependence:
        known: dict[str, type[Dependence]] = {"auto": Committee, **DEPENDENCES}
        return resolve("conditional", self.conditional, Dependence, known)  # type: ignore[type-abstract]

    def tiers(self, background: Background) -> Tiers:
        players = background.players.in_order(self.order, background.schema, _ROLE)
        assert players.tiers is not None and players.order is not None
        flags, count = self.confounded, len(players.order)
        flags = [flags] * count if isinstance(flags, bool) else list(flags)
        if len(flags) not in (len(self.order), count):
            raise ValueError(
                f"confounded has {len(flags)} flags, but the order has {count} tiers. Pass one "
                "flag for all tiers, or one for each."
            )
        flags += [False] * (count - len(flags))
        return Tiers(players.tiers[players.of_column], flags, players.order)

    def fit(self, background: Background, seed: int) -> Sampler:
        return self.intervening(self.conditional_model.fit(background, seed))

    def intervening(self, fitted: Sampler) -> Sampler:
        """The sampler that rests on a fit of the conditional model."""
        model = self.conditional_model
        info = {"dependence": model.name, "dependence_options": settings_of(model)}
        return CausalSampler(fitted, self.tiers(fitted.background), info)


@dataclass(frozen=True, eq=False)
class Tiers:
    of_column: Ints
    confounded: list[bool]
    names: list[list[str]]


class CausalSampler(Sampler):
    def __init__(self, inner: Sampler, tiers: Tiers, info: dict[str, Any]) -> None:
        self.inner, self.tiers, self._info = inner, tiers, info
        self.background, self.usual_draws = inner.background, max(_RUN_DRAWS, inner.usual_draws)
        self.members = tuple(
            member._replace(sampler=CausalSampler(member.sampler, tiers, info))
            for member in inner.members
        )

    @property
    def constant(self) -> Bools:
        return self.inner.constant

    @property
    def info(self) -> dict[str, Any]:
        assumed = {"causal_order": self.tiers.names, "confounded": self.tiers.confounded}
        return self._info | self.inner.info | assumed

    @property
    def bytes_per_coalition(self) -> int:
        return self.inner.bytes_per_coalition * len(self.tiers.names)

    def with_hints(self, hints: SamplingHints) -> Sampler:
        return CausalSampler(self.inner.with_hints(hints), self.tiers, self._info)

    def unreadable(self, rows: Floats) -> Bools:
        return self.inner.unreadable(rows)

    def prepare(self, rows: Floats) -> tuple[Any, Floats]:
        return self.inner.prepare(rows), np.ascontiguousarray(rows.T)

    def prepare_each(self, tables: list[Floats]) -> Iterable[Any]:
        """The inner sampler's form of each (columns, rows) table. One call serves all."""
        if self._row_axes is None:
            return (self.inner.prepare(table.T) for table in tables)
        whole = self.inner.prepare(np.concatenate(tables, axis=1).T)
        ends = pairwise(accumulate((table.shape[1] for table in tables), initial=0))
        return (_some_rows(whole, self._row_axes, slice(*own)) for own in ends)

    @cached_property
    def _row_axes(self) -> Any:
        """None for a sampler whose prepared rows are not plain arrays."""
        with suppress(AttributeError, ValueError):
            return _row_axes(*(self.inner.prepare(self.background.matrix[[0] * n]) for n in (1, 2)))
        return None

    def plan(self, known: Bools, starts: Ints, streams: Floats) -> Plan:
        """A draw fills all later tiers too, and stands until an intervention comes before them."""
        tier_of, confounded = self.tiers.of_column, np.array(self.tiers.confounded)

        def given(tier: Any, known: Bools) -> Bools:
            return (tier_of < tier) | ((tier_of == tier) & known & ~confounded[tier])

        own_streams = sobol_uniforms(np.ones(len(streams), int), streams, len(confounded) + 1).T
        first = np.where(known, len(confounded) - 1, tier_of).min(axis=1)
        plan = self.inner.plan(given(first[:, None], known), starts, own_streams[-1].copy())
        stages, is_stale = [], np.zeros(len(known), dtype=bool)
        for tier, is_confounded in enumerate(confounded):
            own = known[:, tier_of == tier]
            is_set = own.any(axis=1) & (tier >= first)
            again = (tier > first) & ~own.all(axis=1) & (is_stale | (is_set & ~is_confounded))
            is_drawn = again | (tier == first)
            is_stale = np.where(is_drawn, is_set & is_confounded, is_stale | is_set)
            if again.any():
                shown, drawn = given(tier, known), (tier_of >= tier) & ~known
                stages.append(_Stage.of(self.inner, again, shown, drawn, starts, own_streams[tier]))
        return _CausalPlan(self, plan, stages, known, starts)


@dataclass(frozen=True, eq=False)
class _Stage:
    """One tier's draws, in runs. Each run is one coalition of the inner plan."""

    plan: Plan
    coalitions: Ints
    spans: Ints
    """(runs, 2) Each run's draws."""
    drawn: Bools
    """(coalitions, columns) What is drawn again."""
    picks: Ints
    """(draws,) Which of its run's results each earlier draw keeps."""

    @classmethod
    def of(
        cls,
        inner: Sampler,
        wanted: Bools,
        shown: Bools,
        drawn: Bools,
        starts: Ints,
        streams: Floats,
    ) -> _Stage:
        counts = np.diff(starts)
        owners = np.repeat(np.arange(len(counts)), counts)
        is_first = (np.arange(starts[-1]) - starts[owners]) % _RUN_DRAWS == 0
        firsts, run_of = np.flatnonzero(is_first), np.cumsum(is_first) - 1
        noise = scramble(bits_of(spread_uniforms(starts, streams)))
        # Each run's draws are shuffled, since both stages spread theirs in the same order.
        picks = np.lexsort((scramble(noise), run_of)) - firsts[run_of]
        spans = np.column_stack([firsts, np.append(firsts[1:], starts[-1])])[wanted[owners[firsts]]]
        coalitions, sizes = owners[spans[:, 0]], spans[:, 1] - spans[:, 0]
        own_streams = (noise[spans[:, 0]] >> np.uint64(11)) * 2.0**-53
        plan = inner.plan(shown[coalitions], np.append(0, np.cumsum(sizes)), own_streams)
        return cls(plan, coalitions, spans, drawn, picks)


@dataclass(frozen=True, eq=False)
class _CausalPlan(Plan):
    sampler: CausalSampler = field(metadata=SHARED)
    first: Plan
    """Of the first tier that has an unknown feature, which all draws take from the row itself."""
    stages: list[_Stage]
    known: Bools
    starts: Ints

    def fill(self, rows: tuple[Any, Floats], coalitions: slice, out: Floats) -> None:
        (prepared, values), offset = rows, self.starts[coalitions.start]
        self.first.fill(prepared, coalitions, out)
        known = np.repeat(self.known[coalitions], np.diff(self.starts)[coalitions], axis=0)
        np.copyto(out, values[:, None], where=known.T[..., None])
        for stage in self.stages:
            runs = range(*stage.coalitions.searchsorted([coalitions.start, coalitions.stop]))
            for part in slices(len(runs), _PREPARED_CELLS // (out[:, 0].size * _RUN_DRAWS)):
                self._draw_again(stage, runs[part], offset, out)

    def _draw_again(self, stage: _Stage, runs: range, offset: int, out: Floats) -> None:
        """Each earlier sample is a row of its own to the inner sampler."""
        spans, (n_columns, _, n_rows) = stage.spans[runs], out.shape
        earlier = [out[:, start - offset : stop - offset] for start, stop in spans]
        # A row's draws stand together, since equal values in a row are looked up faster.
        as_rows = [each.transpose(0, 2, 1).reshape(n_columns, -1) for each in earlier]
        for run, samples, prepared in zip(
            runs, earlier, self.sampler.prepare_each(as_rows), strict=True
        ):
            size, (start, stop) = samples.shape[1], stage.spans[run]
            results = np.empty((n_columns, size, n_rows, size))
            stage.plan.fill(prepared, slice(run, run + 1), results.reshape(n_columns, size, -1))
            columns = np.flatnonzero(stage.drawn[stage.coalitions[run]])
            samples[columns] = results[
                columns[:, None], stage.picks[start:stop], :, np.arange(size)
            ]


def _row_axes(one: Any, two: Any) -> Any:
    """Where the rows lie in each array, from one and two prepared rows. Raises if unclear."""
    if isinstance(one, tuple | list):
        return [_row_axes(*pair) for pair in zip(one, two, strict=True)]
    (axis,) = np.flatnonzero(np.subtract(two.shape, one.shape) == 1)
    return axis


def _some_rows(prepared: Any, axes: Any, rows: slice) -> Any:
    if not isinstance(axes, list):
        return np.ascontiguousarray(prepared[(*[slice(None)] * axes, rows)])
    parts = [_some_rows(*pair, rows) for pair in zip(prepared, axes, strict=True)]
    return getattr(prepared, "_make", type(prepared))(parts)
