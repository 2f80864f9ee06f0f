"""`refine` loses nothing, and goes on where it stopped."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import fastregion as fr


def results():
    return np.stack([np.load(path) for path in sorted(Path("out").glob("[!.]*"))])


def test_a_folder_among_unrelated_files(run, cases, model):
    for name in "README.txt", "._case0.npy", ".DS_Store":
        Path("probs", name).write_text("no case")
    Image.new("RGB", (9, 9), "red").save("probs/plot.png")
    assert "Left out: probs/plot.png" in run("refine", model, "probs", "-o", "out").err
    np.testing.assert_array_equal(results(), cases.truths)


def test_one_file_to_another_format(run, cases, model):
    run("refine", model, "probs/case1.npy", "-o", "new/one.png")
    with Image.open("new/one.png") as result:
        np.testing.assert_array_equal(result, cases.truths[1])


@pytest.mark.parametrize(
    ("options", "rule"),
    [
        (
            ["keep-largest", "--classes", "left,1", "--no-fill"],
            lambda probs: fr.keep_largest(probs, classes=[1, 2], fill=False),
        ),
        (["keep-largest", "--pieces", 2], lambda probs: fr.keep_largest(probs, pieces=2)),
        (["remove-small", "--min-size", 100], lambda probs: fr.remove_small(probs, 100)),
        (["remove-small", "--min-volume", 400, "--spacing", "2,2"], lambda probs: fr.remove_small(probs, 100)),
        (["fill-holes"], fr.fill_holes),
        (
            ["fill-holes", "--max-size", 3, "--connectivity", 3],
            lambda probs: fr.fill_holes(probs, max_size=3, connectivity=2),
        ),
    ],
)
def test_rules(run, cases, options, rule):
    Path("probs/dataset.json").write_text('{"labels": {"0": "background", "2": "left"}}')
    run("refine", "--rule", *options, "probs", "-o", "out")
    np.testing.assert_array_equal(results(), rule(cases.probs))


def test_inputs_and_other_peoples_files_are_never_overwritten(run, cases, model):
    Path("link").symlink_to("probs")
    for output in "probs", "link":
        assert "is an input" in run("refine", model, "probs", "-o", output, "--overwrite", fails=True).err
    np.testing.assert_array_equal(np.load("probs/case0.npy"), cases.probs[0])
    run("refine", model, "probs", "-o", "out")
    np.save("out/case1.npy", cases.truths[1] * 0)  # corrected by hand
    assert "--overwrite" in run("refine", "--rule", "fill-holes", "probs", "-o", "out", fails=True).err
    assert not results()[1].any()
    run("refine", model, "probs", "-o", "out", "--overwrite")
    np.testing.assert_array_equal(results(), cases.truths)


def test_one_bad_case_does_not_stop_the_rest(run, cases, model):
    spoilt = cases.probs[1].clone()
    spoilt[0, 2, 3] = np.nan
    np.save("probs/case1.npy", spoilt)
    assert "Error in case1: batch holds NaN" in run("refine", model, "probs", "-o", "out", fails=True).err
    np.testing.assert_array_equal(results(), cases.truths[[0, 2, 3]])


def test_a_rerun_does_only_what_is_missing_or_stale(run, cases, model):
    run("refine", model, "probs", "-o", "out")
    Path("out/case0.npy").unlink()
    shutil.copy("probs/case3.npy", "probs/case1.npy")
    assert "Refined 2 cases into out, and 2 were done" in run("refine", model, "probs", "-o", "out").err
    np.testing.assert_array_equal(results(), cases.truths[[0, 3, 2, 3]])


def test_a_full_disk_leaves_no_part_and_nothing_of_another_model(run, cases, model, monkeypatch):
    run("refine", "--rule", "fill-holes", "probs", "-o", "out")

    def fill_disk(file, array):
        file.write(b"part")
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(np, "save", fill_disk)
        assert "No space" in run("refine", model, "probs", "-o", "out", fails=True).err
    assert not list(Path("out").rglob("*.npy"))
    run("refine", model, "probs", "-o", "out")
    np.testing.assert_array_equal(results(), cases.truths)


def test_torchrun_shares_the_cases(run, cases, model):
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    command = [*launch, "-m", "fastregion", "refine", model, "probs", "-o", "out"]
    assert subprocess.run(command, check=True, capture_output=True, text=True).stderr.count("Refined 2 cases") == 2
    np.testing.assert_array_equal(results(), cases.truths)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["probs"], "MODEL and PROBS"),
        (["probs/case0.npy", "probs"], "not a safetensors file"),
        (["--rule", "keep-largest", "nowhere"], "no file or folder nowhere"),
        (["--rule", "keep-largest", "probs", "--classes", "liver"], "'liver'"),
        (["--rule", "keep-largest", "probs", "--min-volume", 5], "goes with --rule remove-small"),
        (["--rule", "keep-largest", "probs", "--device", "gpu"], "device gpu"),
        (["--rule", "keep-largest", "probs", "--spacing", "1;2"], "commas"),
    ],
)
def test_a_mistake_gets_one_line(run, cases, arguments, cause):
    (line,) = run("refine", *arguments, "-o", "out", fails=True).err.splitlines()
    assert cause in line


def test_a_mistaken_rerun_keeps_the_results(run, cases, model):
    run("refine", model, "probs", "-o", "out")
    run("refine", "--rule", "keep-largest", "probs", "-o", "out", "--spacing", 0, fails=True)
    np.testing.assert_array_equal(results(), cases.truths)


def test_truths_and_other_files_are_safe_from_every_command(run, cases, model):
    Image.new("L", (9, 9)).save("other.png")
    Path("notes.txt").write_text("mine")
    options = "--truth", "labels", "--report", "report.html", "--overwrite"
    assert "is an input" in run("refine", model, "probs", "-o", "labels", *options, fails=True).err
    assert "may be a segmentation" in run("graph", "probs/case0.npy", "-o", "other.png", fails=True).err
    assert "model's file" in run("fit", "probs", "labels", "-o", "notes.txt", fails=True).err
