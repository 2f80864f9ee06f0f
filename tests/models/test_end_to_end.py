import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.nn import functional

import fastregion as fr
from fastregion.models import EndToEnd, pixel_loss
from tests.refine.test_auto import swapped_cases

METHODS = pytest.mark.parametrize("method", ["auto", "paper"])


def make(truths, method="auto", **options):
    torch.manual_seed(0)
    cnn = (nn.Conv2d if truths.ndim == 3 else nn.Conv3d)(4, 4, 1)
    return EndToEnd(cnn, fr.Refiner.untrained(truths, num_classes=4, method=method), **options)


def has_finite_gradients(model):
    return all(weights.grad is not None and weights.grad.isfinite().all() for weights in model.parameters())


def test_pixel_loss_is_cross_entropy_and_dice_without_the_void():
    logits, target = torch.randn(2, 3, 5, 6), torch.randint(3, (2, 5, 6))
    dice = pytest.importorskip("monai.losses").DiceLoss(
        softmax=True, to_onehot_y=True, batch=True, smooth_nr=1, smooth_dr=1
    )(logits, target[:, None])
    padded = functional.pad(logits, (0, 4), value=3), functional.pad(target, (0, 4), value=255).byte()
    torch.testing.assert_close(pixel_loss(*padded, ignore_index=255), functional.cross_entropy(logits, target) + dice)
    with pytest.raises(ValueError, match="ignore_index"):
        pixel_loss(*padded)


@METHODS
@pytest.mark.parametrize("ndim", [2, 3])
def test_the_node_loss_alone_reaches_the_cnn(method, ndim, device):
    probs, truths = swapped_cases(0, 2, ndim)
    model = make(truths, method).to(device)
    loss = model(probs.log().to(device), truths.to(device))
    torch.testing.assert_close(loss.total, loss.pixel + model.node_weight * loss.node)
    loss.node.backward()
    assert has_finite_gradients(model)
    assert model.cnn.weight.grad.abs().max() > 0


def test_the_gradient_is_that_of_the_loss():
    probs, truths = swapped_cases(0, 2)
    refiner, logits = make(truths).refiner, probs.log()
    refiner.classifier.network.score.data.normal_()
    warmth = torch.tensor(1.0, requires_grad=True)  # a temperature changes the means, and no region
    refiner.loss(logits * warmth, truths).backward()
    slope = (refiner.loss(logits * 1.002, truths) - refiner.loss(logits * 0.998, truths)) / 0.004
    assert float(warmth.grad) == pytest.approx(slope.item(), rel=0.02)


@METHODS
@pytest.mark.parametrize("autocast", [None, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("case", ["noise", "flat", "void", "empty"])
def test_the_first_step(method, autocast, case):
    truths = swapped_cases(0, 2)[1]
    model, images = make(truths, method, ignore_index=255), torch.randn(2, 4, *truths.shape[1:]) * 30 * (case != "flat")
    if case == "empty":
        images, truths = images[:0], truths[:0]
    with torch.autocast("cpu", autocast, enabled=autocast is not None):
        loss = model(images, torch.full_like(truths, 255) if case == "void" else truths)
    loss.total.backward()
    assert loss.total.dtype == torch.float32
    assert has_finite_gradients(model)
    assert case not in ("void", "empty") or loss.total == 0


def test_of_countless_regions_the_largest_take_part(monkeypatch):
    truths = swapped_cases(0, 2)[1]
    refiner, logits, counts = make(truths).refiner, torch.randn(2, 4, *truths.shape[1:], requires_grad=True), []
    refiner.classifier.network.register_forward_hook(lambda module, inputs, output: counts.append(output.shape[-1]))
    monkeypatch.setattr(refiner.classifier, "most_in_loss", 20)
    refiner.loss(logits, truths).backward()
    assert 20 < counts[0] <= 40
    assert has_finite_gradients(refiner)
    assert logits.grad.isfinite().all()


def test_the_gnn_learns_what_the_cnn_cannot_see(tmp_path):
    probs, truths = swapped_cases(0, 8)
    model = make(truths)
    optimizer = torch.optim.Adam(model.parameters(), 0.03)
    for _ in range(150):
        optimizer.zero_grad()
        model(probs, truths).total.backward()
        optimizer.step()
    probs, truths = swapped_cases(1, 8)
    alone, refined = (
        fr.mean_iou(labels, truths, num_classes=4) for labels in (model.cnn(probs).argmax(1), model(probs))
    )
    assert refined > alone + 0.1
    model.refiner.save(tmp_path / "refiner")
    assert torch.equal(fr.Refiner.load(tmp_path / "refiner")(model.cnn(probs)), model(probs))


def test_a_fit_starts_from_a_gnn(quick, monkeypatch):
    probs, truths = swapped_cases(0, 8)
    start = fr.Refiner.fit(probs, truths)
    monkeypatch.setattr("fastregion.refine.auto.training.LEARNING_RATE", 1e-9)
    assert torch.equal(fr.Refiner.fit(probs, truths, start=start)(probs), start(probs))
    assert not torch.equal(fr.Refiner.fit(probs, truths)(probs), start(probs))
    with pytest.raises(ValueError, match="same classes and axes"):
        fr.Refiner.fit(*swapped_cases(0, 2, 3), start=start)


def test_two_processes_agree_when_one_has_no_regions():
    command = "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2", "-m", "tests.models.two_ranks"
    result = subprocess.run([sys.executable, *command], capture_output=True, text=True, timeout=300)
    assert result.stdout.count("agreed") == 4, result.stderr
