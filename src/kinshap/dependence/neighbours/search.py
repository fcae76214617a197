"""The nearest rows of a part, found on 16-bit distances and without sorting."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from kinshap._numba import (
    aligned,
    count_bits,
    keep_compact,
    kernel,
    lowest_bit,
    part_of_kernel,
    routine,
)
from kinshap._numba.compiling import ADDRESS, DATA, INT32, INT64, fold, instruction, read, repeat
from kinshap._runtime.arrays import Floats, Ints
from kinshap.dependence.neighbours.sampler import PADDING, Finder, Parts, Runs, pick_evenly
from kinshap.dependence.neighbours.variables import FAR

WHOLE = 2**30
"""A part's mass. Masses are integers, so that they are summed in vectors and exactly."""
_RUN = 16
"""The masses in a vector."""
_AT_ONCE = 4

# Numba widens all integer arithmetic. Casting each step back lets LLVM keep the narrow lanes.
_short: Any = np.int16
_long: Any = np.int64


class Room(NamedTuple):
    """What a search writes, for each row of a part."""

    distances: Ints
    near: Ints
    near_distances: Ints
    near_masses: Ints
    weights: Floats
    picks: Ints

    @classmethod
    def of(cls, width: int, n_draws: int) -> Room:
        distances, masses = np.zeros((2, width + _RUN), np.int32)
        return cls(
            aligned((width,), np.int16), np.empty(width + _AT_ONCE, np.uint32), distances, masses,
            np.empty(width), np.empty(n_draws + 1, np.uint32),
        )  # fmt: skip


@kernel(cache=True)
def find_neighbours(
    positions: Ints,
    masses: Ints,
    parts: Parts,
    needs: Ints,
    finder: Finder,
    runs: Runs,
    first: int,
    last: int,
    codes: Ints,
    group_shares: Floats,
    room: Room,
    donors: Ints,
) -> None:
    """Draw each row's donors from a part's nearest rows: a third from each mass in `needs`."""
    keep_compact()
    width = masses.shape[1]
    distances, near, near_distances, near_masses, weights, all_picks = room
    for run in range(first, last):
        part, coalition = runs.parts[run], runs.coalitions[run]
        variables = finder.variables[coalition, : finder.counts[coalition]]
        start = runs.starts[run] - runs.starts[first]
        picks = all_picks[: runs.starts[run + 1] - runs.starts[run] + 1]
        radius = _long(1024)
        for row in range(codes.shape[1]):
            _measure(positions[part], variables, finder.weights[coalition], codes, row, distances)
            smallest, mark, own = 1.0, -1, 0
            for variable in variables:
                if group_shares[variable, row] < smallest:
                    smallest, mark = group_shares[variable, row], variable
            if mark >= 0:
                own = _put_group_first(
                    positions[part, mark], codes[mark, row], masses[part], distances
                )
            widest = own if 0 < own < needs[0] else needs[0]
            wanted, mass, count = widest * width // WHOLE + 1, 0, _long(0)
            while mass < widest:
                # Any radius that holds enough gives the same draws, so the last one is a start.
                radius = _radius_for(distances, min(wanted, width), radius)
                count = _within(distances, radius, near)
                mass, wanted = 0, 2 * count
                for k in range(count):
                    near_distances[k], near_masses[k] = distances[near[k]], masses[part, near[k]]
                    mass += near_masses[k]
            own_needs = widest, min(needs[1], widest), min(needs[2], widest)
            _weigh_nearest(near_distances, near_masses, count, own_needs, radius, weights)
            pick_evenly(weights, count, 3.0, runs.offsets[run], picks)
            for draw in range(len(picks) - 1):
                donors[start + draw, row] = parts.rows[part, near[picks[draw]]]


@part_of_kernel
def _apart(position: Any, own: Any, weight: Any) -> Any:
    return _short(min(_short(abs(_short(position - own))), _short(FAR)) * weight)


@routine
def _measure(
    positions: Ints, variables: Ints, weights: Ints, codes: Ints, row: int, distances: Ints
) -> None:
    for i in range(len(distances)):
        distances[i] = 0
    for k in range(0, len(variables), 2):
        other = min(k + 1, len(variables) - 1)
        u, v = variables[k], variables[other]
        x, y = codes[u, row], codes[v, row]
        a, b = weights[k], _short(weights[other] * (other - k))
        first, second = positions[u], positions[v]
        for i in range(len(distances)):
            distances[i] += _short(_apart(first[i], x, a) + _apart(second[i], y, b))


