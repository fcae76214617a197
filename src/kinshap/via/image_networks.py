"""The three architectures for images. Each gives a map with one share a superpixel and class."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

from kinshap.via.network import Body

NETWORKS = ("unet", "resnet18", "resnet50")
_BLOCK_CELLS = 2**21


def _normed_conv(n_in: int, n_out: int, size: int = 3, stride: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(n_in, n_out, size, stride, size // 2, bias=False), nn.BatchNorm2d(n_out)]


def _double_conv(n_in: int, n_out: int) -> nn.Sequential:
    return nn.Sequential(
        *_normed_conv(n_in, n_out), nn.ReLU(True), *_normed_conv(n_out, n_out), nn.ReLU(True)
    )


class UNet(nn.Module):
    """Two steps down and one up, to half the image's size."""

    def __init__(self, n_channels: int, width: int) -> None:
        super().__init__()
        self.fine = _double_conv(n_channels, width)
        self.middle = _double_conv(width, 2 * width)
        self.coarse = _double_conv(2 * width, 4 * width)
        self.narrow = nn.Conv2d(4 * width, 2 * width, 1)
        self.up = _double_conv(4 * width, 2 * width)
        self.n_out = 2 * width

    def forward(self, images: Tensor) -> Tensor:
        middle = self.middle(functional.max_pool2d(self.fine(images), 2, ceil_mode=True))
        coarse = self.narrow(self.coarse(functional.max_pool2d(middle, 2, ceil_mode=True)))
        return self.up(torch.cat([middle, functional.interpolate(coarse, middle.shape[2:])], 1))


class Residual(nn.Module):
    def __init__(self, n_in: int, width: int, stride: int, *, bottleneck: bool) -> None:
        super().__init__()
        self.stride, self.n_out = stride, 4 * width if bottleneck else width
        if bottleneck:
            layers = [*_normed_conv(n_in, width, 1), nn.ReLU(True)]
            layers += [*_normed_conv(width, width, 3, stride), nn.ReLU(True)]
            layers += _normed_conv(width, self.n_out, 1)
        else:
            layers = [*_normed_conv(n_in, width, 3, stride), nn.ReLU(True)]
            layers += _normed_conv(width, width)
        self.path = nn.Sequential(*layers)
        # Each block starts near the identity, which lets a deep network learn from the first step.
        nn.init.constant_(next(self.path[-1].parameters()), 0.2)
        is_same = stride == 1 and n_in == self.n_out
        self.skip = nn.Sequential(*([] if is_same else _normed_conv(n_in, self.n_out, 1)))

    def forward(self, maps: Tensor) -> Tensor:
        # Thinned by hand: oneDNN corrupts memory in a strided 1 × 1 convolution of few channels.
        thinned = maps if self.stride == 1 else maps[..., :: self.stride, :: self.stride]
        return functional.relu(self.path(maps) + self.skip(thinned))


class ResNet(nn.Module):
    """The stride is 1 until the last stage, so the map has half the image's size."""

    def __init__(self, n_channels: int, width: int, *, deep: bool) -> None:
        super().__init__()
        self.layers = nn.Sequential(*_normed_conv(n_channels, width), nn.ReLU(True))
        self.n_out = width
        for stage, n_blocks in enumerate((3, 4, 6, 3) if deep else (2, 2, 2, 2)):
            for k in range(n_blocks):
                stride = 2 if (stage, k) == (3, 0) else 1
                block = Residual(self.n_out, width * 2**stage, stride, bottleneck=deep)
                self.layers.append(block)
                self.n_out = block.n_out

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(images)


class ImageBody(Body):
    """A player's embedding is its own pixels, measured from the baseline colour."""

    colour: Tensor

    def __init__(
        self,
        network: str,
        width: int,
        shape: tuple[int, ...],
        superpixel: int,
        colour: list[float],
        spread: float,
        n_outputs: int,
    ) -> None:
        super().__init__()
        self.shape, self.superpixel, self.spread = shape, superpixel, spread
        height, length, n_channels = shape
        self.grid = (height // superpixel, length // superpixel)
        self.n_players = self.grid[0] * self.grid[1]
        self.embedding_width = superpixel**2 * n_channels
        self.register_buffer("colour", torch.tensor(colour), False)
        self.trunk = (
            UNet(n_channels, width)
            if network == "unet"
            else ResNet(n_channels, width, deep=network == "resnet50")
        )
        self.head = nn.Linear(self.trunk.n_out, n_outputs)
        # True values follow a superpixel's own pixels, in finer detail than the trunk's maps have.
        self.slopes = nn.Linear(self.trunk.n_out, n_outputs * self.embedding_width)
        for parameter in self.slopes.parameters():
            nn.init.zeros_(parameter)
        self.block_rows = max(2, _BLOCK_CELLS // (height * length * self.trunk.n_out // 2))
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def embed(self, inputs: Tensor) -> Tensor:
        pixels, side = (inputs - self.colour) / self.spread, self.superpixel
        tiles = pixels.reshape(len(inputs), self.grid[0], side, self.grid[1], -1)
        return tiles.transpose(2, 3).reshape(len(inputs), self.n_players, -1)

    def forward(self, embedded: Tensor) -> Tensor:
        tiles = embedded.reshape(len(embedded), *self.grid, self.superpixel, -1).transpose(2, 3)
        maps = self.trunk(tiles.reshape(-1, *self.shape).permute(0, 3, 1, 2))
        if maps.shape[2:] != self.grid:
            maps = functional.interpolate(maps, self.grid, mode="area")
        context = maps.flatten(2).transpose(1, 2)
        slopes = self.slopes(context).unflatten(2, (-1, self.embedding_width))
        own = (slopes * embedded[:, :, None]).sum(-1) * (10 / self.embedding_width**0.5)
        return (self.head(context) + own) / self.n_players
