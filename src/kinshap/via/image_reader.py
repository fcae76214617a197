"""What a ViaSHAP model of images knows of their size and colours."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from kinshap._runtime.arrays import Bools
from kinshap.via.image_networks import ImageBody

MAX_SUPERPIXELS = 1024
_DESCRIBING_PIXELS = 2**22


@dataclass(frozen=True)
class ImageReader:
    shape: list[int]
    """Height, width and channels."""
    superpixel: int
    colour: list[float]
    """The baseline: each channel's median."""
    spread: float
    brightest: float
    network: str
    width: int
    shifts: bool
    flips: bool

    precision = torch.float32
    has_names = False
    fidelity_rows = 8

    @classmethod
    def fit(cls, X: Any, superpixel: int, **settings: Any) -> ImageReader:
        images = _open(X)
        _, height, length, n_channels = images.shape
        if height % superpixel or length % superpixel:
            raise ValueError(
                f"Images of {height} × {length} pixels can't be cut into superpixels of "
                f"{superpixel}. Choose a superpixel that divides both, or crop the images."
            )
        if (count := height * length // superpixel**2) > MAX_SUPERPIXELS:
            raise ValueError(
                f"These images have {count:,} superpixels, and the limit is {MAX_SUPERPIXELS:,}. "
                "Raise superpixel, or shrink the images."
            )
        some = images[:: 1 + images.size // _DESCRIBING_PIXELS].astype(np.float32)
        colour = np.quantile(some.reshape(-1, n_channels), 0.5, axis=0, method="lower").tolist()
        spread, brightest = float(some.std()) or 1.0, float(images.max())
        return cls(list(images.shape[1:]), int(superpixel), colour, spread, brightest, **settings)

    @property
    def grid(self) -> list[int]:
        return [size // self.superpixel for size in self.shape[:2]]

    @property
    def names(self) -> list[str]:
        return [f"r{row}c{column}" for row, column in np.ndindex(*self.grid)]

    @property
    def evaluations(self) -> int:
        """A row, for its true values."""
        return 32 * self.grid[0] * self.grid[1]

    @property
    def info(self) -> dict[str, Any]:
        return {"grid": self.grid, "superpixel": self.superpixel}

    def baseline(self) -> NDArray[np.float32]:
        return np.full((1, *self.shape), self.colour, np.float32)

    def open(self, X: Any, model: str) -> NDArray[Any]:
        images = _open(X)
        if list(images.shape[1:]) != self.shape:
            raise ValueError(
                f"These images have shape {images.shape[1:]}, but {model} was trained on "
                f"{tuple(self.shape)}. Resize them."
            )
        brightest = float(images.max())
        are_fractions = 0 < brightest <= 1 and images.dtype.kind == "f"
        if (are_fractions and self.brightest > 16) or (brightest > 16 and self.brightest <= 1):
            raise ValueError(
                f"These pixels go up to {brightest:g}, and in training they went up to "
                f"{self.brightest:g}. Put them on the scale that they had then."
            )
        return images

    def inputs(self, opened: NDArray[Any]) -> Tensor:
        dtype = np.uint8 if opened.dtype == np.uint8 else np.float32
        return torch.from_numpy(np.require(opened, dtype, ["C", "W"]))

    def shown(self, opened: NDArray[Any]) -> pd.DataFrame:
        """Each superpixel's mean brightness."""
        tiles = opened.reshape(len(opened), self.grid[0], self.superpixel, self.grid[1], -1)
        means = tiles.mean(axis=(2, 4), dtype=np.float32)
        return pd.DataFrame(means.reshape(len(opened), -1), columns=self.names)

    def body(self, n_outputs: int) -> ImageBody:
        layout = (tuple(self.shape), self.superpixel, self.colour, self.spread)
        return ImageBody(self.network, self.width, *layout, n_outputs)

    def augment(self, batch: Tensor) -> Tensor:
        """Shift each image by up to an eighth, repeating its edge, and mirror half of them."""

        def lines(size: int) -> Tensor:
            reach = size // 8 * self.shifts
            moves = torch.randint(-reach, reach + 1, (len(batch), 1), device=batch.device)
            return (torch.arange(size, device=batch.device) + moves).clamp(0, size - 1)

        rows, columns = lines(self.shape[0]), lines(self.shape[1])
        if self.flips:
            mirrored = torch.rand(len(batch), 1, device=batch.device) < 0.5
            columns = torch.where(mirrored, columns.flip(1), columns)
        images = torch.arange(len(batch), device=batch.device)
        return batch[images[:, None, None], rows[:, :, None], columns[:, None]]

    explore = augment

    def probes(self, checked: Tensor, inputs: Tensor, seed: int) -> tuple[Tensor, Bools]:
        """None: an image has many values, and a mixture of images is like none of them."""
        return checked[:0], np.zeros((0, len(self.names)), dtype=bool)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> ImageReader:
        return cls(**saved)


def _open(X: Any) -> NDArray[Any]:
    images = np.asarray(X.detach().cpu() if isinstance(X, Tensor) else X)
    given = images.shape
    images = images[..., None] if images.ndim == 3 else images
    if images.ndim != 4 or images.shape[3] > 4 or min(images.shape[1:3]) < 4 or not images.size:
        raise ValueError(
            f"X has shape {given}. Pass (images, height, width) or (images, height, width, "
            "channels), with at least 4 × 4 pixels and at most 4 channels. Move channels that come "
            "first with np.moveaxis(X, 1, -1), and keep one image a batch with X[None]."
        )
    if images.dtype.kind not in "biuf" or not np.isfinite([images.min(), images.max()]).all():
        raise ValueError("X has pixels that are not finite numbers. Replace them.")
    return images