@routine
def _put_group_first(positions: Ints, code: int, masses: Ints, distances: Ints) -> int:
    """A small group that stands apart comes before all other rows. Returns its mass."""
    keep_compact()
    own = 0
    for i in range(len(distances)):
        stranger = positions[i] != code
        distances[i] = (distances[i] >> 1) + (stranger << 14)
        own += 0 if stranger else masses[i]
    return own


@instruction(types.uint64, ADDRESS, types.int16)
def _at_most(builder: Any, distances: Any, radius: Any) -> Any:
    """A bit for each of `PADDING` distances."""
    limits = repeat(builder, radius, PADDING)
    return builder.bitcast(
        builder.icmp_signed("<=", read(builder, distances, PADDING), limits), INT64
    )


@routine
def _radius_for(distances: Ints, wanted: int, guess: int) -> int:
    """A radius that holds `wanted` rows, and not many more unless they tie."""
    keep_compact()
    low, high = -1, 2**15 - 1
    while high - low > 1:
        count = 0
        for word in range(len(distances) // PADDING):
            count += count_bits(_at_most(distances, (word * PADDING,), guess))
        if count < wanted:
            low = guess
        elif 2 * count <= 3 * wanted:
            return guess
        else:
            high = guess
        guess = min((low + high) // 2, low + low // 3 + 64) if low >= 0 else high * 5 // 8
    return high


@routine
def _within(distances: Ints, radius: int, near: Ints) -> int:
    """List the rows within the radius. Writing a few too many saves branches."""
    keep_compact()
    count, one = 0, np.uint64(1)
    for word in range(len(distances) // PADDING):
        bits, place = _at_most(distances, (word * PADDING,), radius), np.uintp(count)
        count += count_bits(bits)
        while True:
            for k in range(_AT_ONCE):
                near[place + np.uintp(k)] = word * PADDING + lowest_bit(bits)
                bits &= bits - one
            place += np.uintp(_AT_ONCE)
            if not bits:
                break
    return count


@instruction(types.int64, DATA, DATA, types.int64, types.int32)
def _mass_within(builder: Any, distances: Any, masses: Any, count: Any, radius: Any) -> Any:
    """The masses have to end in a vector of zeros."""
    zeros = ir.VectorType(INT32, _RUN)(None)
    sums = cgutils.alloca_once_value(builder, zeros)
    with cgutils.for_range_slice(builder, INT64(0), count, INT64(_RUN)) as (k, _):
        own, mass = (read(builder, builder.gep(each, [k]), _RUN) for each in (distances, masses))
        inside = builder.icmp_signed("<=", own, repeat(builder, radius, _RUN))
        builder.store(builder.add(builder.load(sums), builder.select(inside, mass, zeros)), sums)
    return builder.sext(fold(builder, builder.load(sums), builder.add), INT64)


@routine
def _weigh_nearest(
    distances: Ints, masses: Ints, count: int, needs: tuple[int, ...], radius: int, weights: Floats
) -> None:
    """Spread a weight of 1 over each nearest mass. Rows that tie at its edge share what is left."""
    keep_compact()
    for k in range(_RUN):
        masses[np.uintp(count + k)] = 0
    # The three edges are found together, bit by bit, since each step has to wait for the last.
    a = b = c = _long(0)
    step = 1
    while 2 * step <= radius:
        step *= 2
    while step:
        a += step * (_mass_within(distances, masses, count, a + step - 1) < needs[0])
        b += step * (_mass_within(distances, masses, count, b + step - 1) < needs[1])
        c += step * (_mass_within(distances, masses, count, c + step - 1) < needs[2])
        step >>= 1
    to_a, at_a = _shares(distances, masses, count, needs[0], a)
    to_b, at_b = _shares(distances, masses, count, needs[1], b)
    to_c, at_c = _shares(distances, masses, count, needs[2], c)
    for run in range((count + _RUN - 1) // _RUN):
        for lane in range(_RUN):
            at = np.uintp(run * _RUN + lane)
            own = distances[at]
            share = to_a * (own < a) + at_a * (own == a) + to_b * (own < b) + at_b * (own == b)
            weights[at] = masses[at] * (share + to_c * (own < c) + at_c * (own == c))


@part_of_kernel
def _shares(
    distances: Ints, masses: Ints, count: int, needed: int, edge: int
) -> tuple[float, float]:
    """The weight of a unit of mass inside the edge, and on it."""
    inside = _mass_within(distances, masses, count, edge - 1)
    tied = _mass_within(distances, masses, count, edge) - inside
    return 1.0 / needed, (needed - inside) / tied / needed
