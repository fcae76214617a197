"""kinshap's own objects as opaque bytes, with all that they hold of others' left outside.

The pickler that the user chose stores what is outside. So cloudpickle still gets the lambdas,
joblib the arrays, and a Pipeline's steps are stored once.
"""

from __future__ import annotations

import io
import pickle
from functools import partial
from types import MethodType, NoneType
from typing import Any

_PLAIN = (NoneType, bool, int, float, str, bytes)
_HOLDERS = (tuple, list, dict, set, frozenset, partial)


def seal(value: Any, shared: list[Any]) -> tuple[bytes, list[Any]]:
    """The bytes, and the objects that they refer to besides `shared`."""
    outside = list(shared)
    places = {id(each): place for place, each in enumerate(outside)}

    class Sealer(pickle.Pickler):
        def persistent_id(self, each: Any) -> int | None:
            if id(each) not in places and not _goes_inside(each):
                places[id(each)] = len(outside)
                outside.append(each)
            return places.get(id(each))

    Sealer(file := io.BytesIO(), protocol=5).dump(value)
    return file.getvalue(), outside[len(shared) :]


def unseal(sealed: bytes, shared: list[Any], outside: list[Any]) -> Any:
    objects = [*shared, *outside]

    class Opener(pickle.Unpickler):
        def persistent_load(self, place: int) -> Any:
            return objects[place]

    return Opener(io.BytesIO(sealed)).load()


def _goes_inside(value: Any) -> bool:
    """A user's own sampler does, since it holds kinshap's background. Its class does not."""
    if type(value) in _PLAIN or isinstance(value, _HOLDERS):
        return True
    if isinstance(value, MethodType):
        return _goes_inside(value.__self__)
    owners = (value, *type(value).__mro__)
    return any(str(getattr(each, "__module__", "")).startswith("kinshap.") for each in owners)
