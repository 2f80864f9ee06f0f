"""What an engine must do, and the tensors that it takes and gives.

An engine sees every batch as (B, C, D, H, W); an image has depth 1. Once pixels are labelled, all later steps work on
runs: stretches of one class within a row. Tensors lie on the batch's device unless a field says "on the host".
Arguments are checked above the engine, which reports only what it learns by reading the pixels.
"""

from typing import Literal, NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Relation = Literal["minmax", "offset", "hausdorff"]
Reduction = Literal["sum", "min", "max", "squares", "ties"]
Spacing = NDArray[np.float64]  # (B, 3), on the host

MAX_PIXELS = 2**31 - 1  # in one sample, so that coordinates and areas fit 32 bits
MAX_RUNS = 2**31 - 1  # in one batch, so that runs and nodes are numbered in 32 bits
MAX_CLASSES = 2**16 - 1  # a class map takes 16 bits a pixel
MAX_NODES = 30_000_000  # in one batch: 4 GB or more
MAX_MEANS = 1_000_000_000  # nodes times classes: the same
MAX_EDGES = 100_000_000  # in one batch: about 3 GB of results
TOLERANCE = 0.0201  # how far probabilities may sum from 1; each may fall below 0 by this over the number of classes

NO_NODE = -1
NO_NODES = MAX_PIXELS + 1  # as `min_size`, which no region then reaches
NO_VOID = -(2**53)  # stands for `ignore_index=None`: no label map holds it

# A dtype's position here is its code in the kernels.
DTYPES = (
    torch.float32,
    torch.float64,
    torch.float16,
    torch.bfloat16,
    torch.bool,
    torch.uint8,
    torch.int8,
    torch.uint16,
    torch.int16,
    torch.uint32,
    torch.int32,
    torch.uint64,
    torch.int64,
)


class InvalidPixelsError(Exception):
    """Some pixel is not what the call said. Finding out why is slow, and is left to the caller."""


class InvalidTargetError(Exception):
    """The same, for a target."""


class TooManyEdgesError(Exception):
    """More than MAX_EDGES pairs of regions would have to be held."""


class TooManyRunsError(ValueError):
    def __init__(self) -> None:
        super().__init__(f"the batch has over {MAX_RUNS:,} runs of equal labels. Pass fewer samples at a time.")


