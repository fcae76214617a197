"""Independent runs through joblib, each on one thread."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from pickle import PicklingError
from typing import Any, Literal

from joblib import Parallel, delayed
from joblib.parallel import get_active_backend
from threadpoolctl import ThreadpoolController

from kinshap._runtime.workers import count_threads, one_thread


class _OnOneThread:
    """Workers then don't compete, and BLAS and OpenMP sum in one order wherever a run lands."""

    def __init__(self, task: Callable[[Any], Any]) -> None:
        self.task, self.pools = task, ThreadpoolController()

    def __reduce__(self) -> tuple[Any, ...]:
        return _OnOneThread, (self.task,)

    def __call__(self, item: Any) -> Any:
        with one_thread(self.pools):
            return self.task(item)


def run_all(
    task: Callable[[Any], Any],
    items: Iterable[Any],
    n_jobs: int | None,
    prefer: Literal["threads", "processes"] | None,
) -> Iterator[Any]:
    """Yield task(item) in order. `joblib.parallel_config` can choose another back end.

    With no preference, the work is too short to be worth starting workers that weren't asked for.
    Those of a Dask client are running already.
    """
    backend, configured = get_active_backend(prefer=prefer)
    default = configured or (-1 if prefer or hasattr(backend, "client") else 1)
    parallel = Parallel(
        default if n_jobs is None else count_threads(n_jobs),
        prefer=prefer,
        return_as="generator" if backend.supports_return_generator else "list",
        # Shared arrays would be read-only, and every kernel would be compiled again for them.
        max_nbytes=None,
    )
    limited = _OnOneThread(task)
    try:
        with one_thread(limited.pools):
            yield from parallel(delayed(limited)(item) for item in items)
    except PicklingError as error:
        raise TypeError(
            "The model can't be pickled, so it can't be sent to worker processes. Pass n_jobs=1."
        ) from error
