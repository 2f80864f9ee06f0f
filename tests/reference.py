"""Slow, obvious twins of the product's functions, in NumPy and SciPy. Each takes one sample."""

from types import SimpleNamespace

import numpy as np
from scipy import ndimage, special
from scipy.spatial.distance import cdist


def probabilities(sample, logits=False, num_classes=None):
    sample = np.asarray(sample, np.float64)
    if num_classes is not None:
        return np.stack([sample[0] == label for label in range(num_classes)]).astype(np.float64)
    if len(sample) == 1:
        sample = np.concatenate([np.zeros_like(sample) if logits else 1 - sample, sample])
    return special.softmax(sample, 0) if logits else sample


def node_map(labels, connectivity=None, min_size=1, skip_classes=()):
    structure = ndimage.generate_binary_structure(labels.ndim, connectivity or labels.ndim)
    regions = np.zeros(labels.shape, np.int64)
    for label in np.unique(labels):
        pieces, _ = ndimage.label(labels == label, structure)
        regions += np.where(pieces > 0, pieces + regions.max(), 0)
    numbers, firsts, sizes = np.unique(regions, return_index=True, return_counts=True)
    kept = (sizes >= min_size) & ~np.isin(labels.ravel()[firsts], skip_classes)
    nodes = np.full(regions.max() + 1, -1)
    nodes[numbers[kept][firsts[kept].argsort()]] = np.arange(kept.sum())
    return nodes[regions]


def regions(sample, logits=False, num_classes=None, median=None, spacing=None, **rules):
    probs = probabilities(sample, logits, num_classes)
    labels = probs.argmax(0)
    if median:
        labels = ndimage.median_filter(labels, median, mode="nearest")
    nodes = node_map(labels, **{"min_size": 1 if num_classes else 41} | rules)
    return described(nodes, labels, probs, spacing)


def instances(ids, spacing=None, min_size=1):
    values, firsts, pixel_values, sizes = np.unique(ids, return_index=True, return_inverse=True, return_counts=True)
    kept = [at for at in firsts.argsort() if values[at] != 0 and sizes[at] >= min_size]
    nodes = np.full(len(values), -1)
    nodes[kept] = np.arange(len(kept))
    return described(nodes[pixel_values].reshape(ids.shape), ids, np.empty((0, *ids.shape)), spacing)


def described(nodes, labels, probs, spacing):
    steps = np.ones(labels.ndim) * (1 if spacing is None else np.asarray(spacing))
    masks = [nodes == node for node in range(nodes.max() + 1)]
    pixels = [np.argwhere(mask) for mask in masks]
    return SimpleNamespace(
        labels=labels,
        nodes=nodes,
        steps=steps,
        masks=masks,
        points=[points * steps for points in pixels],
        x=np.array([probs[:, mask].mean(1) for mask in masks]).reshape(len(masks), len(probs)),
        pred=np.array([labels[mask][0] for mask in masks], np.int64),
        area=np.array([mask.sum() for mask in masks], np.int64),
        pos=np.array([points.mean(0) * steps for points in pixels]).reshape(-1, labels.ndim),
        box=np.array([[points.min(0), points.max(0) + 1] for points in pixels], np.int64).reshape(-1, 2, labels.ndim),
    )


def relate(source, target, relation):
    if relation == "offset":
        return source.mean(0) - target.mean(0)
    distances = cdist(source, target)
    return distances.min(), distances.max() if relation == "minmax" else distances.min(1).max()


def edges(found, relation="minmax", scale=None):
    """Give the complete graph's (2, E) pairs and (E, k) relations."""
    pairs = np.argwhere(~np.eye(len(found.points), dtype=bool))
    values = np.array([relate(found.points[one], found.points[other], relation) for one, other in pairs])
    length = scale or np.linalg.norm(found.labels.shape * found.steps)
    return pairs.T, values.reshape(-1, found.labels.ndim if relation == "offset" else 2) / length


def targets(found, truth, void=None):
    votes = [truth[(found.nodes == node) & (truth != void)] for node in range(len(found.pred))]
    return np.array([np.bincount(vote.astype(int)).argmax() if len(vote) else -100 for vote in votes], np.int64)


def shared_borders(found, frame=False):
    borders = np.zeros((len(found.pred) + 1,) * 2)  # the last row and column are for no node
    for axis, step in enumerate(found.steps):
        nodes = np.moveaxis(found.nodes, axis, 0)
        np.add.at(borders, (nodes[1:], nodes[:-1]), found.steps.prod() / step)
    np.fill_diagonal(borders, 0)
    for axis, step in enumerate(found.steps if frame else []):
        edge = np.moveaxis(found.nodes, axis, 0)[[0, -1]]
        np.add.at(borders, (edge, edge), found.steps.prod() / step / 2)
    return (borders + borders.T)[:-1, :-1]


def scores(pred, truth, classes, spacing=None, void=None):
    """Give (5, classes): Dice, IoU, and the Hausdorff, 95% and average surface distances."""
    steps = np.ones(pred.ndim) * (1 if spacing is None else np.asarray(spacing))
    result = np.full((5, classes), np.nan)
    for label in range(classes):
        ours, theirs = ((labels == label) & (truth != void) for labels in (pred, truth))
        if ours.any() and theirs.any():
            distances = cdist(*(np.argwhere(mask & ~ndimage.binary_erosion(mask)) * steps for mask in (ours, theirs)))
            there, back, shared = distances.min(1), distances.min(0), (ours & theirs).sum()
            result[:, label] = (
                2 * shared / (ours.sum() + theirs.sum()),
                shared / (ours | theirs).sum(),
                max(there.max(), back.max()),
                max(np.percentile(there, 95), np.percentile(back, 95)),
                np.concatenate([there, back]).mean(),
            )
        elif ours.any() or theirs.any():
            result[:, label] = 0, 0, *[np.linalg.norm(pred.shape * steps)] * 3
    return result