def check_node_count(nodes: int, classes: int) -> None:
    """An engine calls this before it allocates anything for each node."""
    if nodes > (most := min(MAX_NODES, MAX_MEANS // max(classes, 1))):
        because = f"with {classes} classes " if most < MAX_NODES else ""
        raise ValueError(
            f"the batch has {nodes:,} regions, but {because}the limit is {most:,}. Pass fewer samples at "
            "a time or a larger min_size, and check that they are not noise."
        )


class Layout(NamedTuple):
    """Where the values of a batch lie in memory. Strides are in bytes, and may be zero or negative."""

    address: int
    dtype: int
    item_size: int
    samples: int
    channels: int
    depth: int
    height: int
    width: int
    sample_stride: int
    channel_stride: int
    plane_stride: int
    row_stride: int
    pixel_stride: int


class Pixels(NamedTuple):
    """A (B, C, H, W) or (B, C, D, H, W) batch, read in place.

    Torch has no negative strides, so an array that has them is held mirrored along the axes `flipped`.
    """

    tensor: Tensor
    flipped: tuple[int, ...] = ()

    def upright(self) -> Tensor:
        """Give the batch as one tensor, at the cost of a copy if it is held mirrored."""
        return self.tensor.flip(self.flipped) if self.flipped else self.tensor

    @property
    def is_column_major(self) -> bool:
        """Whether the first spatial axis varies faster in memory than the last, as in nibabel's arrays."""
        return self.tensor.shape[2] > 1 and 0 < self.tensor.stride(2) < self.tensor.stride(-1)

    def reversed(self) -> "Pixels":
        """Give a view with the spatial axes in reverse order."""
        last = self.tensor.ndim - 1
        return Pixels(
            self.tensor.transpose(2, last), tuple({2: last, last: 2}.get(axis, axis) for axis in self.flipped)
        )

    def layout(self) -> Layout:
        tensor, item_size = self.tensor, self.tensor.element_size()
        address, shape, strides = tensor.data_ptr(), list(tensor.shape), [step * item_size for step in tensor.stride()]
        for axis in self.flipped:
            address += (shape[axis] - 1) * strides[axis]
            strides[axis] = -strides[axis]
        if len(shape) == 4:
            shape.insert(2, 1)
            strides.insert(2, 0)
        return Layout(address, DTYPES.index(tensor.dtype), item_size, *shape, *strides)

    @property
    def float_dtype(self) -> torch.dtype:
        """The dtype of the floats that are computed from these pixels."""
        return torch.float64 if self.tensor.dtype == torch.float64 else torch.float32


class Rules(NamedTuple):
    """How pixels become nodes.

    Void pixels have the class `classes`. In a map of ids, id 0 has class 0, and any other id class 1.
    """

    kind: str  # "probabilities", "logits", "labels" or "ids"
    classes: int  # 2 for one channel of probabilities or logits, and for ids
    connectivity: int  # for ids, 0 makes one region of each id, connected or not
    min_size: int
    median: int  # 1 leaves the labels as they are; it neither makes nor fills void
    skip_classes: tuple[int, ...]
    void: int = NO_VOID  # of labels and ids
    has_means: bool = True

    @property
    def is_scores(self) -> bool:
        return self.kind in ("probabilities", "logits")

    @property
    def void_id(self) -> int:
        """Any number can be an id, even NO_VOID, so here 0 stands for none."""
        return 0 if self.void == NO_VOID else self.void

    @property
    def columns(self) -> int:
        """The width of `Nodes.mean`."""
        return self.classes if self.has_means else 0


class Target(NamedTuple):
    """True labels that vote for the class of each node."""

    pixels: Pixels  # (B, 1, *spatial)
    classes: int
    void: int


class Runs(NamedTuple):
    """A labelled batch, run-length coded. The runs of a row cover it from left to right."""

    shape: tuple[int, int, int, int]  # B, D, H, W
    row_ptr: Tensor  # (B * D * H + 1,) int64: each row's first run
    table: Tensor  # (R, 4) int32: start, end (exclusive), class, node or NO_NODE


class Nodes(NamedTuple):
    """The regions that are kept, by sample and then in the raster order of their first pixels."""

    mean: Tensor  # (N, Rules.columns) in the batch's float_dtype
    sample: Tensor  # (N,) int64
    label: Tensor  # (N,) int64: the class, or the id
    area: Tensor  # (N,) int64
    centroid: Tensor  # (N, 3) float64, times the spacing
    box: Tensor  # (N, 2, 3) int64, in pixels: the lowest corner, and one past the highest
    votes: Tensor  # (N, classes) int64: the pixels of each true class; (N, 0) without a target
    ptr: Tensor  # (B + 1,) int64, on the host: each sample's first node


class Features(NamedTuple):
    """Floats to pool, on a grid that may be coarser than the runs'. Runs of B * L samples have L layers on each.

    Either the last axis or the channels are contiguous.
    """

    tensor: Tensor  # (B, F, *spatial)
    edges: NDArray[np.int32]  # on the host: for z, y and x in turn, each cell's first pixel, and then the axis's size


class NodeTree(NamedTuple):
    """The leaves of a tree of boxes for each sample. Near leaves follow one another."""

    ptr: Tensor  # (B + 1,) int64, on the host
    node: Tensor  # (N,) int64
    sample: Tensor  # (N,) int64
    box: Tensor  # (N, 6) int32: the lowest and the highest pixel


class EdgeRules(NamedTuple):
    """Which edges are kept, and what they hold."""

    relation: Relation
    columns: int  # of edge_attr; offsets fill it from the last axes, and "minmax" of 1 column is the least distance
    scale: NDArray[np.float64]  # (B,), on the host
    radius: float  # infinite for the complete graph
    may_overlap: bool = False  # the nodes are of several layers, so that two may be at distance 0


class Edges(NamedTuple):
    """Edges by source, then by target."""

    ptr: Tensor  # (B + 1,) int64, on the host: each sample's first edge
    edge_index: Tensor  # (2, E) int64
    edge_attr: Tensor  # (E, columns) in the dtype of Nodes.mean


class CompareRules(NamedTuple):
    classes: int
    void: int
    first_surface: int  # lower classes get no distances
    is_double: bool  # or else distances may have single precision


class Comparison(NamedTuple):
    """Two batches of label maps, class by class, with void pixels cut out of both."""

    counts: Tensor  # (B, classes, 3) int64: pixels in the prediction, in the truth, and in both
    ptr: Tensor  # (B * classes * 2 + 1,) int64: groups by sample, class and side (0 is the prediction's border)
    distances: Tensor  # float64, ascending in each group: border pixel to the other side's border; none if it has none


class Engine(Protocol):
    def label(self, pixels: Pixels, rules: Rules, spacing: Spacing, target: Target | None) -> tuple[Runs, Nodes]:
        """Find each pixel's class, the regions and their means. May raise InvalidPixelsError or InvalidTargetError."""

    def components(self, ids: Pixels, connectivity: int) -> Tensor:
        """Number each sample's components of one nonzero id from 1, as int32 (B, *spatial).

        May raise InvalidPixelsError.
        """

    def paint(self, runs: Runs, values: Tensor, others: Tensor) -> Tensor:
        """Spread (N, K) `values` over (B, K, D, H, W); pixels of no node take their class's row of `others`."""

    def reduce(self, runs: Runs, nodes: int, features: Features, reduction: Reduction, centre: Tensor | None) -> Tensor:
        """Reduce each node's features to (N, F) float64. A NaN among them gives NaN.

        "squares" sums the squared differences from the (N, F) float64 `centre`, and "ties" counts the pixels at it.
        """

    def reduce_backward(
        self, runs: Runs, features: Features, reduction: Reduction, centre: Tensor | None, factor: Tensor
    ) -> Tensor:
        """Give each cell the sum, over its pixels, of their node's (N, F) float64 `factor` times a slope.

        The slope is 1 for "sum", the difference from the centre for "squares", and for "ties" whether there is none.
        The result has the features' shape and strides, and their float_dtype.
        """

    def moments(self, runs: Runs, centre: Tensor) -> Tensor:
        """Give (N, 9) float64: each node's sums of zz, yy, xx, zy, zx and yx about its (N, 3) `centre`, in pixels, and
        the faces along z, y and x that it begins with, which are half of all its faces.
        """

    def overlap(self, runs: Runs, other: Runs, samples: int, nodes: int, other_nodes: int) -> tuple[Tensor, Tensor]:
        """Give the (2, P) pairs of nodes that share pixels, in any order, and their (P,) counts.

        Each side may have several layers on each of the samples.
        """

    def softmax_backward(self, runs: Runs, logits: Pixels, gradient: Tensor) -> Tensor:
        """Turn the (N, classes) gradient of each node's summed probabilities into that of the logits."""

    def relate(self, runs: Runs, nodes: Nodes, rules: EdgeRules, spacing: Spacing) -> Edges:
        """Join the nodes of each sample. May raise TooManyEdgesError.

        An edge is kept if the norm of its relation is below the radius both exactly and as rounded for the result.
        """

    def relate_pairs(
        self, runs: Runs, nodes: Nodes, rules: EdgeRules, spacing: Spacing, pairs: Tensor, dtype: torch.dtype
    ) -> Tensor:
        """Give the (E, columns) relations of (2, E) pairs that are sorted as edges are. The radius plays no part."""

    def near_boxes(self, tree: NodeTree, spacing: Spacing, distance: float) -> Tensor:
        """Give each (2, P) pair of nodes whose boxes are within a distance, once. May raise TooManyEdgesError."""

    def nearest_centroids(self, tree: NodeTree, spacing: Spacing, centroid: Tensor, count: int) -> Tensor:
        """Give each node's (N, count) nearest others, in any order, or NO_NODE. The lower node wins a tie.

        Each leaf's box holds its node's centroid.
        """

    def touch(self, runs: Runs, nodes: int, ndim: int) -> tuple[Tensor, Tensor]:
        """Give the (2, P) pairs of nodes that touch, lower first, in any order, and their (P, 3) faces by axis.

        A node is paired with itself for its faces on the edge of the frame.
        """

    def compare(self, pred: Pixels, truth: Pixels, rules: CompareRules, spacing: Spacing) -> Comparison:
        """Measure overlaps and surface distances. May raise InvalidPixelsError."""

    def distance_transform(self, mask: Tensor, spacing: Spacing, dtype: torch.dtype, tags: Tensor | None) -> Tensor:
        """Give each pixel of a contiguous boolean (B, D, H, W) mask its distance to the nearest false one.

        Each pixel of the int32 `tags` is replaced by the tag of that one, if there is any. Of pixels that are as near,
        the lowest x wins, then the lowest y.
        """
