"""The quickest ways that we know of to do each job without fastregion, where `peers.py` has none."""

import cc3d
import cv2
import edt
import numpy as np
from monai.metrics import compute_hausdorff_distance
from monai.networks import one_hot
from scipy import ndimage
from scipy.spatial import cKDTree

from tests.shared import peers

cv2.setNumThreads(1)


def build_graphs(batch, relation="minmax", logits=False, spacing=None):
    batch = (batch if batch.element_size() > 2 else batch.float()).contiguous()
    return [
        peers().build_graph(one, relation, spacing=spacing) for one in (batch.softmax(1) if logits else batch).numpy()
    ]


def find_regions(labels, min_size=41):
    regions, _ = peers().components(labels)
    statistics = cc3d.statistics(regions, no_slice_conversion=True)
    return regions, statistics, np.flatnonzero(statistics["voxel_counts"][1:] >= min_size) + 1


def pool(probs, labels, min_size):
    """For many regions, one count for each class beats a crop for each region."""
    regions, statistics, kept = find_regions(labels, min_size)
    sums = np.stack([np.bincount(regions.ravel(), one.ravel())[kept] for one in probs], 1)
    return sums / statistics["voxel_counts"][kept, None], statistics["centroids"][kept]


def offsets_within(probs, radius, min_size):
    x, pos = pool(probs, peers().argmax(probs), min_size)
    pos = pos / np.linalg.norm(probs.shape[1:])
    pairs = cKDTree(pos, balanced_tree=False).query_pairs(radius, output_type="ndarray")
    pairs = np.concatenate([pairs, pairs[:, ::-1]])
    pairs = pairs[(pairs[:, 0] * len(pos) + pairs[:, 1]).argsort()]
    return x, pairs, pos[pairs[:, 0]] - pos[pairs[:, 1]]


def filtered_regions(labels):
    return find_regions(
        cv2.medianBlur(labels, 3) if labels.ndim == 2 else ndimage.median_filter(labels, 3, mode="nearest")
    )


def hausdorff_relation(probs):
    """One transform for each region, cropped to the box around all the regions, read at the others' pixels."""
    regions, statistics, kept = find_regions(peers().argmax(probs))
    boxes = statistics["bounding_boxes"][kept].astype(int)
    regions = regions[tuple(map(slice, boxes[:, ::2].min(0), boxes[:, 1::2].max(0) + 1))]
    pixels = [np.flatnonzero(regions == region) for region in kept]
    return [
        [((own := distances[where]).min(), own.max()) for where in pixels]
        for distances in (edt.edt(regions != region, parallel=1).ravel() for region in kept)
    ]


def opencv_transform(masks):
    return [cv2.distanceTransform(mask.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE) for mask in masks.numpy()]


def edt_transform(masks, spacing=None):
    return [edt.edt(mask, anisotropy=spacing, parallel=1) for mask in masks.numpy()]


def monai_hausdorff(pred, truth, classes):
    """Give the call, with the one-hot maps made beforehand."""
    maps = [one_hot(labels, classes) for labels in (pred, truth)]
    return lambda: compute_hausdorff_distance(*maps)


def keep_largest(batch, classes):
    maps = (one[0] if len(one) == 1 else peers().argmax(one) for one in batch.numpy())
    return [peers().keep_largest(labels, range(1, classes), fill=False) for labels in maps]


def confusion_matrix(pred, truth, classes):
    return np.bincount(truth.numpy().ravel().astype(np.intp) * classes + pred.numpy().ravel(), minlength=classes**2)
