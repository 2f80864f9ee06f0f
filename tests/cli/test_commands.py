"""`fit`, `evaluate`, `graph`, `info` and `demo`."""

import json
import re
import shutil
import subprocess
import sys
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import fastregion as fr


def recode(folder, values):
    for path in Path(folder).glob("*.npy"):
        array = np.load(path)
        np.save(path, np.array(values, np.int16)[array.argmax(0) if array.ndim == 3 else array])


@pytest.mark.parametrize("is_labels", [False, True])
def test_sparse_ids(run, cases, quick, is_labels):
    values = [0, 10, 17, 300]
    for folder in ["labels", "probs"][: 1 + is_labels]:
        recode(folder, values)
    assert "Chose GNN" in run("fit", "probs", "labels", "-o", "model.safetensors").err
    expected = np.take(values, cases.truths[1])
    if is_labels:  # a label that the model has never seen stays
        array = np.load("probs/case1.npy")
        array[28, :2] = expected[28, :2] = 77
        np.save("probs/case1.npy", array)
    run("refine", "model.safetensors", "probs", "-o", "out")
    np.testing.assert_array_equal(np.load("out/case1.npy"), expected)


def test_masks_of_0_and_1_against_0_and_255(run, cases, quick):
    recode("probs", [0, 1, 1, 1])
    recode("labels", [0, 255, 255, 255])
    run("fit", "probs", "labels", "-o", "model.safetensors")
    run("refine", "model.safetensors", "probs", "-o", "out")
    np.testing.assert_array_equal(np.load("out/case0.npy"), cases.truths[0] > 0)
    assert json.loads(run("evaluate", "out", "labels", "--json").out)["mean"]["dice"] == 1


def test_a_mask_whose_background_is_255(run, cases):
    foreground = cases.truths[0] > 0
    np.save("probs.npy", np.stack([~foreground, foreground]) * 0.8 + 0.1)
    np.save("mask.npy", np.where(foreground, 0, 255))
    assert json.loads(run("evaluate", "probs.npy", "mask.npy", "--values", "255,0", "--json").out)["mean"]["dice"] == 1


