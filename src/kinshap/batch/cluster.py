"""Parts on a Dask cluster. The client reads and writes every file, so workers need no disk."""

from __future__ import annotations

import logging
import time
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from distributed import Client, Future, KilledWorker, WorkerPlugin, get_worker
from distributed.utils import silence_logging_cmgr

from kinshap._runtime.workers import Share
from kinshap.batch.parts import (
    Explain,
    Finished,
    Part,
    capture_warnings,
    explain_part,
    finish,
    repeat_warnings,
)
from kinshap.batch.worker_payload import WorkerPayload

_PARTS_A_THREAD = 2
"""One at work and one waiting, so that no thread waits for the client."""
_MOST_CELLS_UNDER_WAY = 2**27
_RECOUNT_SECONDS = 2.0
_SAME_PACKAGES = "The scheduler and each worker need the same packages as the client."


@contextmanager
def connect(address: str) -> Iterator[Client]:
    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ValueError(
            f"There is no Dask scheduler at {address} ({error}). Start one with `dask scheduler`, "
            "and pass the address that it prints."
        ) from error
    # The client logs a traceback for a lost connection, of which the user gets a message.
    with silence_logging_cmgr(logging.CRITICAL), client, warnings.catch_warnings():
        # Rows travel in their tasks on purpose, and each size would be one more note.
        warnings.filterwarnings("ignore", "Sending large graph")
        if not client.nthreads():
            warnings.warn(
                f"The cluster has no workers yet, so the work waits for `dask worker {address}`.",
                stacklevel=3,
            )
        yield client


class _Delivery(WorkerPlugin):
    """The scheduler hands a plugin to each worker once, also to one that restarts or joins late."""

    def __init__(self, payload: WorkerPayload) -> None:
        self.payload = payload


def _work(delivery: str, part: Part, run: str | None) -> Finished:
    plugin: Any = get_worker().plugins[delivery]
    with capture_warnings() as warned:
        explanation = plugin.payload.explain(part)[0]
    return finish(explanation, part, run, warned)


class Cluster:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._threads, self._counted_at = 0, -_RECOUNT_SECONDS

    @property
    def n_threads(self) -> int:
        """Workers come and go."""
        if time.monotonic() > self._counted_at + _RECOUNT_SECONDS:
            self._threads = sum(self._client.nthreads().values())
            self._counted_at = time.monotonic()
        return max(1, self._threads)

    def explain_parts(
        self,
        explain: Explain,
        parts: Iterator[Part],
        run: str | None,
        advance: Callable[[float], None],
    ) -> Generator[Callable[[], Finished]]:
        """Results as they arrive. After an error, the parts under way are still collected."""
        arrived: SimpleQueue[Future] = SimpleQueue()
        under_way: dict[Future, Part] = {}
        failure: Exception | None = None
        with self._delivered(explain, run) as delivery:
            while True:
                try:
                    while failure is None and self._has_room(under_way):
                        if (part := next(parts, None)) is None:
                            break
                        future = self._client.submit(_work, delivery, part, run, pure=False)
                        under_way[future] = part
                        future.add_done_callback(arrived.put)
                    if not under_way:
                        break
                    future = arrived.get(timeout=_RECOUNT_SECONDS)
                    part = under_way.pop(future)
                    finished = self._collect(future, explain, part, failure)
                except Empty:
                    continue
                except Exception as error:
                    failure = failure or error
                    if not self._is_connected():
                        raise OSError("The connection to the Dask scheduler was lost.") from error
                else:
                    repeat_warnings(finished.warned)
                    advance(len(part.rows))
                    yield partial(Finished._make, finished)
        if failure is not None:
            raise failure

    def _is_connected(self) -> bool:
        return self._client.status == "running" and not self._client.scheduler_comm.closed()

    def _has_room(self, under_way: dict[Future, Part]) -> bool:
        if not under_way:
            return True
        most = _MOST_CELLS_UNDER_WAY // next(iter(under_way.values())).rows.size
        return len(under_way) < min(most, _PARTS_A_THREAD * self.n_threads)

    def _collect(
        self, future: Future, explain: Explain, part: Part, failure: Exception | None
    ) -> Finished:
        try:
            return future.result()
        except KilledWorker as error:
            raise ValueError(
                f"Each worker that was given part {part.number} died. If they ran out of memory, "
                "give them more, or begin again with a smaller --part-rows."
            ) from error
        except Exception as error:
            if failure is not None or future.status != "error":
                raise
            # If the rows or the model are at fault, this raises the error as it would be here.
            explain_part(explain, part, Share())
            raise ValueError(
                f"A worker failed on part {part.number}, and this machine doesn't: {error!r}. "
                + _SAME_PACKAGES
            ) from error

    @contextmanager
    def _delivered(self, explain: Explain, run: str | None) -> Iterator[str]:
        # Under the run's name, a resumed run replaces what a killed one left behind.
        name, plugin = f"kinshap-{run or self._client.id}", _Delivery(WorkerPayload.of(explain))
        try:
            try:
                self._client.register_plugin(plugin, name=name)
            # A worker can fail to import us in any way.
            except Exception as error:
                raise ValueError(
                    f"The cluster can't take the explainer: {error!r}. {_SAME_PACKAGES}"
                ) from error
            yield name
        finally:
            with suppress(Exception):
                if self._is_connected():
                    self._client.unregister_worker_plugin(name)
