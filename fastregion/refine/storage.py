"""Saved files: safetensors, with a format version, JSON settings and a checksum as metadata."""

import hashlib
import json
from pathlib import Path
from typing import Any, NamedTuple

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from ..atomic import PathLike, atomic


class Format(NamedTuple):
    noun: str
    version: int
    use: str

    @property
    def name(self) -> str:
        return f"fastregion-{self.noun}"


REFINER = Format("refiner", 1, "fastregion refine, or Refiner.load")
MODEL = Format("model", 1, "fastregion predict, or models.Segmenter.load")


def _checksum(settings: str, tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256(settings.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name}{tuple(tensor.shape)}".encode() + tensor.double().numpy().tobytes())
    return digest.hexdigest()


def write(path: PathLike, kind: Format, settings: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    text, tensors = json.dumps(settings), {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    metadata = {"format": kind.name, "format_version": str(kind.version), "settings": text}
    with atomic(path) as draft:
        draft.write_bytes(save(tensors, metadata | {"sha256": _checksum(text, tensors)}))


def has_format(path: Path, kind: Format) -> bool:
    try:
        with safe_open(path, "pt") as file:
            return (file.metadata() or {}).get("format") == kind.name
    except (SafetensorError, OSError):
        return False


def read(path: PathLike, kind: Format) -> tuple[dict[str, Any], dict[str, Tensor]]:
    if not Path(path).is_file():
        raise FileNotFoundError(f"there is no file {path}.")
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            found = {one.name: one for one in (REFINER, MODEL)}.get(metadata.get("format", ""))
            if found is None:
                raise ValueError(f"{path} is a safetensors file, but not one that fastregion wrote.")
            if found != kind:
                raise ValueError(f"{path} holds a {found.noun}, not a {kind.noun}. It goes with {found.use}.")
            if (version := metadata.get("format_version")) != str(kind.version):
                raise ValueError(
                    f"{path} has format version {version}, but this fastregion reads {kind.version}. "
                    "Upgrade fastregion."
                )
            tensors = {name: file.get_tensor(name).clone() for name in file.offset_keys()}  # the file may change later
    except SafetensorError as error:
        raise ValueError(f"{path} is damaged, or is not a safetensors file: {error}") from None
    if _checksum(metadata.get("settings", ""), tensors) != metadata.get("sha256"):
        raise ValueError(f"{path} is damaged: its contents do not match its checksum.")
    return json.loads(metadata["settings"]), tensors
