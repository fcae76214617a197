"""One image, beside the map of its superpixels' values."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from kinshap._runtime.arrays import Floats
from kinshap.plots import canvas, words
from kinshap.plots.data import one_output, one_row
from kinshap.results import axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from kinshap.explanation import Explanation

_GAP = 0.06
_OPACITY = (0.5, 0.9)
"""Of the map, at 0 and at the largest value."""


def draw(
    explanation: Explanation, images: Any, row: Any, output: int | str | None, ax: Axes | None
) -> Axes:
    shown = _in_grid_order(one_row(explanation, row))
    (position,) = axes.positions([row], explanation.index, "row")
    picture = _as_picture(_find_image(images, shown, int(position)))
    notes = []
    if output is None and (count := len(shown.output_names)) > 1:
        output = int(shown.predictions[0].argmax())
        notes.append(f"This class has the highest score of the {count} in the explanation.")
    shown = one_output(shown, output)
    values = shown.values.reshape(shown.info["grid"])
    limit = np.abs(values).max() or 1.0

    height, width = picture.shape[:2]
    left = (1 + _GAP) * width
    ax = canvas.new_axes(ax, 7.6, 2.0 + np.clip(3.1 * height / width, 1, 5), keeps_shape=True)
    beside = (left, left + width, height, 0)
    ax.imshow(picture, extent=(0, width, height, 0), interpolation="nearest")
    # In pale grey, so that the image's own colours and shadows can't pass for values.
    grey = picture.mean(axis=2)
    ax.imshow(grey, "gray", vmin=-1, vmax=1, extent=beside, interpolation="nearest")
    opacity = np.interp(np.abs(values), [0, limit], _OPACITY)
    scale: dict[str, Any] = {"cmap": canvas.lowers_to_raises(), "vmin": -limit, "vmax": limit}
    overlay = ax.imshow(values, alpha=opacity, extent=beside, interpolation="nearest", **scale)
    ax.set(xlim=(0, left + width), ylim=(height, 0), xticks=[], yticks=[])
    ax.spines[:].set_visible(False)
    canvas.color_bar(ax, _opaque(overlay), words.value_label(shown))

    ends = np.array([shown.base_values[0], shown.predictions[0]])
    base, score = (words.level(end, ends) for end in ends)
    name = words.name(shown.output_names[0])
    notes.insert(0, f"Orange raises the score of the class {name}, and blue lowers it.")
    notes += words.error_notes(shown, bars=False) + words.caveats(shown, [])
    title = f"Image {words.cell(shown.index[0])}: where the score comes from"
    xlabel = f"Base value {base} + the map = score {score}"
    return canvas.caption(ax, title, words.subtitle(shown), xlabel, notes)


def _opaque(overlay: Any) -> Any:
    """A colour bar can't take an opacity for each cell."""
    from matplotlib.cm import ScalarMappable

    return ScalarMappable(overlay.norm, overlay.cmap)


def _in_grid_order(row: Explanation) -> Explanation:
    if "grid" not in row.info:
        raise ValueError(
            "This explanation is not of images. Draw one that ViaSHAPImageClassifier.explain "
            "gave, or use another plot."
        )
    names = [f"r{line}c{column}" for line, column in np.ndindex(*row.info["grid"])]
    if set(names) != set(row.feature_names):
        raise ValueError(
            f"A map needs all {len(names):,} superpixels and no other features, and some were "
            "sliced away or folded. Slice only rows and outputs."
        )
    return row[:, names]


def _find_image(images: Any, row: Explanation, position: int) -> Floats:
    """The row's image as (height, width, channels), known by its superpixels' brightness.

    After slicing, it is at the row's label in all images, or at its position in the same slice.
    """
    images = images.detach().cpu() if hasattr(images, "detach") else images
    images = np.asarray(images)
    (lines, columns), side = row.info["grid"], row.info["superpixel"]
    size = (lines * side, columns * side)
    candidates = [images] if images.shape[:2] == size else []
    if images.shape[1:3] == size:
        candidates += [images[k] for k in (row.index[0], position) if k < len(images)]
    wanted = _stretched(row.data.to_numpy(dtype=float).ravel())
    for candidate in candidates:
        image = np.atleast_3d(candidate).astype(float)
        brightness = image.reshape(lines, side, columns, -1).mean(axis=(1, 3)).ravel()
        if image.ndim == 3 and np.allclose(_stretched(brightness), wanted, rtol=0, atol=1e-3):
            return image
    raise ValueError(
        f"images, of shape {images.shape}, does not hold the image that row {row.index[0]} "
        f"explains, of {size[0]} × {size[1]} pixels, in its place. Pass the images that were "
        "explained: all of them, the same slice as the explanation, or that one image."
    )


def _stretched(numbers: Floats) -> Floats:
    return (numbers - numbers.min()) / (np.ptp(numbers) or 1)


def _as_picture(image: Floats) -> Floats:
    """Red, green and blue from 0 to 1, over the image's own range."""
    colours = image[..., :3] if image.shape[2] >= 3 else image.mean(axis=2, keepdims=True)
    return np.broadcast_to(_stretched(colours), (*image.shape[:2], 3))
