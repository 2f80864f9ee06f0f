"""The grid. A cell makes its input, and gives fastregion's call, its peers' calls, and the bare read or write."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch

import fastregion as fr
from bench.grid import instances, lesions, maps, rivals
from bench.grid.ways import BARE, OURS, PEER, read, write
from tests.shared import networks, peers, real_maps

THICK = (5, 0.7, 0.7)


class Cell(NamedTuple):
    make: Callable[[], dict[str, Callable]]
    target: float = 2  # times the fastest peer, or with no peer, the share of the bare speed


def graphs(source, form=lambda batch: batch, **options):
    batch = form(source())
    return {
        OURS: partial(fr.build_graphs, batch, **options),
        PEER: partial(rivals.build_graphs, batch, **options),
        BARE: read(batch),
    }


def within(source, radius, min_size):
    batch = source()
    return {
        OURS: partial(fr.build_graphs, batch, relation="offset", radius=radius, min_size=min_size),
        PEER: lambda: [rivals.offsets_within(one, radius, min_size) for one in batch.numpy()],
        BARE: read(batch),
    }


def hausdorff(source):
    batch = source()
    return {
        OURS: partial(fr.build_graphs, batch, relation="hausdorff"),
        PEER: lambda: [rivals.hausdorff_relation(one) for one in batch.numpy()],
        BARE: read(batch),
    }


def regions(source, dtype=None, median=None, order="C"):
    batch = source()
    labels = (maps.labels_of(batch) if batch.is_floating_point() else batch).to(dtype=dtype)
    array, peer = labels.numpy().copy(order), rivals.filtered_regions if median else rivals.find_regions
    samples = [one[0].copy(order) for one in labels.numpy()]
    return {
        OURS: partial(fr.find_regions, array, num_classes=int(labels.max()) + 1, min_size=41, median=median),
        PEER: lambda: [peer(one) for one in samples],
        BARE: read(labels),
    }


def backward(source, logits=False, dtype=torch.float32):
    batch = (source().log() if logits else source()).detach().to(dtype).requires_grad_()
    x = fr.find_regions(batch, logits=logits).x
    gradient = torch.randn_like(x)
    return {
        OURS: lambda: torch.autograd.grad(x, batch, gradient, retain_graph=True),
        BARE: write(batch),
    }


def transform(source, spacing=None):
    masks = source()
    ways = {OURS: partial(fr.distance_transform, masks, spacing), BARE: read(masks)}
    if masks.ndim == 3:
        return ways | {PEER: partial(rivals.opencv_transform, masks)}
    return ways | {PEER: partial(rivals.edt_transform, masks, spacing)}


def transform_by_edt(source):
    return transform(source) | {PEER: partial(rivals.edt_transform, source())}


def scores(name, count):
    probs, truth = real_maps(name, count)
    pred, truth, classes = maps.labels_of(probs), truth[:, None], probs.shape[1]
    return {
        OURS: partial(fr.evaluate, pred, truth, num_classes=classes),
        PEER: rivals.monai_hausdorff(pred, truth, classes),
        BARE: read(torch.cat([pred, truth])),
    }


def scores_by_trees(source, classes):
    pred, truth = source()
    return {
        OURS: partial(fr.evaluate, pred, truth, num_classes=classes),
        PEER: lambda: [
            peers().scores(*pair, classes) for pair in zip(pred[:, 0].numpy(), truth[:, 0].numpy(), strict=True)
        ],
        BARE: read(torch.cat([pred, truth])),
    }


def overlap():
    probs, truth = real_maps("faces_c", 8)
    pred = maps.labels_of(probs)
    return {
        OURS: partial(fr.mean_iou, pred, truth, num_classes=9),
        PEER: partial(rivals.confusion_matrix, pred, truth, 9),
        BARE: read(torch.cat([pred, pred])),
    }


def mending(batch, classes, mend):
    return {OURS: partial(mend, batch), PEER: partial(rivals.keep_largest, batch, classes), BARE: read(batch)}


def largest(source):
    return mending(batch := source(), batch.shape[1], partial(fr.keep_largest, fill=False))


def refining(name, count):
    training, validation = ([*zip(*networks().maps(name, split), strict=True)][1:] for split in ("train", "val"))
    batch = real_maps(name, count)[0]
    return mending(batch, batch.shape[1], fr.Refiner.fit(*training, validation=validation, progress=False))


def body_refiner():
    """Fitted on bodies at a quarter of the resolution."""
    cases = [[one[0] for one in maps.body(seed, (75, 128, 128), specks=40)] for seed in range(1, 5)]
    return partial(fr.Refiner.fit(*zip(*cases, strict=True), num_classes=117, spacing=4, progress=False), spacing=1)


def channels_last(batch):
    return batch.movedim(1, -1).contiguous().movedim(-1, 1)


def foreground(source):
    return lambda: maps.labels_of(source())[:, 0] > 0


def background(source):
    return lambda: ~foreground(source)()


def cell(job, *arguments, target=2, **options):
    return Cell(partial(job, *arguments, **options), target)


def clean(*shape):
    return partial(maps.clean, *shape)


def noise(*shape):
    return partial(maps.noise, *shape)


def branches(*shape):
    return partial(maps.branches, *shape)


def body():
    return maps.body(0)[0]


faces, rough_faces, brain, untrained = (
    maps.faces,
    partial(maps.faces, "faces_c"),
    maps.brain,
    partial(maps.untrained, 2),
)
offsets = partial(graphs, relation="offset")
CELLS = {
    "build_graphs: faces_a, minmax": cell(graphs, faces, target=25),
    "build_graphs: faces_c, minmax": cell(graphs, rough_faces, target=25),
    "build_graphs: faces_a, offset": cell(offsets, faces, target=5),
    "build_graphs: faces_c, offset": cell(offsets, rough_faces, target=5),
    "build_graphs: brain, minmax": cell(graphs, brain, target=9),
    "build_graphs: brain, offset": cell(offsets, brain, target=4),
    "build_graphs: faces_a, hausdorff": cell(hausdorff, faces, target=20),
    "build_graphs: brain, hausdorff": cell(hausdorff, brain, target=20),
    "build_graphs: one 64 x 64": cell(graphs, clean(1, 4, 64, 64)),
    "build_graphs: 256 of 64 x 64, offset": cell(offsets, clean(256, 4, 64, 64)),
    "build_graphs: 1024 x 2048, 19 classes": cell(graphs, clean(1, 19, 1024, 2048)),
    "build_graphs: 2 classes, offset": cell(offsets, clean(16, 2, 256, 256)),
    "build_graphs: 300 classes, offset": cell(offsets, clean(1, 300, 256, 256)),
    "build_graphs: 16 patches of 32^3, offset": cell(offsets, clean(16, 15, 32, 32, 32)),
    "build_graphs: thick slices": cell(graphs, clean(1, 5, 24, 256, 256), spacing=THICK),
    "build_graphs: float16, offset": cell(offsets, faces, torch.Tensor.half),
    "build_graphs: bfloat16 logits, offset": cell(offsets, faces, lambda batch: batch.log().bfloat16(), logits=True),
    "build_graphs: float64, offset": cell(offsets, faces, torch.Tensor.double),
    "build_graphs: logits, offset": cell(offsets, faces, torch.log, logits=True),
    "build_graphs: channels-last, offset": cell(offsets, faces, channels_last),
    "build_graphs: channels-last brain, offset": cell(offsets, brain, channels_last),
    "build_graphs: transposed brain, offset": cell(offsets, brain, lambda batch: batch.transpose(2, 4)),
    "build_graphs: untrained CNN": cell(graphs, untrained),
    "build_graphs: untrained CNN, offset": cell(offsets, untrained),
    "build_graphs: untrained CNN, radius": cell(within, untrained, 0.01, 1),
    "build_graphs: noise, offset": cell(within, noise(2, 9, 512, 352), 1, 41),
    "build_graphs: noise, radius": cell(within, noise(2, 9, 512, 352), 0.004, 1),
    "build_graphs: 3D noise, 2 classes": cell(graphs, noise(1, 2, 64, 64, 64)),
    "find_regions: faces": cell(regions, faces),
    "find_regions: faces, int64": cell(regions, faces, torch.int64),
    "find_regions: brain": cell(regions, brain),
    "find_regions: brain, Fortran order": cell(regions, brain, order="F"),
    "find_regions: body of 117 classes": cell(regions, body),
    "find_regions: noise": cell(regions, noise(2, 9, 512, 352)),
    "find_regions: 3D noise": cell(regions, noise(1, 4, 64, 64, 64)),
    "find_regions: faces, median": cell(regions, faces, median=3),
    "find_regions: brain, median": cell(regions, brain, median=3),
    "label: nuclei": cell(instances.label, maps.nuclei),
    "label: nuclei, against OpenCV": cell(instances.label_by_opencv, maps.nuclei),
    "label: organs": cell(instances.label, maps.organs),
    "label: organs, Fortran order": cell(instances.label, partial(maps.organs, "F")),
    "label: thin branches": cell(instances.label, branches(8, 584, 565)),
    "label: thin branches, against OpenCV": cell(instances.label_by_opencv, branches(8, 584, 565)),
    "label: thin branches in 3D": cell(instances.label, branches(1, 200, 256, 256)),
    "label: noise": cell(instances.label, lambda: maps.labels_of(maps.noise(2, 9, 512, 352))[:, 0]),
    "pool: 64 channels, nuclei": cell(instances.pool, maps.nuclei, 64, target=5),
    "pool: 64 channels, superpixels": cell(instances.pool, maps.superpixels, 64, target=5),
    "pool: 64 channels last, nuclei": cell(instances.pool, maps.nuclei, 64, channels_last, target=5),
    "pool: 1 channel, organs": cell(instances.pool, maps.organs, 1),
    "pool: backward, 64 channels, nuclei": cell(instances.pool_backward, maps.nuclei, 64, target=5),
    "pool: backward, 64 channels, superpixels": cell(instances.pool_backward, maps.superpixels, 64, target=5),
    "measure: nuclei": cell(instances.measure, maps.nuclei, target=20),
    "measure: organs": cell(instances.measure, maps.organs, target=20),
    "instance graphs: superpixels with mean colours": cell(instances.colour_graph, target=100),
    "instance graphs: 100,000 cells, knn": cell(instances.nearest_cells, 100_000, target=5),
    "instance graphs: 100,000 cells, within": cell(instances.cells_within, 100_000, target=5),
    "backward: faces": cell(backward, faces, target=0.5),
    "backward: brain": cell(backward, brain, target=0.5),
    "backward: faces, logits": cell(backward, faces, logits=True, target=0.5),
    "backward: faces, bfloat16 logits": cell(backward, faces, logits=True, dtype=torch.bfloat16, target=0.5),
    "backward: untrained CNN": cell(backward, untrained, target=0.5),
    "distance_transform: faces, against OpenCV": cell(transform, foreground(faces), target=1),
    "distance_transform: 1024 x 2048, against OpenCV": cell(transform, foreground(clean(1, 4, 1024, 2048)), target=1),
    "distance_transform: noise, against OpenCV": cell(transform, foreground(noise(2, 9, 512, 352)), target=1),
    "distance_transform: faces": cell(transform_by_edt, foreground(faces)),
    "distance_transform: inside a brain's organs": cell(transform, foreground(brain)),
    "distance_transform: outside them, thick slices": cell(transform, background(brain), THICK),
    "evaluate: faces_a": cell(scores, "faces_a", 8, target=20),
    "evaluate: faces_c": cell(scores, "faces_c", 8, target=20),
    "evaluate: brain": cell(scores, "brains_c", 1, target=20),
    "evaluate: body of 117 classes": cell(scores_by_trees, partial(maps.body, 0), 117),
    "evaluate: noise": cell(scores_by_trees, lambda: maps.labels_of(maps.noise(2, 9, 256, 256)).split(1), 9),
    "evaluate: NSD, liver tumours": cell(lesions.surface_dice, "liver_tumours", target=20),
    "evaluate: NSD, abdomen": cell(lesions.surface_dice, "abdomens", target=20),
    "evaluate: NSD, abdomen, no background": cell(
        lesions.surface_dice, "abdomens", include_background=False, target=20
    ),
    "evaluate: NSD, liver tumours, against trees": cell(lesions.surface_dice_by_trees, "liver_tumours", target=5),
    "evaluate: NSD, abdomen, against trees": cell(lesions.surface_dice_by_trees, "abdomens", target=5),
    "evaluate_instances: liver tumours": cell(lesions.lesion_scores, "liver_tumours", target=10),
    "evaluate_instances: abdomen": cell(lesions.lesion_scores, "abdomens", target=10),
    "evaluate_instances: liver tumours, against cc3d": cell(
        lesions.lesion_scores_by_labelling, "liver_tumours", target=3
    ),
    "evaluate_instances: abdomen, against cc3d": cell(lesions.lesion_scores_by_labelling, "abdomens", target=3),
    "losses: BlobLoss, 350 lesions": cell(lesions.component_loss, "BlobLoss", 350, target=0.5),
    "losses: BlobLoss, 3,500 lesions": cell(lesions.component_loss, "BlobLoss", 3500, target=0.5),
    "losses: ComponentDiceLoss, 350 lesions": cell(lesions.component_loss, "ComponentDiceLoss", 350, target=0.5),
    "losses: ComponentDiceLoss, 3,500 lesions": cell(lesions.component_loss, "ComponentDiceLoss", 3500, target=0.5),
    "losses: HausdorffLoss": cell(lesions.hausdorff_loss, target=5),
    "mean_iou: faces": cell(overlap),
    "keep_largest: faces": cell(largest, faces),
    "keep_largest: brain": cell(largest, brain),
    "Refiner: faces_a": cell(refining, "faces_a", 8),
    "Refiner: faces_c": cell(refining, "faces_c", 8),
    "Refiner: faces_patch": cell(refining, "faces_patch", 8),
    "Refiner: brain": cell(refining, "brains_c", 1),
    "Refiner: body of 117 classes": cell(lambda: mending(body(), 117, body_refiner())),
}
