"""The options that every plot takes, for one call or for a block of them."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeVar

from kinshap.results.axes import finite_number

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Output = int | str | None
_Class = TypeVar("_Class", bound=type)

_EXAMPLES = "\n\nExamples\n--------\n"
_DOCS = {
    "row": "int or index label\n    The row to draw. An integer is a position.",
    "max_features": "int\n    How many of the strongest features are shown.",
    "output": "int or str, optional\n    An output's position or name, where there are several.",
    "ax": "matplotlib.axes.Axes, optional\n    Where to draw; by default on a new figure.",
    "which": "optional\n    `balance=`, and in a training study `estimator=`, narrow it down.",
    "title, subtitle, notes, names, units, width": "optional\n    As in `kinshap.plots.style`.",
}
_RETURNS = "Returns\n-------\nmatplotlib.axes.Axes\n    The axes that it drew on."


@dataclass(frozen=True)
class Style:
    title: bool | str = True
    subtitle: bool | str = True
    notes: bool = True
    names: Mapping[Any, str] = field(default_factory=dict)
    units: Mapping[Any, str] = field(default_factory=dict)
    width: float | None = None


_DEFAULT = Style()
_STYLE = ContextVar("style", default=_DEFAULT)
current = _STYLE.get


@contextmanager
def style(**options: Any) -> Iterator[None]:
    """Set options for all plots in a `with` block. Each plot also takes them as keywords.

    Parameters
    ----------
    title : bool or str, default True
        False leaves out the title and the subtitle. Text replaces the title.
    subtitle : bool or str, default True
        The same for the line that names the question, the output and the rows.
    notes : bool, default True
        False leaves out the footnotes. They say what the error bars count, so say it yourself.
    names : {name: text}, optional
        What to write for a feature, an output, a group or the scale. Names that a plot doesn't
        have are passed over, so one dict serves a whole paper.
    units : {feature: text}, optional
        The units of features' data, written after a value and on an axis.
    width : float, optional
        The width of a new figure, in inches. Its height follows.

    Returns
    -------
    context manager

    Examples
    --------
    >>> import kinshap
    >>> X = [[0.0, 0.0], [2.0, 4.0]]
    >>> result = kinshap.explain(lambda X: X.sum(axis=1), X, X, dependence="marginal")
    >>> with kinshap.plots.style(title=False, names={"x0": "Age"}, units={"x0": "years"}):
    ...     result.plot.scatter("x0").get_xlabel()
    'Age (years)'
    """
    if unknown := options.keys() - vars(_DEFAULT):
        raise TypeError(f"A plot has no option {min(unknown)!r}. It has {list(vars(_DEFAULT))}.")
    for key in options.keys() & {"names", "units"}:
        if not hasattr(given := {} if options[key] is None else options[key], "items"):
            raise TypeError(f"{key} takes a dict of name: text, not a {type(given).__name__}.")
        options[key] = getattr(current(), key) | {str(k): str(v) for k, v in given.items()}
    if (width := options.get("width")) is not None and not 1 <= finite_number("width", width) < 100:
        raise ValueError(f"width is {width}, but is in inches, from 1 to under 100.")
    token = _STYLE.set(replace(current(), **options))
    try:
        yield
    finally:
        _STYLE.reset(token)


def styled(method: Callable[..., Axes]) -> Callable[..., Axes]:
    """Let a plot take `style`'s options, and document those and the parameters that plots share."""

    @functools.wraps(method)
    def plot(*arguments: Any, **options: Any) -> Axes:
        with style(**{key: options.pop(key) for key in vars(_DEFAULT) if key in options}):
            return method(*arguments, **options)

    own = inspect.signature(method)
    keyword = inspect.Parameter.KEYWORD_ONLY
    added = [inspect.Parameter(k, keyword, default=v) for k, v in asdict(_DEFAULT).items()]
    parameters = sorted([*own.parameters.values(), *added], key=lambda each: each.kind)
    plot.__signature__ = own.replace(parameters=parameters)  # type: ignore[attr-defined]
    plot.__doc__ = _documented(inspect.getdoc(method) or "", [each.name for each in parameters])
    return plot


def _documented(doc: str, parameters: list[str]) -> str:
    head, heading, examples = doc.partition(_EXAMPLES)
    head += "\n\nParameters\n----------" * ("\nParameters\n" not in head)
    for names, text in _DOCS.items():
        if names.partition(",")[0] in parameters and not re.search(f"^{names} :", head, re.M):
            head += f"\n{names} : {text}"
    return f"{head}\n\n{_RETURNS}{heading}{examples}"


def shares_example(plots: _Class) -> _Class:
    """Put the set-up of the class's example before each method's example that has none."""
    set_up = (inspect.getdoc(plots) or "").partition(_EXAMPLES)[2].rpartition("\n")[0]
    for method in filter(inspect.isfunction, vars(plots).values()):
        head, heading, example = (method.__doc__ or "").partition(_EXAMPLES)
        if example.startswith(">>> ax = "):
            method.__doc__ = f"{head}{heading}{set_up}\n{example}"
    return plots
