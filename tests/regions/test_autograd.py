import pytest
import torch
from hypothesis import assume, given

import fastregion as fr
from fastregion.regions.means import label_op
from tests.examples import batches, smooth_logits


def plain_means(batch, nodes, count, logits):
    if batch.shape[1] == 1:
        batch = torch.cat([torch.zeros_like(batch) if logits else 1 - batch, batch], 1)
    probs = (batch.softmax(1) if logits else batch).movedim(1, -1)[nodes >= 0]
    members = torch.nn.functional.one_hot(nodes[nodes >= 0], count).double().T
    return members @ probs / members.sum(1, keepdim=True)


@given(batches())
def test_gradients_equal_those_of_plain_torch(device, threads, drawn):
    batch, options = drawn
    assume("num_classes" not in options)
    threads(2)
    ours, plain = batch.to(device).requires_grad_(), batch.detach().double().requires_grad_()
    found = fr.find_regions(ours, **options)
    assume(len(found))
    weights = torch.randn(found.x.shape, generator=torch.Generator().manual_seed(0)).to(found.x.dtype)
    found.x.backward(weights.to(device))
    plain_means(plain, found.node_map().cpu(), len(found), options["logits"]).backward(weights.double())
    torch.testing.assert_close(ours.grad.cpu(), plain.grad.to(batch.dtype))
    assert not found.pos.requires_grad


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_gradients_are_rounded_as_torch_rounds(device, dtype):
    generator = torch.Generator().manual_seed(0)
    ties = torch.arange(1, 4097) * 2.0 ** torch.randint(-36, 8, (4096,), generator=generator)
    edges = torch.tensor([65504, 65519.9, 65520, 2**-14, 2**-25, 3e37, torch.nan])
    wanted = torch.cat([ties, -ties * 1.0001, edges, -edges])
    # A pixel with logit 0 has the slope 1/4, and columns of two classes make a region of each pixel.
    logits = torch.tensor([0, 9.0], dtype=dtype, device=device).repeat(len(wanted)).view(1, 1, 1, -1).requires_grad_()
    x = fr.find_regions(logits, logits=True, min_size=1, skip_classes=[1]).x
    x.backward(torch.stack([torch.zeros_like(wanted), 4 * wanted], 1).to(device))
    torch.testing.assert_close(logits.grad.flatten()[::2].cpu(), wanted.to(dtype), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("logits", [False, True])
@pytest.mark.parametrize("shape", [(1, 3, 3, 5), (2, 1, 2, 2, 3)])
def test_gradcheck(device, logits, shape):
    batch = smooth_logits(2, *shape[:2], shape[2:], blur=0.7, sharpness=1).double().to(device)
    if not logits:
        batch = batch.softmax(1) if shape[1] > 1 else batch.sigmoid()
    assert torch.autograd.gradcheck(lambda it: fr.find_regions(it, logits=logits, min_size=2).x, batch.requires_grad_())


@pytest.mark.large
@pytest.mark.parametrize("kind", ["logits", "probabilities"])
def test_opcheck(device, kind):
    batch = smooth_logits(0, 2, 3, (6, 20)).softmax(1).to(device).requires_grad_()
    spacing, truth = torch.ones(2, 3, dtype=torch.float64), batch.argmax(1, keepdim=True) if kind == "logits" else None
    results = torch.library.opcheck(label_op, (batch, spacing, truth, kind, 3, 2, 2, 1, [], 255))
    assert set(results.values()) == {"SUCCESS"}


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.cnn, self.head = torch.nn.Conv2d(2, 3, 3, padding=1), torch.nn.Linear(3, 3)

    def forward(self, images, truth):
        self.graphs = fr.build_graphs(self.cnn(images), logits=True, min_size=3, target=truth)
        return fr.node_loss(self.head(self.graphs.x), self.graphs)


def step(model, device, seed):
    images = smooth_logits(seed, 2, 2, (12, 20)).to(device)
    loss = model(images, images.argmax(1))
    return loss, *torch.autograd.grad(loss, list(model.parameters()))


def test_autocast_gives_float32(device):
    model = Model().to(device)
    with torch.autocast(device.type, torch.bfloat16):
        _, cnn_gradient, *_ = step(model, device, 0)
    assert model.graphs.x.dtype == model.graphs.edge_attr.dtype == model.graphs.pos.dtype == torch.float32
    assert 0 < cnn_gradient.abs().sum() < torch.inf


@pytest.mark.large
def test_a_compiled_model_gives_the_same_gradients(device):
    model = Model().to(device)
    compiled = torch.compile(model, backend="aot_eager")
    for seed in range(3):
        torch.testing.assert_close(step(compiled, device, seed), step(model, device, seed))
