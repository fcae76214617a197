"""The methods that users ask to compare, as labels and options."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

from kinshap._runtime.options import resolve, settings_of
from kinshap.methods import METHODS, Method
from kinshap.studies.variants import VARIED


def read_entries(methods: Any) -> dict[str, dict[str, Any]]:
    """Each label's options for `VariedExplainer.vary`."""
    if not isinstance(methods, Mapping):
        methods = _labelled([methods] if isinstance(methods, str | Method) else list(methods))
    if not methods:
        raise ValueError("methods is empty. Name a method, or leave it out for the usual ones.")
    entries = {}
    for label, given in methods.items():
        entry = dict(given) if isinstance(given, Mapping) else {"method": given}
        if unknown := [option for option in entry if option not in VARIED]:
            raise ValueError(
                f"{label!r} sets {unknown[0]!r}. A method's own options are {', '.join(VARIED)}: "
                "pass any other to compare_methods itself."
            )
        entries[str(label)] = entry | {"method": _method(entry.get("method", "auto"))}
    return entries


def _method(given: Any) -> Method:
    return resolve("A method", given, Method, METHODS)  # type: ignore[type-abstract]


def _labelled(given: list[Any]) -> dict[str, Method]:
    """Each method under its name, with the options that are not its defaults."""
    labelled, seen = {}, Counter[str]()
    for method in map(_method, given):
        usual = settings_of(METHODS[method.name]()) if method.name in METHODS else {}
        own = [f"{k}={v}" for k, v in settings_of(method).items() if v != usual.get(k)]
        label = f"{method.name}({', '.join(own)})" if own else method.name
        seen[label] += 1
        labelled[label if seen[label] == 1 else f"{label} #{seen[label]}"] = method
    return labelled
