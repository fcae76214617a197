"""The nearest rows of a part, found on 16-bit distances and without sorting."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from kinshap._numba import kernel, part_of_kernel, routine
from kinshap._runtime.arrays import Floats, Ints
from kinshap.dependence.neighbours.sampler import Finder, Parts, Runs, pick_evenly
from kinshap.dependence.neighbours.variables import FAR

WHOLE = 2**30
"""A part's mass. Masses are integers, so that they are summed in vectors and exactly."""

# Numba widens all integer arithmetic. Casting each step back lets LLVM keep the narrow lanes.
_short: Any = np.int16
_int: Any = np.int32
_long: Any = np.int64


class Room(NamedTuple):
    """What a search writes, for each row of a part."""

    distances: Ints
    flags: Ints
    packed_flags: Ints
    words: Ints
    near: Ints
    near_distances: Ints
    near_masses: Ints
    weights: Floats
    picks: Ints

    @classmethod
    def of(cls, width: int, n_draws: int) -> Room:
        flags = np.empty(width, np.uint8)
        words, near = np.empty((2, width + 1), np.uint32)
        distances, masses = np.empty((2, width), np.int32)
        return cls(
            np.empty(width, np.int16), flags, flags.view(np.uint64), words, near,
            distances, masses, np.empty(width), np.empty(n_draws + 1, np.uint32),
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
    width = masses.shape[1]
    distances, flags, packed, words, near, near_distances, near_masses, weights, all_picks = room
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
            # A small group that stands apart comes before all other rows, and takes their place.
            for i in range(width if mark >= 0 else 0):
                stranger = positions[part, mark, i] != codes[mark, row]
                distances[i] = (distances[i] >> 1) + (stranger << 14)
                own += 0 if stranger else masses[part, i]
            widest = own if 0 < own < needs[0] else needs[0]
            wanted, mass, count = widest * width // WHOLE + 1, 0, 0
            while mass < widest:
                # Any radius that holds enough gives the same draws, so the last one is a start.
                radius = _radius_for(distances, min(wanted, width), radius)
                count = _within(distances, radius, flags, packed, words, near)
                mass, wanted = 0, 2 * count
                for k in range(count):
                    near_distances[k], near_masses[k] = distances[near[k]], masses[part, near[k]]
                    weights[k] = 0.0
                    mass += near_masses[k]
            edge = radius
            for usual in needs:
                needed = min(usual, widest)
                edge = _add_nearest(near_distances, near_masses, count, needed, edge, weights)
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
def _radius_for(distances: Ints, wanted: int, guess: int) -> int:
    """A radius that holds `wanted` rows, and not many more unless they tie."""
    low, high = -1, 2**15 - 1
    while high - low > 1:
        count, radius = _short(0), _short(guess)
        for i in range(len(distances)):
            count = _short(count + _short(distances[i] <= radius))
        if count < wanted:
            low = guess
        elif 2 * count <= 3 * wanted:
            return guess
        else:
            high = guess
        guess = min((low + high) // 2, low + low // 3 + 64) if low >= 0 else high * 5 // 8
    return high


@routine
def _within(
    distances: Ints, radius: int, flags: Ints, packed: Ints, words: Ints, near: Ints
) -> int:
    """List the rows within the radius, skipping eight at a time and without branches."""
    limit = _short(radius)
    for i in range(len(distances)):
        flags[i] = distances[i] <= limit
    n_words, count = np.uint64(0), np.uint64(0)
    for word in range(len(packed)):
        words[n_words] = word
        n_words += np.uint64(packed[word] != 0)
    for k in range(n_words):
        for step in range(8):
            place = np.uint32(8 * words[k] + step)
            near[count] = place
            count += flags[place]
    return _long(count)


@routine
def _mass_within(distances: Ints, masses: Ints, count: int, radius: int) -> int:
    mass, limit = _int(0), _int(radius)
    for k in range(count):
        mass = _int(mass + (masses[k] & _int(-_int(distances[k] <= limit))))
    return mass


@routine
def _add_nearest(
    distances: Ints, masses: Ints, count: int, needed: int, edge: int, weights: Floats
) -> int:
    """Spread a weight of 1 over the nearest mass. Rows that tie at its edge share what is left."""
    low, inside = -1, 0
    while edge - low > 1:
        middle = (low + edge) >> 1
        mass = _mass_within(distances, masses, count, middle)
        enough = mass >= needed
        edge = middle if enough else edge
        low = low if enough else middle
        inside = inside if enough else mass
    on_edge = (needed - inside) / (_mass_within(distances, masses, count, edge) - inside) / needed
    full, limit = 1.0 / needed, _int(edge)
    for k in range(count):
        factor = full if distances[k] < limit else on_edge
        weights[k] += masses[k] * (factor if distances[k] <= limit else 0.0)
    return edge
