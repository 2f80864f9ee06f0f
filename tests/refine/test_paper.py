import pytest
import torch
from torch_geometric.data import Data

import fastregion as fr
from fastregion.refine.paper import PaperClassifier, radii, train
from tests.refine.scenes import stray_cases


@pytest.mark.parametrize(("ndim", "conv"), [(2, "ec"), (2, "gcn"), (2, "graph"), (2, "gat"), (3, "ec")])
def test_stray_regions_are_mended(ndim, conv):
    refiner = fr.Refiner.fit(*stray_cases(0, 8, ndim), validation=stray_cases(1, 4, ndim), method="paper", conv=conv)
    probs, truth = stray_cases(2, 6, ndim)
    before, after = (fr.evaluate(pred, truth, num_classes=4).mean() for pred in (probs.argmax(1), refiner(probs)))
    assert after["hd"] < before["hd"] / 5
    assert len(refiner.summary["radii"]) == 6


@pytest.mark.parametrize(
    ("classes", "ndim", "conv", "count"),
    [(9, 2, "gcn", 142), (15, 3, "ec", 1995), (9, 2, "ec", 324), (9, 2, "gat", 177), (9, 2, "graph", 205)],
)
def test_parameter_counts(classes, ndim, conv, count):
    assert sum(weight.numel() for weight in PaperClassifier(classes, ndim, conv, None).parameters()) == count


def test_radii_weigh_each_graph_equally():
    def graph(norms):
        return Data(
            edge_index=torch.zeros(2, len(norms)), edge_attr=torch.tensor(norms)[:, None] * torch.tensor([0.6, -0.8])
        )

    assert radii([graph([7.0] * 10), graph([13.0]), graph([])]) == pytest.approx([None, 8.5, 7, 6.4, 5.5, 4.6])


def test_the_perceptron_stands_alone_where_no_edge_is_left():
    probs, truth = stray_cases(0, 2)
    classifier = train(fr.build_graphs(probs, target=truth).to_data_list(), "ec", 0)
    assert [tuple(weight.shape) for weight in classifier.parameters()] == [(4, 4), (4,)]


def test_specks_go_by_the_median_and_small_regions_stay():
    refiner = fr.Refiner.fit(*stray_cases(0, 4), method="paper")
    probs, _ = stray_cases(1, 1)
    probs[0, :, 0, 30] = probs[0, :, 26:30, :4].movedim(0, -1)[:] = torch.eye(4)[3]
    labels = refiner(probs)[0]
    assert (labels[0, 30], labels[28, 1]) == (0, 3)
