"""The nearest rows of a part, found on 16-bit distances and without sorting."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import njit

from kinshap.arrays import Floats, Ints
from kinshap.dependence.donor_codes import FAR
from kinshap.dependence.donors import Finder, Parts, Runs, pick_evenly

WHOLE = 2**30
"""A part's mass. Masses are integers, so that they are summed in vectors and exactly."""

# Numba widens all integer arithmetic. Casting each step back lets LLVM keep the narrow lanes.
_short: Any = np.int16
_int: Any = np.int32
_long: Any = np.int64


@njit(cache=True, nogil=True, error_model="numpy")
def find_neighbours(
    positions: Ints,
    masses: Ints,
    parts: Parts,
    share: float,
    finder: Finder,
    runs: Runs,
    first: int,
    last: int,
    codes: Ints,
    donors: Ints,
) -> None:
    """Draw each row's donors from the nearest `share` / 2, `share` and 2 × `share` of a part."""
    width = masses.shape[1]
    distances, flags = np.empty(width, np.int16), np.empty(width, np.uint8)
    words, near = np.empty(width, np.uint32), np.empty(width + 1, np.uint32)
    near_distances, near_masses = np.empty(width, np.int32), np.empty(width, np.int32)
    weights, all_picks = np.empty(width), np.empty(len(donors) + 1, np.uint32)
    widest = int(np.ceil(min(2 * share, 1.0) * WHOLE))
    for run in range(first, last):
        part, coalition = runs.parts[run], runs.coalitions[run]
        variables = finder.variables[coalition, : finder.counts[coalition]]
        start = runs.starts[run] - runs.starts[first]
        picks = all_picks[: runs.starts[run + 1] - runs.starts[run] + 1]
        radius = 1024
        for row in range(codes.shape[1]):
            _measure(positions[part], variables, finder.weights[coalition], codes, row, distances)
            wanted, mass, count = widest * width // WHOLE + 1, 0, 0
            while mass < widest:
                # Any radius that holds enough gives the same draws, so the last one is a start.
                radius = _radius_for(distances, min(wanted, width), radius)
                count = _within(distances, radius, flags, words, near)
                mass, wanted = 0, 2 * count
                for k in range(count):
                    near_distances[k], near_masses[k] = distances[near[k]], masses[part, near[k]]
                    weights[k] = 0.0
                    mass += near_masses[k]
            edge = radius
            for step in range(3):
                needed = int(np.ceil(min(2 * share / 2**step, 1.0) * WHOLE))
                edge = _add_nearest(near_distances, near_masses, count, needed, edge, weights)
            pick_evenly(weights, count, 3.0, runs.offsets[run], picks)
            for draw in range(len(picks) - 1):
                donors[start + draw, row] = parts.rows[part, near[picks[draw]]]


@njit(inline="always")
def _apart(position: Any, own: Any, weight: Any) -> Any:
    return _short(min(_short(abs(_short(position - own))), _short(FAR)) * weight)


@njit(nogil=True)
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


@njit(nogil=True)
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


@njit(nogil=True)
def _within(distances: Ints, radius: int, flags: Ints, words: Ints, near: Ints) -> int:
    """List the rows within the radius, skipping eight at a time and without branches."""
    limit = _short(radius)
    for i in range(len(distances)):
        flags[i] = distances[i] <= limit
    packed = flags.view(np.uint64)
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


@njit(nogil=True)
def _mass_within(distances: Ints, masses: Ints, count: int, radius: int) -> int:
    mass, limit = _int(0), _int(radius)
    for k in range(count):
        mass = _int(mass + (masses[k] & _int(-_int(distances[k] <= limit))))
    return mass


@njit(nogil=True, error_model="numpy")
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
