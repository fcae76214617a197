"""The frame of a report: its head, style, list of contents and numbered sections."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from kinshap.plots.words import number
from kinshap.results.text import counted
from kinshap.version import __version__


@dataclass(frozen=True)
class Section:
    anchor: str
    title: str
    body: Markup
    finding: Markup | None = None
    """What the summary says of it."""


def percent(share: float) -> str:
    """A whole percentage that never rounds some to none, or most to all."""
    if 0 < share < 0.01:
        return "under 1%"
    return "over 99%" if 0.99 < share < 1 else f"{share:.0%}"


_TEMPLATES = Environment(
    loader=PackageLoader("kinshap.report"),
    autoescape=True,
    undefined=StrictUndefined,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {
    "counted": counted,
    "number": number,
    "percent": percent,
    "whole": "{:,.0f}".format,
}


def fill(template: str, /, **context: Any) -> Markup:
    """A template's HTML. Everything in `context` but `Markup` is escaped."""
    return Markup(_TEMPLATES.get_template(template).render(context))


def fill_section(anchor: str, title: str, template: str, /, **context: Any) -> Section:
    """The template may set `finding`."""
    filled = _TEMPLATES.get_template(template).make_module(context)
    return Section(anchor, title, Markup(filled), getattr(filled, "finding", None))


def render_page(title: str, lead: Markup, sections: Sequence[Section], script: str = "") -> bytes:
    """The whole file. `script` names a file among the templates, the only code that may run."""
    code = _asset(script) if script else Markup()
    digest = base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()
    page = fill(
        "page.html",
        title=title,
        lead=lead,
        sections=sections,
        style=_asset("style.css"),
        script=code,
        digest=digest,
        version=__version__,
    )
    return page.encode(errors="replace")


def _asset(name: str) -> Markup:
    return Markup((files("kinshap.report") / "templates" / name).read_text(encoding="utf-8"))
