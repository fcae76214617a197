"""How a user's model is called on a few rows."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from joblib import parallel_config

ACCIDENTS = (OSError, MemoryError)
"""Errors that say nothing about the rows that a model was given."""
_WARNING_FILTERS = threading.RLock()
"""The filters are global: two loads that overlap would restore them in the wrong order."""


def without_pool() -> AbstractContextManager[Any]:
    """Starting the workers of a model with `n_jobs` takes longer than a few rows do."""
    return parallel_config("sequential")


@contextmanager
def probing() -> Iterator[None]:
    """For calls of the user's model on a few made-up rows."""
    with _WARNING_FILTERS, warnings.catch_warnings(), without_pool():
        # Probes make encoders and casts warn about values that the user never passed. Other
        # filters would only cost time: scikit-learn sets them all again for every tree.
        warnings.resetwarnings()
        warnings.simplefilter("ignore")
        yield


def is_refusal(
    error: Exception, again: Callable[[], object], control: Callable[[], object] = lambda: None
) -> bool:
    """Whether a model's error is its answer to some rows, and no accident that the user must see.

    It is if the same call fails again in the same way. `control` asks the model about rows that
    it takes, before and after, and its errors pass through.
    """
    if isinstance(error, ACCIDENTS):
        return False
    control()
    try:
        again()
    except type(error):
        control()
        return True
    return False
