"""Errors of values, and of their weighted sums.

Rows share their random draws and their fit, so their errors don't add in squares. An error has two
independent sources, the computation and the fit. In each, a value's error has the size of its
standard error and the direction of its error draws.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from kinshap._runtime.arrays import Floats
from kinshap._runtime.workers import slices

FIT_WIDENING = 1.5
"""A committee's error over its members' spread: Student's t for the few pairs of halves, and an
allowance for the fit to the whole background, which lies near the mean whatever its error."""
Z95 = 1.959963984540054
BLOCK_CELLS = 1 << 16
"""Rows are worked through in blocks of this many cells, to bound temporary arrays."""


def row_blocks(array: Floats) -> list[slice]:
    return slices(len(array), BLOCK_CELLS // max(1, array[:1].size)) or [slice(0, 0)]


def widening(degrees_of_freedom: Any, n_tests: int = 1) -> Any:
    """Student's t over the normal, so that ±1.96 of an estimated error covers 95%."""
    from scipy.special import stdtrit

    return stdtrit(degrees_of_freedom, 1 - 0.025 / n_tests) / Z95


@dataclass(frozen=True, eq=False)
class Errors:
    """The errors of an array of values."""

    total: Floats
    sampling: Floats | None = None
    """The computation's part, or None where that is all."""
    draws: Floats | None = None
    """One more axis. With `sampling`, its halves are the computation's and the fit's."""

    @classmethod
    def exact(cls, shape: tuple[int, ...]) -> Errors:
        """Zeros that nobody writes to take no memory."""
        zeros = np.zeros(shape)
        zeros.flags.writeable = False
        return cls(zeros)

    @property
    def is_exact(self) -> bool:
        return self.form == (False, None) and not self.total.any()

    def __getitem__(self, key: Any) -> Errors:
        sampling, draws = (None if own is None else own[key] for own in (self.sampling, self.draws))
        return Errors(self.total[key], sampling, draws)

    def members(self) -> dict[str, Any]:
        """As the arguments of `Explanation`."""
        names = ("std_errors", "sampling_errors", "error_draws")
        return dict(zip(names, vars(self).values(), strict=True))

    def sources(self) -> list[tuple[Floats, Floats | None]]:
        """The standard errors and draws of the computation, and of the fit if that is counted."""
        if self.sampling is None:
            return [(self.total, self.draws)]
        fit = np.sqrt(np.maximum(self.total**2 - self.sampling**2, 0))
        halves: Any = (None, None) if self.draws is None else np.split(self.draws, 2, axis=-1)
        return list(zip((self.sampling, fit), halves, strict=True))

    def sum(self, axis: int, weights: Any = 1.0) -> ErrorSum:
        """The error of the sum of weights × values along an axis."""
        sources = self.sources()
        return ErrorSum(
            [_sum_draws(weights * sizes, draws, axis) for sizes, draws in sources],
            [(np.abs(weights) * sizes).sum(axis) for sizes, _ in sources],
        )

    def sum_features(self, features: Any) -> Errors:
        """The errors of each row's sum over some features, in the same form as these."""
        sums = [self[block][:, features].sum(axis=1).errors() for block in row_blocks(self.total)]
        return join_errors(sums).padded(*self.form)

    def scaled(self, factor: float) -> Errors:
        sampling = None if self.sampling is None else self.sampling * abs(factor)
        draws = None if self.draws is None else self.draws * np.float32(factor)
        return Errors(self.total * abs(factor), sampling, draws)

    def padded(self, with_sampling: bool, n_draws: int | None) -> Errors:
        """The same errors in a wider form. Draws of 0 stand for unknown correlations."""
        sampling = self.total if self.sampling is None else self.sampling
        draws = self.draws
        if n_draws is None:
            draws = None
        elif draws is None or draws.shape[-1] != n_draws or with_sampling > self.has_fit:
            draws = np.zeros((*self.total.shape, n_draws), np.float32)
            parts = np.split(draws, 1 + with_sampling, axis=-1)
            for part, (_, own) in zip(parts, self.sources(), strict=False):
                if own is not None:
                    part[..., : own.shape[-1]] = own
        return Errors(self.total, sampling if with_sampling else None, draws)

    @property
    def has_fit(self) -> bool:
        return self.sampling is not None

    @property
    def form(self) -> tuple[bool, int | None]:
        return self.has_fit, None if self.draws is None else self.draws.shape[-1]


