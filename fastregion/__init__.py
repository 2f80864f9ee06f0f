"""Region graphs from segmentation maps at close to memory speed, and a GNN that mends a CNN's mistakes on them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .graphs import build_graphs, node_loss
    from .metrics import (
        InstanceScores,
        Scores,
        confusion_matrix,
        distance_transform,
        evaluate,
        evaluate_instances,
        match_instances,
        mean_iou,
    )
    from .refine import Change, Refiner, fill_holes, keep_largest, remove_small
    from .regions import Regions, find_regions, label
    from .report import plot_graph

__version__ = "0.1.0"
__all__ = [
    "Change",
    "InstanceScores",
    "Refiner",
    "Regions",
    "Scores",
    "build_graphs",
    "confusion_matrix",
    "distance_transform",
    "evaluate",
    "evaluate_instances",
    "fill_holes",
    "find_regions",
    "keep_largest",
    "label",
    "match_instances",
    "mean_iou",
    "node_loss",
    "plot_graph",
    "remove_small",
]


def __getattr__(name: str) -> Any:
    # Names load on first use: torch and PyG take seconds to import, and `fastregion --help` needs neither.
    if name in ("datasets", "losses", "models", "validation"):
        return import_module(f".{name}", __name__)
    if name not in __all__:
        raise AttributeError(f"module 'fastregion' has no attribute {name!r}")
    for layer in ".regions", ".metrics", ".graphs", ".refine", ".report":
        module = import_module(layer, __name__)
        if name in module.__all__:
            globals()[name] = getattr(module, name)
            break
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
