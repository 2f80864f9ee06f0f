"""The commands that train and run a CNN."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from . import options as shared
from .options import listed, reading

app = typer.Typer()
TRAINING = "Training (by default, chosen from the data)"
Images = Annotated[Path, Argument(help="Scans or pictures: a file or a folder.")]


class LossName(StrEnum):
    DICE_CE = "dice-ce"
    BLOB = "blob"
    COMPONENT_DICE = "component-dice"
    HAUSDORFF = "hausdorff"


@app.command()
def train(
    images: Images,
    labels: shared.Labels,
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")],
    validation: Annotated[
        tuple[Path, Path] | None, Option(metavar="IMAGES LABELS", help="Cases to check on. By default, a quarter.")
    ] = None,
    network: Annotated[str, Option(help="unet, unet-crf, gnn-unet, pspnet, efficientnet or unetr.")] = "unet",
    pretrained: Annotated[
        bool | None, Option(help="Download ImageNet weights. By default, for pspnet and efficientnet.")
    ] = None,
    width: Annotated[int, Option(min=1, help="The channels of the finest level of a U-Net or UNETR.")] = 16,
    joint: Annotated[bool, Option(help="Train the refiner's GNN with the CNN, and not only after it.")] = False,
    mirror: Annotated[bool, Option(help="Mirror images, if no class is a left or a right one.")] = False,
    loss: Annotated[
        LossName, Option(help="Dice and cross-entropy alone, or with a term for each lesion or for distances.")
    ] = LossName.DICE_CE,
    loss_weight: Annotated[
        float | None, Option(min=0, help="The weight of that term. By default 1, or 0.01 for hausdorff.")
    ] = None,
    steps: Annotated[int | None, Option(min=1, help="The number of batches.", rich_help_panel=TRAINING)] = None,
    batch_size: Annotated[int | None, Option(min=1, help="Patches for each process.", rich_help_panel=TRAINING)] = None,
    patch: Annotated[str | None, Option(help="Their size, such as 64 or 384,768.", rich_help_panel=TRAINING)] = None,
    learning_rate: Annotated[float | None, Option(min=0, help="Its peak.", rich_help_panel=TRAINING)] = None,
    precision: Annotated[str | None, Option(help="32, bf16 or 16. By default, 32 on a CPU and mixed on a GPU.")] = None,
    seed: shared.Seed = 0,
    device: shared.Device = None,
    spacing: shared.Spacing = None,
    values: shared.Values = None,
    void: shared.Void = None,
) -> None:
    """Train a CNN and its refiner. Run it again to go on after an interruption."""
    if loss_weight is not None and loss == LossName.DICE_CE:
        raise ValueError("--loss-weight goes with --loss blob, component-dice or hausdorff.")
    from ..jobs.running import choose_device
    from ..jobs.train import train
    from ..training.plan import Options

    sides = listed(patch, int, "--patch")
    options = Options(network, pretrained, width, joint, steps, batch_size, sides, learning_rate, mirror, seed)
    options = options._replace(loss=loss.value, loss_weight=loss_weight)
    how = reading(False, False, spacing, values, void)
    train((images, labels), validation, output, how, options, choose_device(device), precision)


@app.command()
def predict(
    model: Annotated[Path, Argument(help="A file from the train command.")],
    images: Images,
    output: shared.Results,
    refine: Annotated[bool, Option(help="Mend the CNN's labels with its refiner.")] = True,
    overwrite: shared.Overwrite = False,
    device: shared.Device = None,
    spacing: shared.Spacing = None,
) -> None:
    """Write refined label maps of new images. Run it again to go on after an interruption."""
    from ..jobs.predict import predict
    from ..jobs.running import choose_device

    predict(model, images, output, reading(False, False, spacing, None), choose_device(device), overwrite, refine)
