"""Threads for the Numba kernels, and a progress bar that follows them."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

import joblib
from tqdm.auto import tqdm

Item = TypeVar("Item")
Result = TypeVar("Result")


def count_threads(n_jobs: int | None) -> int:
    """All usable cores for None; joblib's meaning otherwise (-1 is all, -2 all but one)."""
    cores = joblib.cpu_count()
    if n_jobs is None:
        return cores
    if n_jobs == 0 or n_jobs != int(n_jobs):
        raise ValueError(f"n_jobs is {n_jobs!r}. Pass a number of threads, or None for all cores.")
    return int(n_jobs if n_jobs > 0 else max(1, cores + 1 + n_jobs))


def slices(total: int, size: int) -> list[slice]:
    """Cut range(total) into pieces of at most `size`."""
    size = max(1, int(size))
    return [slice(start, min(start + size, total)) for start in range(0, total, size)]


class Workers:
    """The threads and the progress bar of one call. Use it as a context manager.

    Kernels release the GIL and run on a plain pool, because Numba's own parallel layer is not
    safe under threads or forks. Keep tasks short: Ctrl-C waits for those that are running.
    """

    def __init__(
        self,
        n_threads: int = 1,
        *,
        rows: int = 0,
        progress: bool | None = False,
        label: str = "Explaining",
    ) -> None:
        self.n_threads = n_threads
        self._pool = ThreadPoolExecutor(n_threads, thread_name_prefix="kinshap")
        watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        self._bar = None
        if progress or (progress is None and watched):
            self._bar = tqdm(
                total=rows,
                desc=label,
                delay=0 if progress else 1.5,
                leave=bool(progress),
                bar_format="{l_bar}{bar}| {n:.0f}/{total} rows [{elapsed}<{remaining}]",
            )

    def __enter__(self) -> Workers:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)
        if self._bar is not None:
            self._bar.close()

    def advance(self, rows: float) -> None:
        """Count rows, or parts of rows, as done."""
        if self._bar is not None:
            self._bar.update(min(rows, self._bar.total - self._bar.n))

    def stream(
        self, task: Callable[[Item], Result], items: Iterable[Item], ahead: int | None = None
    ) -> Iterator[Result]:
        """Yield task(item) in order, running `ahead` tasks early: two a thread by default.

        A task must not use these workers itself: it would wait for its own thread.
        """
        items = iter(items)
        first = list(islice(items, 2))
        if self.n_threads == 1 or len(first) < 2:
            yield from map(task, chain(first, items))
            return
        running: deque[Future[Result]] = deque()
        for item in chain(first, items):
            running.append(self._pool.submit(task, item))
            if len(running) > (ahead or 2 * self.n_threads):
                yield running.popleft().result()
        while running:
            yield running.popleft().result()

    def map(self, task: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """All of `stream` at once."""
        return list(self.stream(task, items))
