"""`train` and `predict`."""

import json
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import nibabel
import numpy as np
import pytest
import tifffile
import torch
from monai.transforms import LoadImage
from PIL import Image

import fastregion as fr
from fastregion.training import loop
from tests.cli import quick_main
from tests.refine.scenes import truth

TINY = "--width", 4, "--batch-size", 2
TRAIN = "train", "images", "labels", "-o", "model.safetensors", *TINY
STORED = Path(__file__).with_name("model-version-1.safetensors")
pytestmark = pytest.mark.usefixtures("quick")


def scene(seed, ndim=2):
    rng = np.random.default_rng(seed)
    labels = truth(rng, ndim).astype(np.uint8)
    return (labels * 60 + rng.integers(30, size=labels.shape)).astype(np.uint8), labels


def write_cases(count=4, save=None, ndim=2):
    for folder in "images", "labels":
        Path(folder).mkdir()
    for at in range(count):
        for folder, array in zip(("images", "labels"), scene(at, ndim), strict=True):
            (save or (lambda stem, array: Image.fromarray(array).save(f"{stem}.png")))(f"{folder}/case{at}", array)


def same_weights(one, other):
    ours, theirs = (fr.models.Segmenter.load(path).state_dict() for path in (one, other))
    return ours.keys() == theirs.keys() and all(torch.equal(ours[key], theirs[key]) for key in ours)


@pytest.mark.parametrize("options", [(), ("--joint", "--precision", "bf16", "--network", "gnn-unet")])
def test_pictures_with_sparse_values_and_void(run, options):
    def save(stem, array):
        if stem.startswith("labels"):
            array = np.array([0, 10, 20, 99], np.uint8)[array]
            array[:2] = 255
            Image.fromarray(array).save(f"{stem}.png")
        else:
            Image.fromarray(np.dstack([array, array // 2, 255 - array])).save(f"{stem}.jpg", quality=100, subsampling=0)

    write_cases(save=save)
    assert "--ignore-index 255" in run(*TRAIN, fails=True).err
    result = run(*TRAIN, "--steps", 150, "--learning-rate", 0.03, "--ignore-index", 255, *options)
    assert result.err.count("validation Dice") == 5
    assert sorted(path.name for path in Path().iterdir()) == ["images", "labels", "model.safetensors"]
    run("predict", "model.safetensors", "images", "-o", "out")
    assert (np.asarray(Image.open("out/case1.png")) == np.array([0, 10, 20, 99])[scene(1)[1]]).mean() > 0.97
    assert "4 were done already" in run("predict", "model.safetensors", "images", "-o", "out").err


def test_each_loss_trains_another_model(run, monkeypatch):
    monkeypatch.setattr("fastregion.training.stages.fit_refiner", lambda model, *_, **__: model.refiner)
    monkeypatch.setattr(
        "fastregion.jobs.train.save_model", lambda save, _: heads.append(save.__self__.cnn.state_dict())
    )
    write_cases()
    heads = []
    for options in [], ["--loss", "blob", "--loss-weight", 0], *(["--loss", name] for name in loop.LOSSES):
        run(*TRAIN, "--steps", 3, *options)
    run(*TRAIN, "--steps", 3, "--joint")
    run(*TRAIN, "--steps", 3, "--joint", "--loss", "blob")
    weights = torch.stack([torch.cat([one.flatten() for one in head.values()]) for head in heads])
    assert torch.equal(weights[0], weights[1])
    assert len(weights.unique(dim=0)) == 6


def test_volumes_in_nnunet_folders_at_any_orientation_and_spacing(run):
    affine = np.diag([1.5, -1, 2, 1])

    def save(stem, array):
        parts = {"": array} if stem.startswith("labels") else {"_0000": array * 7.5, "_0001": -1.0 * array}
        for ending, part in parts.items():
            nibabel.Nifti1Image(part.T, affine).to_filename(f"{stem}{ending}.nii.gz")

    write_cases(3, save, ndim=3)
    run(*TRAIN, "--steps", 120, "--learning-rate", 0.03)
    Path("new").mkdir()
    for ending in "_0000", "_0001":
        image = nibabel.load(f"images/case0{ending}.nii.gz")
        image.to_filename(f"new/same{ending}.nii.gz")
        image.as_reoriented([[2, -1], [0, 1], [1, -1]]).to_filename(f"new/turned{ending}.nii.gz")
        nibabel.Nifti1Image(image.get_fdata().repeat(2, 0) * 3, affine * [0.5, 1, 1, 1]).to_filename(
            f"new/fine{ending}.nii"
        )
    run("predict", "model.safetensors", "new", "-o", "out")
    same, turned, fine = map(nibabel.load, ("out/same.nii.gz", "out/turned.nii.gz", "out/fine.nii"))
    assert same.get_data_dtype() == np.uint8
    assert (same.get_fdata() == scene(0, 3)[1].T).mean() > 0.95
    np.testing.assert_array_equal(turned.affine, nibabel.load("new/turned_0000.nii.gz").affine)
    np.testing.assert_array_equal(*(nibabel.as_closest_canonical(one).get_fdata() for one in (same, turned)))
    assert (fine.get_fdata()[::2] == same.get_fdata()).mean() > 0.98

    image = LoadImage(ensure_channel_first=True)(["new/turned_0000.nii.gz", "new/turned_0001.nii.gz"])
    model = fr.models.Segmenter.load("model.safetensors")
    np.testing.assert_array_equal(model(image), turned.get_fdata())
    with pytest.raises(ValueError, match="Pass spacing"):
        model(image.numpy())
    Path("new/same_0001.nii.gz").unlink()
    assert (
        "has 1 channels, but the model takes 2" in run("predict", "model.safetensors", "new", "-o", "o", fails=True).err
    )


def test_a_volume_of_one_slice_and_logits_that_cannot_fit(run, monkeypatch):
    write_cases(2, lambda stem, array: nibabel.Nifti1Image(array.T, np.eye(4)).to_filename(f"{stem}.nii"), ndim=3)
    run(*TRAIN, "--steps", 2)
    nibabel.load("images/case0.nii").slicer[..., 9:10].to_filename("slice.nii")
    run("predict", "model.safetensors", "slice.nii", "-o", "labels.nii")
    assert nibabel.load("labels.nii").shape == (64, 56, 1)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=500_000))
    for command in TRAIN, ("predict", "model.safetensors", "images", "-o", "out"):
        assert "logits would be (4, 20, 56, 64)" in run(*command, fails=True).err


def test_the_stored_version_reads_a_picture_however_it_is_saved(run):
    image, labels = scene(11)
    Path("new").mkdir()
    picture, exif = Image.fromarray(image), Image.Exif()
    exif[0x0112] = 6  # the camera was turned
    picture.transpose(Image.Transpose.ROTATE_90).save("new/turned.png", exif=exif)
    for mode in "L", "LA", "P", "RGB", "RGBA":
        picture.convert(mode).save(f"new/{mode}.PNG")
    picture.save("new/bitmap.bmp")
    Image.fromarray(image.astype(np.uint16) * 256).save("new/deep.png")
    tifffile.imwrite("new/colour.tif", np.dstack([image] * 3), metadata=None)
    np.save("new/last.npy", image[..., None] / 255)
    np.savez("new/first.npz", image[None])
    run("predict", STORED, "new", "-o", "out")
    expected = fr.models.Segmenter.load(STORED)(image[None]).numpy()
    assert (expected == labels).mean() > 0.99
    readers = {".npy": np.load, ".npz": lambda path: np.load(path)["arr_0"], ".tif": tifffile.imread}
    results = [np.asarray(readers.get(path.suffix, Image.open)(path)) for path in Path("out").glob("[!.]*")]
    np.testing.assert_array_equal(results, [expected] * 11)


def test_bad_images_are_named_and_inputs_are_kept(run):
    write_cases(2)
    before = Path("images/case0.png").read_bytes()
    assert "is an input" in run("predict", STORED, "images", "-o", "images", fails=True).err
    assert "fastregion predict" in run("refine", STORED, "labels", "-o", "out", fails=True).err
    np.save("images/nan.npy", np.full((9, 9), np.nan))
    np.save("images/volume.npy", np.zeros((9, 9, 9, 9)))
    Path("images/cut.png").write_bytes(before[:300])
    errors = run("predict", STORED, "images", "-o", "out", fails=True).err
    assert all(cause in errors for cause in ("nan: the image holds NaN", "one 2D image", "cut.png cannot be read"))
    assert sorted(path.name for path in Path("out").glob("[!.]*")) == ["case0.png", "case1.png"]
    assert Path("images/case0.png").read_bytes() == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--network", "segnet"), "Choose one of"),
        (("--network", "unetr"), "does not work in 2D"),
        (("--patch", "8,8,8"), "one for each of 2 axes"),
        (("--precision", "8"), "32, bf16, 16"),
        (("--learning-rate", "1e30", "--steps", 20), "Lower the learning rate"),
        (("--learning-rate", "1e30", "--steps", 20, "--joint"), "Lower the learning rate"),
        (("-o", "images/case0.png"), "cannot be the model's file"),
    ],
)
def test_bad_options_leave_nothing(run, options, message):
    write_cases(2)
    assert message in run(*TRAIN, *options, fails=True).err
    assert [thread for thread in threading.enumerate() if type(thread).__module__.startswith("rich")] == []
    assert sorted(path.name for path in Path().iterdir()) == ["images", "labels"]


