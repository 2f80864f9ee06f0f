"""What training loops do to the calls: compiling, exporting, and overflowing in half precision."""

from functools import partial

import pytest
import torch

import fastregion as fr
from tests.examples import smooth_logits

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

OF_REGIONS = {
    "node_map": lambda found, _: found.node_map(),
    "nearest": lambda found, _: found.nearest(),
    "paint": lambda found, _: found.paint(found.x * 2),
    "relabel": lambda found, _: found.relabel(2 - found.pred),
    "touching": lambda found, _: found.touching(),
    "overlap": lambda found, _: found.overlap(found),
    "pool": lambda found, logits: found.pool(logits[..., ::2] * 2, ("mean", "sum", "min", "max", "std")),
}
OF_LOGITS = {
    "label": lambda logits: fr.label(logits.argmax(1)) + 1,
    "distances": lambda logits: fr.distance_transform(logits[:, 0] > 0, (2, 0.5), return_indices=True),
    "keep_largest": lambda logits: fr.keep_largest(logits, logits=True),
    "remove_small": lambda logits: fr.remove_small(logits, 5, logits=True, multilabel=True),
    "fill_holes": lambda logits: fr.fill_holes([logits[0], logits[1, :, 1:]], logits=True),
    "evaluate": lambda logits: fr.evaluate(logits.argmax(1), logits.argmin(1), num_classes=3).hd,
    "nsd": lambda logits: fr.evaluate(logits > 0, logits > 1, multilabel=True, tolerance=[1, 2, 0.5]).nsd,
    "instances": lambda logits: fr.evaluate_instances(logits.argmax(1), logits.argmin(1), num_classes=3).tp,
    "confusion_matrix": lambda logits: fr.confusion_matrix(logits.argmax(1), logits.argmin(1), num_classes=3),
}


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def logits_of(seed, device="cpu"):
    return smooth_logits(seed, 2, 3, (12, 20 + seed)).to(device).requires_grad_()


def find(logits):
    return fr.find_regions(logits, logits=True, min_size=3)


def with_gradient(result, logits):
    if not isinstance(result, torch.Tensor) or not result.requires_grad:
        return result
    return result, torch.autograd.grad(result.square().sum(), logits)


@pytest.mark.large
@pytest.mark.parametrize("name", OF_REGIONS)
@pytest.mark.parametrize("fullgraph", [False, True])
def test_methods_compile(device, name, fullgraph):
    def plain(logits):
        return OF_REGIONS[name](find(logits), logits)

    compiled = torch.compile(OF_REGIONS[name] if fullgraph else plain, backend="aot_eager", fullgraph=fullgraph)
    for seed in range(3):
        logits = logits_of(seed, device)
        result = compiled(find(logits), logits) if fullgraph else compiled(logits)
        torch.testing.assert_close(with_gradient(result, logits), with_gradient(plain(logits), logits))


@pytest.mark.large
@pytest.mark.parametrize("name", OF_LOGITS)
def test_calls_that_give_tensors_compile_whole(device, name):
    compiled = torch.compile(OF_LOGITS[name], backend="aot_eager", fullgraph=True)
    for seed in range(3):
        logits = logits_of(seed, device)
        torch.testing.assert_close(compiled(logits), OF_LOGITS[name](logits))


def test_the_other_calls_compile_with_a_break():
    def calls(logits):
        found, labels = find(logits * 2), logits.argmax(1)
        sizes, score = found[1].to("cpu").measure()["size"], fr.mean_iou(labels, labels.flip(0), num_classes=3)
        return sizes, score, found.graph("knn", features=logits).x, fr.build_graphs(logits, logits=True).edge_attr

    torch.testing.assert_close(torch.compile(calls, backend="aot_eager")(logits_of(0)), calls(logits_of(0)))


def test_a_refiner_compiles_whole():
    logits = logits_of(0).detach()
    model = torch.nn.Sequential(torch.nn.Tanh(), fr.Refiner.untrained(logits.argmax(1), num_classes=3))
    assert torch.equal(torch.compile(model, backend="aot_eager", fullgraph=True)(logits), model(logits))


class Calling(torch.nn.Module):
    def __init__(self, call):
        super().__init__()
        self.call = call

    def forward(self, logits):
        return self.call(logits)


@pytest.mark.parametrize("name", OF_LOGITS)
def test_calls_that_give_tensors_export(name):
    logits = logits_of(0).detach()
    exported = torch.export.export(Calling(OF_LOGITS[name]), (logits,)).module()
    torch.testing.assert_close(exported(-logits), OF_LOGITS[name](-logits))


@pytest.mark.parametrize("name", OF_REGIONS)
def test_methods_export(name):
    logits = logits_of(0).detach()
    call = partial(OF_REGIONS[name], find(logits))
    torch.testing.assert_close(torch.export.export(Calling(call), (logits,)).module()(-logits), call(-logits))


@pytest.mark.parametrize("name", ["find_regions", "build_graphs", "Refiner"])
def test_other_calls_refuse_export(name):
    logits = logits_of(0).detach()
    refiner = fr.Refiner.untrained(logits.argmax(1), num_classes=3)
    call = refiner if name == "Refiner" else lambda logits: getattr(fr, name)(logits, logits=True).x
    with pytest.raises(NotImplementedError, match=f"cannot hold fastregion's {name}"):
        torch.export.export(Calling(call), (logits,))


def graph_loss(batch, truth, **options):
    graphs = fr.build_graphs(batch, target=truth, min_size=3, **options)
    return fr.node_loss(graphs.x, graphs)


LOSSES = {
    "logits": lambda logits, truth: graph_loss(logits, truth, logits=True),
    "probabilities": lambda logits, truth: graph_loss(logits.softmax(1), truth),
    "multilabel": lambda logits, _: graph_loss(logits, logits > 0, logits=True, multilabel=True),
    "refiner": lambda logits, truth: fr.Refiner.untrained(truth, num_classes=3).loss(logits, truth),
}


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("value", [torch.inf, torch.nan])
@pytest.mark.parametrize("where", [(0, 1, 2, 3), ...], ids=["one", "all"])
def test_an_overflow_makes_the_scaler_skip_the_step(device, name, value, where):
    logits, weight = logits_of(0, device).detach(), torch.nn.Parameter(torch.ones((), device=device))
    truth, overflow = logits.argmax(1), torch.zeros_like(logits)
    overflow[where] = value
    optimizer, scaler = torch.optim.SGD([weight], 1), torch.amp.GradScaler(device.type)
    loss = LOSSES[name](logits * weight + overflow, truth)
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    assert loss.isnan()
    assert weight.item() == 1
    assert scaler.get_scale() < 2**16
    with pytest.raises(ValueError, match=r"NaN|infinit"):
        LOSSES[name](logits + overflow, truth)
