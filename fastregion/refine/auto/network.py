"""The GNN: messages between touching regions, and then a score for each candidate class.

It is several networks side by side, one for each fold of the cases, which train and run as one.
"""

import torch
from torch import Tensor, nn

from .features import Features, evidence_count, node_count, spread

WIDTH, HEAD_WIDTH, ROUNDS = 24, 16, 1


class Linears(nn.Module):
    """A linear layer for each member, from (members, N, inputs), or from (N, inputs) for all."""

    def __init__(self, members: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(members, inputs, outputs) / inputs**0.5)
        self.bias = nn.Parameter(torch.zeros(members, 1, outputs))

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, x.expand(len(self.weight), -1, -1), self.weight)


class Network(nn.Module):
    def __init__(self, classes: int, ndim: int, members: int) -> None:
        super().__init__()
        self.members = members
        self.embed = Linears(members, node_count(classes, ndim), WIDTH)
        self.rounds = nn.ModuleList(Linears(members, 2 * WIDTH, WIDTH) for _ in range(ROUNDS))
        self.context = Linears(members, WIDTH, HEAD_WIDTH)
        self.weigh = Linears(members, evidence_count(ndim), HEAD_WIDTH)
        self.of_class = nn.Parameter(torch.zeros(members, classes, HEAD_WIDTH))
        self.score = nn.Parameter(torch.zeros(members, HEAD_WIDTH, 1))

    def forward(self, features: Features) -> Tensor:
        """Give each member's (members, N, K) log-probabilities of the candidates."""
        count, candidates = features.candidates.shape
        state = self.embed(features.nodes).relu_()
        for layer in self.rounds:
            heard = torch.stack([spread(features.shares, features.neighbours, features.degrees, own) for own in state])
            state = state + layer(torch.cat([state, heard], 2)).relu_()
        hidden = self.weigh(features.evidence.flatten(0, 1)) + self.of_class.index_select(
            1, features.candidates.flatten()
        )
        hidden = hidden.view(self.members, count, candidates, HEAD_WIDTH) + self.context(state)[:, :, None]
        change = (hidden.relu_().flatten(1, 2) @ self.score).view(self.members, count, candidates)
        # Untrained, it changes nothing: it starts from the region's own probabilities.
        return (change + 2 * features.evidence[..., 0]).log_softmax(2)
