"""The look that all plots share. It is set on each artist, never in matplotlib's settings."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from kinshap.plots import words
from kinshap.results.uncertainty import Z95

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's colours, ordered so that neighbours also differ in lightness on paper.
PALETTE = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442")
LOWERS, RAISES = "#0072B2", "#E8853A"
INK, MUTED, NEUTRAL, FAINT = "#222222", "#5F6368", "#A6ABB1", "#E6E8EB"
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
"""Text properties that keep users' text from being read as mathematics."""

MAX_VECTOR_DOTS = 2000
_WIDTH = 6.8
_INCHES_A_LETTER = 0.075
_NOTE_LETTERS, _NOTE_LETTERS_AN_INCH = 84, 14
_SUBTITLE_LETTERS_AN_INCH = 11
_OFF_SCREEN: ContextVar[dict[str, Any] | None] = ContextVar("off_screen", default=None)


@contextmanager
def off_screen(size: tuple[float, float] | None = None) -> Iterator[None]:
    """New figures bypass pyplot, so no window or notebook shows them. `size` overrides theirs."""
    token = _OFF_SCREEN.set({"figsize": size} if size else {})
    try:
        yield
    finally:
        _OFF_SCREEN.reset(token)


def new_axes(ax: Axes | None, width: float, height: float) -> Axes:
    if ax is None:
        from matplotlib.figure import Figure
        from matplotlib.layout_engine import ConstrainedLayoutEngine

        layout = ConstrainedLayoutEngine(w_pad=0.14, h_pad=0.1)
        options: dict[str, Any] = {"figsize": (width, height), "layout": layout}
        if (overrides := _OFF_SCREEN.get()) is not None:
            ax = Figure(**options | overrides).subplots()
        else:
            from matplotlib import pyplot

            ax = pyplot.figure(**options).subplots()
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(NEUTRAL)
    ax.tick_params(labelsize=9, color=NEUTRAL, labelcolor=INK)
    ax.set_axisbelow(True)
    return ax


def line_axes(ax: Axes | None, labels: list[str], line_height: float = 0.34) -> Axes:
    """Axes with one labelled line for each label, from the top down."""
    letters = max(len(part) for label in labels for part in label.split("\n"))
    ax = new_axes(ax, _WIDTH + _INCHES_A_LETTER * letters, 1.9 + line_height * max(len(labels), 3))
    ax.set_yticks(range(len(labels)), labels, linespacing=1.0, **PLAIN)
    ax.set_ylim(len(labels) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0, pad=6)
    ax.spines["left"].set_visible(False)
    ax.grid(axis="x", color=FAINT, linewidth=0.7)
    ax.locator_params(axis="x", nbins=6)
    ax.ticklabel_format(axis="x", scilimits=(-3, 6))
    return ax


def zero_line(ax: Axes) -> None:
    ax.axvline(0, color=MUTED, linewidth=0.8, zorder=1)


def error_bars(
    ax: Axes, x: ArrayLike, y: ArrayLike, errors: ArrayLike, *, floor: Any = None
) -> None:
    """Horizontal 95% intervals, where errors are known and not 0. None reaches below `floor`."""
    x, y, reach = np.asarray(x), np.asarray(y), Z95 * np.asarray(errors)
    if (known := reach > 0).any():
        below = reach if floor is None else np.minimum(reach, x - floor)
        style: dict[str, Any] = {"ecolor": INK, "elinewidth": 0.9, "capsize": 2, "capthick": 0.9}
        ax.errorbar(x[known], y[known], xerr=[below[known], reach[known]], fmt="none", **style)


def margin_text(ax: Axes, line: float, text: str, **style: Any) -> None:
    """Text to the right of a line, where it can't cover a bar."""
    style = {"color": INK, "fontsize": 9, "va": "center", **style}
    place: dict[str, Any] = {"xycoords": ("axes fraction", "data"), "textcoords": "offset points"}
    ax.annotate(text, (1, line), (8, 0), annotation_clip=False, **place, **style, **PLAIN)


def caption(
    ax: Axes, title: str, subtitle: str, xlabel: str, notes: list[str], gap: float = 0
) -> Axes:
    """The texts around the axes. `gap` leaves that many points free above them."""
    inches = ax.figure.bbox.width / ax.figure.dpi
    pad = 22 + gap
    if len(subtitle) > _SUBTITLE_LETTERS_AN_INCH * inches and words.APART in subtitle:
        subtitle, pad = subtitle.replace(words.APART, "\n", 1), pad + 11
    ax.set_title(title, loc="left", fontsize=12, fontweight="bold", color=INK, pad=pad, **PLAIN)
    ax.set_xlabel(xlabel, fontsize=9.5, color=INK, **PLAIN)
    small: dict[str, Any] = {"color": MUTED, "textcoords": "offset points", **PLAIN}
    ax.annotate(subtitle, (0, 1), (0, 8 + gap), xycoords="axes fraction", fontsize=9, **small)
    if notes:
        below = ("axes fraction", ax.xaxis.label)
        text = words.paragraph(notes, min(_NOTE_LETTERS, int(_NOTE_LETTERS_AN_INCH * inches)))
        ax.annotate(text, (0, 0), (0, -8), xycoords=below, fontsize=8, va="top", **small)
    return ax


def legend(ax: Axes, handles: list[Any], labels: list[str], title: str = "", **place: Any) -> None:
    """A legend, by default to the right of the axes."""
    place = place or {"loc": "upper left", "bbox_to_anchor": (1.01, 1), "borderaxespad": 0}
    # Labels are set afterwards because some releases drop those that start with an underscore.
    box = ax.legend(handles, ["label"] * len(labels), frameon=False, fontsize=9, **place)
    box.set_title(title)
    box.set_alignment("left")
    box.get_title().set(fontsize=9, **PLAIN)
    for text, label in zip(box.get_texts(), labels, strict=True):
        text.set(text=label, **PLAIN)


def low_to_high() -> Any:
    """Colours that grow lighter all the way, so that they also read in grey."""
    from matplotlib import colormaps, colors

    shades = colors.ListedColormap(colormaps["plasma"](np.linspace(0, 0.82, 128)))
    return shades.with_extremes(bad=NEUTRAL)


def lowers_to_raises() -> Any:
    """Colours for values, which are white at the centre."""
    from matplotlib.colors import LinearSegmentedColormap

    shades = ["#053A61", LOWERS, "#F7F7F7", RAISES, "#A84300"]
    stops = list(zip([0, 0.2, 0.5, 0.8, 1], shades, strict=True))
    return LinearSegmentedColormap.from_list("lowers to raises", stops)


def color_bar(ax: Axes, mappable: Any, label: str, **options: Any) -> Any:
    bar = ax.figure.colorbar(mappable, cax=ax.inset_axes((1.025, 0.1, 0.022, 0.8)), **options)
    bar.set_label(label, fontsize=9, color=INK, **PLAIN)
    bar.solids.set_alpha(1)  # type: ignore[union-attr]
    bar.ax.tick_params(labelsize=8.5, length=0)
    bar.ax.spines["outline"].set_visible(False)
    return bar
