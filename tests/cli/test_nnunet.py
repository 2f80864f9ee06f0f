"""Folders as nnU-Net leaves them, and cases in different orientations."""

import json
from pathlib import Path

import nibabel
import numpy as np
import pytest
import SimpleITK as itk
from nibabel.orientations import axcodes2ornt, ornt_transform
from PIL import Image

import fastregion as fr
from tests.refine.test_auto import swapped_cases

NAMES = {"background": 0, "body": 1, "left": 2, "right": 3}
ORIENTATIONS = ["RAS", "LPS", "ASL", "LAS", "IRP", "RAS"]


def volumes(seed, count):
    """Cubes as (C, z, y, x) in RAS, so that no shape gives the order of the axes away."""
    probs, truths = (array.numpy() for array in swapped_cases(seed, count, 3))
    padding = (22, 22), (4, 4), (0, 0)
    probs = np.pad(probs, ((0, 0), (0, 0), *padding))
    probs[:, 0] += probs.sum(1) == 0
    return zip(probs, np.pad(truths, ((0, 0), *padding)), strict=True)


def stored(array, orientation):
    """Give a (..., z, y, x) array in RAS as a NIfTI image in another orientation."""
    image = nibabel.Nifti1Image(array.T if array.ndim > 3 else array.T.astype(np.uint8), np.diag([0.8, 0.9, 2, 1]))
    return image.as_reoriented(ornt_transform(axcodes2ornt("RAS"), axcodes2ornt(orientation)))


def write_case(folder, name, probs, orientation, reorients):
    folder.mkdir(parents=True, exist_ok=True)
    stored(probs.argmax(0), orientation).to_filename(folder / f"{name}.nii.gz")
    array = probs if reorients else np.asarray(stored(probs, orientation).dataobj).T
    np.savez_compressed(folder / f"{name}.npz", probabilities=array)
    (folder / f"{name}.pkl").write_bytes(b"never read")


def write_project(reorients):
    Path("labelsTr").mkdir()
    for index, (probs, truth) in enumerate(volumes(0, 6)):
        write_case(Path(f"model/fold_{index % 2}/validation"), f"ct_{index}", probs, ORIENTATIONS[index], reorients)
        stored(truth, ORIENTATIONS[index - 1]).to_filename(f"labelsTr/ct_{index}_0000.nii.gz")
    Image.new("RGB", (9, 9), "red").save("model/fold_0/progress.png")
    Path("model/dataset.json").write_text(json.dumps({"labels": NAMES}), "utf-8-sig")
    expected = {}
    for index, (probs, truth) in enumerate(volumes(1, 4)):
        write_case(Path("predicted"), f"new_{index}", probs, ORIENTATIONS[index + 1], reorients)
        expected[f"new_{index}.nii.gz"] = stored(truth, ORIENTATIONS[index + 1])
    return expected


@pytest.mark.parametrize(("reorients", "options"), [(False, []), (True, []), (True, ["--labels-only"])])
def test_fit_on_a_model_folder_and_refine_predictions(run, reorients, options):
    expected = write_project(reorients)
    run("fit", "model", "labelsTr", "-o", "refiner.safetensors", *options)
    run("refine", "refiner.safetensors", "predicted", "-o", "out")
    assert sorted(path.name for path in Path("out").glob("[!.]*")) == sorted(expected)
    for name, truth in expected.items():
        result = nibabel.load(f"out/{name}")
        np.testing.assert_array_equal(result.dataobj, truth.dataobj)
        np.testing.assert_allclose(result.affine, truth.affine, atol=1e-5)
    scores = json.loads(run("evaluate", "model", "labelsTr", "--json").out)
    assert [row["name"] for row in scores["classes"]] == ["body", "left", "right"]
    assert scores["classes"][0]["dice"] == 1
    if not options:
        assert "--save_probabilities" in run("refine", "refiner.safetensors", "out", "-o", "again", fails=True).err


def test_nifti_files_that_state_no_orientation(run):
    for folder in "pred", "labels":
        Path(folder).mkdir()
    probs, truths = swapped_cases(0, 6, 3)
    for index, pair in enumerate(zip(probs.argmax(1), truths, strict=True)):
        for folder, labels in zip(("pred", "labels"), pair, strict=True):
            image = nibabel.Nifti1Image(labels.byte().numpy().T, None)
            image.header.set_zooms((0.8, 0.9, 2))
            image.to_filename(f"{folder}/{index}.nii")
    run("fit", "pred", "labels", "-o", "refiner.safetensors")
    offset = fr.Refiner.load("refiner.safetensors").classifier.prior.offset[3, 2]
    np.testing.assert_allclose(offset, [20 * 0.8, 0, 0], atol=0.01)  # as nibabel shows the axes
    run("refine", "refiner.safetensors", "pred", "-o", "out", "--report", "report.html")
    for index, truth in enumerate(truths):
        np.testing.assert_array_equal(np.asarray(nibabel.load(f"out/{index}.nii").dataobj).T, truth)


