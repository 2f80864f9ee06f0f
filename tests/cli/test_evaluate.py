import csv
import json
from collections import Counter
from pathlib import Path

import nibabel
import numpy as np
import pytest
import torch
from scipy import stats

import fastregion as fr
from fastregion.io import maps
from tests.examples import smooth_logits


def rows_of(name):
    return list(csv.DictReader(Path(name).read_text("utf-8-sig").splitlines()))


def save(folder, arrays, affine=None):
    Path(folder).mkdir(exist_ok=True)
    for at, array in enumerate(map(np.asarray, arrays)):
        if affine is None:
            np.save(f"{folder}/{at:02}.npy", array)
        else:
            nibabel.Nifti1Image(array.astype(np.int32), affine).to_filename(f"{folder}/{at:02}.nii.gz")


def noisy(noise, shape=(20, 24), samples=20):
    return (smooth_logits(0, samples, 3, shape) + noise * smooth_logits(int(noise * 100), samples, 3, shape)).argmax(1)


def test_evaluate_equals_the_library(run, cases):
    Path("probs/dataset.json").write_text(
        '{"labels": {"background": 0, "=SUM(A1)": 1, "[bold]é": 2, "absent": 3}}', "utf-8"
    )
    expected = fr.evaluate(cases.probs.argmax(1), cases.truths, num_classes=4, spacing=(2, 3))
    options = "evaluate", "labels", "labels", "--before", "probs", "--spacing", "2,3"
    scores = json.loads(run(*options, "--json").out)
    assert {name: scores["before"]["mean"][name] for name in expected.mean()} == pytest.approx(expected.mean())
    assert scores["mean"]["dice"] == 1
    table = run(*options, "-o", "scores.csv", "-o", "scores.json").out
    assert all(text in table for text in ("[bold]é", "case3", f"{expected.mean()['dice']:.3f} → 1.000"))
    assert json.loads(Path("scores.json").read_text()) == scores
    rows = list(csv.DictReader(Path("scores.csv").read_text("utf-8-sig").splitlines()))
    assert [row["class"] for row in rows[:2]] == ["'=SUM(A1)", "[bold]é"]
    assert [float(row["hd_before"]) for row in rows] == pytest.approx(expected.hd[:, 1:].flatten().tolist())


def test_options_reach_the_library_with_names_and_units(run):
    pred, truth, spacing = noisy(0.5, (8, 9, 10), 3), noisy(0, (8, 9, 10), 3), (1, 2, 3)
    for folder, labels in ("pred", pred), ("truth", truth):
        save(folder, labels * 10, np.diag([*spacing, 1]))
    Path("pred/dataset.json").write_text('{"labels": {"background": 0, "liver": 10, "tumour": 20}}')
    options = "--tolerance", "2,tumour=3,all=1", "--union", "all=liver,20", "--match", 0.3, "--min-volume", 6
    out = run("evaluate", "pred", "truth", *options, "-o", "s.json", "-o", "s.csv", "--matches", "m.csv").out
    assert all(text in out for text in ("HD95 (mm)", "tumour", "NSD", "95% interval", "False lesions"))
    scores, rows = json.loads(Path("s.json").read_text()), rows_of("s.csv")
    common, lesions = (
        {"num_classes": 3, "spacing": spacing, "unions": [[1], [2], [1, 2]]},
        {"match": 0.3, "min_volume": 6},
    )
    expected = fr.evaluate(pred, truth, tolerance=[2, 3, 1], **common).tables()
    for name, table in (expected | fr.evaluate_instances(pred, truth, **lesions, **common).tables()).items():
        in_json = [[entry[name] for entry in case["classes"] + case["unions"]] for case in scores["cases"]]
        np.testing.assert_allclose(in_json, table, 1e-6)
        np.testing.assert_allclose([float(row[name]) for row in rows], table.flatten(), 1e-6)
    assert scores["mean"]["dice"] == pytest.approx(expected["dice"][:, :2].mean().item())
    assert [(row["label"], row["class"]) for row in rows[1:3]] == [("20", "tumour"), ("10+20", "all")]
    table = fr.match_instances(pred, truth, **lesions, **common)
    assert Counter(row["class"] for row in rows_of("m.csv")) == Counter(
        np.take(["liver", "tumour", "all"], table["class"])
    )
    np.testing.assert_allclose(
        sorted(float(row["centroid_0"]) for row in rows_of("m.csv")), np.sort(table["centroid_0"])
    )


