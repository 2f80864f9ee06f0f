import ctypes
import mmap

import numpy as np
import pytest
import torch

import fastregion as fr
from tests.examples import FLOATS, assert_same_graphs, check_regions, smooth_logits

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


@pytest.mark.skipif(not hasattr(mmap, "PROT_READ"), reason="needs mprotect")
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("channels", "width"), [(4, 19), (9, 16), (9, 37), (16, 16), (17, 32), (35, 21)])
def test_channels_last_up_to_the_end_of_readable_memory(dtype, channels, width):
    logits, size = smooth_logits(0, 1, channels, (3, width)).to(dtype), 16 * mmap.PAGESIZE
    memory = torch.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), dtype=torch.uint8)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.data_ptr() + size), mmap.PAGESIZE, 0) == 0
    batch = memory[size - logits.nbytes : size].view(dtype).view(1, 3, width, channels).movedim(-1, 1).copy_(logits)
    check_regions(batch, logits=True, min_size=1)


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
