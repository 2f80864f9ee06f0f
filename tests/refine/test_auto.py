"""What the default refiner mends, and what it leaves alone."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import fastregion as fr
from fastregion.refine.auto.classifier import RULES
from fastregion.refine.auto.prior import Prior
from fastregion.refine.auto.selection import Trial, choose
from tests.refine.scenes import ball, soft, stray_cases, truth, with_stray
from tests.shared import needs_shared, real_maps


def swapped_cases(seed, count, ndim=2):
    """The CNN often takes one organ for the other, and adds strays."""
    rng = np.random.default_rng(seed)
    truths = [truth(rng, ndim) for _ in range(count)]
    names = np.array([[0, 1, 3, 2], [0, 1, 2, 2], [0, 1, 3, 3], [0, 1, 2, 3]])
    probs = [with_stray(rng, names[at % 4][labels]) for at, labels in enumerate(truths)]
    return torch.stack(probs), torch.from_numpy(np.stack(truths))


@pytest.fixture(scope="module")
def side_refiner():
    return fr.Refiner.fit(*swapped_cases(0, 8))


def test_left_and_right_are_told_apart(side_refiner, device):
    probs, truths = swapped_cases(1, 12)
    assert side_refiner.summary["choice"] == "GNN"
    assert torch.equal(side_refiner(probs.to(device)).cpu(), truths)


def test_the_frame_does_not_matter(side_refiner):
    probs = swapped_cases(1, 8)[0][..., 8:, :-14]  # the body reaches the edge
    padding = (70, 5, 0, 200)
    padded = functional.pad(probs, padding)
    padded[:, 0] += 1 - padded.sum(1)
    assert torch.equal(side_refiner(padded), functional.pad(side_refiner(probs), padding))
    confidences = [[change.confidence for change in side_refiner.explain(batch)] for batch in (probs, padded)]
    assert confidences[0] == pytest.approx(confidences[1], abs=1e-4)


def test_an_organ_outside_the_field_of_view_is_not_invented(side_refiner):
    truths = swapped_cases(2, 8)[1]
    for cut in truths[..., :33], truths[..., 31:], truths * 0:
        assert torch.equal(side_refiner(torch.stack([soft(labels, 4) for labels in cut.numpy()])), cut)


def test_samples_do_not_affect_each_other(side_refiner):
    probs, _ = swapped_cases(3, 6)
    together = side_refiner.explain(probs)
    alone = [change for sample in probs for change in side_refiner.explain(sample[None])]
    assert [change.confidence for change in together] == pytest.approx(
        [change.confidence for change in alone], abs=1e-5
    )


def test_volumes_as_label_maps_with_their_own_spacing():
    def thinned(seed, steps):
        probs, truths = swapped_cases(seed, len(steps), 3)
        cases = [
            (one.argmax(0)[::step], labels[::step]) for one, labels, step in zip(probs, truths, steps, strict=True)
        ]
        return *zip(*cases, strict=True), [(0.7 * step, 0.7, 0.7) for step in steps]

    maps, truths, spacing = thinned(0, [1, 2, 1, 2, 2, 1])
    refiner = fr.Refiner.fit(maps, truths, num_classes=4, spacing=spacing)
    maps, truths, spacing = thinned(1, [3, 1, 4, 2])
    assert all(map(torch.equal, refiner(maps, spacing=spacing), truths))


def varied_truth(rng):
    """A body (1) with a pair of organs (2), an organ that may be absent (3), and any number of small lesions (4)."""
    labels = truth(rng)
    labels[labels == 3] = 2
    centre = np.argwhere(labels).mean(0)
    if rng.random() < 0.6:
        labels[ball(labels.shape, centre - (13, 0), 4)] = 3
    for column in rng.choice([-10, -5, 0, 5, 10], rng.integers(0, 6), replace=False):
        labels[ball(labels.shape, centre + np.array([rng.uniform(10, 14), column]), rng.uniform(0.8, 1.9))] = 4
    return labels


@pytest.mark.parametrize("kind", ["probabilities", "labels"])
def test_pairs_absent_organs_and_small_lesions_survive(kind):
    rng = np.random.default_rng(0)
    truths = torch.from_numpy(np.stack([varied_truth(rng) for _ in range(42)]))
    flawed = torch.stack([with_stray(rng, labels, 5, rng.uniform(1, 4)) for labels in truths.numpy()])
    correct = torch.stack([soft(labels, 5) for labels in truths.numpy()])
    if kind == "labels":
        flawed, correct = flawed.argmax(1), truths
    refiner = fr.Refiner.fit(flawed[:12], truths[:12], num_classes=5 if kind == "labels" else None)
    assert refiner.summary["piece_limits"] == [None, 1, 2, 1, None]
    assert torch.equal(refiner(correct[12:]), truths[12:])
    assert (refiner(flawed[12:]) == truths[12:]).flatten(1).all(1).float().mean() >= 0.9


def trial(*dices):
    scores = torch.tensor([[1, *dices]])
    return Trial(fr.Scores(scores, scores, *[torch.ones(1, 3)] * 8, None), torch.ones(1, 3), 0, 0)


def prior_with(*limits):
    prior = Prior(3, 2)
    prior.limit, prior.pieces = torch.tensor([0, *limits]), torch.tensor([0, *(limit or 5.5 for limit in limits)])
    return prior


@pytest.mark.parametrize(("limit", "dice", "is_gnn"), [(1, 0.45, True), (0, 0.45, False), (0, 0.5, True)])
def test_without_a_layout_the_gnn_may_not_trade_one_class_for_another(limit, dice, is_gnn):
    cases = [dict.fromkeys(RULES, trial(0.5, 0.5)) | {"GNN": trial(0.9, dice)}] * 3
    assert choose(cases, 1, prior_with(limit, limit))[0] == ("GNN" if is_gnn else "no change")


@pytest.mark.parametrize(
    ("limits", "dice", "is_gnn"),
    [((1, 1), 0.8, False), ((1, 0), 0.8, True), ((1, 0), 0.7, False), ((0, 0), 0.8, False)],
)
def test_the_gnn_wins_a_tie_where_rules_cannot_limit_a_class(limits, dice, is_gnn):
    cases = [dict.fromkeys(RULES, trial(0.8, 0.8)) | {"no change": trial(0.5, 0.5), "GNN": trial(0.8, dice)}] * 3
    assert choose(cases, 1, prior_with(*limits))[0] == ("GNN" if is_gnn else "keep largest, fill")


def test_a_faultless_cnn_is_left_alone():
    truths = stray_cases(0, 3)[1]
    refiner = fr.Refiner.fit([soft(labels, 4) for labels in truths.numpy()], truths)
    probs, _ = stray_cases(1, 2)
    assert refiner.summary["choice"] == "no change"
    assert torch.equal(refiner(probs), probs.argmax(1))


def test_a_rule_is_used_where_it_is_enough():
    def binary(seed, count):
        probs, truths = stray_cases(seed, count)
        return (1 - probs[:, :1]).logit(), torch.where(truths == 2, 255, truths.clamp(max=1)).byte()

    refiner = fr.Refiner.fit(*binary(0, 3), logits=True, ignore_index=255)
    logits, truths = binary(1, 5)
    assert refiner.summary["choice"] == "keep largest, fill"
    assert torch.equal(refiner(logits), truths.clamp(max=1).long())
    assert torch.equal(refiner(logits.sigmoid(), logits=False), refiner(logits))


def test_over_100_classes_from_3_cases():
    def cases(seed, count):
        rng = np.random.default_rng(seed)
        cells = np.pad(np.kron(np.arange(1, 111).reshape(10, 11), np.pad(np.ones((5, 5), int), 1)), 6)
        truths = np.stack([np.roll(cells, rng.integers(-5, 6, 2), (0, 1)) for _ in range(count)])
        maps = truths.copy()
        for labels, true in zip(maps, truths, strict=True):
            wrong = rng.choice(110, 8, replace=False) + 1
            for label, name in zip(wrong, np.roll(wrong, 1), strict=True):
                labels[true == label] = name
        return torch.from_numpy(maps), torch.from_numpy(truths)

    refiner = fr.Refiner.fit(*cases(0, 3), num_classes=111)
    maps, truths = cases(1, 4)
    assert (refiner(maps) != truths).sum() < (maps != truths).sum() / 4
    assert torch.equal(refiner(truths), truths)


@needs_shared
def test_real_faces_gain_more_than_by_keeping_the_largest():
    refiner = fr.Refiner.fit(*real_maps("faces_patch", 6, "train"), validation=real_maps("faces_patch", 2, "val"))
    probs, truths = real_maps("faces_patch", 50)
    ours, largest = (fr.evaluate(mend(probs), truths, num_classes=9).mean() for mend in (refiner, fr.keep_largest))
    assert ours["dice"] > largest["dice"] + 0.05
    assert ours["hd"] < largest["hd"] / 2