def test_intervals_and_tests_equal_scipys(run):
    truth, after, before = noisy(0), noisy(0.5), noisy(0.55)
    for folder, labels in ("truth", truth), ("after", after), ("before", before):
        save(folder, labels)
    scores = json.loads(run("evaluate", "after", "truth", "--before", "before", "--json", "--summary", "s.csv").out)
    rows = {row["score"]: row for row in rows_of("s.csv") if row["class"] == "overall"}
    for name, sign in ("dice", 1), ("assd", -1):
        new, old = (
            getattr(fr.evaluate(one, truth, num_classes=3), name)[:, 1:].mean(1).numpy() for one in (after, before)
        )
        test = scores["comparison"]["mean"][name]
        assert (test["better"], test["worse"]) == ((sign * new > sign * old).sum(), (sign * new < sign * old).sum())
        assert test["p"] == float(rows[name]["p"]) == pytest.approx(stats.wilcoxon(new, old).pvalue)
        for interval, values in (scores["intervals"][name], new), (test["interval"], new - old):
            expected = stats.bootstrap([values], np.mean, method="percentile", rng=0).confidence_interval
            np.testing.assert_allclose(interval, expected, atol=0.06 * (expected.high - expected.low))
    assert scores["unit"] == "px"


def test_removing_an_invented_class_is_better_and_one_case_has_no_interval(run):
    for folder, row in ("truth", [1, 0, 0]), ("before", [1, 0, 2]):
        save(folder, [[row] * 2])
    scores = json.loads(run("evaluate", "truth", "truth", "--before", "before", "--json").out)
    assert [entry["dice"]["better"] for entry in scores["comparison"]["classes"]] == [0, 1]
    assert (scores["before"]["mean"]["invented"], scores["intervals"]["dice"]) == (1, [None, None])


def test_each_file_is_read_once(run, cases, monkeypatch):
    reads, read_image = Counter(), maps.read_image
    monkeypatch.setattr(maps, "read_image", lambda path: reads.update([path]) or read_image(path))
    save("new", cases.truths)
    for path in Path("new").iterdir():
        path.rename(f"new/case{int(path.stem)}.npy")
    run("evaluate", "new", "labels", "--before", "probs", "--report", "page.html")
    assert list(reads.values()) == [1] * 12


def test_instance_maps_in_another_orientation(run):
    pred, truth = (fr.label(noisy(noise, (8, 9, 10), 2) == 1, 1) * 70_001 for noise in (0.5, 0))
    mirror = np.diag([-1, 1, 1, 1])
    mirror[0, 3] = 7
    save("pred", pred, np.eye(4))
    save("truth", truth.flip(1), mirror)
    means = json.loads(run("evaluate", "pred", "truth", "--instances", "--match", 0.5, "--json").out)["mean"]
    expected = fr.evaluate_instances(pred, truth, instances=True, match=0.5).mean()
    assert [means[name] for name in ("tp", "fp", "pq")] == pytest.approx(
        [expected[name] for name in ("tp", "fp", "pq")]
    )
    assert means["dice"] == pytest.approx(fr.evaluate(pred > 0, truth > 0, num_classes=2).mean()["dice"])


def test_pixels_and_millimetres_are_never_averaged(run):
    for folder in "pred", "truth":
        save(folder, torch.ones(1, 4, 4), np.eye(4))
        np.save(f"{folder}/bare.npy", np.ones((4, 4), np.uint8))
    assert "Pass --spacing" in run("evaluate", "pred", "truth", fails=True).err


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--tolerance", "1,2,3"], "name classes"),
        (["--tolerance", "1=2"], "none for 2, 3"),
        (["--tolerance", "liver=2"], "'liver'"),
        (["--union", "core=9"], "a label that occurs"),
        (["--match", "iou"], "--match is 'iou'"),
        (["--preset", "brats-gli"], "Pass --spacing"),
        (["--penalty", "inf"], "finite"),
        (["--instances"], "maps of ids"),
        (["-o", "a.csv", "--matches", "a.csv"], "a file of their own"),
    ],
)
def test_a_mistake_is_named(run, cases, options, cause):
    assert cause in run("evaluate", "probs", "labels", *options, fails=True).err
