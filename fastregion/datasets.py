"""Public data sets, from folders that the user has."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import Dataset

from .atomic import PathLike


class Cityscapes(Dataset[tuple[Tensor, Tensor]]):
    """Cityscapes with the 11 classes of Valada et al. (2019), which Saire et al. (2020) use.

    An item is a (3, *size) uint8 image and its (*size) int64 classes, with `VOID` for every other label.

    Args:
        root: The folder that holds `leftImg8bit` and `gtFine`.
        split: "train" or "val". The labels of "test" are not public.
        size: The height and the width to which images are scaled.
    """

    # The values in `gtFine_labelIds.png` of each class, in the order of the paper's table.
    CLASSES = (
        ("sky", [23]),
        ("building", [11, 12]),  # and wall
        ("road", [7]),
        ("sidewalk", [8]),
        ("fence", [13]),
        ("vegetation", [21, 22]),  # and terrain
        ("pole", [17]),
        ("car", [26, 27, 28, 31]),  # and truck, bus and train
        ("sign", [19, 20]),  # and traffic light
        ("person", [24]),
        ("cyclist", [25, 32, 33]),  # rider, motorcycle and bicycle
    )
    VOID = 255

    def __init__(self, root: PathLike, split: str = "train", size: tuple[int, int] = (384, 768)) -> None:
        folder, self.size = Path(root, "leftImg8bit", split), size
        self.images = sorted(folder.glob("*/[!.]*_leftImg8bit.png"))
        if not self.images:
            raise FileNotFoundError(f"{folder} holds no CITY/NAME_leftImg8bit.png.")
        self.labels = [
            Path(root, "gtFine", split, path.parent.name, path.name.replace("_leftImg8bit", "_gtFine_labelIds"))
            for path in self.images
        ]
        if missing := [path for path in self.labels if not path.is_file()]:
            raise FileNotFoundError(f"{len(missing)} images have no labels, such as {missing[0]}.")
        self.table = np.full(256, self.VOID)
        for label, (_, values) in enumerate(self.CLASSES):
            self.table[values] = label

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        with Image.open(self.images[index]) as image, Image.open(self.labels[index]) as labels:
            pixels = np.array(image.convert("RGB").resize(self.size[::-1], Image.Resampling.BILINEAR))
            values = np.asarray(labels.resize(self.size[::-1], Image.Resampling.NEAREST))
        return torch.from_numpy(pixels).permute(2, 0, 1), torch.from_numpy(self.table[values])
