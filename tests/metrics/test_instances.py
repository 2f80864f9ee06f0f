import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import fastregion as fr
from tests.examples import close, seeds, shapes, smooth_logits


def components(mask, connectivity=None):
    ids, count = ndimage.label(mask, ndimage.generate_binary_structure(mask.ndim, connectivity or mask.ndim))
    return [ids == one for one in range(1, count + 1)]


def dice(one, other):
    return 2 * (one & other).sum() / (one.sum() + other.sum())


def one_to_one(preds, truths, least):
    ious = np.array([[(a & b).sum() / (a | b).sum() for b in preds] for a in truths]).reshape(len(truths), len(preds))
    matches = []
    while ious.max(initial=0) >= least:
        true, pred = np.unravel_index(ious.argmax(), ious.shape)
        matches.append((ious[true, pred], dice(truths[true], preds[pred])))
        ious[true] = ious[:, pred] = 0
    return np.reshape(matches, (-1, 2)), len(preds) - len(matches), len(truths) - len(matches)


def by_overlap(preds, truths, grow=lambda mask: mask, counts=lambda mask: True):
    """As BraTS 2023 describes it."""
    hits = [[pred for pred in preds if (pred & grow(true)).any()] for true in truths]
    false = sum(not any((pred & grow(true)).any() for true in truths) for pred in preds)
    kept = [(true, own) for true, own in zip(truths, hits, strict=True) if counts(true)]
    dices = [dice(true, np.any(own, 0)) for true, own in kept if own]
    return len(dices), false, len(kept) - len(dices), sum(dices)


def ratio(top, bottom):
    return top / bottom if bottom else np.nan


def naive_scores(preds, truths, match):
    matches, false, missed = one_to_one(preds, truths, 0.5 if match == "overlap" else match)
    tp, fp, fn, dices = (
        by_overlap(preds, truths) if match == "overlap" else (len(matches), false, missed, matches[:, 1].sum())
    )
    pq = ratio(matches[:, 0].sum(), len(matches) + (false + missed) / 2)
    return tp, fp, fn, ratio(2 * tp, 2 * tp + fp + fn), pq, ratio(dices, tp + fp + fn)


def alike(seed, classes, shape, noise=0.6):
    logits = smooth_logits(seed, 2, classes, shape, 1)
    return (logits + noise * smooth_logits(seed + 1, 2, classes, shape, 1)).argmax(1), logits.argmax(1)


def stacked(scores):
    return torch.stack([table.double() for table in scores.tables().values()], -1)


@given(shapes, seeds, st.sampled_from(["overlap", 0.01, 0.3, 0.5, 1]), st.sampled_from([None, 1]), st.booleans())
def test_scores_equal_the_reference(device, shape, seed, match, connectivity, as_list):
    pred, truth = alike(seed, 4, shape)
    pred, void = pred % 3, truth == 3
    maps = [one[:, None].to(device) for one in (pred, truth)]
    options = {"num_classes": 3, "match": match, "connectivity": connectivity, "ignore_index": 3}
    scores = fr.evaluate_instances(*(map(list, maps) if as_list else maps), **options)
    for at, label in np.ndindex(2, 3):
        sides = (components(((one == label) & ~void)[at].numpy() & (label > 0), connectivity) for one in (pred, truth))
        close(stacked(scores)[at, label], naive_scores(*sides, match))


@given(shapes, seeds, st.sampled_from(["overlap", 0.2]))
def test_instance_maps_equal_the_reference(device, shape, seed, match):
    pred, truth = alike(seed, 9, shape)
    scores = fr.evaluate_instances(
        (pred * 2**40)[:, None].to(device), -truth[:, None].to(device), instances=True, match=match
    )
    for at in range(2):
        sides = (
            [(one == own).numpy() for own in dict.fromkeys(one.flatten().tolist()) if own]
            for one in (pred[at], truth[at])
        )
        close(stacked(scores)[at, 1], naive_scores(*sides, match))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("shape", [(90, 100), (24, 25, 26)])
@pytest.mark.parametrize("least", [0.2, 0.5])
def test_scores_equal_panopticas(device, shape, least):
    panoptica = pytest.importorskip("panoptica")
    pred, truth = (fr.label(one == 1, 1)[0] for one in alike(5, 12, shape))
    evaluator = panoptica.Panoptica_Evaluator(
        panoptica.InputType.UNMATCHED_INSTANCE,
        instance_matcher=panoptica.NaiveThresholdMatching(matching_threshold=least),
    )
    expected = evaluator.evaluate(*(one.numpy().astype(np.uint32) for one in (pred, truth)), verbose=False)["ungrouped"]
    means = fr.evaluate_instances(pred[None].to(device), truth[None].to(device), instances=True, match=least).mean()
    assert min(expected.tp, expected.fp, expected.fn) > 2
    assert [means[name] for name in ("tp", "fp", "fn", "f1", "pq")] == pytest.approx(
        [expected.tp, expected.fp, expected.fn, expected.rq, expected.pq]
    )


