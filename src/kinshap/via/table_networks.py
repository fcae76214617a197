"""The four architectures for tables."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from itertools import accumulate, pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from kinshap.via.features import N_CHANNELS
from kinshap.via.network import Body

NETWORKS = ("kan", "rbf_kan", "mlp", "mlp_matched")
_N_RAMPS = 8
_RAMP_HEIGHT = 0.3
_BLOCK_CELLS = 2**19


class SplineLayer(nn.Module):
    """Each edge is a cubic B-spline with 5 intervals on [−1, 1], plus a SiLU path."""

    n_bases = 8
    centres: Tensor

    def __init__(self, n_in: int, n_out: int) -> None:
        super().__init__()
        self.plain = nn.Linear(n_in, n_out)
        self.curves = nn.Linear(n_in * self.n_bases, n_out, bias=False)
        self.register_buffer("centres", torch.arange(self.n_bases) - (self.n_bases - 1) / 2, False)

    def bases(self, x: Tensor) -> Tensor:
        """On evenly spaced knots every basis is the same bump, so no recursion is needed."""
        outer = (2 - (x[:, None] * 2.5 - self.centres[:, None]).abs()).relu()
        return torch.sub(outer.pow(3), (outer - 1).relu().pow(3), alpha=4) / 6

    def forward(self, x: Tensor) -> Tensor:
        return self.plain(functional.silu(x)) + self.curves(self.bases(x).flatten(1))


class RadialLayer(SplineLayer):
    """Each edge is a sum of 6 Gaussians on [−2, 2] of the normalised input, plus a SiLU path."""

    n_bases = 6

    def __init__(self, n_in: int, n_out: int, *, normalise: bool = True) -> None:
        super().__init__(n_in, n_out)
        self.norm = nn.LayerNorm(n_in) if normalise else nn.Identity()

    def bases(self, x: Tensor) -> Tensor:
        distances = self.norm(x)[:, None] * 1.25 - self.centres[:, None]
        # Far tails would be subnormal numbers, which are slow.
        return distances.square().clamp(max=20).neg().exp()


class TableBody(Body):
    """Layers that see every feature, beside a linear path from each feature to its own share."""

    categories: Tensor
    first_codes: Tensor
    steps: Tensor

    def __init__(
        self,
        network: str,
        hidden: Sequence[int],
        n_codes: Sequence[int],
        n_outputs: int,
        dropout: float,
    ) -> None:
        """`n_codes` has each feature's number of category codes, or 0 for a quantity."""
        super().__init__()
        is_mlp = network.startswith("mlp")
        # A KAN bends its inputs itself. An MLP gets ramps that cut each rank into pieces.
        n_ramps = _N_RAMPS if is_mlp else 0
        self.n_players, self.embedding_width = len(n_codes), N_CHANNELS + 2 * n_ramps
        self.register_buffer("steps", torch.arange(-n_ramps, n_ramps).float(), False)
        categories = [k for k, count in enumerate(n_codes) if count]
        starts = list(accumulate((n_codes[k] for k in categories), initial=0))
        self.register_buffer("categories", torch.tensor(categories, dtype=torch.long), False)
        self.register_buffer("first_codes", torch.tensor(starts[:-1], dtype=torch.long), False)
        spread = 0.6 / self.embedding_width**0.5
        self.levels = nn.Parameter(spread * torch.randn(starts[-1], self.embedding_width))
        self.own = nn.Parameter(torch.zeros(self.n_players, self.embedding_width, n_outputs))

        widths = [self.n_players * self.embedding_width, *hidden, self.n_players * n_outputs]
        if network == "mlp_matched":
            widths = _matched(widths, self.n_players * N_CHANNELS)
        layer = {"kan": SplineLayer, "rbf_kan": RadialLayer}.get(network, nn.Linear)
        layers = [layer(*pair) for pair in pairwise(widths)]
        if network == "rbf_kan":
            # Normalising across features would let a mask on one move all the others.
            layers[0] = RadialLayer(*widths[:2], normalise=False)
        for parameter in layers[-1].parameters():
            if parameter.ndim == 2:
                parameter.data *= 0.1
        self.layers = nn.Sequential()
        for inner in layers[:-1]:
            self.layers.extend([inner, nn.ReLU() if is_mlp else nn.Identity(), nn.Dropout(dropout)])
        self.layers.append(layers[-1])
        self.block_rows = max(16, _BLOCK_CELLS // (max(widths) * (1 if is_mlp else 8)))

    def embed(self, inputs: Tensor) -> Tensor:
        ranks = inputs[..., 1:2] * (len(self.steps) / 2)
        ramps = (ranks - self.steps).clamp_(0, 1).sub_((self.steps < 0).to(inputs.dtype))
        embedded = torch.cat([inputs, ramps.mul_(_RAMP_HEIGHT)], dim=-1)
        if len(self.categories):
            codes = inputs[:, self.categories, 0].long()
            vectors = functional.embedding(codes + self.first_codes, self.levels)
            embedded[:, self.categories] = vectors * (codes > 0)[..., None]
        return embedded

    def is_off_baseline(self, embedded: Tensor) -> Tensor:
        """The ramps follow the rank, so they needn't be looked at."""
        return reduce(torch.logical_or, embedded[..., :N_CHANNELS].unbind(-1))

    def forward(self, embedded: Tensor) -> Tensor:
        together = self.layers(embedded.flatten(1)).unflatten(1, (self.n_players, -1))
        return together + torch.einsum("rpw,pwo->rpo", embedded, self.own)


def _n_weights(widths: list[int]) -> int:
    return sum(a * b for a, b in pairwise(widths))


def _matched(widths: list[int], n_kan_inputs: int) -> list[int]:
    """The hidden layers widened until there are about as many weights as in the spline KAN."""
    first, *hidden, last = widths
    wanted = (SplineLayer.n_bases + 1) * _n_weights([n_kan_inputs, *hidden, last])
    options = ([first, *(size * k // 16 for size in hidden), last] for k in range(16, 145))
    return min(options, key=lambda sizes: abs(_n_weights(sizes) - wanted))
