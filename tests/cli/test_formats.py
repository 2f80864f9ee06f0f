"""Each format comes out with its geometry and its label values. The files' own libraries read the results."""

import io
import json
import sys
import zipfile

import nibabel
import numpy as np
import pytest
import SimpleITK as itk
import tifffile
from PIL import Image

from tests.refine.scenes import stray_cases

RULE = "refine", "--rule", "keep-largest"
VALUES = np.array([0, 10, 17, 53])
AFFINE = np.array([[0, 0, -0.7, 9], [0.8, 0.1, 0, -4], [0, 3, 0, 2], [0, 0, 0, 1]])


def flawed(ndim):
    """Give probabilities, their labels, and the truth."""
    probs, truths = stray_cases(0, 1, ndim)
    return probs[0].numpy(), probs[0].argmax(0).numpy(), truths[0].numpy()


@pytest.mark.parametrize("name", ["a.nii", "Müller 1.v2.NII.GZ"])
@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32, np.float64])
@pytest.mark.parametrize("ndim", [2, 3])
def test_nifti_labels(run, name, kind, dtype, ndim):
    _, labels, truth = flawed(ndim)
    shape = (*labels.shape, 1)
    kind(VALUES[labels].astype(dtype).reshape(shape), AFFINE).to_filename(name)
    run(*RULE, name, "-o", "out")
    before, after = nibabel.load(name), nibabel.load(f"out/{name}")
    assert after.header == before.header
    np.testing.assert_array_equal(np.asarray(after.dataobj), VALUES[truth].astype(dtype).reshape(shape), strict=True)


@pytest.mark.parametrize("form", ["probabilities", "logits", "five axes", "one channel"])
def test_nifti_scores(run, form):
    probs, _, truth = flawed(3)
    array = np.moveaxis(probs, 0, -1)
    forms = {"logits": np.log(array), "five axes": array[..., None, :], "one channel": 1 - array[..., 0]}
    nibabel.Nifti1Image(forms.get(form, array), AFFINE).to_filename("a.nii.gz")
    run(*RULE, "a.nii.gz", "-o", "b.nii")
    after = nibabel.load("b.nii")
    np.testing.assert_allclose(after.affine, AFFINE, atol=1e-6)
    np.testing.assert_array_equal(np.asarray(after.dataobj), truth > 0 if form == "one channel" else truth)


@pytest.mark.parametrize("name", ["a.nrrd", "a.nhdr", "é b.mha", "a.mhd", "A.MHA", "A.NRRD"])
@pytest.mark.parametrize("ndim", [2, 3])
@pytest.mark.parametrize("is_labels", [False, True])
def test_itk_formats(run, tmp_path, name, ndim, is_labels):
    probs, labels, truth = flawed(ndim)
    array = VALUES[labels].astype(np.int16) if is_labels else np.moveaxis(probs, 0, -1)
    image = itk.GetImageFromArray(array, isVector=not is_labels)
    image.SetSpacing((0.5, 0.75, 3)[:ndim])
    image.SetOrigin((1, 2, 3)[:ndim])
    image.SetDirection(np.eye(ndim)[::-1].ravel().tolist())
    image.SetMetaData("Segment0_Name", "liver")
    itk.WriteImage(image, name.lower())
    (tmp_path / name.lower()).rename(name)
    run(*RULE, name, "-o", "out")
    after = itk.ReadImage((tmp_path / "out" / name).rename(f"out/{name.lower()}"))
    assert after.IsCongruentImageGeometry(image, 1e-6, 1e-6)
    assert after.GetMetaData("Segment0_Name") == "liver"
    np.testing.assert_array_equal(itk.GetArrayFromImage(after), VALUES[truth] if is_labels else truth)


