"""The interface: inputs, explanations, and the saved file."""

import copy
import json
import weakref
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import fastregion as fr
from tests.refine.scenes import stray_cases
from tests.refine.test_auto import swapped_cases

PROBS, TRUTHS = swapped_cases(5, 4)
VERSION_1 = Path(__file__).with_name("version-1.safetensors")


@pytest.fixture(scope="module", params=["auto", "paper"])
def refiner(request):
    return fr.Refiner.fit(*swapped_cases(0, 8), method=request.param)


def test_every_form_of_input(refiner):
    labels = refiner(PROBS)
    assert (labels.dtype, labels.shape) == (torch.int64, TRUTHS.shape)
    assert torch.equal(torch.stack(refiner(list(PROBS.numpy()))), labels)
    assert torch.equal(refiner(PROBS.log().requires_grad_(), logits=True), labels)
    assert torch.equal(refiner(PROBS.double(), spacing=(5, 1)), labels)  # it was fitted in pixels
    assert torch.equal(copy.deepcopy(refiner).half().train()(PROBS), labels)
    with torch.inference_mode(), torch.autocast("cpu"):
        assert torch.equal(refiner(PROBS), labels)
    assert refiner([]) == refiner.explain([]) == []
    assert refiner(PROBS[:0]).shape == TRUTHS[:0].shape
    assert refiner(PROBS[..., :1, :1]).shape == (4, 1, 1)


def test_explain_accounts_for_every_change(refiner):
    before, after = fr.find_regions(PROBS, **refiner.classifier.find_options), refiner(PROBS)
    before, changes = before.relabel(before.pred), refiner.explain(PROBS)
    assert sum(change.area for change in changes) == (before != after).sum() > 0
    for change in changes:
        pixels = (before[change.sample] == change.old) & (after[change.sample] == change.new)
        assert pixels[change.box].sum() == change.area
        assert all(part.start <= at < part.stop for at, part in zip(change.pos, change.box, strict=True))
        assert 0.5 < change.confidence <= 1


@pytest.mark.parametrize(
    ("batch", "cause"),
    [
        (PROBS[:, :3], "4 classes"),
        (PROBS[0], "batch axis"),
        (PROBS[:, :, None], "2 spatial axes"),
        (TRUTHS[:, None], "probabilities"),
    ],
)
def test_a_batch_of_another_kind(refiner, batch, cause):
    with pytest.raises(ValueError, match=cause):
        refiner(batch)


def test_save_and_load(refiner, tmp_path):
    refiner.save(path := tmp_path / "new folder" / "é.safetensors")
    loaded = fr.Refiner.load(path)
    assert list(path.parent.iterdir()) == [path]
    assert (loaded.summary, loaded.task, loaded.explain(PROBS)) == (
        refiner.summary,
        refiner.task,
        refiner.explain(PROBS),
    )


def test_a_failed_save_keeps_the_old_file(refiner, tmp_path, monkeypatch):
    (path := tmp_path / "refiner.safetensors").write_text("old")

    def fill_disk(self, data):
        self.write_text("part")
        raise OSError("No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill_disk)
    with pytest.raises(OSError, match="No space"):
        refiner.save(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_file_of_version_1_gives_what_it_gave():
    refiner = fr.Refiner.load(VERSION_1)
    assert torch.equal(refiner(PROBS), TRUTHS)
    doubts = [1 - change.confidence for change in refiner.explain(PROBS)]
    assert doubts == pytest.approx(json.loads(VERSION_1.with_suffix(".json").read_text()), rel=0.01, abs=1e-6)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: data[:-9], "damaged"),
        (lambda data: b"", "damaged"),
        (lambda data: data[:-50] + bytes([data[-50] ^ 1]) + data[-49:], "checksum"),
        (lambda data: data.replace(b"probabilities", b"probabilitiez"), "checksum"),
    ],
)
def test_a_damaged_file(tmp_path, spoil, cause):
    (path := tmp_path / "refiner.safetensors").write_bytes(spoil(VERSION_1.read_bytes()))
    with pytest.raises(ValueError, match=cause):
        fr.Refiner.load(path)


@pytest.mark.parametrize(
    ("change", "cause"), [({"format_version": "2"}, "Upgrade"), ({"format": "pt"}, "not one that fastregion wrote")]
)
def test_another_format(tmp_path, change, cause):
    with safe_open(VERSION_1, "pt") as file:
        save_file(load_file(VERSION_1), path := tmp_path / "refiner.safetensors", file.metadata() | change)
    with pytest.raises(ValueError, match=cause):
        fr.Refiner.load(path)


