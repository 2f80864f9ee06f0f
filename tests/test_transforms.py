"""MONAI's pipelines, and a model from segmentation-models-pytorch."""

import nibabel
import numpy as np
import pytest
import torch
from torch_geometric.loader import DataLoader

import fastregion as fr
from tests.examples import assert_same_graphs
from tests.refine.test_auto import swapped_cases

monai = pytest.importorskip("monai")
transforms = pytest.importorskip("fastregion.transforms")
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:Using a non-tuple sequence")


def test_after_a_sliding_window_from_a_bundle_config(tmp_path, quick):
    spacing = (2, 1, 0.5)
    refiner = fr.Refiner.fit(*swapped_cases(0, 6, 3), spacing=spacing, orientation="RAS")
    refiner.save(tmp_path / "refiner.safetensors")
    probs, truths = swapped_cases(1, 1, 3)
    image = nibabel.Nifti1Image(probs[0].log().movedim(0, -1).numpy(), np.diag([*spacing, 1]))
    image.as_reoriented([[1, 1], [2, -1], [0, -1]]).to_filename(tmp_path / "image.nii")
    expected = nibabel.Nifti1Image(truths[0].byte().numpy(), image.affine).as_reoriented([[1, 1], [2, -1], [0, -1]])

    config = {
        "_target_": "Compose",
        "transforms": [
            {"_target_": "Activationsd", "keys": "pred", "softmax": True},
            {"_target_": "fastregion.transforms.BuildGraphd", "keys": "pred", "scale": 1},
            {
                "_target_": "fastregion.transforms.Refined",
                "keys": "pred",
                "refiner": str(tmp_path / "refiner.safetensors"),
            },
            {"_target_": "SaveImaged", "keys": "pred", "output_dir": str(tmp_path), "separate_folder": False},
        ],
    }
    finish = monai.bundle.ConfigParser({"post": config}).get_parsed_content("post")
    load = monai.transforms.LoadImaged("image", ensure_channel_first=True)
    (batch,) = monai.data.DataLoader(monai.data.Dataset([{"image": tmp_path / "image.nii"}], load))
    batch["pred"] = monai.inferers.sliding_window_inference(batch["image"], (16, 16, 16), 4, torch.nn.Identity())
    result = finish(monai.data.decollate_batch(batch)[0])

    saved = nibabel.load(tmp_path / "image_trans.nii.gz")
    np.testing.assert_array_equal(saved.dataobj, expected.dataobj)
    np.testing.assert_allclose(saved.affine, expected.affine)
    assert (result["pred"].shape, result["pred"].dtype) == ((1, *expected.shape), torch.float32)
    in_millimetres = fr.build_graphs(probs, spacing=spacing, scale=1).edge_attr
    torch.testing.assert_close(result["pred_graph"].edge_attr.sort(0).values, in_millimetres.sort(0).values)


def test_graphs_of_samples_batch_as_the_batch_would():
    probs, truths = swapped_cases(0, 3)
    build = transforms.BuildGraphd(["pred", "absent"], target_key="label", allow_missing_keys=True)
    graphs = [
        build({"pred": one, "label": labels[None].float()})["pred_graph"]
        for one, labels in zip(probs, truths, strict=True)
    ]
    assert_same_graphs(next(iter(DataLoader(graphs, 3))), fr.build_graphs(probs, target=truths))


def test_after_a_model_from_smp(quick):
    smp = pytest.importorskip("segmentation_models_pytorch")
    torch.manual_seed(0)
    truths = swapped_cases(0, 14)[1]
    truths = torch.nn.functional.pad(truths, (0, 0, 4, 4))
    images = torch.tensor([0, 0.5, 1, 1])[truths][:, None] + 0.25 * torch.randn(14, 1, 64, 64)
    cnn = smp.Unet("resnet18", 3, None, decoder_channels=(16, 16, 16), in_channels=1, classes=4)
    optimizer = torch.optim.Adam(cnn.parameters(), 0.01)
    for _ in range(40):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(cnn(images[:2]), truths[:2]).backward()
        optimizer.step()
    refiner = fr.Refiner.fit(cnn.eval()(images[2:8]), truths[2:8], logits=True)
    maps = cnn(images[8:]).argmax(1), torch.nn.Sequential(cnn, refiner)(images[8:])
    before, after = (fr.evaluate(labels, truths[8:], num_classes=4).mean() for labels in maps)
    assert after["hd"] < before["hd"]
