"""A U-Net small enough to train in seconds."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..progress import track
from .scenes import CLASSES

SCENES_PER_STEP = 6


def _block(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU())


class SmallUNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.fine = _block(1, 8)
        self.coarse = nn.Sequential(_block(8, 16, 2), _block(16, 32, 2), _block(32, 32), _block(32, 8))
        self.head = nn.Sequential(_block(16, 16), nn.Conv2d(16, CLASSES, 1))

    def forward(self, images: Tensor) -> Tensor:
        fine = self.fine(images)
        coarse = functional.interpolate(self.coarse(fine), fine.shape[2:], mode="bilinear")
        return self.head(torch.cat([fine, coarse], 1))


def train_network(images: Tensor, labels: Tensor, steps: int) -> nn.Module:
    network = SmallUNet()
    optimizer = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, steps)
    for _ in track(range(steps), "Training the CNN"):
        chosen = torch.randint(len(images), (SCENES_PER_STEP,))
        optimizer.zero_grad()
        functional.cross_entropy(network(images[chosen]), labels[chosen]).backward()
        optimizer.step()
        schedule.step()
    return network.eval()