@pytest.mark.parametrize(
    ("preset", "steps", "volume"), [("brats-gli", 3, 50), ("brats-men", 1, 50), ("brats-met", 1, 2)]
)
@given(st.sampled_from([(30, 50), (14, 15, 16), (1, 9, 30)]), seeds, st.sampled_from([8, 11]))
def test_presets_follow_brats(device, preset, steps, volume, shape, seed, level):
    truth, pred = (smooth_logits(seed // one, 1, 1, shape, 1)[0, 0].numpy() > level for one in (1, 2))
    truth, pred = truth * np.uint8(1), (pred | np.roll(truth, 2, -1)) * np.uint8(2)
    spacing = (2, 5, 1)[: len(shape)] if volume > 2 else (1, 1, 1)[: len(shape)]

    def grow(mask):
        return ndimage.binary_dilation(mask, ndimage.generate_binary_structure(mask.ndim, 2), steps)

    lesions = [one & (truth > 0) for one in components(grow(truth))]
    tp, fp, fn, dices = by_overlap(components(pred), lesions, grow, lambda one: one.sum() * np.prod(spacing) > volume)
    maps = [torch.from_numpy(one)[None, None].to(device) for one in (pred, truth)]
    for scores in (
        fr.evaluate_instances(*maps, num_classes=3, unions=[[1, 2]], preset=preset, spacing=spacing),
        fr.evaluate_instances(*(one > 0 for one in maps), num_classes=2, preset=preset, spacing=spacing),
    ):
        close(stacked(scores)[0, -1, [0, 1, 2, 5]], [tp, fp, fn, dices / (tp + fp + fn) if tp + fp + fn else 1])


@pytest.mark.parametrize("order", "CF")
def test_the_table_of_matches(order):
    truth = np.array([[[7, 7, 7, 0, 8, 0, 0]] * 2], order=order)
    pred = np.array([[[1, 2, 2, 2, 0, 0, 3]] * 2], order=order)
    table = pd.DataFrame(fr.match_instances(pred, truth, instances=True, spacing=(2, 0.5)))
    columns = ["status", "true_id", "pred_id", "true_volume", "pred_volume", "iou", "centroid_0", "centroid_1"]
    assert table[columns].to_numpy().tolist() == [
        ["found", 7, 2, 6, 8, 0.75, 1, 0.5],
        ["missed", 8, 0, 2, 0, 0, 1, 2],
        ["false", 0, 3, 0, 2, 0, 1, 3],
    ]


def test_overlapping_classes_and_no_samples(device):
    truth = torch.tensor([[[[1, 1, 0, 1]], [[1, 0, 0, 0]]]], device=device).bool()
    means = fr.evaluate_instances(truth.flip(1), truth, multilabel=True).mean()
    assert [means[name] for name in ("tp", "fp", "fn", "pooled_f1")] == pytest.approx([2, 1, 1, 2 / 3])
    assert fr.evaluate_instances([], [], num_classes=3).pq.shape == (0, 3)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"match": "iou"}, "match is 'iou'"),
        ({"match": 50}, "match is 50"),
        ({"preset": "brats"}, "brats-gli"),
        ({"preset": "brats-met", "dilation": 2}, "a preset fixes"),
        ({"instances": True, "dilation": 1}, "does not go with"),
        ({"num_classes": 1}, "truth holds the label 1"),
    ],
)
def test_wrong_options(options, cause):
    with pytest.raises(ValueError, match=cause):
        fr.evaluate_instances(torch.zeros(1, 4, 4), torch.ones(1, 4, 4), **{"num_classes": 2} | options)


@pytest.mark.parametrize(("dtype", "void"), [(np.uint16, 65535), (np.uint32, 9), (np.int8, -1), (np.float32, 0)])
def test_void_is_cut_out_of_instance_maps(dtype, void):
    pred, truth = np.array([[[1, 1, 2]]], dtype), np.array([[[4, void, void]]], dtype)
    means = fr.evaluate_instances(pred, truth, instances=True, ignore_index=void).mean()
    assert [means[name] for name in ("tp", "fp", "fn", "pq")] == [1, 0, 0, 1]
