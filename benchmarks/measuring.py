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


def relative_error(values, truth):
    """Mean |values − truth| / mean |truth|."""
    return np.abs(values - truth).mean() / np.abs(truth).mean()


def print_header(*titles):
    print()
    print_row(*titles)
    print("|" + "---|" * len(titles))


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
