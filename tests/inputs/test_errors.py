import pytest
import torch

import fastregion as fr
from tests.examples import FLOATS, check_regions, smooth_logits

LOGITS = smooth_logits(0, 2, 3, (5, 70), blur=9)
PROBS, LABELS = LOGITS.softmax(1), LOGITS.argmax(1, keepdim=True)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("logits", [False, True])
@pytest.mark.parametrize(("value", "cause"), [(torch.nan, "NaN"), (torch.inf, "infinity")])
def test_one_bad_value_anywhere(device, dtype, logits, value, cause):
    for place in (0, 0, 0, 0), (1, 2, 4, 69), (1, 1, 2, 40):
        for batch in PROBS, PROBS[:, :1], torch.eye(3)[[0] * 700].view(2, 5, 70, 3).movedim(-1, 1).contiguous():
            batch = batch.to(device, dtype, copy=True)
            batch[place[0], place[1] % batch.shape[1], place[2], place[3]] = value
            with pytest.raises(ValueError, match=cause):
                fr.build_graphs(batch, logits=logits)


def test_minus_infinity_is_a_legal_logit(device):
    batch = LOGITS.to(device, copy=True)
    batch[:, 0, :, :30] = -torch.inf
    check_regions(batch, logits=True)
    check_regions(batch[:, :1], logits=True)
    batch[0, :, 0, 0] = -torch.inf
    with pytest.raises(ValueError, match="all -inf"):
        fr.build_graphs(batch, logits=True)


def test_huge_logits(device):
    check_regions(LOGITS.to(device) * 1e30, logits=True)


@pytest.mark.parametrize(
    ("batch", "options", "cause"),
    [
        (LOGITS, {}, "logits=True"),
        (LOGITS[:, :1], {}, "logits=True"),
        (LOGITS.log_softmax(1), {}, "logits=True"),
        (LOGITS.sigmoid(), {}, "sums to between"),
        (PROBS * 1.03, {}, "logits=True"),
        (PROBS.movedim(1, -1), {}, "channels last"),
        (torch.zeros(1, 64, 64, 3), {"logits": True}, "channels last"),
        (LABELS.float(), {}, "num_classes"),
        (LABELS, {"num_classes": 2}, "label 2"),
        (LABELS - 1, {"num_classes": 3}, "label -1"),
        (LABELS + 2**32, {"num_classes": 3}, "label 429"),
        (LABELS / 2, {"num_classes": 3}, "whole numbers"),
        (PROBS, {"target": LABELS * 255}, "ignore_index=510"),
        (PROBS, {"target": LABELS * 255, "ignore_index": 510}, "ignore_index=255"),
    ],
)
def test_wrong_pixels(device, batch, options, cause):
    with pytest.raises(ValueError, match=cause):
        fr.build_graphs(batch.to(device), **options)


def test_sums_may_be_slightly_off(device):
    check_regions(PROBS.to(device) * 0.981)
    check_regions(PROBS.to(device) * 1.019)


@pytest.mark.parametrize(
    ("batch", "options", "cause"),
    [
        (PROBS[0], {}, r"batch\[None\]"),
        (PROBS[..., :0], {}, "pixels"),
        ([PROBS[0], PROBS[0, :2]], {}, "agree in channels"),
        ("probs.npy", {}, "is a str"),
        (PROBS.cfloat(), {}, "complex"),
        (LABELS, {}, "num_classes"),
        (PROBS, {"num_classes": 3}, "3 channels"),
        (LABELS, {"num_classes": 3, "logits": True}, "Pass one"),
        (PROBS, {"relation": "near"}, "relation"),
        (PROBS, {"scale": 0}, "scale"),
        (PROBS, {"radius": float("nan")}, "radius"),
        (PROBS, {"min_size": 2.5}, "min_size"),
        (PROBS, {"connectivity": 8}, "connectivity"),
        (PROBS, {"median": 0}, "median"),
        (PROBS, {"skip_classes": [3]}, "skip_classes"),
        (PROBS, {"skip_classes": 0}, "skip_classes"),
        (PROBS, {"spacing": (1, 1, 1)}, "spacing"),
        (PROBS, {"spacing": (1, 0)}, "spacing"),
        (PROBS, {"target": LABELS[:1]}, "1 samples"),
        (PROBS, {"target": LABELS[..., 1:]}, "one grid"),
        (PROBS, {"target": PROBS}, "argmax"),
    ],
)
def test_wrong_arguments(batch, options, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        fr.build_graphs(batch, **options)


def test_softmax_of_one_channel_gets_a_warning(device):
    with pytest.warns(UserWarning, match="nothing but ones") as caught:
        fr.find_regions(LOGITS[:, :1].softmax(1).to(device))
    assert caught[0].filename == __file__


@pytest.mark.parametrize("shape", [(1, 64, 70, 3), (1, 64, 64, 64, 3)])
def test_a_shape_that_looks_channels_last_needs_the_axis(shape):
    batch = smooth_logits(0, 1, 3, shape[1:-1], 6).movedim(1, -1)
    for call in fr.find_regions, fr.build_graphs, fr.keep_largest:
        with pytest.raises(ValueError, match="channel_axis=1"):
            call(batch, logits=True)
    for axis in 1, -1:
        found = fr.find_regions(batch, logits=True, min_size=1, channel_axis=axis)
        assert torch.equal(found.paint(found.pred), batch.argmax(axis))
