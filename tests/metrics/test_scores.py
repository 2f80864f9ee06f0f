import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import fastregion as fr
from tests import reference
from tests.examples import close, seeds, shapes, smooth_labels, spacing_of, spacings
from tests.shared import needs_shared, peers, real_maps


@given(st.data(), shapes, seeds, st.integers(1, 5), st.sampled_from([0, 1, 4]), st.sampled_from([None, 255]))
def test_scores_equal_the_reference(device, threads, data, shape, seed, classes, blur, void):
    threads(seed % 3 + 1)
    spacing = data.draw(spacings(2, len(shape)))
    pred, truth = smooth_labels(seed, 2, classes, shape, blur), smooth_labels(seed + 1, 2, classes + bool(void), shape)
    truth[truth == classes] = 255
    maps = pred[:, None].to(device), truth[:, None].to(device, torch.uint8)
    scores = fr.evaluate(*maps, num_classes=classes, spacing=spacing, ignore_index=void)
    for at in range(2):
        expected = reference.scores(pred[at].numpy(), truth[at].numpy(), classes, spacing_of(spacing, at), void)
        close(torch.stack(scores)[:, at], expected)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("shape", [(40, 50), (10, 12, 14)])
def test_scores_equal_monais(device, shape):
    metrics = pytest.importorskip("monai.metrics")
    maps, spacing = [smooth_labels(seed, 2, 3, shape, 3) for seed in (0, 1)], [0.7, 1.1, 5.0][: len(shape)]
    scores = fr.evaluate(*(labels.to(device) for labels in maps), num_classes=3, spacing=spacing)
    hot = [torch.nn.functional.one_hot(labels).movedim(-1, 1) for labels in maps]
    close(scores.dice, metrics.compute_dice(*hot))
    close(scores.iou, metrics.compute_iou(*hot))
    close(scores.hd, metrics.compute_hausdorff_distance(*hot, True, spacing=spacing), 1e-5)
    close(scores.hd95, metrics.compute_hausdorff_distance(*hot, True, percentile=95, spacing=spacing), 1e-5)
    close(scores.assd, metrics.compute_average_surface_distance(*hot, True, symmetric=True, spacing=spacing), 1e-5)


@needs_shared
@pytest.mark.large
@pytest.mark.parametrize(("name", "count"), [("faces_c", 4), ("brains_c", 1)])
def test_real_maps_equal_the_peers(device, name, count):
    probs, truth = real_maps(name, count)
    pred, classes = np.stack([peers().argmax(sample) for sample in probs.numpy()]), probs.shape[1]
    scores = fr.evaluate(torch.from_numpy(pred).to(device), truth.to(device), num_classes=classes)
    expected = np.stack([peers().scores(*pair, classes) for pair in zip(pred, truth.numpy(), strict=True)])
    close(torch.stack([scores.dice, scores.hd], -1)[:, 1:], expected)


def test_a_missed_class_counts_against_the_mean(device):
    truth = torch.tensor([[[0, 1, 2, 2]] * 3], device=device)
    scores = fr.evaluate(truth.where(truth < 2, 0), truth, num_classes=4)
    assert scores.dice[0, 3].isnan()
    assert scores.mean() == {"dice": 0.5, "iou": 0.5, "hd": 2.5, "hd95": 2.5, "assd": 2.5}


def test_lists_and_empty_batches(device):
    preds, truths = ([smooth_labels(seed, 1, 3, (6, size))[0].to(device) for size in (9, 20)] for seed in (0, 1))
    alone = [fr.evaluate(pred[None], truth[None], num_classes=3).hd for pred, truth in zip(preds, truths, strict=True)]
    close(fr.evaluate(preds, truths, num_classes=3).hd, torch.cat(alone).cpu())
    assert fr.evaluate([], [], num_classes=3).dice.shape == (0, 3)
    assert fr.evaluate(preds[0][None][:0], truths[0][None][:0], num_classes=3).dice.shape == (0, 3)


def test_a_label_outside_the_classes(device):
    labels = torch.zeros(1, 4, 4, device=device)
    with pytest.raises(ValueError, match=r"truth holds the label 255.*ignore_index=255"):
        fr.evaluate(labels, labels + 255, num_classes=2)
    with pytest.raises(ValueError, match="pred holds the label 2"):
        fr.evaluate(labels + 2, labels, num_classes=2)