@pytest.mark.parametrize("joint", ["--joint", "--no-joint"])
def test_a_resumed_run_ends_as_an_unbroken_one(run, monkeypatch, joint):
    write_cases()
    run(*TRAIN, "--steps", 25, joint, "-o", "unbroken")
    schedule = loop._schedule
    with monkeypatch.context() as patch:
        patch.setattr(loop, "SECONDS_PER_CHECKPOINT", 0)
        patch.setattr(loop, "_schedule", lambda progress: schedule(progress) if progress < 0.5 else sys.exit(9))
        run(*TRAIN, "--steps", 25, joint, fails=True)
    assert "other options or cases" in run(*TRAIN, "--steps", 26, joint, fails=True).err
    assert "Resuming after step 10" in run(*TRAIN, "--steps", 25, joint).err
    assert same_weights("unbroken", "model.safetensors")


def test_a_killed_run_resumes_under_torchrun(run):
    write_cases()
    command = quick_main.__file__, *map(str, TRAIN), "--steps", "100", "--learning-rate", "0.03", "--joint"
    with subprocess.Popen([sys.executable, *command], stderr=subprocess.DEVNULL) as first:
        while first.poll() is None and not Path("model.safetensors.fastregion-run/checkpoint.ckpt").exists():
            time.sleep(0.01)
        first.kill()
    assert first.returncode == -signal.SIGKILL
    assert not Path("model.safetensors").exists()
    torchrun = sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"
    second = subprocess.run([*torchrun, *command], capture_output=True, text=True, timeout=300)
    assert second.returncode == 0, second.stderr
    assert [second.stderr.count(text) for text in ("Resuming after", "of 4 patches", "Saved model")] == [1, 1, 1]
    assert not Path("model.safetensors.fastregion-run").exists()
    run("predict", "model.safetensors", "images", "-o", "out")
    assert json.loads(run("evaluate", "out", "labels", "--json").out)["mean"]["dice"] > 0.9
