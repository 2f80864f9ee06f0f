import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import fastregion as fr
from tests.examples import seeds, smooth_labels, smooth_logits

NAMES = ["BlobLoss", "ComponentDiceLoss", "HausdorffLoss"]
shapes = st.tuples(st.integers(1, 12), st.integers(1, 40)) | st.tuples(*[st.integers(1, 7)] * 3)


def dice_loss(probs, mask, domain, smooth=0):
    return 1 - (2 * probs[mask].sum() + smooth) / (probs[domain].sum() + mask.sum() + smooth)


def component_losses(name, probs, mask, labelled, steps):
    ids, count = ndimage.label(mask, np.ones((3,) * mask.ndim))
    if name == "BlobLoss":
        return [dice_loss(probs, ids == one, labelled & (~mask | (ids == one))) for one in range(1, count + 1)]
    distances = [ndimage.distance_transform_edt(ids != one, steps) for one in range(1, count + 1)]
    # Pixels as near to two components may go to either, so the product's choice is taken, once it is checked.
    owner = fr.find_regions(ids[None, None], instances=True, spacing=steps).nearest()[0].numpy()
    for at, own in enumerate(distances):
        np.testing.assert_allclose(own[owner == at], np.min(distances, 0)[owner == at], rtol=1e-6)
    return [dice_loss(probs, ids == at + 1, labelled & (owner == at)) for at in range(count)]


def boundary_distances(mask, steps):
    if mask.all() or not mask.any():
        return torch.zeros(mask.shape)
    return torch.from_numpy(sum(ndimage.distance_transform_edt(side, steps) for side in (mask, ~mask)))


def naive_loss(name, logits, labels, steps):
    """One sample, in which 255 is void."""
    probs, labelled = (logits.softmax(0) if len(logits) > 1 else torch.cat([-logits, logits]).sigmoid()), labels != 255
    masks, pixels = [labels == label for label in range(len(probs))], max(labelled.sum(), 1)
    loss = sum(-own[mask].log().sum() for own, mask in zip(probs, masks, strict=True)) / pixels
    loss = loss + sum(dice_loss(own, mask, labelled, 1) for own, mask in zip(probs, masks, strict=True)) / len(probs)
    terms = []
    for own, mask in zip(probs[1:], masks[1:], strict=True):
        if name == "HausdorffLoss":
            weights = sum(boundary_distances(one, steps) ** 2 for one in (mask, (own > 0.5).numpy() & labelled))
            terms.append(((own - torch.from_numpy(mask * 1.0)) ** 2 * weights)[labelled].sum() / pixels)
        else:
            terms += component_losses(name, own, mask, labelled, steps)
    return loss + sum(terms) / max(len(terms), 1)


@pytest.mark.parametrize("name", NAMES)
@given(shapes, seeds, st.integers(1, 4), st.booleans(), st.sampled_from([0.7, 2, 9]))
def test_values_and_gradients_equal_a_naive_loop(device, name, shape, seed, channels, has_void, blur):
    classes, steps = max(channels, 2), np.random.default_rng(seed).uniform(0.5, 3, (2, len(shape)))
    target = smooth_labels(seed // 2, 2, classes + has_void, shape, blur)
    target[target == classes] = 255
    logits = smooth_logits(seed, 2, channels, shape, sharpness=2).double().requires_grad_()
    criterion = getattr(fr.losses, name)(ignore_index=255 if has_void else None)
    loss = criterion(logits.to(device), target.to(device), spacing=steps).cpu()
    expected = sum(naive_loss(name, *sample) for sample in zip(logits, target.numpy(), steps, strict=True)) / 2
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(torch.autograd.grad(loss, logits), torch.autograd.grad(expected, logits))


def batch(device="cpu"):
    return smooth_logits(0, 2, 3, (20, 24)).to(device).requires_grad_(), smooth_labels(1, 2, 3, (20, 24)).to(device)


def test_the_hausdorff_term_is_monais():
    losses = pytest.importorskip("monai.losses")
    logits, target = batch()
    expected = losses.HausdorffDTLoss(softmax=True, to_onehot_y=True)(logits, target[:, None])
    torch.testing.assert_close(fr.losses.HausdorffLoss(pixel_weight=0)(logits, target[:, None].float()), expected)


def test_a_meta_tensor_brings_its_spacing():
    monai = pytest.importorskip("monai")
    (logits, target), loss = batch(), fr.losses.HausdorffLoss
    meta = monai.data.MetaTensor(target[:, None], torch.diag(torch.tensor([2.0, 0.5, 1, 1])))
    assert loss()(logits, meta) == loss(spacing=(2, 0.5))(logits, target) != loss()(logits, target)


@pytest.mark.parametrize("name", NAMES)
def test_weights_and_batch_dice(name):
    loss, inputs = getattr(fr.losses, name), batch()
    expected = 3 * fr.losses.pixel_loss(*inputs) + 2 * loss(pixel_weight=0)(*inputs)
    torch.testing.assert_close(loss(weight=2, pixel_weight=3, batch_dice=True)(*inputs), expected)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(("label", "samples"), [(0, 2), (2, 2), (255, 2), (0, 0)])
def test_a_batch_with_no_boundary_is_finite(device, name, label, samples):
    logits, target = batch(device)
    loss = getattr(fr.losses, name)(ignore_index=255)(logits[:samples] * 100, torch.full_like(target, label)[:samples])
    loss.backward()
    assert logits.grad.isfinite().all()
    assert (loss.item() == 0) == (not logits.grad.any()) == (label == 255 or not samples)


@pytest.mark.parametrize("name", NAMES)
def test_autocast_and_overflow(device, name):
    (logits, target), criterion = batch(device), getattr(fr.losses, name)()
    with torch.autocast(device.type, torch.bfloat16):
        loss = criterion(logits.bfloat16(), target)
        assert criterion(logits.bfloat16() * torch.inf, target).isnan()
    assert loss == criterion(logits.bfloat16().float(), target)


@pytest.mark.parametrize("name", NAMES)
def test_a_loss_compiles_whole(name):
    (logits, target), criterion = batch(), getattr(fr.losses, name)(spacing=(1, 2.5), ignore_index=255)
    results = [
        one(logits, target) for one in (criterion, torch.compile(criterion, backend="aot_eager", fullgraph=True))
    ]
    torch.testing.assert_close(*((loss, torch.autograd.grad(loss, logits)) for loss in results))


@pytest.mark.parametrize(
    ("change", "cause"),
    [(lambda t: t + 1, "label 3"), (lambda t: t / 2, "whole"), (lambda t: t[:, 1:], r"\(2, 19, 24\)")],
)
def test_wrong_targets(change, cause):
    logits, target = batch()
    with pytest.raises(ValueError, match=cause):
        fr.losses.BlobLoss()(logits, change(target))


def test_the_pixel_loss_takes_any_number_of_spatial_axes():
    logits, target = batch()
    flat = fr.models.pixel_loss(logits.flatten(2), target.flatten(1))
    torch.testing.assert_close(flat, fr.models.pixel_loss(logits, target))
    with pytest.raises(ValueError, match=r"\(B, C, H, W\) or"):
        fr.losses.BlobLoss()(logits.flatten(2), target.flatten(1))