@pytest.mark.parametrize("mode", ["1", "mask", "L", "I;16", "P", "RGB", "LA"])
def test_png(run, mode):
    _, labels, truth = flawed(2)
    values = {"1": np.array([0, 1, 1, 1], bool), "mask": np.uint8([0, 255, 255, 255]), "I;16": np.uint16(VALUES * 999)}
    before, expected = (Image.fromarray(values.get(mode, np.uint8(VALUES))[one]) for one in (labels, truth))
    if mode in ("P", "RGB", "LA"):
        before, expected = before.convert(mode), expected.convert(mode)
    if mode == "P":
        before.putpalette(list(range(255, 0, -1)))
    before.save("a.PNG")
    run(*RULE, "a.PNG", "-o", "out")
    with Image.open("out/a.PNG") as after:
        assert (after.mode, after.getpalette()) == (before.mode, before.getpalette())
        np.testing.assert_array_equal(after, expected)


@pytest.mark.parametrize("form", ["image", "lzw", "pages", "imagej", "channels"])
def test_tiff(run, form):
    probs, labels, truth = flawed(2 if form in ("image", "lzw") else 3)
    imagej = {"imagej": True, "resolution": (2, 4), "metadata": {"spacing": 3, "unit": "um", "axes": "ZYX"}}
    if form == "pages":
        for page in labels:
            tifffile.imwrite("a.tif", np.uint16(page), append=True)
    elif form == "channels":
        tifffile.imwrite("a.tif", probs.swapaxes(0, 1), **imagej | {"metadata": imagej["metadata"] | {"axes": "ZCYX"}})
    else:
        tifffile.imwrite("a.tif", np.uint16(labels), **{"lzw": {"compression": "lzw"}, "imagej": imagej}.get(form, {}))
    run(*RULE, "a.tif", "-o", "out")
    with tifffile.TiffFile("out/a.tif") as after:
        np.testing.assert_array_equal(after.asarray(), truth)
        if form in ("imagej", "channels"):
            assert (after.imagej_metadata["spacing"], after.pages[0].resolution) == (3, (2, 4))


@pytest.mark.parametrize("ndim", [2, 3])
@pytest.mark.parametrize(
    "form",
    [
        "half",
        "logits",
        "last",
        "batch of one",
        "hot",
        "big-endian",
        "float labels",
        "huge ids",
        "whole hot",
        "lone channel last",
        "float channel last",
    ],
)
def test_arrays(run, ndim, form):
    probs, labels, truth = flawed(ndim)
    forms = {
        "half": probs.astype(np.float16),
        "logits": np.log(probs),
        "last": np.moveaxis(probs, 0, -1).copy(),
        "batch of one": probs[None],
        "hot": np.eye(4, dtype=np.float32)[:, labels],
        "whole hot": np.eye(4, dtype=np.uint8)[:, labels],
        "lone channel last": np.uint8(labels)[..., None],
        "float channel last": np.float32(labels)[..., None],
        "big-endian": labels.astype(">i2"),
        "float labels": labels[None].astype(np.float32),
        "huge ids": labels * 600_000_000,
    }
    np.save("a.npy", forms[form])
    np.savez("b.npz", forms[form])
    run(*RULE, ".", "-o", "out")
    with np.load("out/b.npz") as archive:
        for result in np.load("out/a.npy"), archive["arr_0"]:
            np.testing.assert_array_equal(result.squeeze(), truth * 600_000_000 if form == "huge ids" else truth)


def test_nothing_is_unpickled(run, tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "sprung").touch, ()

    np.save("a.npy", np.array([[Trap()]]))
    np.savez("b.npz", probabilities=np.array([[Trap()]]))
    assert run(*RULE, ".", "-o", "out", fails=True).err.count("pickled") == 2
    assert not (tmp_path / "sprung").exists()


