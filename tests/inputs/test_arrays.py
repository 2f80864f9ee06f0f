import numpy as np
import pytest
import torch

import fastregion as fr
from tests.examples import assert_same_graphs, check_regions, smooth_logits

PROBS = smooth_logits(0, 2, 3, (6, 9, 44)).softmax(1)


@pytest.mark.parametrize(
    "view",
    [
        lambda batch: batch[:, :, 1:, ::2, 3:],
        lambda batch: batch[..., ::3],
        lambda batch: batch.transpose(2, 4),
        lambda batch: batch.contiguous(memory_format=torch.channels_last_3d),
        lambda batch: batch[:1, :, :, :, :1].expand(2, 3, 6, 9, 20),
        lambda batch: batch[:, :, 2],
    ],
)
def test_any_strides(device, view):
    batch = PROBS.to(device, copy=True)
    check_regions(view(batch), min_size=4)
    assert torch.equal(batch.cpu(), PROBS)


@pytest.mark.parametrize("axes", [(), (0,), (1,), (2, 3), (4,), (0, 1, 2, 3, 4)])
@pytest.mark.parametrize("order", "CF")
def test_read_only_numpy_with_negative_strides(axes, order):
    array, truth = np.flip(PROBS.numpy().copy(order), axes), np.flip(PROBS.numpy(), axes[:1]).argmax(1)[..., ::-1]
    array.flags.writeable = False
    expected = fr.build_graphs(torch.tensor(array.copy()), target=torch.tensor(truth.copy()))
    assert_same_graphs(fr.build_graphs(array, target=truth), expected)
    assert_same_graphs(fr.build_graphs(list(array), target=truth), expected)
    assert_same_graphs(fr.build_graphs(array, target=list(truth)), expected)


@pytest.mark.parametrize("dtype", ["<f4", ">f4"])
def test_memory_mapped_files(tmp_path, dtype):
    np.save(tmp_path / "probs.npy", PROBS.numpy().astype(dtype))
    assert_same_graphs(fr.build_graphs(np.load(tmp_path / "probs.npy", mmap_mode="r")), fr.build_graphs(PROBS))


def test_any_dlpack_array(device):
    class Foreign:
        tensor = PROBS.to(device)
        __dlpack__, __dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__

    assert_same_graphs(fr.build_graphs(Foreign()), fr.build_graphs(Foreign.tensor))


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint16, torch.uint32, torch.uint64])
def test_rare_label_dtypes(device, dtype):
    check_regions((PROBS[:, :1] > 0.5).to(dtype).to(device), num_classes=2)


def test_a_meta_tensor_brings_its_spacing():
    affine = torch.tensor([[0, -0.7, 0, 9], [5, 0, 0, 9], [0, 0, 2, 9], [0, 0, 0, 1]])
    sample = pytest.importorskip("monai.data").MetaTensor(PROBS[0], affine=affine)
    expected = fr.build_graphs(PROBS[:1], spacing=(5, 0.7, 2))
    for batch in [sample], sample[None]:
        graphs = fr.build_graphs(batch)
        assert_same_graphs(graphs, expected)
        assert type(graphs.x) is torch.Tensor
    assert_same_graphs(fr.build_graphs([sample], spacing=1), fr.build_graphs(PROBS[:1]))
