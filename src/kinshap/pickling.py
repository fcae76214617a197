"""Pickles that hold kinshap's inner workings, and so open only in the release that made them."""

from __future__ import annotations

from typing import Any, Self

from kinshap.version import __version__

_FIX = (
    "A pickle is for passing it between processes of one release. Make a new one from the model "
    "and the background."
)


class OfOneRelease:
    """Both checks come before the state is read, which may name classes that are gone."""

    def __new__(cls, *arguments: Any, **options: Any) -> Self:
        # Only a pickle without a version makes one from nothing.
        if not arguments and not options:
            raise TypeError(
                f"This {cls.__name__} has no model and background, or was pickled by an earlier "
                f"release of kinshap. {_FIX}"
            )
        return super().__new__(cls)

    def __reduce__(self) -> tuple[Any, ...]:
        return open_in_the_same_release, (type(self), __version__), vars(self)


def open_in_the_same_release(kind: type, version: str) -> object:
    """Pickles name this function, so it has to keep its name and place."""
    if version != __version__:
        raise ValueError(
            f"This {kind.__name__} was pickled by kinshap {version}, and this is {__version__}. "
            f"{_FIX}"
        )
    return object.__new__(kind)
