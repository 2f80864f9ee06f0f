"""Finding the cases in a folder, and pairing them by name."""

import json
import unicodedata
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from ..progress import note
from .formats import FORMATS, companions, suffix_of

# Files named like these are TotalSegmentator's masks of one case, not cases.
ORGANS = {"aorta", "brain", "colon", "heart", "kidney_left", "kidney_right", "liver", "pancreas", "spleen", "stomach"}
MERGE_MASKS = "Merge them into one label map for each case; TotalSegmentator does so with --ml."
OVERLAPPING = (
    "Overlapping outputs, such as those of nnU-Net's region-based training, are not supported. "
    "Use label files in their place: --labels-only leaves out the arrays beside them."
)


class Source(NamedTuple):
    """The files of one case: usually one, or probabilities and the label file beside them."""

    name: str
    files: tuple[Path, ...]

    @property
    def template(self) -> Path:
        """The file whose name and format results take."""
        return self.files[-1]

    @property
    def all_files(self) -> list[Path]:
        return [one for path in self.files for one in (path, *companions(path))]


class Dataset(NamedTuple):
    """What nnU-Net's dataset.json says."""

    names: dict[int, str]
    void: int | None = None
    has_overlaps: bool = False


def _images(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if suffix_of(path) and path.name[0] != "." and not path.is_dir())


def case_name(path: Path) -> str:
    return unicodedata.normalize("NFC", path.name[: -len(suffix_of(path) or path.suffix)])  # macOS spells accents apart


def _is_array(path: Path) -> bool:
    return suffix_of(path) in (".npy", ".npz")


def find_sources(place: Path, labels_only: bool = False) -> list[Source]:
    """Take a file, a folder, or an nnU-Net model folder. With `labels_only`, arrays beside label files are left out."""
    if not place.exists():
        raise FileNotFoundError(f"there is no file or folder {place}.")
    if place.is_dir():
        folds = sorted(place.glob("fold_[0-9]*/validation")) or list(place.glob("fold_all/validation"))
        if place.name.startswith("fold_"):
            folds += place.glob("validation")
        files = [path for folder in folds or [place] for path in _images(folder)]
        _check_layout(place, files)
    elif suffix_of(place) is None:
        raise ValueError(f"{place} must be a folder, or end in one of {', '.join(FORMATS)}.")
    else:
        beside = [path for path in _images(place.parent) if case_name(path) == case_name(place)]
        files = [place, *(path for path in beside if _is_array(path) != _is_array(place))]
    cases = defaultdict(list)
    for path in sorted(files, key=lambda path: not _is_array(path)):
        cases[case_name(path)].append(path)
    return [
        Source(name, tuple(paths[1:] if labels_only and is_pair(tuple(paths)) else paths))
        for name, paths in sorted(cases.items())
    ]


def is_pair(files: tuple[Path, ...]) -> bool:
    return [_is_array(path) for path in files] == [True, False]


def _check_layout(folder: Path, files: list[Path]) -> None:
    if len(ORGANS.intersection(map(case_name, files))) > 1:
        raise ValueError(f"{folder} holds one mask for each class. {MERGE_MASKS}")
    if files:
        return
    if any(suffix_of(path) for pattern in ("*/*", "*/*/*") for path in folder.glob(pattern)):
        raise ValueError(
            f"{folder} holds only subfolders, but must hold one file for each case. Name the subfolder that does. "
            f"If each holds one mask for each class: {MERGE_MASKS}"
        )
    raise ValueError(f"{folder} holds no file that ends in {', '.join(FORMATS)}.")


def check_no_overlaps(dataset: Dataset, sources: list[Source]) -> None:
    if dataset.has_overlaps and any(_is_array(source.files[0]) for source in sources):
        raise ValueError(f"dataset.json says that the classes overlap. {OVERLAPPING}")


def pair_sources(
    sources: list[Source], others: list[Source], what: str, own: str = "prediction"
) -> dict[Source, Source]:
    """Give each case its partner, and name the cases on either side that have none."""
    by_name = {other.name: other for other in others}
    short = {other.name.removesuffix("_0000"): other for other in others} | by_name  # nnU-Net's first channel
    pairs = {}
    for source in sources:
        if partner := by_name.get(source.name) or short.get(source.name.removesuffix("_0000")):
            pairs[source] = partner
    if not pairs:
        raise ValueError(
            f"no {own} has {what} of the same name: {sources[0].template} and {others[0].template}, for example."
        )
    taken = {partner.name for partner in pairs.values()}
    if alone := [source.name for source in sources if source not in pairs]:
        note(f"Left out, with no {what}: {', '.join(alone)}")
    if alone := [other.name for other in others if other.name not in taken]:
        note(f"Left out, with no {own}: {', '.join(alone)}")
    return pairs


def read_dataset(*sources: Source) -> Dataset:
    """Read the first dataset.json that lies with one of the cases, or above it where nnU-Net puts it."""
    for folder in (source.template.absolute().parent for source in sources):
        above = 2 if folder.name == "validation" else 1 if folder.name.startswith(("labelsT", "gt_seg")) else 0
        for path in (place / "dataset.json" for place in [folder, *folder.parents[:above]]):
            if path.is_file():
                return _parse_dataset(path)
    return Dataset({})


def _parse_dataset(path: Path) -> Dataset:
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from None
    labels = content.get("labels") if isinstance(content, dict) else None
    names, has_overlaps = {}, False
    for key, value in labels.items() if isinstance(labels, dict) else ():
        values = value if isinstance(value, list) else [value]
        has_overlaps |= len(values) > 1
        if len(values) == 1 and str(values[0]).isdecimal():
            names[int(values[0])] = key
        elif key.isdecimal():  # nnU-Net's first version, and the Decathlon
            names[int(key)] = str(value)
    void = next((value for value, name in names.items() if name == "ignore"), None)
    return Dataset({value: name for value, name in names.items() if value != void}, void, has_overlaps)
