"""Lets pickle read an explainer of 0.1.0, which stored its inner objects under their own names.

Those that are gone get an empty stand-in, since only `ingredients.of` reads what is loaded.
Whoever moves a name that the pickles under tests/data hold adds it here.
"""

from __future__ import annotations

from importlib import import_module
from typing import Any, Self

VERSION = "0.1.0"


class _Gone:
    pass


class _GoneTuple(tuple[Any, ...]):
    def __new__(cls, *members: Any) -> Self:
        return super().__new__(cls, members)


_STAND_INS = {
    "dependence.ctree._Forest": _GoneTuple,
    "dependence.marginal._ControlBasis": _Gone,
    "routes.additive_evaluator._Terms": _GoneTuple,
}

for _path, _stand_in in _STAND_INS.items():
    _module, _, _name = _path.rpartition(".")
    vars(import_module(f"kinshap.{_module}")).setdefault(_name, _stand_in)