@pytest.mark.parametrize("method", ["auto", "paper"])
def test_a_seed_repeats_and_the_callers_state_is_untouched(quick, method, capsys):
    state = torch.get_rng_state()
    with torch.inference_mode(), torch.autocast("cpu"):
        first = fr.Refiner.fit(PROBS, TRUTHS, method=method, seed=1)
    assert first.summary["text"] in capsys.readouterr().err
    again, other = (fr.Refiner.fit(PROBS, TRUTHS, method=method, seed=seed, progress=False) for seed in (1, 2))
    assert first.explain(PROBS) == again.explain(PROBS) != other.explain(PROBS)
    assert torch.equal(torch.get_rng_state(), state)
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("method", ["auto", "paper"])
def test_cases_are_read_one_at_a_time(quick, method):
    alive = []

    class Lazy:
        def __len__(self):
            return 12

        def __getitem__(self, index):
            assert sum(sample() is not None for sample in alive) <= 2
            alive.append(weakref.ref(sample := PROBS[index % 4].numpy().copy()))
            return sample

    fr.Refiner.fit(Lazy(), list(TRUTHS) * 3, method=method)
    assert len(alive) >= 12


def test_spacing_is_remembered(quick):
    meta = pytest.importorskip("monai.data").MetaTensor
    samples = [meta(sample, affine=torch.diag(torch.tensor([2.0, 2, 1, 1]))) for sample in PROBS]
    for refiner in fr.Refiner.fit(samples, TRUTHS), fr.Refiner.fit(PROBS, TRUTHS, spacing=(2, 2)):
        assert refiner.explain(samples) == refiner.explain(PROBS, spacing=2) != []
        with pytest.raises(ValueError, match="Pass spacing"):
            refiner(PROBS)


@pytest.mark.parametrize(
    ("probs", "truths", "options", "cause"),
    [
        (PROBS, TRUTHS[:3], {}, "4 training outputs and 3 truths"),
        (iter(PROBS), TRUTHS, {}, "sequences"),
        (PROBS[:1], TRUTHS[:1], {}, "at least 2"),
        (PROBS.log(), TRUTHS, {}, "training case 0.*logits=True"),
        (PROBS, TRUTHS, {"validation": (PROBS, TRUTHS * 255)}, "validation case 0.*ignore_index"),
        ([*PROBS[:3], PROBS[3, :3]], TRUTHS, {}, "training case 3"),
        (PROBS, TRUTHS[..., 1:], {}, "one grid"),
        (PROBS, TRUTHS * 0, {}, "nothing to learn"),
        (TRUTHS, TRUTHS, {}, "num_classes"),
        (TRUTHS, TRUTHS, {"num_classes": 2000}, "2 to 1024"),
        (PROBS, TRUTHS, {"method": "best"}, "method"),
        (PROBS, TRUTHS, {"conv": "gat"}, "paper"),
        (PROBS, TRUTHS, {"validation": stray_cases(0, 2), "spacing": [(1, 1)] * 4}, "each validation case"),
    ],
)
def test_wrong_arguments_to_fit(probs, truths, options, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        fr.Refiner.fit(probs, truths, **options)


def test_a_batch_in_another_orientation(quick):
    probs, truths = swapped_cases(0, 6, 3)
    turned = [
        (one.permute(0, 3, 1, 2).flip(1), labels.permute(2, 0, 1).flip(0))
        for one, labels in zip(probs, truths, strict=True)
    ]
    mixed = zip(*zip(probs[:3], truths[:3], strict=True), *turned[3:], strict=True)
    refiner = fr.Refiner.fit(*mixed, orientation=["SAR"] * 3 + ["LSA"] * 3, spacing=[(3, 2, 1)] * 3 + [(1, 3, 2)] * 3)
    batch, truths = map(torch.stack, zip(*turned, strict=True))
    options = {"orientation": "LSA", "spacing": (1, 3, 2)}
    assert torch.equal(refiner(batch, **options), truths)
    for change in refiner.explain(batch, **options):
        pixels = (batch[change.sample].argmax(0) == change.old)[change.box].nonzero().float()
        assert len(pixels) == change.area
        assert change.pos == pytest.approx(
            (pixels.mean(0) + torch.tensor([part.start for part in change.box])).tolist(), abs=1e-3
        )
    with pytest.raises(ValueError, match="a letter for each"):
        refiner(batch, orientation="RLS", spacing=1)


def test_only_a_real_affine_turns_a_meta_tensor(quick):
    meta, (probs, truths) = pytest.importorskip("monai.data").MetaTensor, swapped_cases(0, 4, 3)
    affine = torch.eye(4)[[2, 1, 0, 3]]
    mirrored = [meta(labels.flip(2), affine * torch.tensor([1, 1, -1, 1])) for labels in truths]
    refiner = fr.Refiner.fit([meta(sample, affine) for sample in probs], mirrored)
    assert refiner.task.orientation == "SAR"
    assert torch.equal(refiner(meta(probs)), truths)


def test_numpy_numbers_as_arguments(quick, tmp_path):
    fr.Refiner.fit(PROBS.argmax(1), TRUTHS, num_classes=TRUTHS.byte().numpy().max() + 1).save(tmp_path / "refiner")
    assert fr.Refiner.load(tmp_path / "refiner").task.classes == 4
