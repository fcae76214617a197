"""How to repeat the run."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import MISSING, fields
from typing import Any

from kinshap.dependence import DEPENDENCES
from kinshap.methods import METHODS, Stopping
from kinshap.report.page import Section
from kinshap.report.subject import Subject


def repeat_section(subject: Subject, command: str | None) -> Section:
    call = None if command else _python_call(subject)
    return subject.section("repeat", "How to repeat this run", command=command, call=call)


def _python_call(subject: Subject) -> str:
    """The call that `info` records. `...` stands for what it doesn't hold."""
    info = subject.info
    if subject.learned:
        return "model.explain(X)"
    options: dict[str, str] = {}
    if subject.question == "game":
        function, inputs = "shapley_values", f"game, {subject.n_features}"
    else:
        function, inputs = "explain", "model, X, background"
        chosen = "auto" if "selection" in info else info["dependence"]
        settings = info.get("dependence_options", {})
        options["dependence"] = _strategy("dependence", DEPENDENCES, chosen, settings)
        options["output"] = repr(info["output"])
    asked = info.get("method_asked", "auto")
    options["method"] = _strategy("methods", METHODS, asked, info.get("method_options", {}))
    groups = {name: own for name, own in subject.explanation.feature_columns.items() if own}
    if groups:
        options["groups"] = repr(groups)
    if info.get("extra_features"):
        options["extra_features"] = repr(info["extra_features"])
    if info.get("weighted"):
        options["weights"] = "weights"
    options |= {name: repr(info[name]) for name in ("tolerance", "seed") if name in info}
    # Some methods spend more when they are given a cap, even the default one.
    if info.get("max_evaluations") not in (None, Stopping().cap):
        options["max_evaluations"] = repr(info["max_evaluations"])
    lines = [inputs, *(f"{name}={text}" for name, text in options.items())]
    return f"kinshap.{function}(\n" + "".join(f"    {line},\n" for line in lines) + ")"


def _strategy(package: str, table: Mapping[str, Any], name: str, settings: dict[str, Any]) -> str:
    """A dependence or a method: its name, or its object where a setting isn't the default."""
    if name not in table or not settings:
        return repr(name)
    defaults = {field.name: field.default for field in fields(table[name])}
    changed = [
        f"{key}={'...' if value == 'given' else repr(value)}"
        for key, value in settings.items()
        if value != defaults.get(key, MISSING)
    ]
    return (
        f"kinshap.{package}.{table[name].__name__}({', '.join(changed)})" if changed else repr(name)
    )