def common_form(forms: list[tuple[bool, int | None]]) -> tuple[bool, int | None]:
    """The arguments of `Errors.padded` that hold errors of each of these forms."""
    with_sampling = any(has_fit for has_fit, _ in forms)
    a_source = max((n_draws or 0) // (1 + has_fit) for has_fit, n_draws in forms)
    return with_sampling, a_source * (1 + with_sampling) or None


def join_errors(parts: list[Errors], axis: int = 0) -> Errors:
    form = common_form([part.form for part in parts])
    members = zip(*(vars(part.padded(*form)).values() for part in parts), strict=True)
    joined: Any = [None if each[0] is None else np.concatenate(each, axis) for each in members]
    return Errors(*joined)


def _sum_draws(signed_errors: Floats, draws: Floats | None, axis: int) -> Floats:
    """NaN where a term has an error but no draws, since its correlations are unknown."""
    if draws is None:
        return np.where(signed_errors.any(axis), np.nan, 0.0)[..., None]
    draws = draws.astype(float)
    lengths = np.sqrt(np.einsum("...r,...r->...", draws, draws))
    unknown = np.where(signed_errors == 0, 0.0, np.nan)
    scales = np.divide(signed_errors, lengths, out=unknown, where=lengths > 0)
    return np.einsum("k...,k...r->...r", np.moveaxis(scales, axis, 0), np.moveaxis(draws, axis, 0))


@dataclass(frozen=True, eq=False)
class ErrorSum:
    """The error of a weighted sum, for each source. Those of the sum's parts add up."""

    draws: list[Floats]
    worst_cases: list[Floats]
    """The sum of the terms' errors, which stands in where correlations are unknown."""

    @classmethod
    def zero(cls, shape: tuple[int, ...]) -> ErrorSum:
        return cls([np.zeros((*shape, 1))], [np.zeros(shape)])

    def __add__(self, other: ErrorSum) -> ErrorSum:
        longer, shorter = sorted((self, other), key=lambda each: -len(each.draws))
        draws, worst_cases = list(longer.draws), list(longer.worst_cases)
        for k, own in enumerate(shorter.draws):
            few, many = sorted((own, draws[k]), key=lambda each: each.shape[-1])
            draws[k] = many.copy()
            draws[k][..., : few.shape[-1]] += few
            worst_cases[k] = worst_cases[k] + shorter.worst_cases[k]
        return ErrorSum(draws, worst_cases)

    def __mul__(self, factor: float) -> ErrorSum:
        worst_cases = [abs(factor) * each for each in self.worst_cases]
        return ErrorSum([factor * each for each in self.draws], worst_cases)

    def sizes(self) -> list[Floats]:
        """Each source's standard error. So few draws call for Student's t."""
        lengths = [np.sqrt(np.einsum("...r,...r->...", each, each)) for each in self.draws]
        if any(each.any() for each in lengths):
            lengths = [a * widening(b.shape[-1]) for a, b in zip(lengths, self.draws, strict=True)]
        return [np.fmin(*pair) for pair in zip(lengths, self.worst_cases, strict=True)]

    @property
    def total(self) -> Floats:
        first, *rest = self.sizes()
        return np.hypot(first, *rest) if rest else first

    def errors(self, sizes: list[Floats] | None = None) -> Errors:
        """`sizes` are the sources' standard errors, where those are known without the draws."""
        first, *rest = sizes or self.sizes()
        draws, width = None, max(each.shape[-1] for each in self.draws)
        if width > 1:
            draws = np.zeros((*first.shape, len(self.draws) * width), np.float32)
            for k, own in enumerate(self.draws):
                is_known = ~np.isnan(own).any(axis=-1, keepdims=True)
                draws[..., k * width : k * width + own.shape[-1]] = np.where(is_known, own, 0)
        return Errors(np.hypot(first, *rest), first, draws) if rest else Errors(first, None, draws)
