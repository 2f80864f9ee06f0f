"""MONAI transforms. Each takes one (C, *spatial) sample, and has a dictionary twin with the suffix `d`."""

from collections.abc import Hashable, Mapping
from typing import Any

import torch
from torch_geometric.data import Data

from .atomic import PathLike
from .extras import need
from .graphs import build_graphs
from .inputs.arrays import ArrayLike
from .refine import Refiner

need("monai", "monai")

from monai.config import KeysCollection  # noqa: E402
from monai.data import MetaTensor  # noqa: E402
from monai.transforms import MapTransform, Transform  # noqa: E402

__all__ = ["BuildGraph", "BuildGraphd", "Refine", "Refined"]


class BuildGraph(Transform):
    """Give a sample's graph as PyG `Data`, which PyG's `DataLoader` batches. `options` are those of `build_graphs`."""

    def __init__(self, **options: Any) -> None:
        self.options = options

    def __call__(self, img: ArrayLike, target: ArrayLike = None) -> Data:
        return build_graphs([img], target=None if target is None else [target], **self.options)[0]


class BuildGraphd(MapTransform):
    """Add the graph of each key under that key with `postfix`, with `y` from the labels under `target_key`."""

    def __init__(
        self,
        keys: KeysCollection,
        target_key: Hashable = None,
        postfix: str = "_graph",
        allow_missing_keys: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.target_key, self.postfix, self.build = target_key, postfix, BuildGraph(**options)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        target = None if self.target_key is None else data[self.target_key]
        return {**data, **{f"{key}{self.postfix}": self.build(data[key], target) for key in self.key_iterator(data)}}


class Refine(Transform):
    """Give refined (1, *spatial) labels, in place of `AsDiscrete(argmax=True)`.

    Args:
        refiner: A `Refiner`, or the path of a saved one.
        dtype: Of the labels. MONAI's own label maps are float32.
        options: `logits`, `spacing` and `orientation`, as a refiner takes them. A MetaTensor brings the last two.
    """

    def __init__(self, refiner: Refiner | PathLike, dtype: torch.dtype = torch.float32, **options: Any) -> None:
        self.refiner = refiner if isinstance(refiner, Refiner) else Refiner.load(refiner)
        self.dtype, self.options = dtype, options

    def __call__(self, img: ArrayLike) -> torch.Tensor:
        labels = self.refiner([img], **self.options)[0][None].to(self.dtype)
        return MetaTensor(labels).copy_meta_from(img) if isinstance(img, MetaTensor) else labels


class Refined(MapTransform):
    """Replace each key's output by its refined labels, as `Refine` does."""

    def __init__(
        self, keys: KeysCollection, refiner: Refiner | PathLike, allow_missing_keys: bool = False, **options: Any
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.refine = Refine(refiner, **options)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        return {**data, **{key: self.refine(data[key]) for key in self.key_iterator(data)}}
