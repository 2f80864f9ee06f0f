"""The cells of the grid for lesion scores, surface Dice and the losses."""

from functools import partial

import cc3d
import numpy as np
import panoptica
import torch
from monai.losses import DiceCELoss, HausdorffDTLoss
from monai.metrics import compute_surface_dice
from monai.networks import one_hot
from numpy.testing import assert_allclose
from scipy.spatial import cKDTree

import fastregion as fr
from bench.grid import maps
from bench.grid.ways import BARE, CHECK, OURS, PEER, read
from tests.shared import peers

TOLERANCE = 2.0


def lesion_scores(name):
    pred, truth, _, classes = maps.scan(name)
    evaluator = panoptica.Panoptica_Evaluator(
        panoptica.InputType.SEMANTIC,
        panoptica.ConnectedComponentsInstanceApproximator(),
        panoptica.NaiveThresholdMatching(),
        instance_metrics=[panoptica.Metric.DSC, panoptica.Metric.IOU],
        global_metrics=[],
    )

    def check(ours, theirs):
        assert_allclose([ours.tp.sum(), ours.fp.sum(), ours.fn.sum()], [theirs.tp, theirs.fp, theirs.fn])

    return {
        OURS: partial(fr.evaluate_instances, pred, truth, num_classes=classes, match=0.5),
        PEER: lambda: evaluator.evaluate(pred[0].numpy(), truth[0].numpy(), verbose=False)["ungrouped"],
        BARE: read(torch.cat([pred, truth])),
        CHECK: check,
    }


def lesion_scores_by_labelling(name):
    pred, truth, _, classes = maps.scan(name)

    def check(ours, counts):
        assert [(ours.tp + ours.fp).sum(), (ours.tp + ours.fn).sum()] == counts

    ours = partial(fr.evaluate_instances, pred, truth, num_classes=classes)
    return {
        OURS: ours,
        PEER: lambda: [cc3d.connected_components(one[0].numpy(), return_N=True)[1] for one in (pred, truth)],
        BARE: read(torch.cat([pred, truth])),
        CHECK: lambda _, counts: check(ours(match=0.5), counts),
    }


def surface_dice(name, **options):
    pred, truth, spacing, classes = maps.scan(name)
    hot = [one_hot(labels[None], classes) for labels in (pred, truth)]
    return {
        OURS: partial(fr.evaluate, pred, truth, num_classes=classes, spacing=spacing, tolerance=TOLERANCE, **options),
        PEER: partial(compute_surface_dice, *hot, [TOLERANCE] * (classes - 1), spacing=spacing),
        BARE: read(torch.cat([pred, truth])),
        CHECK: lambda ours, theirs: assert_allclose(ours.nsd[:, 1:], theirs, 1e-6),
    }


def surface_dice_by_trees(name, **options):
    pred, truth, spacing, classes = maps.scan(name)

    def by_trees():
        sides = [
            (np.argwhere(border := peers().borders(one)) * spacing, one[border])
            for one in (pred[0].numpy(), truth[0].numpy())
        ]
        shares = []
        for label in range(1, classes):
            ours, theirs = (points[owners == label] for points, owners in sides)
            distances = np.concatenate([cKDTree(ours).query(theirs)[0], cKDTree(theirs).query(ours)[0]])
            shares.append(np.mean(distances.astype(np.float32) <= TOLERANCE))
        return [shares]

    return surface_dice(name, **options) | {PEER: by_trees}


def _step(criterion, logits, target):
    return torch.autograd.grad(criterion(logits, target), logits)


def _loss_inputs(count):
    target = maps.lesions(2, 96, count)[:, None]
    return (maps.smooth_logits(2, 2, (96,) * 3, 12) / 6 + 6 * one_hot(target, 2)).requires_grad_(), target


def component_loss(name, count):
    """The peer does less: only the Dice and cross-entropy that ours holds too."""
    logits, target = _loss_inputs(count)
    ours, theirs = getattr(fr.losses, name)(), DiceCELoss(to_onehot_y=True, softmax=True)
    return {
        OURS: partial(_step, ours, logits, target),
        PEER: partial(_step, theirs, logits, target),
        BARE: read(logits),
    }


def hausdorff_loss():
    logits, target = _loss_inputs(350)
    return {
        OURS: partial(_step, fr.losses.HausdorffLoss(), logits, target),
        PEER: partial(_step, HausdorffDTLoss(to_onehot_y=True, softmax=True), logits, target),
        BARE: read(logits),
        CHECK: lambda _, theirs: torch.testing.assert_close(
            _step(fr.losses.HausdorffLoss(pixel_weight=0), logits, target), theirs, rtol=1e-3, atol=1e-9
        ),
    }
