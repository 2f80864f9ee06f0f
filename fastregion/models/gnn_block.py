"""The GNN-block of Saire et al. (2020), equation 4: X' = g(sigma(tau(A) f(X) W))."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..inputs.options import whole

MAX_CELLS = 4096  # pixels are averaged into cells first: more cells give finer regions, at the cost of a convolution
WAVES = 3  # cosines along each axis, which tell a cell's place
KEY_WIDTH, SHARPNESS = 16, 4  # an edge between opposite nodes weighs exp(-2 * SHARPNESS), so none is ever cut


class GNNBlock(nn.Module):
    """Turns (B, in_channels, *spatial) features into (B, out_channels, *spatial) ones that each see the whole image.

    Each node is a soft region: cells share themselves out among the nodes by their features and their place. Nodes are
    joined by how alike they are, and after one GCN step each cell takes back its shares of them.

    Args:
        in_channels: The channels of the input, which may have 2 or 3 spatial axes of any size.
        out_channels: Those of the output.
        nodes: The number of nodes.
        width: The features of a node.
    """

    def __init__(self, in_channels: int, out_channels: int, *, nodes: int = 32, width: int = 64) -> None:
        super().__init__()
        self.in_channels = whole(in_channels, "in_channels", 1)
        self.assign = nn.Linear(in_channels + 3 * WAVES, whole(nodes, "nodes", 1))
        self.embed = nn.Linear(in_channels + 3 * WAVES, whole(width, "width", 2), bias=False)
        self.identity = nn.Parameter(torch.randn(nodes, width) / 2)
        self.norm = nn.LayerNorm(width)
        self.key = nn.Linear(width, KEY_WIDTH, bias=False)
        self.weight = nn.Linear(width, width, bias=False)
        self.output = nn.Linear(width, whole(out_channels, "out_channels", 1))
        # Nodes start as distinct regions that are heard. From torch's small weights, each would be the whole image.
        for layer in self.assign, self.weight, self.output:
            nn.init.kaiming_normal_(layer.weight)
        nn.init.normal_(self.assign.weight[:, in_channels:])

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim not in (4, 5) or x.shape[1] != self.in_channels:
            raise ValueError(f"x has shape {tuple(x.shape)}, but must be (B, {self.in_channels}, *spatial), 2D or 3D.")
        cells = _coarsened(x)
        features, shares = self.to_nodes(cells)
        mixed = functional.gelu(self.convolve(features, self.adjacency(features)))
        painted = (shares.mT @ self.output(mixed)).unflatten(1, cells.shape[2:]).movedim(-1, 1)
        return painted if cells is x else functional.interpolate(painted, x.shape[2:], mode="nearest-exact")

    def to_nodes(self, cells: Tensor) -> tuple[Tensor, Tensor]:
        """f: give the (B, nodes, width) features, and each cell's (B, nodes, cells) shares."""
        rows = cells.movedim(1, -1).flatten(1, -2)
        rows = torch.cat([rows, _places(cells).expand(len(rows), -1, -1)], 2)
        shares = (self.assign.weight @ rows.mT + self.assign.bias[:, None].to(rows.dtype)).softmax(1)
        means = shares @ rows / (shares.sum(2, keepdim=True) + 1)
        return functional.gelu(self.norm(self.embed(means) + self.identity)), shares

    def adjacency(self, features: Tensor) -> Tensor:
        """A: symmetric, from 0 to 1, and with no loops."""
        # What all nodes have in common would join all alike, and the step would then give each of them the mean.
        keys = functional.normalize(self.key(features - features.mean(1, keepdim=True)), dim=2, eps=1e-4)
        return (SHARPNESS * (keys @ keys.mT - 1)).exp() * (1 - _eye(features))

    def convolve(self, features: Tensor, adjacency: Tensor) -> Tensor:
        """tau(A) H W, by equations 1 to 3."""
        with_loops = adjacency + _eye(features)
        scales = with_loops.sum(2, keepdim=True).rsqrt()
        return scales * with_loops * scales.mT @ self.weight(features)


def _eye(features: Tensor) -> Tensor:
    return torch.eye(features.shape[1], dtype=features.dtype, device=features.device)


def _coarsened(x: Tensor) -> Tensor:
    sizes, side = x.shape[2:], 1
    while math.prod(math.ceil(size / side) for size in sizes) > MAX_CELLS:
        side *= 2
    if side == 1:
        return x
    window = [min(side, size) for size in sizes]
    if x.ndim == 4:
        return functional.avg_pool2d(x, window, ceil_mode=True)
    wide = x.to(torch.promote_types(x.dtype, torch.float32))  # the CPU has no half-precision pooling in 3D
    return functional.avg_pool3d(wide, window, ceil_mode=True).to(x.dtype)


def _places(cells: Tensor) -> Tensor:
    """Give (cells, 3 * WAVES) cosines. An image is a volume of depth 1."""
    sizes = (1, *cells.shape[2:])[-3:]
    waves = torch.arange(1, WAVES + 1, device=cells.device)
    columns = [
        ((torch.arange(size, device=cells.device)[:, None] + 0.5) * waves * (math.pi / size))
        .cos()
        .to(cells.dtype)
        .view(*(size if other == axis else 1 for other in range(3)), WAVES)
        .expand(*sizes, WAVES)
        for axis, size in enumerate(sizes)
    ]
    return torch.cat(columns, 3).flatten(0, 2)
