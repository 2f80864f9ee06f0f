"""Real inputs, and generated ones of any size, from clean to pure noise."""

import nibabel
import numpy as np
import torch
from PIL import Image
from skimage.segmentation import slic
from torch.nn import functional

from tests.shared import FOLDER, networks, real_maps


def smooth_logits(samples, classes, shape, cells=5, seed=0):
    coarse = torch.randn(samples, classes, *[cells] * len(shape), generator=torch.Generator().manual_seed(seed))
    return functional.interpolate(12 * coarse, shape, mode="bicubic" if len(shape) == 2 else "trilinear")


def clean(samples, classes, *shape):
    """A few dozen regions with smooth borders. No probability is subnormal, which would slow only the peers."""
    return smooth_logits(samples, classes, shape).softmax(1).clamp_(min=1e-20)


def noise(samples, classes, *shape):
    return torch.randn(samples, classes, *shape, generator=torch.Generator().manual_seed(0)).softmax(1)


@torch.no_grad()
def untrained(samples):
    """What a U-Net with random weights makes of faces: tens of thousands of regions in each."""
    torch.manual_seed(0)
    recipe = networks().RECIPES["faces_a"]
    images = [image for _, (_, image, _) in zip(range(samples), networks().cases(recipe, "test"), strict=False)]
    return networks().network(recipe)(torch.stack(images)).softmax(1)


def faces(name="faces_a"):
    return real_maps(name, 8)[0]


def brain():
    return real_maps("brains_c", 1)[0]


def labels_of(probs):
    return probs.max(1, keepdim=True).indices.to(torch.uint8 if probs.shape[1] < 256 else torch.int16)


def body(seed, shape=(300, 512, 512), classes=117, specks=400):
    """Give a label map like a whole-body CT's, with stray specks, and its truth. Each organ is an ellipsoid."""
    layout, rng = np.random.default_rng(0), np.random.default_rng(seed)

    def draw(labels, label, centre, radii):
        window = tuple(
            slice(max(int(at - r), 0), min(int(at + r) + 1, size))
            for at, r, size in zip(centre, radii, shape, strict=True)
        )
        offsets = [(axis - at) / r for axis, at, r in zip(np.ogrid[window], centre, radii, strict=True)]
        labels[window][sum(np.square(offset) for offset in offsets) < 1] = label

    truth = np.zeros(shape, np.uint8)
    for label in range(1, classes):
        radii = np.array(shape) * layout.uniform(0.6, 1.4, 3) * 0.16 / label**0.35
        draw(truth, label, (layout.uniform(0.15, 0.85, 3) + rng.normal(0, 0.004, 3)) * shape, radii)
    labels = np.roll(truth, 1, 2)
    for _ in range(specks):
        draw(labels, rng.integers(1, classes), rng.uniform(0.05, 0.95, 3) * shape, rng.uniform(1, 4, 3))
    return torch.from_numpy(labels)[None, None], torch.from_numpy(truth)[None, None]


def _tiles(folder):
    return np.stack(
        [np.asarray(Image.open(path)) for path in sorted((FOLDER / "data/nuclei" / folder).glob("test_*"))[:4]]
    )


def nuclei():
    """The foreground of four tiles."""
    return torch.from_numpy(_tiles("labels") > 0).view(torch.uint8)


def tissue():
    return torch.from_numpy(_tiles("images")).movedim(-1, 1)


def superpixels():
    """About 1,000 in each of those tiles."""
    return torch.from_numpy(np.stack([slic(tile, 1000, compactness=30) for tile in _tiles("images")]))


def organs(order="C"):
    """A real prediction of an abdomen."""
    path = min((FOLDER / "data/abdomens/predictions").iterdir())
    return torch.from_numpy(np.asarray(nibabel.load(path).dataobj, np.uint8, order))[None]


def branches(samples, *shape):
    """Masks like vessels: a few pixels thick, where all but one of several smooth fields are near zero."""
    fields = smooth_logits(samples, 2 * len(shape) - 2, shape, cells=12).abs().unflatten(1, (2, -1))
    return (fields.amax(2).amin(1) < (0.4 if len(shape) == 2 else 0.7)).view(torch.uint8)


def cells(count):
    """Discs of 3 to 5 pixels' radius, one in each square of a grid, with shuffled ids."""
    side, generator = int(np.ceil(count**0.5)), torch.Generator().manual_seed(0)
    y, x, radius = torch.rand(3, side, 1, side, 1, generator=generator)
    steps = torch.arange(16.0) - 5
    inside = (steps[:, None, None] - 5 * y).square() + (steps - 5 * x).square() < (3 + 2 * radius).square()
    ids = torch.randperm(side * side, generator=generator, dtype=torch.int32).add_(1).view(side, 1, side, 1)
    return (ids.masked_fill(ids > count, 0) * inside).view(1, 16 * side, 16 * side)


def scan(name):
    """A real prediction and its truth, as nibabel gives them, with their spacing and the number of classes."""
    path = sorted((FOLDER / "data" / name / "predictions").iterdir())[5]
    images = [nibabel.load(one) for one in (path, path.parents[1] / "labels" / path.name)]
    pred, truth = (torch.from_numpy(np.asarray(image.dataobj))[None] for image in images)
    return pred, truth, [float(step) for step in images[0].header.get_zooms()], int(truth.max()) + 1


def lesions(samples, side, count):
    """Cubes of 1 to 5 voxels a side, each in its own place on a grid."""
    rng, places = np.random.default_rng(0), side // 6
    labels = torch.zeros(samples, side, side, side, dtype=torch.int64)
    for sample in labels:
        for corner in np.transpose(np.unravel_index(rng.permutation(places**3)[:count], (places,) * 3)) * 6:
            sample[tuple(map(slice, corner, corner + rng.integers(1, 6)))] = 1
    return labels
