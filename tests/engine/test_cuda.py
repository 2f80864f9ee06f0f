"""What is particular to the CUDA engine: where tensors lie, when the host waits, streams, and unusable builds."""

import sys
import warnings
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given

import fastregion as fr
from fastregion import engine
from fastregion.engine.cuda import binding
from fastregion.regions.means import label_backward_op
from tests.conftest import ENGINES
from tests.emulator.mock_gpu import GPU, MockGpu
from tests.examples import assert_same_graphs, batches, smooth_logits
from tests.refine.scenes import stray_cases

LOGITS = smooth_logits(0, 2, 4, (30, 50), blur=3)
LABELS = LOGITS.argmax(1, keepdim=True)
CPU_ENGINE = engine.cpu


@pytest.fixture
def mock_gpu(emulated_kernels):
    with MockGpu() as mode:
        yield mode


@pytest.mark.parametrize("device", ENGINES[1:], indirect=True)
@given(drawn=batches(blurs=(2, 4)))
def test_the_engines_agree(device, drawn):
    batch, options = drawn
    options |= {"min_size": 5, "radius": 0.5}
    graphs = fr.build_graphs(batch.to(device), **options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(engine, "cpu", CPU_ENGINE)
        assert_same_graphs(graphs, fr.build_graphs(batch, **options))


@pytest.mark.parametrize("device", ENGINES[1:], indirect=True)
@pytest.mark.parametrize("shape", [(61, 99), (13, 19, 26), (3, 2000), (1100, 4)])
@pytest.mark.parametrize(("blur", "radius"), [(0.6, 3.1), (5, None)])
def test_the_engines_agree_across_many_blocks(device, monkeypatch, shape, blur, radius):
    def results(logits):
        logits.requires_grad_()
        options = {"logits": True, "scale": 1, "radius": radius, "min_size": 2 if radius else 150}
        graphs = [fr.build_graphs(logits, relation=name, **options) for name in ("minmax", "offset", "hausdorff")]
        labels, regions = logits.argmax(1), fr.find_regions(logits, logits=True, min_size=1)
        return [
            [one.to_dict() for one in graphs],
            torch.autograd.grad(graphs[0].x.square().sum(), logits),
            regions.touching(frame=True),
            regions.node_map(),
            tuple(fr.evaluate(labels, labels.flip(0), num_classes=7, spacing=(0.7, 1.3, 2)[: len(shape)])),
            fr.distance_transform(labels),
        ]

    logits = smooth_logits(0, 2, 7, shape, blur)
    ours = results(logits.to(device))
    monkeypatch.setattr(engine, "cpu", CPU_ENGINE)
    torch.testing.assert_close(ours, results(logits), check_device=False)


@pytest.mark.emulated
@pytest.mark.parametrize("relation", ["minmax", "offset", "hausdorff"])
@pytest.mark.parametrize(("radius", "reads"), [(None, 1), (0.5, 2)])
@pytest.mark.parametrize(("batch", "kind"), [(LOGITS, {"logits": True}), (LABELS, {"num_classes": 4})])
def test_at_most_two_small_reads(mock_gpu, relation, radius, reads, batch, kind):
    options = {"relation": relation, "radius": radius, "median": 3, "skip_classes": [0], "spacing": (1, 2)}
    graphs = fr.build_graphs(batch.to(GPU), target=LABELS.to(GPU), **kind, **options)
    loss = fr.node_loss(graphs.x, graphs)
    assert {value.device for value in [loss, *graphs.to_dict().values()]} == {GPU}
    assert len(mock_gpu.reads) == reads
    assert max(mock_gpu.reads) < 10


@pytest.mark.emulated
def test_no_pixel_goes_to_the_host(mock_gpu):
    logits, labels = LOGITS.to(GPU), LABELS.to(GPU)
    regions = fr.find_regions(list(logits), logits=True, target=LABELS)
    runs, nodes, _ = regions.parts[0]
    backward = nodes.mean, runs.row_ptr, runs.table
    results = [
        *regions.node_map(),
        *regions.relabel(regions.pred),
        *regions.touching(),
        regions.box,
        *fr.evaluate(labels, labels.flip(2), num_classes=4, spacing=(1, 2)).tables().values(),
        fr.distance_transform(labels[:, 0]),
        *(label_backward_op._init_fn(*backward, saved, [1, 4, 30, 50], torch.float32) for saved in (logits[:1], None)),
    ]
    assert {result.device for result in results} == {GPU}
    assert max(mock_gpu.reads) < 10


def cells_of(labels):
    return fr.find_regions(fr.label(labels), instances=True)


def scored(call, **options):
    return lambda logits, labels: list(call(labels, labels.flip(2), num_classes=4, **options).tables().values())


CALLS = {
    "pool": lambda logits, labels: [cells_of(labels).pool(logits, ("mean", "max", "std")), cells_of(labels).nearest()],
    **{
        edges: lambda logits, labels, edges=edges, options=options: [cells_of(labels).graph(edges, **options).edge_attr]
        for edges, options in {"touching": {}, "knn": {}, "within": {"distance": 3}}.items()
    },
    "multilabel": lambda logits, _: fr.find_regions(logits, logits=True, multilabel=True).touching(),
    "rules": lambda _, labels: [fr.keep_largest(labels, instances=True), fr.fill_holes(labels, num_classes=4)],
    "nsd": scored(fr.evaluate, tolerance=1, unions=[[1, 2], [3]], penalty=9),
    "elements": scored(fr.evaluate, tolerance=1, surface_elements=True),
    "lesions": scored(fr.evaluate_instances, ignore_index=3),
    "brats": scored(fr.evaluate_instances, preset="brats-met"),
    **{
        name: lambda logits, labels, name=name: [getattr(fr.losses, name)(ignore_index=3)(logits, labels)]
        for name in ("BlobLoss", "ComponentDiceLoss", "HausdorffLoss")
    },
}


@pytest.mark.emulated
@pytest.mark.parametrize("name", CALLS)
def test_a_call_stays_on_the_device(emulated_kernels, name):
    expected = CALLS[name](LOGITS, LABELS)
    with MockGpu() as mode:
        results = CALLS[name](LOGITS.to(GPU), LABELS.to(GPU))
        assert {result.device for result in results} == {GPU}
        assert max(mode.reads) < LABELS[0].numel() / 2  # sizes and boxes, and never pixels
    torch.testing.assert_close(results, expected, equal_nan=True)


@pytest.mark.emulated
@pytest.mark.parametrize("method", ["auto", "paper"])
def test_a_refiner_follows_the_batch(emulated_kernels, method):
    probs, truth = stray_cases(0, 3)
    refiner = fr.Refiner.fit(probs, truth, method=method)
    expected = refiner(probs)
    with MockGpu() as mode:
        labels = refiner(probs.to(GPU))
        assert labels.device == GPU
        assert max(mode.reads) < 10
    assert torch.equal(labels, expected)


@pytest.mark.emulated
@pytest.mark.parametrize("method", ["auto", "paper"])
def test_a_joint_loss_sends_no_pixel_or_node_to_the_host(emulated_kernels, method):
    probs, truth = stray_cases(0, 3)
    model = fr.models.EndToEnd(torch.nn.Identity(), fr.Refiner.untrained(truth, num_classes=4, method=method)).eval()
    expected = model(probs.log(), truth).total
    with MockGpu() as mode:
        loss = model(probs.log().to(GPU), truth.to(GPU)).total
        assert loss.device == GPU
        assert max(mode.reads) < 10
    torch.testing.assert_close(loss, expected)


@pytest.mark.gpu
@pytest.mark.parametrize(("radius", "reads"), [(None, 1), (0.5, 2)])
def test_torch_sees_at_most_two_waits(radius, reads):
    logits, labels = LOGITS.cuda().requires_grad_(), LABELS.cuda()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            fr.build_graphs(logits, logits=True, radius=radius, target=labels).x.sum().backward()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert sum("called a synchronizing" in str(warning.message) for warning in caught) == reads


@pytest.mark.gpu
def test_the_current_stream_and_the_tensors_own_device():
    device = torch.device("cuda", torch.cuda.device_count() - 1)
    logits, batch = LOGITS.to(device), torch.full_like(LOGITS, torch.nan, device=device)
    torch.cuda.synchronize(device)
    with torch.cuda.stream(torch.cuda.Stream(device)):
        torch.cuda._sleep(100_000_000)  # a kernel on any other stream would read the NaNs
        batch.copy_(logits)
        with torch.cuda.device(0):
            assert_same_graphs(fr.build_graphs(batch, logits=True), fr.build_graphs(LOGITS, logits=True))
            assert torch.cuda.current_device() == 0


@pytest.mark.gpu
def test_cupy_arrays():
    array = pytest.importorskip("cupy").asarray(LOGITS.numpy())[..., ::-1]
    assert_same_graphs(fr.build_graphs(array, logits=True), fr.build_graphs(LOGITS.flip(3), logits=True))


def probing(problem):
    return SimpleNamespace(probe=lambda stream: problem, CUDA_VERSION=13000)


@pytest.mark.parametrize(
    ("module", "cause"),
    [
        (None, "installed without its kernels.*FASTREGION_CUDA=ON"),
        (probing("cudaErrorInsufficientDriver"), "CUDA 13.*too old.*Update the driver"),
        (probing("cudaErrorNoKernelImageForDevice"), "7.5"),
    ],
)
def test_a_build_that_cannot_run_is_an_error(monkeypatch, module, cause):
    monkeypatch.setitem(sys.modules, "fastregion._cuda", module)
    monkeypatch.setattr(binding, "kernels_for", binding.kernels_for.__wrapped__)
    with MockGpu(), pytest.raises(RuntimeError, match=cause):
        fr.build_graphs(LOGITS.to(GPU), logits=True)
    assert fr.build_graphs(LOGITS, logits=True).num_graphs == 2


def test_the_real_build_loads_with_or_without_a_driver():
    kernels = pytest.importorskip("fastregion._cuda", exc_type=ModuleNotFoundError)
    problem = kernels.probe((0, 0))
    assert (
        problem == ""
        if torch.cuda.is_available()
        else problem in ("", "cudaErrorInsufficientDriver", "cudaErrorNoDevice")
    )


def test_other_devices_go_through_the_cpu_engine(monkeypatch):
    monkeypatch.setattr("fastregion.inputs.arrays.working_device", lambda device: torch.device("cpu"))
    expected = fr.build_graphs(LOGITS, logits=True)
    with MockGpu(has_engine=False):
        graphs = fr.build_graphs(LOGITS.to(GPU), logits=True)
        assert {value.device for value in graphs.to_dict().values()} == {GPU}
    assert_same_graphs(graphs, expected)
    assert engine.working_device(torch.device("mps")) == torch.device("cpu")
