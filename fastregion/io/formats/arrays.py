"""NumPy's .npy and .npz. Nothing is unpickled."""

import zipfile
from io import BytesIO
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from ..image import Array, Image, NotACaseError, check_fits

KEYS = ("probabilities", "softmax", "probs", "logits", "labels")


def _check(file: IO[bytes]) -> None:
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    if dtype.hasobject:
        raise ValueError("it holds pickled Python objects, which are never loaded.")
    check_fits(shape, dtype)


def read(path: Path) -> Image:
    if path.suffix.lower() == ".npy":
        with path.open("rb") as file:
            _check(file)
        return Image(np.asarray(np.load(path, mmap_mode="r")))  # the engine reads it in place
    with zipfile.ZipFile(path) as archive:
        keys = [name.removesuffix(".npy") for name in archive.namelist()]
        key = keys[0] if len(keys) == 1 else next((key for key in KEYS if key in keys), None)
        if key is None:
            raise NotACaseError(f"holds the arrays {keys}. Keep only one, or name it one of {KEYS}.")
        with archive.open(f"{key}.npy") as member:
            _check(member)
            member.seek(0)
            return Image(npy.read_array(member), header=key)


def write(path: Path, labels: Array, key: str | None) -> None:
    file = BytesIO()  # given a real file, NumPy misses a disk that fills up during its last bytes
    if path.suffix.lower() == ".npy":
        np.save(file, labels)
    else:
        np.savez_compressed(file, allow_pickle=False, **{"labels" if key is None or key in KEYS else key: labels})
    path.write_bytes(file.getbuffer())
