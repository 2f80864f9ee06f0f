"""`create`: networks from MONAI and segmentation-models-pytorch, which all take images of any size."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..extras import need
from ..inputs.options import whole
from .crf import CRF
from .gnn_block import GNNBlock

TOKEN = 16  # the side of the cubes that UNETR cuts a volume into


class Kind(NamedTuple):
    spatial_dims: tuple[int, ...]
    learning_rate: float  # the peak of the schedule in `train`
    encoder: str | None = None  # a timm model with ImageNet weights


NETWORKS = {
    "unet": Kind((2, 3), 2e-3),
    "unet-crf": Kind((2, 3), 2e-3),
    "gnn-unet": Kind((2, 3), 2e-3),
    "pspnet": Kind((2,), 1e-3, "tu-resnet50.a1_in1k"),
    "efficientnet": Kind((2,), 1e-3, "tu-efficientnet_b3.ra2_in1k"),
    "unetr": Kind((3,), 5e-4),
}


def create(
    name: str,
    *,
    spatial_dims: int,
    in_channels: int,
    num_classes: int,
    pretrained: bool | None = None,
    width: int = 16,
    img_size: int | tuple[int, ...] = 32,
) -> nn.Module:
    """Make a network that turns (B, in_channels, *spatial) images into (B, num_classes, *spatial) logits.

    Args:
        name: "unet", "unet-crf" or "gnn-unet" in 2D and 3D; "pspnet" or "efficientnet" in 2D; "unetr" in 3D.
        spatial_dims: 2 or 3.
        in_channels: The channels of an image.
        num_classes: The channels of the logits.
        pretrained: Download ImageNet weights for the encoder. None does so for the two networks that have them.
        width: The channels of a U-Net's or UNETR's finest level. They double at each coarser one.
        img_size: The volume that UNETR sees at once. It slides over larger ones.

    >>> create("gnn-unet", spatial_dims=2, in_channels=3, num_classes=9)(torch.zeros(2, 3, 50, 70)).shape
    torch.Size([2, 9, 50, 70])
    """
    kind = kind_of(name, spatial_dims)
    channels, classes = whole(in_channels, "in_channels", 1), whole(num_classes, "num_classes", 1)
    if kind.encoder is not None:
        return _Padded(_with_encoder(name, kind.encoder, pretrained is None or pretrained, channels, classes), 32)
    if pretrained:
        raise ValueError(f'{name} has no pretrained weights. Only "pspnet" and "efficientnet" do.')
    if name == "unetr":
        return _unetr(channels, classes, whole(width, "width", 1), img_size)
    unet = _Padded(_unet(spatial_dims, channels, classes, whole(width, "width", 1), name == "gnn-unet"), 16)
    return nn.Sequential(unet, CRF(spatial_dims)) if name == "unet-crf" else unet


def kind_of(name: str, spatial_dims: int | None = None) -> Kind:
    if name not in NETWORKS:
        raise ValueError(f"there is no network {name!r}. Choose one of {', '.join(NETWORKS)}.")
    if spatial_dims is not None and whole(spatial_dims, "spatial_dims", 2, 3) not in NETWORKS[name].spatial_dims:
        others = ", ".join(other for other, kind in NETWORKS.items() if spatial_dims in kind.spatial_dims)
        raise ValueError(f"{name} does not work in {spatial_dims}D. These do: {others}.")
    return NETWORKS[name]


def _with_encoder(name: str, encoder: str, pretrained: bool, channels: int, classes: int) -> Any:
    smp = need("segmentation_models_pytorch", "models")
    network = smp.PSPNet if name == "pspnet" else smp.Unet
    return network(encoder, encoder_weights=bool(pretrained) or None, in_channels=channels, classes=classes)


def _unet(ndim: int, channels: int, classes: int, width: int, has_blocks: bool) -> Any:
    widths = [width << level for level in range(5)]
    # Instance norm would make a patch of plain background look like any other, once it had scaled up the noise.
    unet = need("monai.networks.nets", "models").BasicUNet(
        ndim, channels, classes, (*widths, width), act=("relu", {"inplace": True}), norm="batch", bias=False
    )
    for level, own in enumerate(widths[:-1], 1):
        step = getattr(unet, f"upcat_{level}")
        step.is_pad = False  # `_Padded` leaves no odd size, and padding by nothing still copies
        if has_blocks:
            setattr(unet, f"upcat_{level}", _BlockInSkip(step, own))
    return _with_safe_convolutions(unet)


def _unetr(channels: int, classes: int, width: int, img_size: int | tuple[int, ...]) -> nn.Module:
    sides = img_size if isinstance(img_size, tuple | list) else (img_size,) * 3
    if len(sides) != 3 or any(whole(side, "img_size", TOKEN) % TOKEN for side in sides):
        raise ValueError(f"img_size is {img_size}, but must be a multiple of {TOKEN}, or three of them.")
    need("einops", "models")
    unetr = need("monai.networks.nets", "models").UNETR(channels, classes, tuple(sides), width, norm_name="batch")
    for block in unetr.vit.blocks:  # never used, and a weight with no gradient stops DistributedDataParallel
        block.norm_cross_attn = block.cross_attn = nn.Identity()
    return _Sliding(_with_safe_convolutions(unetr), tuple(sides))


class _BlockInSkip(nn.Module):
    """A U-Net's step up. The block adds to the skip, since its few nodes cannot carry the detail that a skip is for."""

    def __init__(self, step: nn.Module, channels: int) -> None:
        super().__init__()
        self.step, self.block = step, GNNBlock(channels, channels)

    def forward(self, coarse: Tensor, skip: Tensor) -> Any:
        return self.step(coarse, skip + self.block(skip))


class _SafeConv3d(nn.Conv3d):
    """In bfloat16 on a CPU, torch gives the weight a garbage gradient if the volume is thinner than the kernel."""

    def forward(self, input: Tensor) -> Tensor:
        if not (input.is_cpu and min(input.shape[2:]) < max(self.kernel_size)):
            return super().forward(input)
        with torch.autocast("cpu", enabled=False):
            return super().forward(input.to(self.weight.dtype))


def _with_safe_convolutions(network: nn.Module) -> nn.Module:
    for module in network.modules():
        if type(module) is nn.Conv3d:
            module.__class__ = _SafeConv3d
    return network


class _Padded(nn.Module):
    """Pads to a multiple of the network's stride, and to two strides at least, which batch norm needs."""

    def __init__(self, network: nn.Module, stride: int) -> None:
        super().__init__()
        self.network, self.stride = network, stride

    def forward(self, images: Tensor) -> Any:
        sizes = images.shape[2:]
        pads = [pad for size in reversed(sizes) for pad in (0, max(-size % self.stride, 2 * self.stride - size))]
        if not any(pads):
            return self.network(images)
        return self.network(functional.pad(images, pads))[(..., *map(slice, sizes))]


class _Sliding(nn.Module):
    """Gives a network that takes one size only the images of any other."""

    def __init__(self, network: nn.Module, window: tuple[int, ...]) -> None:
        super().__init__()
        self.network, self.window = network, window

    def forward(self, images: Tensor) -> Any:
        return slide(self.network, images, self.window)


def slide(network: nn.Module, images: Tensor, window: tuple[int, ...], windows_at_once: int = 8) -> Any:
    """Blend the network's logits on overlapping windows."""
    if images.shape[2:] == window:
        return network(images)
    return need("monai.inferers", "models").sliding_window_inference(
        images, window, windows_at_once, lambda part: network(part).float(), overlap=0.25, mode="gaussian"
    )