def test_a_header_that_claims_too_much(run, tmp_path):
    np.lib.format.write_array_header_1_0(
        claim := io.BytesIO(), {"descr": "<f4", "fortran_order": False, "shape": (30000,) * 3}
    )
    (tmp_path / "a.npy").write_bytes(claim.getvalue())
    with zipfile.ZipFile("b.npz", "w") as archive:
        archive.writestr("probabilities.npy", claim.getvalue())
    header = nibabel.Nifti1Header()
    header.set_data_shape((30000,) * 3)
    (tmp_path / "c.nii").write_bytes(header.binaryblock + bytes(4))
    (tmp_path / "d.nrrd").write_text(
        "NRRD0004\ntype: float\ndimension: 3\nsizes: 30000 30000 30000\nendian: little\nencoding: raw\n\n"
    )
    assert run(*RULE, ".", "-o", "out", fails=True).err.count("header claims") == 4


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".nii.gz", ".nrrd", ".mha", ".png", ".tif"])
@pytest.mark.parametrize("content", [b"", b"not an image"])
def test_a_damaged_file_is_named(run, tmp_path, suffix, content):
    (tmp_path / f"a{suffix}").write_bytes(content)
    assert f"a{suffix} cannot be read" in run(*RULE, f"a{suffix}", "-o", "out", fails=True).err


def test_a_missing_extra_is_named(run, monkeypatch, tmp_path):
    (tmp_path / "a.nii").touch()
    monkeypatch.setitem(sys.modules, "nibabel", None)
    monkeypatch.delitem(sys.modules, "fastregion.io.formats.nifti", raising=False)
    assert "fastregion[files]" in run(*RULE, "a.nii", "-o", "out", fails=True).err


def test_channels_in_the_wrong_place_are_refused(run):
    probs = np.moveaxis(flawed(2)[0], 0, -1)
    np.save("a.npy", np.log(probs))
    nibabel.Nifti1Image(probs, AFFINE).to_filename("b.nii")
    err = run(*RULE, ".", "-o", "out", fails=True).err
    assert "channels last" in err
    assert "fourth axis" in err


def test_nifti_labels_that_were_scaled_into_integers(run):
    _, labels, truth = flawed(3)
    nibabel.Nifti1Image(np.float32(VALUES[labels]), AFFINE, dtype=np.int16).to_filename("a.nii")
    run(*RULE, "a.nii", "-o", "out")
    np.testing.assert_array_equal(nibabel.load("out/a.nii").dataobj, VALUES[truth])


@pytest.mark.parametrize("name", ["a.ome.tif", "a.tif"])
def test_tiff_spacing_counts_and_is_kept(run, tmp_path, name):
    labels = np.zeros((6, 5, 5), np.uint8)
    labels[1, 2, 2] = 1
    metadata = {"axes": "ZYX", "PhysicalSizeZ": 4, "PhysicalSizeY": 1, "PhysicalSizeX": 1}
    tifffile.imwrite(name, labels, photometric="minisblack", metadata=metadata)
    (spacing_file := (tmp_path / name).with_suffix(".json")).write_text(
        "{}" if "ome" in name else '{"spacing": [4, 1, 1]}'
    )
    np.save("truth.npy", np.roll(labels, 2, 0))
    run(*RULE, name, "-o", "out")
    assert json.loads(run("evaluate", f"out/{name}", "truth.npy", "--json").out)["mean"]["hd"] == 8
    assert "is an input" in run("evaluate", name, "truth.npy", "-o", spacing_file, fails=True).err


def test_the_data_of_a_detached_header(run, tmp_path):
    _, labels, truth = flawed(2)
    itk.WriteImage(itk.GetImageFromArray(np.uint8(labels)), "a.mhd", useCompression=True)
    (tmp_path / "a.mhd").rename("b.mhd")
    assert "a.zraw is an input" in run(*RULE, "b.mhd", "-o", "a.mhd", "--overwrite", fails=True).err
    run(*RULE, "b.mhd", "-o", "out")
    for change in (tmp_path / "a.zraw").touch, (tmp_path / "out/b.zraw").unlink:
        change()
        assert "Refined 1 cases" in run(*RULE, "b.mhd", "-o", "out").err
    np.testing.assert_array_equal(itk.GetArrayFromImage(itk.ReadImage("out/b.mhd")), truth)
