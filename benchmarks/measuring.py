"""What the benchmarks share: timing, the error measure and Markdown tables."""

import time

import numpy as np


def timed(work, repeats=1):
    """The result, and the least wall time of a few runs."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - start)
    return result, min(seconds)


def warm_timed(work):
    """`timed`, with the more repeats the quicker the work is."""
    result, seconds = timed(work)
    if seconds < 0.3:
        seconds = min(seconds, timed(work, 1 if seconds > 0.03 else 5)[1])
    return result, seconds


def relative_error(values, truth):
    """Mean |values − truth| / mean |truth|."""
    return np.abs(values - truth).mean() / np.abs(truth).mean()


def print_header(*titles):
    print()
    print_row(*titles)
    print("|" + "---|" * len(titles))


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
