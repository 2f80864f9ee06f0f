"""The code in the README and the guides runs as written."""

import json
import re
import shlex
from pathlib import Path

import nibabel
import numpy as np
import pytest
import torch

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


def test_readme(run, quick):
    probs, truth = swapped_cases(0, 6)
    names = run_page("README.md", cnn=torch.log, images=probs, truth=truth, outputs=probs.log(), truths=truth)
    assert torch.equal(names["labels"], truth)
    assert names["graphs"].num_graphs == 6


def test_training_loop(run, quick):
    torch.manual_seed(0)
    names = run_page("docs/guide-training-loop.md")
    assert (names["model"](names["images"]) == names["truth"]).float().mean() > 0.9
    assert Path("graph.png").exists()


def test_networks(run, quick):
    torch.manual_seed(0)
    names = run_page("docs/networks.md")
    assert names["labels"].shape == names["truth"].shape
    assert names["loss"].total < 2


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
