"""Plots as SVG inside a page."""

from __future__ import annotations

import io
import re
import threading
import warnings
from collections.abc import Callable
from contextvars import Context
from typing import TYPE_CHECKING, Any
from xml.etree import ElementTree

from markupsafe import Markup

from kinshap.plots import canvas, style

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SETTINGS_LOCK = threading.Lock()
"""matplotlib's settings belong to the whole process."""
_DOTS_AN_INCH, _PHONE_INCHES = 132, 3.6
_FONT = re.compile("'DejaVu Sans'[^;]*")


def embed(
    draw: Callable[[], Axes],
    description: str,
    size: tuple[float, float] | None = None,
    *,
    for_phones: bool = False,
) -> Markup:
    """What `draw` plots, as an `<svg>` whose text is real text. `size` is in inches.

    `description` is for readers who can't see it, and differs between the figures of a page.
    `for_phones` adds a narrow drawing, which takes the other's place in a narrow window.
    """
    widths = {"plot": None, "plot phone": _PHONE_INCHES} if for_phones else {"plot": None}
    # In a context of its own, a style that the user has set for other plots doesn't apply.
    return Markup().join(
        _inline(Context().run(_as_svg, draw, description, size, width), description, classes)
        for classes, width in widths.items()
    )


def _as_svg(
    draw: Callable[[], Axes], salt: str, size: tuple[float, float] | None, width: float | None
) -> ElementTree.Element:
    from matplotlib.style import context

    settings = {"svg.fonttype": "none", "svg.hashsalt": ascii([salt, width])}
    file = io.BytesIO()
    with _SETTINGS_LOCK, context(["default", settings]), warnings.catch_warnings():
        # The browser draws the text, in fonts of its own.
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        with canvas.off_screen(size), style(width=width):
            figure: Any = draw().figure
        figure.savefig(file, format="svg", dpi=_DOTS_AN_INCH)
    return ElementTree.fromstring(file.getvalue())


def _inline(svg: ElementTree.Element, description: str, classes: str) -> Markup:
    """Without what would clash in a page: namespaces, a global style, and repeated ids."""
    for element in list(svg.iter()):
        element.tag = element.tag.rpartition("}")[2]
        element.attrib = {name.rpartition("}")[2]: text for name, text in element.items()}
        element[:] = [part for part in element if not part.tag.endswith(("}style", "}metadata"))]
        element.tail = None
        if element.tag in ("g", "image"):
            element.attrib.pop("id", None)
        if element.tag in ("text", "tspan"):
            element.set("style", _FONT.sub("Arial, sans-serif", element.get("style", "")))
        else:
            element.text = None
    svg.attrib |= {"role": "img", "aria-label": description, "class": classes}
    svg.set("style", f"--width: {svg.get('width')}")
    return Markup(ElementTree.tostring(svg, encoding="unicode"))