def test_a_model_of_masks_takes_one_channel_of_probabilities(run, cases, quick):
    for folder in "probs", "labels":
        recode(folder, [0, 1, 1, 1])
    run("fit", "probs", "labels", "-o", "model.safetensors")
    np.save("new.npy", 1 - cases.probs[0, :1])
    run("refine", "model.safetensors", "new.npy", "-o", "out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), cases.truths[0] > 0)


def test_validation_cases_named_as_training_cases(run, cases, quick):
    for folder in "probs", "labels":
        recode(folder, [0, 1, 2, 3])
        shutil.copytree(folder, f"held-{folder}")
    np.save("labels/case0.npy", np.where(cases.truths[0] == 3, 7, cases.truths[0]))
    run("fit", "probs", "labels", "--validation", "held-probs", "held-labels", "-o", "model.safetensors")
    assert fr.Refiner.load("model.safetensors").legend["values"] == [0, 1, 2, 3, 7]


def test_an_error_names_a_path_as_it_is(run):
    assert "min_size_41" in run("evaluate", "min_size_41", "labels", fails=True).err


def test_void_must_be_named(run, cases, quick):
    np.save("labels/case0.npy", np.where(cases.truths[0] == 1, 255, cases.truths[0]))
    for command in ["fit", "-o", "model.safetensors"], ["evaluate"]:
        assert "--ignore-index 255" in run(*command, "probs", "labels", fails=True).err
        run(*command, "probs", "labels", "--ignore-index", 255)


def test_fit_names_unpaired_and_bad_cases_and_goes_on(run, cases, quick):
    Path("probs/case3.npy").rename(unicodedata.normalize("NFD", "probs/é.npy"))
    Path("labels/case3.npy").rename("labels/é.npy")
    np.save("probs/lonely.npy", cases.probs[0])
    np.save("labels/unused.npy", cases.truths[0])
    np.save("labels/case1.npy", cases.truths[1][1:])
    err = run("fit", "probs", "labels", "-o", "model.safetensors", "--spacing", "2,1", fails=True).err
    assert all(
        text in err
        for text in ("no labels: lonely\n", "no prediction: unused\n", "Error in case1: the grid", "On 3 held")
    )
    assert "--spacing" in run("refine", "model.safetensors", "probs", "-o", "out", fails=True).err
    run("refine", "model.safetensors", "probs", "-o", "out", "--spacing", "2,1")


def test_fit_with_validation_and_the_papers_method(run, cases, quick):
    Path("held").mkdir()
    Path("probs/case3.npy").rename("held/case3.npy")
    options = "--validation", "held", "labels", "--method", "paper", "--conv", "gat"
    assert "On 1 held-out" in run("fit", "probs", "labels", "-o", "model.safetensors", *options).err
    assert fr.Refiner.load("model.safetensors").summary["conv"] == "gat"
    assert "model's file" in run("fit", "probs", "labels", "-o", "labels/case0.npy", fails=True).err


def test_graph_as_data_and_as_pictures(run, cases):
    expected = fr.build_graphs(cases.probs[:1], relation="offset", radius=0.3)
    for name in "graph.json", "graph.npz":
        run("graph", "probs/case0.npy", "-o", name, "--relation", "offset", "--radius", 0.3)
    with np.load("graph.npz") as archive:
        for data in json.loads(Path("graph.json").read_text()), archive:
            for field in "x", "pos", "edge_index", "edge_attr":
                np.testing.assert_array_equal(data[field], expected[field])
    run("graph", "probs", "-o", "pictures")
    with Image.open("pictures/case3.graph.png") as picture:
        assert len(picture.getcolors(10**6)) > 20


@pytest.mark.parametrize(
    "options", [{"edges": "touching"}, {"edges": "knn", "k": 1}, {"edges": "within", "distance": 4}]
)
def test_a_graph_with_sparse_edges(run, cases, options):
    run("graph", "probs/case0.npy", "-o", "graph.json", *(f"--{name}={value}" for name, value in options.items()))
    expected = fr.build_graphs(cases.probs[:1], **options).edge_index.tolist()
    assert json.loads(Path("graph.json").read_text())["edge_index"] == expected


@pytest.mark.parametrize("name", ["graph.png", "graph.npz", "graph.svg"])
def test_a_graph_replaces_an_earlier_graph(run, cases, name):
    run("graph", "probs/case0.npy", "-o", name)
    first = Path(name).read_bytes()
    run("graph", "probs/case1.npy", "-o", name)
    assert Path(name).read_bytes() != first


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "fastregion", "refine", "--help"]
    result = subprocess.run(command, check=True, capture_output=True, text=True)
    assert "keep-largest" in result.stdout
    assert not re.search(r"\| +(torch|numpy|numba|matplotlib)\b", result.stderr)


def test_info(run):
    assert re.search(r"CPU engine +works.*\nCUDA engine", run("info").out)


def test_the_demo_mends_its_cnn(run):
    before, largest, after = (
        tuple(map(float, row)) for row in re.findall(r"(\d\.\d{3}) +. +([\d.]+)", run("demo").out)
    )
    assert after[0] > max(before[0], largest[0])
    assert after[1] < min(before[1] / 2, largest[1])
    with Image.open("fastregion-demo.png") as picture:
        assert picture.width > 1000


def test_one_channel_that_is_exactly_zero_is_still_probabilities(run, cases, quick):
    recode("labels", [0, 1, 1, 1])
    for index, probs in enumerate(cases.probs):
        np.save(f"probs/case{index}.npy", (1 - probs[0]).half() * (index > 0))
    run("fit", "probs", "labels", "-o", "model.safetensors")
    run("refine", "model.safetensors", "probs", "-o", "out")
    assert not np.load("out/case0.npy").any()


def test_masks_of_both_kinds_in_one_folder(run, cases):
    for index, truth in enumerate(cases.truths):
        np.save(f"probs/case{index}.npy", (truth > 0) * (255 if index % 2 else 1))
    recode("labels", [0, 1, 1, 1])
    assert json.loads(run("evaluate", "probs", "labels", "--json").out)["mean"]["dice"] == 1


def test_a_case_that_is_left_out_adds_no_classes(run, cases):
    recode("probs", range(4))
    np.save("probs/case0.npy", np.arange(200).reshape(10, 20))
    assert len(json.loads(run("evaluate", "probs", "labels", "--json", fails=True).out)["classes"]) == 3
