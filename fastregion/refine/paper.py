"""The refiner of Coupeau et al. (2024): one graph convolution and a single-layer perceptron, on a coarsened graph."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.data import Batch, Data
from torch_geometric.nn import GATConv, GCNConv, GraphConv, NNConv

from ..graphs import node_loss
from ..progress import track
from ..regions import Regions
from .cases import Cases
from .threads import one_thread

CONVOLUTIONS = {
    "ec": lambda inputs, width, columns: NNConv(inputs, width, nn.Linear(columns, inputs * width), "mean", bias=False),
    "gcn": lambda inputs, width, columns: GCNConv(inputs, width),
    "graph": lambda inputs, width, columns: GraphConv(inputs, width),
    "gat": lambda inputs, width, columns: GATConv(inputs, width, edge_dim=columns),
}
DEVIATIONS = (None, 0.5, 1, 1.2, 1.5, 1.8)  # below the mean relation; None is the complete graph
EPOCHS, LEARNING_RATE, PLATEAU_FACTOR, DROPOUT = 600, 0.01, 5e-4, 0.5
GRAPHS_PER_STEP, PATIENCE = 4, 20  # the paper gives neither; these did best on validation


class PaperClassifier(nn.Module):
    """With `conv=None` this is the perceptron alone, which the paper uses where the radius leaves no edge."""

    most_in_loss = 100  # regions for each sample, whose edges are the square of this

    def __init__(self, classes: int, ndim: int, conv: str | None, radius: float | None) -> None:
        super().__init__()
        self.settings = {"conv": conv, "radius": radius}
        self.ndim, self.radius, self.reads_edges = ndim, radius, conv in ("ec", "gat")
        self.find_options = {"min_size": 41, "median": 3 if ndim == 2 else None}
        width = 7 if ndim == 2 else 22
        self.conv = None if conv is None else CONVOLUTIONS[conv](classes, width, ndim)
        self.perceptron = nn.Linear(classes if conv is None else width, classes)

    def connect(self, regions: Regions) -> Batch:
        if self.ndim == 2:
            return regions.graph(radius=self.radius)
        return regions.graph(relation="offset", scale=1, radius=self.radius)

    def forward(self, graphs: Batch, dropout: float = 0) -> Tensor:
        x = graphs.x.to(self.perceptron.weight.dtype)
        if self.conv is not None:
            edge_attr = [graphs.edge_attr.to(x.dtype)] if self.reads_edges else []
            x = self.conv(x, graphs.edge_index, *edge_attr)
            x = functional.dropout(x.relu(), dropout)
        return self.perceptron(x)

    def loss(self, regions: Regions) -> Tensor:
        return node_loss(self(self.connect(regions), DROPOUT * self.training), regions)

    def decide(self, regions: Regions) -> tuple[Tensor, Tensor]:
        """Give each node's class, and the confidence that its old class was wrong."""
        beliefs = self(self.connect(regions)).softmax(1)
        return beliefs.argmax(1), 1 - beliefs.gather(1, regions.pred[:, None])[:, 0]


def read_graphs(cases: Cases, progress: bool) -> tuple[list[Data], list[Data]]:
    """Give the complete training and validation graphs. Without validation cases, a quarter is held out."""
    complete = PaperClassifier(cases.task.classes, cases.task.ndim, None, None)
    graphs = [
        complete.connect(cases[index].find(**complete.find_options))[0].cpu()
        for index in track(range(len(cases)), "Building graphs", progress)
    ]
    count = cases.training_count
    if count == len(graphs):
        if count < 2:
            raise ValueError("the radius is chosen on held-out cases. Pass at least 2 cases, or validation.")
        graphs, count = [graphs[index] for index in torch.randperm(count)], count - max(count // 4, 1)
    if not any((graph.y >= 0).any() for graph in graphs[:count]):
        raise ValueError('no training case has a labelled region of over 40 pixels. Use method="auto".')
    return graphs[:count], graphs[count:]


def radii(graphs: list[Data]) -> list[float | None]:
    """Equations 1 and 2 over the norm of the relation, since offsets themselves average to zero."""
    norms = [graph.edge_attr.norm(dim=1) for graph in graphs if graph.num_edges] or [torch.zeros(1)]
    mean = sum(float(norm.mean()) for norm in norms) / len(norms)
    deviation = math.sqrt(sum(float((norm - mean).square().mean()) for norm in norms) / len(norms))
    return [None if below is None else max(mean - below * deviation, 0) for below in DEVIATIONS]


def coarsened(graphs: list[Data], radius: float | None) -> list[Batch]:
    if radius is not None:
        graphs = [graph.edge_subgraph(graph.edge_attr.norm(dim=1) < radius) for graph in graphs]
    return [Batch.from_data_list(graphs[at : at + GRAPHS_PER_STEP]) for at in range(0, len(graphs), GRAPHS_PER_STEP)]


@one_thread()
def train(graphs: list[Data], conv: str, radius: float | None) -> PaperClassifier:
    batches = coarsened(graphs, radius)
    has_edges = any(batch.num_edges for batch in batches)
    classifier = PaperClassifier(graphs[0].x.shape[1], graphs[0].pos.shape[1], conv if has_edges else None, radius)
    optimizer = torch.optim.Adam(classifier.parameters(), LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=PLATEAU_FACTOR, patience=PATIENCE)
    for _ in range(EPOCHS):
        for batch in batches:
            optimizer.zero_grad()
            node_loss(classifier(batch, DROPOUT), batch).backward()
            optimizer.step()
        with torch.no_grad():  # without dropout, whose noise would pass for a plateau and end the training
            schedule.step(sum(float(node_loss(classifier(batch), batch)) for batch in batches))
        if schedule.get_last_lr()[0] < LEARNING_RATE * PLATEAU_FACTOR / 2:  # after two cuts, no weight moves
            break
    return classifier


@torch.no_grad()
def accuracy(classifier: PaperClassifier, graphs: list[Data]) -> float:
    batches = coarsened(graphs, classifier.radius)
    right = sum(int((classifier(batch).argmax(1) == batch.y).sum()) for batch in batches)
    return right / max(sum(int((batch.y >= 0).sum()) for batch in batches), 1)


def fit_paper(cases: Cases, conv: str, progress: bool) -> tuple[PaperClassifier, dict[str, Any]]:
    training, validation = read_graphs(cases, progress)
    candidates = [train(training, conv, radius) for radius in track(radii(training), "Trying radii", progress)]
    accuracies = [accuracy(classifier, validation) for classifier in candidates]
    best = candidates[accuracies.index(max(accuracies))]
    radius = "the complete graph" if best.radius is None else f"the radius {best.radius:.3g}"
    text = f"Chose {radius}. On {len(validation)} held-out cases, {max(accuracies):.1%} of the nodes were right."
    tried = {"radii": [one.radius for one in candidates], "node_accuracies": accuracies}
    return best, {"text": text} | best.settings | tried
