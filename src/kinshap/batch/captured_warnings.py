"""A part's warnings, which neither a worker nor a killed run may take along.

`catch_warnings(record=True)` won't do: pandas uses `catch_warnings` on other threads, and one that
ends later would put the recorder back for good.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_HEARD: ContextVar[list[str] | None] = ContextVar("heard", default=None)


class _Hook:
    def __init__(self, show: Callable[..., None]) -> None:
        self._show = show

    def __call__(self, message: Any, category: type[Warning], *more: Any, **named: Any) -> None:
        heard = _HEARD.get()
        if heard is None or not issubclass(category, UserWarning | RuntimeWarning):
            self._show(message, category, *more, **named)
        elif str(message) not in heard:
            heard.append(str(message))


@contextmanager
def hearing() -> Iterator[list[str]]:
    """Collects this thread's warnings in place of showing them."""
    if not isinstance(warnings.showwarning, _Hook):
        warnings.showwarning = _Hook(warnings.showwarning)
    # This changes no rule, but has Python forget what it showed in an earlier run.
    warnings.simplefilter("default", append=True)
    heard: list[str] = []
    token = _HEARD.set(heard)
    try:
        yield heard
    finally:
        _HEARD.reset(token)


def tell(warned: Iterable[str]) -> None:
    for text in warned:
        warnings.warn(text, stacklevel=1)
