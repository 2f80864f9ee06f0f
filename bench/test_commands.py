"""Each command on a folder, start-up aside, beside a loop that does its job with a peer or with the library."""

import shutil
from contextlib import chdir
from pathlib import Path

import nibabel
import numpy as np
import pytest
import torch
from PIL import Image

import fastregion as fr
from fastregion.cli import app
from fastregion.models import Segmenter
from tests.shared import FOLDER, needs_shared, networks, peers

pytestmark = needs_shared
FOLDERS = {  # the maps, their splits, and the suffixes of probabilities and of labels
    "50 faces, npy": ("faces_a", ["test"], ".npy", ".png"),
    "6 brains, npy": ("brains_c", ["train", "val"], ".npy", ".nii.gz"),
    "6 brains, nii.gz labels": ("brains_c", ["train", "val"], ".nii.gz", ".nii.gz"),
    "6 brains, npz beside nii.gz": ("brains_c", ["train", "val"], ".npz", ".nii.gz"),
}


def command(*words):
    app([str(word) for word in words], standalone_mode=False)


def write(path, labels):
    if path.suffix == ".npy":
        np.save(path, labels)
    elif path.suffix == ".png":
        Image.fromarray(labels).save(path)
    else:
        nibabel.Nifti1Image(labels.T, np.eye(4)).to_filename(path)


def read(path):
    if path.suffix in (".npy", ".npz"):
        return np.load(path) if path.suffix == ".npy" else np.load(path)["probabilities"]
    return np.asarray(Image.open(path)) if path.suffix == ".png" else np.asarray(nibabel.load(path).dataobj).T


def labels_of(array):
    return peers().argmax(array) if array.dtype.kind == "f" else array


@pytest.fixture(scope="module", params=FOLDERS)
def folder(request, tmp_path_factory):
    """Give the folder's name, and each case's files of prediction and of truth."""
    name, splits, suffix, label_suffix = FOLDERS[request.param]
    root, files = tmp_path_factory.mktemp("cases"), []
    with chdir(root):
        for place in "probs", "labels":
            Path(place).mkdir()
        for case, probs, truth in (case for split in splits for case in networks().maps(name, split)):
            path, truth_path = Path(f"probs/{case}{suffix}"), Path(f"labels/{case}{label_suffix}")
            files.append((path, truth_path))
            write(truth_path, truth.byte().numpy())
            if suffix == ".npz":
                np.savez(path, probabilities=probs)  # compressed, reading would hide all else
                path = path.with_suffix(label_suffix)
            write(path, probs.numpy() if suffix == ".npy" else labels_of(probs.numpy()))
        command("fit", "probs", "labels", "-o", "model.safetensors")
        yield request.param, files
    shutil.rmtree(root)


def compare(benchmark, group, job, rounds=3):
    def clear():
        shutil.rmtree("out", ignore_errors=True)
        Path("out").mkdir()

    torch.set_num_threads(2)
    benchmark.group = group
    benchmark.pedantic(job, setup=clear, rounds=rounds, warmup_rounds=rounds > 1)


def keep_largest(files):
    for path, _ in files:
        labels = labels_of(read(path))
        kept = peers().keep_largest(labels, range(1, labels.max() + 1), fill=False)
        write(Path("out", path.name.replace(".npz", ".nii.gz")), kept)


def score(files):
    for path, truth in files:
        peers().scores(labels := labels_of(read(path)), read(truth), int(labels.max()) + 1)


def build_graphs(files):
    for path, _ in files:
        array = read(path)
        probs = array if array.dtype.kind == "f" else np.equal.outer(np.arange(array.max() + 1), array).astype("f4")
        np.savez(f"out/{path.name}.npz", **vars(peers().build_graph(probs)))


def fit_in_python(files):
    probs, truths = ([read(path) for path in side] for side in zip(*files, strict=True))
    classes = None if probs[0].dtype.kind == "f" else int(np.max(truths[0])) + 1
    fr.Refiner.fit(probs, truths, num_classes=classes, progress=False)


JOBS = {
    "refine model.safetensors probs -o out": keep_largest,
    "evaluate probs labels --json": score,
    "graph probs -o out --format npz": build_graphs,
    "fit probs labels -o out/model.safetensors": fit_in_python,
}
ways = pytest.mark.parametrize("way", ["command", "loop"])


@ways
@pytest.mark.parametrize("line", JOBS)
def test_on_maps(benchmark, folder, line, way):
    (name, files), words = folder, line.split()
    job = (lambda: command(*words)) if way == "command" else (lambda: JOBS[line](files))
    compare(benchmark, f"{words[0]}: {name}", job, rounds=1 if words[0] == "fit" else 3)


@pytest.fixture(scope="module")
def faces(tmp_path_factory):
    data = FOLDER / "data/faces"
    with chdir(tmp_path_factory.mktemp("faces")):
        command("train", data / "images/train", data / "labels/train", "-o", "model.safetensors", "--steps", 10)
        yield data / "images/test"


@ways
def test_predict(benchmark, faces, way):
    def run_cnn():
        model = Segmenter.load("model.safetensors")
        for path in faces.iterdir():
            logits = model.logits(np.array(Image.open(path).convert("RGB")).transpose(2, 0, 1))
            write(Path("out", f"{path.stem}.png"), peers().argmax(logits.numpy()))

    job = (lambda: command("predict", "model.safetensors", faces, "-o", "out")) if way == "command" else run_cnn
    compare(benchmark, "predict: 50 faces", job, rounds=1)