def test_images_with_a_depth_of_one(run, model):
    probs, truths = swapped_cases(3, 2)
    for name, one in zip("ab", probs.numpy(), strict=True):
        np.savez(f"{name}.npz", probabilities=one[:, None])
    Image.fromarray(probs[0].argmax(0).byte().numpy()).save("a.png")
    itk.WriteImage(itk.GetImageFromArray(probs[1].argmax(0).byte().numpy()[None]), "b.nii.gz")
    run("refine", model, ".", "-o", "out")
    with Image.open("out/a.png") as result:
        np.testing.assert_array_equal(result, truths[0])
    np.testing.assert_array_equal(itk.GetArrayFromImage(itk.ReadImage("out/b.nii.gz")), truths[1][None])


def test_bare_arrays_against_labels_in_the_other_order(run):
    (probs, truth), _ = volumes(0, 2)
    np.save("a.npy", np.eye(4, dtype=np.float32)[:, truth])
    Path("labels").mkdir()
    stored(truth, "RAS").to_filename("labels/a.nii")
    assert json.loads(run("evaluate", "a.npy", "labels", "--json").out)["mean"]["dice"] == 1
    np.save("a.npy", probs)
    assert json.loads(run("evaluate", "a.npy", "labels", "--json").out)["classes"][1]["hd"] > 10


def test_probabilities_that_do_not_match_their_label_file(run):
    (probs, _), _ = volumes(0, 2)
    write_case(Path("predicted"), "a", probs, "RAS", True)
    np.savez("predicted/a.npz", probabilities=np.roll(probs, 20, 1))
    assert "cannot be matched" in run("refine", "--rule", "keep-largest", "predicted", "-o", "out", fails=True).err
    assert not list(Path("out").glob("[!.]*"))


def test_overlapping_regions(run):
    np.savez("a.npz", probabilities=np.full((3, 1, 9, 9), 0.9, np.float32))
    assert "region-based" in run("refine", "--rule", "keep-largest", ".", "-o", "out", fails=True).err
    Path("dataset.json").write_text(json.dumps({"labels": {"background": 0, "whole": [1, 2], "core": [2]}}))
    assert "classes overlap" in run("refine", "--rule", "keep-largest", ".", "-o", "out", fails=True).err


@pytest.mark.parametrize("place", ["cases", "cases/s01"])
def test_one_mask_for_each_class(run, place):
    Path("cases/s01").mkdir(parents=True)
    for organ in "liver", "spleen":
        stored(np.zeros((3, 3, 3)), "RAS").to_filename(f"cases/s01/{organ}.nii.gz")
    assert "--ml" in run("refine", "--rule", "keep-largest", place, "-o", "out", fails=True).err


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda image: image.slicer[1:], "size"),
        (lambda image: nibabel.Nifti1Image(image.dataobj, image.affine * [1.1, 1, 1, 1]), "mm away"),
    ],
)
def test_labels_on_another_grid(run, change, cause):
    for folder in "pred", "labels":
        Path(folder).mkdir()
    for name, (_, truth) in zip("ab", volumes(0, 2), strict=True):
        stored(truth, "LPS").to_filename(f"pred/{name}.nii")
        (change(stored(truth, "RAS")) if name == "b" else stored(truth, "RAS")).to_filename(f"labels/{name}.nii")
    result = run("evaluate", "pred", "labels", "--json", fails=True)
    assert "Error in b: the grid" in result.err
    assert cause in result.err
    assert [(case["name"], case["dice"]) for case in json.loads(result.out)["cases"]] == [("a", 1)]


def test_left_taken_for_right_is_never_mirrored_away(run):
    truth = np.zeros((8, 8, 8), np.uint8)
    truth[2:5, 2:5, 1:3], truth[2:5, 2:5, 5:7] = 1, 2
    stored(truth, "LAS").to_filename("truth.nii")
    np.save("swapped.npy", truth)
    assert json.loads(run("evaluate", "swapped.npy", "truth.nii", "--json").out)["mean"]["dice"] == 0


def test_sparse_ids_in_a_case_that_lacks_a_class(run):
    (_, truth), _ = volumes(0, 2)
    truth[truth == 2] = 1
    np.savez("a.npz", probabilities=np.eye(4, dtype=np.float32)[:, truth])
    stored(labels := np.array([0, 10, 17, 53])[truth], "RAS").to_filename("a.nii")
    run("refine", "--rule", "keep-largest", ".", "-o", "out")
    np.testing.assert_array_equal(np.asarray(nibabel.load("out/a.nii").dataobj).T, labels)
