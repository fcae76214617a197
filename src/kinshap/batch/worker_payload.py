"""An explainer on its way to Dask workers, where each task has one thread."""

from __future__ import annotations

import ctypes
import inspect
import os
import pickle
import platform
import threading
from dataclasses import replace
from functools import partial
from typing import Any

from threadpoolctl import ThreadpoolController

from kinshap._runtime.calling import without_pool
from kinshap._runtime.workers import Share, one_thread
from kinshap.batch.parts import Explain, Part, explain_part
from kinshap.explainer import Explainer
from kinshap.explanation import Explanation
from kinshap.models import Model
from kinshap.models.wrappers import all_parts, comes_from, library_class
from kinshap.version import __version__

_DASK_TRIM = ("MALLOC_TRIM_THRESHOLD_", "65536")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


class WorkerPayload:
    """Pickled once, and opened once by each process that uses it. The scheduler sees only bytes."""

    def __init__(self, data: bytes, version: str) -> None:
        self._data, self._version = data, version
        self._lock = threading.Lock()
        self._opened: tuple[Explain, ThreadpoolController] | None = None

    @classmethod
    def of(cls, explain: Explain) -> WorkerPayload:
        import cloudpickle

        try:
            return cls(cloudpickle.dumps(explain), __version__)
        except (pickle.PicklingError, TypeError) as error:
            raise TypeError(
                f"The model can't be pickled ({error}), so it can't be sent to Dask workers."
            ) from error

    def __reduce__(self) -> tuple[Any, ...]:
        return WorkerPayload, (self._data, self._version)

    def explain(self, part: Part) -> tuple[Explanation, Share]:
        """The part's explanation, and what there is to warn of."""
        with self._lock:
            explain, pools = self._opened = self._opened or self._open()
        share = Share(n_threads=1)
        with one_thread(pools), without_pool():
            return explain_part(explain, part, share), share

    def _open(self) -> tuple[Explain, ThreadpoolController]:
        if self._version != __version__:
            raise ValueError(
                f"The worker has kinshap {__version__}, and the client has {self._version}."
            )
        _reuse_freed_memory()
        explain = pickle.loads(self._data)
        if isinstance(inner := inspect.unwrap(explain), Explainer):
            _keep_to_one_thread(inner.problem.model)
        # Only now are the model's libraries loaded, and their pools there to be found.
        return explain, ThreadpoolController()


def _reuse_freed_memory() -> None:
    """Dask starts workers with a setting under which glibc maps each temporary array anew.

    That doubles the time of sampling. These are the thresholds that glibc reaches when left alone.
    """
    if _DASK_TRIM in os.environ.items() and platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 2**25)
        mallopt(_M_TRIM_THRESHOLD, 2**26)


def _keep_to_one_thread(model: Model) -> None:
    """Boosters count their own threads, whatever OpenMP's limit. `model` is the worker's copy."""
    predictor = model.predictor
    for part in all_parts(predictor.model):
        if comes_from(part, "xgboost") or comes_from(part, "lightgbm"):
            if hasattr(part, "set_params"):
                part.set_params(n_jobs=1)
            elif hasattr(part, "set_param"):
                part.set_param("nthread", 1)
    if comes_from(predictor.model, "catboost") and library_class(predictor.model):
        predict: Any = predictor.function
        model.predictor = replace(predictor, function=partial(predict, thread_count=1))
