"""The `refine` command beside reading and writing its files."""

import shutil

import nibabel
import numpy as np
import pytest
import torch

from fastregion.cli import app
from tests.shared import needs_shared, networks, peers

pytestmark = needs_shared


def write_nifti(path, labels):
    nibabel.Nifti1Image(labels.T, np.eye(4)).to_filename(path)


@pytest.fixture(scope="module", params=["npy", "nnunet", "nifti"])
def folder(request, tmp_path_factory):
    """Twenty brains, and a model that was fitted on three of them."""
    root = tmp_path_factory.mktemp(request.param, numbered=False)
    for name in "probs", "labels":
        (root / name).mkdir()
    for split in "train", "val", "test":
        for case, probs, labels in networks().maps("brains_a", split):
            if request.param == "npy":
                np.save(root / f"probs/{case}.npy", probs)
            else:
                write_nifti(root / f"probs/{case}.nii.gz", peers().argmax(probs.numpy()))
            if request.param == "nnunet":
                np.savez(root / f"probs/{case}.npz", probabilities=probs)  # compressed, reading would hide all else
            if case in ("09", "10", "11"):
                write_nifti(root / f"labels/{case}.nii.gz", labels.numpy())
    app(["fit", f"{root}/probs", f"{root}/labels", "-o", f"{root}/model.safetensors"], standalone_mode=False)
    yield root
    shutil.rmtree(root)


@pytest.mark.parametrize("way", ["fastregion", "files"])
def test_folder(benchmark, folder, way):
    def command():
        app(["refine", f"{folder}/model.safetensors", f"{folder}/probs", "-o", f"{folder}/out"], standalone_mode=False)

    def read_and_write():
        (folder / "out").mkdir()
        for path in (folder / "probs").iterdir():
            if path.suffix == ".npy":
                np.save(folder / "out" / path.name, np.zeros(np.load(path).shape[1:], np.uint8))
            elif path.suffix == ".npz":
                with np.load(path) as archive:
                    archive["probabilities"]
            else:
                write_nifti(folder / "out" / path.name, np.asarray(nibabel.load(path).dataobj).T)

    torch.set_num_threads(2)
    benchmark.group = f"20 brains as {folder.name}"
    job = command if way == "fastregion" else read_and_write
    benchmark.pedantic(job, setup=lambda: shutil.rmtree(folder / "out", ignore_errors=True), rounds=5, warmup_rounds=1)
