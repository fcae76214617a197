"""Plots as SVG inside a page."""

from __future__ import annotations

import io
import re
import threading
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any
from xml.etree import ElementTree

from markupsafe import Markup

from kinshap.plots import canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SETTINGS_LOCK = threading.Lock()
"""matplotlib's settings belong to the whole process."""
_DOTS_AN_INCH = 132
_FONT = re.compile("'DejaVu Sans'[^;]*")


def embed(
    draw: Callable[[], Axes], description: str, size: tuple[float, float] | None = None
) -> Markup:
    """What `draw` plots, as an `<svg>` whose text is real text. `size` is in inches.

    `description` is for readers who can't see it, and differs between the figures of a page.
    """
    from matplotlib import style

    settings = {"svg.fonttype": "none", "svg.hashsalt": ascii(description)}
    file = io.BytesIO()
    with _SETTINGS_LOCK, style.context(["default", settings]), warnings.catch_warnings():
        # The browser draws the text, in fonts of its own.
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        with canvas.off_screen(size):
            figure: Any = draw().figure
        figure.savefig(file, format="svg", dpi=_DOTS_AN_INCH)
    return _inline(ElementTree.fromstring(file.getvalue()), description)


def _inline(svg: ElementTree.Element, description: str) -> Markup:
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
    svg.attrib |= {"role": "img", "aria-label": description, "class": "plot"}
    svg.set("style", f"--width: {svg.get('width')}")
    return Markup(ElementTree.tostring(svg, encoding="unicode"))
