"""A function as a command, with shared groups of options and shared handling of errors."""

from __future__ import annotations

import inspect
import shlex
from collections.abc import Callable, Iterator
from dataclasses import is_dataclass
from typing import Annotated, Any, get_args

import typer

from kinshap.cli.run import Run

_JSON = inspect.Parameter(
    "as_json",
    inspect.Parameter.KEYWORD_ONLY,
    default=False,
    annotation=Annotated[bool, typer.Option("--json", help="Print the summary as JSON.")],
)


def register(app: typer.Typer, command: Callable[..., None]) -> None:
    """Add `command(run, ...)`. A parameter that is a dataclass stands for all of its fields."""
    own = _parameters(command)[1:]
    groups = {p.name: _parameters(p.annotation) for p in own if is_dataclass(p.annotation)}
    members = (member for p in own for member in groups.get(p.name, [p]))
    flat = sorted(members, key=_is_argument, reverse=True)

    def invoke(as_json: bool, **given: Any) -> None:
        words = [word for p in flat for word in _spelled(p, given[p.name])]
        arguments = {
            p.name: p.annotation(**{member.name: given[member.name] for member in groups[p.name]})
            if p.name in groups
            else given[p.name]
            for p in own
        }
        with Run(shlex.join(["kinshap", command.__name__, *words]), as_json) as run:
            command(run, **arguments)

    invoke.__signature__ = inspect.Signature([*flat, _JSON])  # type: ignore[attr-defined]
    invoke.__annotations__ = {p.name: p.annotation for p in (*flat, _JSON)}
    app.command(command.__name__, help=command.__doc__)(invoke)


def _parameters(function: Any) -> list[inspect.Parameter]:
    parameters = inspect.signature(function, eval_str=True).parameters.values()
    return [p.replace(kind=p.KEYWORD_ONLY) for p in parameters]


def _is_argument(parameter: inspect.Parameter) -> bool:
    return isinstance(get_args(parameter.annotation)[1], typer.models.ArgumentInfo)


def _spelled(parameter: inspect.Parameter, value: Any) -> Iterator[str]:
    """The words that give a parameter this value again."""
    if value is None or value == parameter.default:
        return
    flag = f"--{parameter.name.replace('_', '-')}"
    if _is_argument(parameter):
        yield f"./{value}" if str(value).startswith("-") else str(value)
    elif isinstance(value, bool):
        yield flag if value else f"--no-{flag[2:]}"
    else:
        for each in value if isinstance(value, list) else [value]:
            yield from (flag, str(each))
