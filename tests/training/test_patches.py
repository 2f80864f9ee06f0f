import numpy as np
import pytest
import torch

from fastregion.training import patches
from fastregion.training.examples import Example
from fastregion.training.plan import Options, make_plan


def draw(examples, classes, steps, mirror=False, **options):
    design = make_plan(Options(**options), examples, classes, None).design
    batches = patches.Batches(examples, design, 4, mirror, (0,))
    return map(torch.cat, zip(*(batches[step] for step in range(steps)), strict=True))


@pytest.mark.parametrize("shape", [(50, 70), (20, 50, 70)])
@pytest.mark.parametrize("mirror", [False, True])
def test_labels_move_with_their_image(tmp_path, monkeypatch, shape, mirror):
    for name in "GAIN", "OFFSET", "TINT":
        monkeypatch.setattr(patches, name, 0)
    image = np.indices(shape)  # each pixel holds its own place
    example = Example.store(tmp_path / "0", image, (image[-1] // 10).astype(np.uint8), 7)
    images, labels = draw([example], 7, 6, mirror, patch=(32,))
    places = images.numpy() * example.deviation + example.mean
    is_inner = torch.nn.functional.max_pool3d((labels == 7).float().view(24, -1, 32, 32), 5, 1, 2).view_as(labels) == 0
    is_clear = is_inner.numpy() & (np.abs(places[:, -1] % 10 - 9.5) > 0.01) & (places.min(1) > 1)
    is_clear &= (places < np.reshape(shape, (-1, *[1] * len(shape))) - 2).all(1)
    assert is_clear.mean() > 0.2
    assert (labels.numpy() == places[:, -1].round() // 10)[is_clear].mean() > 0.995
    assert (np.median(np.diff(places[:, -1]).reshape(24, -1), 1) < 0).any() == mirror


def test_a_tiny_class_is_met_as_often_as_a_large_one(tmp_path):
    labels = np.zeros((40, 150, 150), np.uint8)
    labels[20, 30, 30:33], labels[10:30, 100:120, 100:120] = 1, 2
    labels[19:22, 29:32, 30:33] = 1
    images, drawn = draw([Example.store(tmp_path / "0", labels[None], labels, 3)], 3, 30)
    assert images.shape == (120, 1, 32, 32, 32)
    shares = [float((drawn == label).flatten(1).any(1).float().mean()) for label in (1, 2)]
    assert shares == pytest.approx([0.36, 0.36], abs=0.12)


def test_cases_are_brought_to_one_spacing(tmp_path, monkeypatch):
    monkeypatch.setattr(patches, "WARPED", 0)
    examples = []
    for at, spacing in enumerate([(1, 1), (1, 1), (4, 0.5)]):
        labels = np.zeros((int(64 / spacing[0]), int(64 / spacing[1])), np.uint8)
        labels[tuple(slice(int(24 / step), int(40 / step)) for step in spacing)] = 1
        examples.append(Example.store(tmp_path / str(at), labels[None], labels, 2, spacing))
    _, drawn = draw(examples, 2, 5)
    for axis in 1, 2:
        assert ((drawn == 1).any(axis).sum(1) - 16).abs().max() <= 1
