"""`fastregion predict`."""

import math
import threading
from pathlib import Path

import numpy as np
import torch

from .. import __version__
from ..io.folders import Source
from ..io.image import Array, check_fits
from ..io.legend import Legend
from ..io.maps import Map
from ..io.results import Inputs, digest
from ..io.scans import facing, find_scans, join_channels, read_scan, result_name, with_channels
from ..models import Segmenter
from .outputs import output_paths, write_results
from .reading import Reading, spacing_of
from .running import Runner


def predict(
    path: Path, images: Path, output: Path, reading: Reading, device: torch.device, overwrite: bool, refines: bool
) -> None:
    model, runner, one_at_a_time = Segmenter.load(path).to(device), Runner(), threading.Lock()
    design, legend = model.design, Legend.from_stored(model.files["legend"])
    sources = find_scans(images)
    if model.files["joins_channels"]:
        sources = join_channels(sources, kept_apart=set())
    paths, inputs = output_paths({source: result_name(source) for source in sources}, images, output), Inputs(sources)
    inputs.protect(*paths.values())
    threads = torch.get_num_threads()

    def labels_of(source: Source) -> tuple[Map, Array]:
        scan = with_channels(read_scan(source, len(design.patch)), design.channels)
        scan = scan.turned(facing(scan, design.orientation))
        spacing = spacing_of(scan, reading)
        seen = scan.shape if spacing is None else model.seen_shape(scan.shape, spacing)
        with one_at_a_time:  # a case's logits are large, so the CNN takes one case, and every thread
            torch.set_num_threads(threads)
            check_fits((design.classes, *max(scan.shape, seen, key=math.prod)), np.float32, "its logits would be")
            image = scan.array
            classes = model(image, spacing=spacing) if refines else model.logits(image, spacing=spacing).max(0).indices
        return scan, legend.decode(classes.numpy(force=True), np.dtype(np.uint8))

    recipe = f"{__version__} {digest(path)} {reading} {refines}"
    write_results(labels_of, paths, inputs, recipe, overwrite, runner, "Labelled")
    runner.finish()
