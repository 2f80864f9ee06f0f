"""The saved file: safetensors, with a format version, JSON settings and a checksum as metadata."""

import hashlib
import json
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from ..atomic import PathLike, atomic

FORMAT, VERSION = "fastregion-refiner", 1


def _checksum(settings: str, tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256(settings.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name}{tuple(tensor.shape)}".encode() + tensor.double().numpy().tobytes())
    return digest.hexdigest()


def write(path: PathLike, settings: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    text, tensors = json.dumps(settings), {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    metadata = {"format": FORMAT, "format_version": str(VERSION), "settings": text, "sha256": _checksum(text, tensors)}
    with atomic(path) as draft:
        draft.write_bytes(save(tensors, metadata))


def is_refiner_file(path: Path) -> bool:
    try:
        with safe_open(path, "pt") as file:
            return (file.metadata() or {}).get("format") == FORMAT
    except (SafetensorError, OSError):
        return False


def read(path: PathLike) -> tuple[dict[str, Any], dict[str, Tensor]]:
    if not Path(path).is_file():
        raise FileNotFoundError(f"there is no file {path}.")
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != FORMAT:
                raise ValueError(f"{path} is a safetensors file, but not one that Refiner.save wrote.")
            if (version := metadata.get("format_version")) != str(VERSION):
                raise ValueError(
                    f"{path} has format version {version}, but this fastregion reads {VERSION}. Upgrade fastregion."
                )
            tensors = {name: file.get_tensor(name).clone() for name in file.offset_keys()}  # the file may change later
    except SafetensorError as error:
        raise ValueError(f"{path} is damaged, or is not a safetensors file: {error}") from None
    if _checksum(metadata.get("settings", ""), tensors) != metadata.get("sha256"):
        raise ValueError(f"{path} is damaged: its contents do not match its checksum.")
    return json.loads(metadata["settings"]), tensors
