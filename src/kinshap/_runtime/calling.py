"""How a user's model is called on a few rows."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from joblib import parallel_config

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
