"""The code in the README and the guides runs as written."""

import copy
import json
import re
import shlex
from pathlib import Path

import nibabel
import numpy as np
import pytest
import torch
from PIL import Image

import fastregion as fr
from tests.cli.test_nnunet import write_project
from tests.refine.test_auto import swapped_cases

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    assert found
    return found


def run_page(page, **names):
    for block in blocks(page, "python"):
        exec(compile(block, page, "exec"), names)
    return names


def dice(pred, truth):
    return fr.evaluate(pred, truth, num_classes=6).mean()["dice"]


def test_readme(run, quick):
    probs, truth = swapped_cases(0, 6)
    names = run_page("README.md", cnn=torch.log, images=probs, truth=truth, outputs=probs.log(), truths=truth)
    assert torch.equal(names["labels"], truth)
    assert not torch.equal(probs.argmax(1), truth)
    assert names["graphs"].num_graphs == names["cell_graphs"].num_graphs == 6


def test_training_loop(run, quick):
    torch.manual_seed(0)
    names = run_page("docs/guide-training-loop.md")
    truth, logits = names["truth"], names["logits"]
    assert dice(names["labels"], truth) > dice(logits.argmax(1), truth) + 0.05
    assert dice(names["model"](names["images"][-10:]), truth[-10:]) > dice(logits[-10:].argmax(1), truth[-10:])
    assert Path("graph.png").exists()


def write_tiles(folder, has_instances):
    """Half of the cells are stained as their neighbours are. The others are grey, so only a GNN can type them."""
    rng = np.random.default_rng(0)
    ids = np.pad(np.arange(1, 17).reshape(4, 1, 4, 1) * np.ones((1, 6, 1, 6), int), [(0, 0), (13, 13)] * 2).reshape(
        128, -1
    )
    for at in range(16):
        kind, is_stained = at % 4 + 1, np.isin(ids, rng.permutation(16)[:8] + 1)
        image = np.where(is_stained[..., None], np.eye(4, 3)[kind - 1], 0.5) * (ids > 0)[..., None] * 255
        pictures = {"images": image.astype(np.uint8), "labels": (kind * (ids > 0)).astype(np.uint8)}
        for part, pixels in (
            pictures | ({"instances": (ids * 999).astype(np.uint16)} if has_instances else {})
        ).items():
            (folder / part).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(folder / part / f"{'test' if at < 4 else 'train'}_{at}.png")


@pytest.mark.parametrize("has_instances", [False, True])
def test_cell_graphs(run, monkeypatch, has_instances):
    timm = pytest.importorskip("timm")
    create = timm.create_model  # random weights need no download, and the first stage alone sees only its own cell
    untrained = {"pretrained": False, "out_indices": (0,)}
    monkeypatch.setattr(timm, "create_model", lambda name, **options: create(name, **options | untrained))
    write_tiles(Path("nuclei"), has_instances)
    torch.manual_seed(0)
    names = run_page("docs/guide-cell-graphs.md")
    assert names["test"].id.max() == (16 * 999 if has_instances else 16)
    assert names["accuracy"]["8 nearest cells"] > 0.9 > names["accuracy"]["no edges"] > 0.4


def test_networks(run, quick):
    torch.manual_seed(0)
    making, training = blocks("docs/networks.md", "python")
    exec(making, names := {})
    untrained = copy.deepcopy(names["cnn"]).eval()
    exec(training, names)
    before, after = untrained(names["images"]).argmax(1), names["labels"]
    assert dice(after, names["truth"]) > dice(before, names["truth"]) + 0.1


def test_metrics_and_losses():
    pytest.importorskip("torchmetrics")
    names = run_page("docs/metrics.md")
    assert [round(names["scores"].mean()["dice"], 2), names["lesions"].mean()["lesion_dice"]] == [0.99, 0.5]
    assert names["metric"].compute()["nsd"] == names["scores"].mean()["nsd"]
    assert run_page("docs/losses.md")["logits"].grad.all()


def test_regions():
    names = run_page("docs/regions.md")
    assert names["x"].shape == (2, 128)
    assert names["sizes"].unique().tolist() == [0, 36, 40]


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:Using a non-tuple sequence")
def test_monai(run, quick):
    monai = pytest.importorskip("monai")
    affine, (probs, truths) = torch.diag(torch.tensor([2.0, -1, 1, 1])), swapped_cases(0, 5, 3)
    cases = [
        {
            "image": monai.data.MetaTensor(one.log(), affine),
            "label": monai.data.MetaTensor(labels[None].float(), affine),
        }
        for one, labels in zip(probs, truths, strict=True)
    ]
    run_page("docs/guide-monai.md", network=torch.nn.Identity(), cases=cases)
    np.testing.assert_array_equal(nibabel.load(next(Path("refined").rglob("*.nii.gz"))).dataobj, truths[0])
    Path("models").mkdir()
    Path("refiner.safetensors").rename("models/refiner.safetensors")
    transform = monai.bundle.ConfigParser({"last": json.loads(blocks("docs/guide-monai.md", "json")[0])})
    assert torch.equal(transform.get_parsed_content("last")({"pred": cases[1]["image"]})["pred"], cases[1]["label"])


def test_nnunet(run):
    Path("labelsTs").mkdir()
    for name, truth in write_project(reorients=True).items():
        truth.to_filename(f"labelsTs/{name}")
    outputs = [run(*shlex.split(line)[1:]).out for line in "".join(blocks("docs/guide-nnunet.md", "sh")).splitlines()]
    assert re.search(r"mean +0\.\d+ → 1\.000", "".join(outputs))
    assert all(Path(name).exists() for name in ("report.html", "scores.csv", "largest/new_0.nii.gz"))


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
