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
        close(torch.stack(scores[:5])[:, at], expected)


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
    shares = dict.fromkeys(["dice", "iou", "precision", "recall", "abs_volume_error"], 0.5) | {"volume_error": -0.5}
    assert scores.mean() == shares | {"hd": 2.5, "hd95": 2.5, "assd": 2.5, "missed": 1, "invented": 0}


@pytest.mark.parametrize(("penalty", "mean"), [(374, 187), (0, 0), (np.nan, 0), (np.inf, np.inf)])
def test_an_invented_class_gets_the_chosen_penalty(device, penalty, mean):
    pred = torch.tensor([[[0, 1, 2, 2]] * 3], device=device)
    scores = fr.evaluate(pred, pred.where(pred < 2, 0), num_classes=4, penalty=penalty, tolerance=9)
    close(scores.hd95[0, 1:], [0, penalty, np.nan])
    close(scores.nsd[0, 1:], [1, 0, np.nan])
    close(scores.volume_error[0, 1:], [0, np.nan, np.nan])
    assert scores.invented.tolist() == [[False, False, True, False]]
    assert scores.mean()["hd"] == mean


def test_precision_recall_and_volume_error(device):
    scores = fr.evaluate(*torch.tensor([[[[1, 1, 1, 1, 0]]], [[[0, 0, 0, 1, 1]]]], device=device), num_classes=2)
    assert [scores.precision[0, 1], scores.recall[0, 1], scores.volume_error[0, 1]] == [0.25, 0.5, 1]


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning")
@given(shapes, seeds, st.data())
def test_nsd_equals_monais(device, shape, seed, data):
    metrics = pytest.importorskip("monai.metrics")
    lengths = st.sampled_from([0.7, 1.0, float(np.float32(0.7)), 1.0000001, 1.4, 2.1])
    spacing, tolerance = (
        data.draw(st.lists(one, min_size=n, max_size=n))
        for one, n in [(lengths, len(shape)), (lengths | st.just(0), 3)]
    )
    maps = [smooth_labels(seed // one, 2, 3, shape) for one in (1, 2)]
    scores = fr.evaluate(
        *(one[:, None].to(device) for one in maps), num_classes=3, spacing=spacing, tolerance=tolerance
    )
    hot = [torch.nn.functional.one_hot(labels, 3).movedim(-1, 1) for labels in maps]
    close(scores.nsd, metrics.compute_surface_dice(*hot, tolerance, True, spacing=spacing))


def column_major(maps):
    return maps.transpose(2, -1).contiguous().transpose(2, -1)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@given(shapes, seeds, st.sampled_from([0, 1, 2.5]), st.sampled_from([0, 1.5]), st.booleans())
def test_nsd_of_elements_equals_surface_distances(device, shape, seed, tolerance, blur, is_column_major):
    package, _ = pytest.importorskip("surface_distance"), pytest.importorskip("monai")
    pred, truth = (smooth_labels(seed // one, 2, 2 + one, shape, blur)[:, None] for one in (1, 2))
    spacing, maps = (0.7, 1, 2.5)[: len(shape)], map(column_major if is_column_major else torch.clone, (pred, truth))
    options = {"spacing": spacing, "tolerance": tolerance, "surface_elements": True, "ignore_index": 3}
    scores = fr.evaluate(*(one.to(device) for one in maps), num_classes=3, **options)
    for at, label in np.ndindex(2, 3):
        masks = ((pred[at, 0] == label) & (truth[at, 0] != 3)).numpy(), (truth[at, 0] == label).numpy()
        expected = 0 if np.any(masks) else np.nan
        if all(map(np.any, masks)):
            distances = package.compute_surface_distances(*masks, spacing)
            expected = package.compute_surface_dice_at_tolerance(distances, tolerance)
        close(scores.nsd[at, label], expected)


@given(shapes, seeds, st.booleans())
def test_unions_and_overlapping_classes_are_scored_as_masks(device, shape, seed, is_column_major):
    pred, truth = (smooth_labels(seed // one, 2, 3 + one, shape)[:, None].to(device) for one in (1, 2))
    unions, options = [[1, 2, 3], [1, 3], [0]], {"spacing": (3, 0.5, 1)[: len(shape)], "ignore_index": 4}
    masks = [
        torch.cat([torch.isin(maps, maps.new_tensor(union)).where(maps != 4, 4) for union in unions], 1)
        for maps in (pred, truth)
    ]
    maps = map(column_major if is_column_major else torch.clone, (pred, truth))
    by_union = fr.evaluate(*maps, num_classes=4, unions=unions, tolerance=[1, 2, 3], **options)
    by_channel = fr.evaluate(*masks, multilabel=True, tolerance=[1, 2, 3], **options)
    for at in range(3):
        expected = fr.evaluate(*(one[:, at, None] for one in masks), num_classes=2, tolerance=at + 1, **options)
        for name, table in expected.tables().items():
            for scores in by_union, by_channel:
                close(scores.tables()[name][:, at], table[:, 1].cpu())
    np.testing.assert_allclose(by_union.mean()["dice"], by_union.dice.nanmean(0).nanmean().item())


def test_the_background_can_be_left_out(device):
    maps = [smooth_labels(seed, 2, 3, (20, 30)).to(device) for seed in (0, 1)]
    whole, part = (fr.evaluate(*maps, num_classes=3, tolerance=1, include_background=flag) for flag in (True, False))
    assert part.mean() == whole.mean()
    assert part.hd[:, 0].isnan().all() > whole.hd.isnan().any()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"tolerance": [1, 2]}, "3 of them"),
        ({"tolerance": -1}, "at least 0"),
        ({"surface_elements": True}, "needs a tolerance"),
        ({"penalty": -1}, "penalty is -1"),
        ({"unions": [1, 2]}, "list of lists"),
        ({"unions": [[3]]}, "unions is 3"),
        ({"num_classes": None}, "need num_classes"),
        ({"multilabel": True}, r"\(B, 3, \*spatial\) masks"),
    ],
)
def test_wrong_options(options, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        fr.evaluate(torch.zeros(1, 1, 4, 4), torch.zeros(1, 1, 4, 4), **{"num_classes": 3} | options)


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
