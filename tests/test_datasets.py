import numpy as np
import pytest
from PIL import Image
from torchvision.datasets import Cityscapes as Official

from bench.blocks import load_cityscapes
from fastregion.datasets import Cityscapes

MERGED = {"wall": "building", "terrain": "vegetation", "traffic light": "sign", "traffic sign": "sign"}
MERGED |= dict.fromkeys(["truck", "bus", "train"], "car") | dict.fromkeys(["rider", "motorcycle", "bicycle"], "cyclist")


@pytest.fixture
def root(tmp_path):
    """Column `x` has the label `x // 32`, and seven times that brightness."""
    values = np.tile(np.arange(2048) // 32, (1024, 1)).clip(max=33).astype(np.uint8)
    for city in "aachen", "bochum":
        files = {"leftImg8bit": np.dstack([values * 7] * 3), "gtFine_labelIds": values, "gtFine_color": values * 0}
        for kind, array in files.items():
            path = tmp_path / kind.split("_")[0] / "val" / city / f"{city}_000000_000019_{kind}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(array).save(path)
    return tmp_path


def test_classes_and_size(root):
    data, names = Cityscapes(root, "val"), [name for name, _ in Cityscapes.CLASSES]
    image, labels = data[1]
    assert (len(data), len(names), image.shape, labels.shape) == (2, 11, (3, 384, 768), (384, 768))
    for kind in Official.classes[:-1]:
        expected = 255 if kind.ignore_in_eval else names.index(MERGED.get(kind.name, kind.name))
        assert (labels[:, kind.id * 12 : kind.id * 12 + 12] == expected).all()
        assert image[0, 0, kind.id * 12 + 6] == kind.id * 7


def test_the_study_reads_it(root):
    for kind in "leftImg8bit", "gtFine":
        (root / kind / "train").symlink_to("val")
    training, validation, test = load_cityscapes(root, root)
    assert (len(training), len(validation), len(test), np.unique(test[0].labels).tolist()) == (1, 1, 2, [*range(12)])


def test_missing_files_are_named(root):
    with pytest.raises(FileNotFoundError, match="train holds no"):
        Cityscapes(root)
    next(root.glob("gtFine/val/bochum/*labelIds.png")).unlink()
    with pytest.raises(FileNotFoundError, match="bochum_000000_000019_gtFine_labelIds"):
        Cityscapes(root, "val")
