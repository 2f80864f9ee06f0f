import pytest
import torch

import fastregion as fr
from tests.examples import smooth_labels

pytest.importorskip("torchmetrics")
PRED, TRUTH = smooth_labels(0, 5, 3, (20, 24), 4), smooth_labels(1, 5, 4, (20, 24), 4)


def expected(**options):
    scores = fr.evaluate(PRED, TRUTH, num_classes=5, tolerance=2, **options)
    return scores.mean() | fr.evaluate_instances(PRED, TRUTH, num_classes=5, match=0.1, **options).mean()


def computed(metric):
    return {name: value.item() for name, value in metric.compute().items()}


@pytest.mark.parametrize("options", [{}, {"unions": [[1, 2], [3]], "ignore_index": 0, "spacing": (2, 1)}])
def test_batches_add_up_to_the_whole(options):
    metric = fr.validation.SegmentationMetric(5, tolerance=2, match=0.1, **options)
    assert metric(PRED, PRED)["dice"] == 1
    metric.reset()
    metric.update(PRED[:1], TRUTH[:1])
    metric(list(PRED[1:]), list(TRUTH[1:]))
    assert computed(metric) == pytest.approx(expected(**options))


def one_rank(rank, store):
    torch.distributed.init_process_group("gloo", init_method=store, rank=rank, world_size=2)
    metric = fr.validation.SegmentationMetric(5, tolerance=2, match=0.1)
    metric.update(PRED[rank::2], TRUTH[rank::2])
    assert computed(metric) == pytest.approx(expected())
    torch.distributed.destroy_process_group()


def test_processes_add_up_to_the_whole(tmp_path):
    torch.multiprocessing.spawn(one_rank, ((tmp_path / "store").as_uri(),), 2)


def test_options_are_checked_at_once():
    with pytest.raises(ValueError, match="tolerance is"):
        fr.validation.SegmentationMetric(3, tolerance=[1, 2])
    with pytest.raises(ValueError, match="tolerence"):
        fr.validation.SegmentationMetric(3, tolerence=1)
    assert "tp" not in fr.validation.SegmentationMetric(3, lesions=False, multilabel=True).names
