"""`fastregion graph`."""

import json
import threading
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..atomic import atomic
from ..graphs import build_graphs
from ..io.folders import Source, find_sources, read_dataset
from ..io.formats import read_image, suffix_of
from ..io.image import NotACaseError
from ..io.results import Inputs
from ..progress import note
from ..report import plot_graph
from .reading import Reading, batch_of, read_alone, spacing_of
from .running import Runner

FORMATS = ("png", "svg", "pdf", "json", "npz")
_drawing = threading.Lock()  # Matplotlib is not safe in threads


def _may_be_a_segmentation(path: Path) -> bool:
    """An earlier graph is not: it is a colour picture, or an archive of many arrays."""
    try:
        return suffix_of(path) is not None and path.exists() and not read_image(path).is_colour
    except NotACaseError:
        return False


def graph(predictions: Path, output: Path, form: str, reading: Reading, device: torch.device, **options: Any) -> None:
    sources = find_sources(predictions, reading.labels_only)
    dataset, runner = read_dataset(sources[0]), Runner()
    if output.suffix and not output.is_dir():
        if len(sources) > 1:
            raise ValueError(f"{predictions} has several cases, so the output must be a folder, but is {output}.")
        paths, form = {sources[0]: output}, output.suffix[1:].lower()
    else:
        paths = {source: output / f"{source.name}.graph.{form}" for source in sources}
    if form not in FORMATS:
        raise ValueError(f"a graph cannot be written as {form}. Choose one of {', '.join(FORMATS)}.")
    Inputs(sources).protect(*paths.values())
    if path := next(filter(_may_be_a_segmentation, paths.values()), None):
        raise ValueError(f"{path} exists, and may be a segmentation. Choose another output.")

    def work(source: Source) -> None:
        pred, legend = read_alone(source, reading, dataset)
        pred = pred.as_shown()
        batch, spacing = batch_of(pred, legend, device), spacing_of(pred, reading)
        kind = {"num_classes": len(legend.values)} if pred.kind == "labels" else {"logits": pred.kind == "logits"}
        data = build_graphs(batch, spacing=spacing, channel_axis=1, **kind | options)[0].cpu()
        arrays = {name: field.numpy() for name, field in data.items()} | {"values": np.array(legend.values)}
        with atomic(paths[source]) as draft, draft.open("wb") as file:
            if form == "npz":
                np.savez(file, allow_pickle=False, **arrays)
            elif form == "json":
                file.write(json.dumps({name: array.tolist() for name, array in arrays.items()}).encode())
            else:
                labels, names = pred.classes(legend), list(map(legend.name, legend.values))
                with _drawing:
                    plot_graph(labels, data, spacing=spacing, names=names).savefig(file, format=form, dpi=120)

    note(f"Wrote {len(list(runner.each(work, sources, 'Building graphs')))} graphs to {output}")
    runner.finish()
