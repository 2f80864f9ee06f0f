"""The GNN: one round of messages between touching regions, and then a score for each candidate class.

It is several networks side by side, one for each fold of the cases. They share no weight, but train and run as one.
"""

import torch
from torch import Tensor, nn

from .features import Features, evidence_count, node_count

WIDTH, HEAD_WIDTH = 16, 16  # of each member; twice this, or a second round, gains nothing on validation


def _weights(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.randn(shape) / shape[-2] ** 0.5)


def _each(x: Tensor, weights: Tensor) -> Tensor:
    """Multiply each member's columns of `x` by its own matrix."""
    return x @ torch.block_diag(*weights)


class Network(nn.Module):
    def __init__(self, classes: int, ndim: int, members: int) -> None:
        super().__init__()
        self.members = members
        self.embed = _weights(node_count(classes, ndim), members * WIDTH)
        self.own, self.heard = _weights(members, WIDTH, WIDTH), _weights(members, WIDTH, WIDTH)
        self.biases = nn.Parameter(torch.zeros(2, members * WIDTH))
        self.context = _weights(members, WIDTH, HEAD_WIDTH)
        self.weigh = _weights(evidence_count(ndim), members * HEAD_WIDTH)
        self.of_class = nn.Parameter(torch.zeros(classes, members * HEAD_WIDTH))
        self.score = nn.Parameter(torch.zeros(members, 1, HEAD_WIDTH))

    def forward(self, features: Features) -> Tensor:
        """Give each member's (members, K, N) log-probabilities of the candidates."""
        nodes, candidates, evidence, neighbours = features
        state = torch.addmm(self.biases[0], nodes.T, self.embed).relu_()
        state = state + (_each(state, self.own) + _each(neighbours.average(state), self.heard) + self.biases[1]).relu_()
        context, score = _each(state, self.context), torch.block_diag(*self.score)
        changes = [  # one candidate at a time stays in cache
            score @ self.of_class.index_select(0, labels).add_(context).addmm_(own.T, self.weigh).relu_().T
            for labels, own in zip(candidates, evidence.unbind(1), strict=True)
        ]
        # Untrained, it changes nothing: it starts from the region's own probabilities.
        return (torch.stack(changes, 1) + 2 * evidence[0]).log_softmax(1)
