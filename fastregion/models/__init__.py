"""The networks of both papers, and a CNN with its refiner as one model."""

from ..losses import pixel_loss
from .catalog import NETWORKS, create
from .crf import CRF
from .end_to_end import EndToEnd, Loss
from .gnn_block import GNNBlock
from .segmenter import Segmenter

__all__ = ["CRF", "NETWORKS", "EndToEnd", "GNNBlock", "Loss", "Segmenter", "create", "pixel_loss"]
