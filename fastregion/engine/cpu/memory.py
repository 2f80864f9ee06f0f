"""Reading a batch where it lies, in any dtype and with any strides.

The dtype is a number known at run time, so that one compiled kernel serves them all.
"""

from typing import Any

import numpy as np
import torch

from ..contract import DTYPES, Layout
from .jit import Array, step
from .vectors import Lanes, convert, lane, minimum, read, reinterpret, select

FLOAT32, FLOAT64, FLOAT16, BFLOAT16, BOOL, UINT8, INT8, UINT16, INT16, UINT32, INT32 = (
    DTYPES.index(getattr(torch, name))
    for name in "float32 float64 float16 bfloat16 bool uint8 int8 uint16 int16 uint32 int32".split()  # noqa: SIM905
)
WORDS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}  # where only bits matter, by their size


@step
def row_address(layout: Layout, row: int) -> int:
    """Find channel 0 of a row, with rows counted through the whole batch."""
    plane = row // layout.height
    sample = plane // layout.depth
    return (
        layout.address
        + sample * layout.sample_stride
        + (plane - sample * layout.depth) * layout.plane_stride
        + (row - plane * layout.height) * layout.row_stride
    )


@step
def widen(halves: Lanes, dtype: int) -> Lanes:
    """Turn the bits of float16 or bfloat16 values into float32, without instructions that older processors lack."""
    word = convert(halves, np.int32)
    if dtype == BFLOAT16:
        return reinterpret(word << 16, np.float32)
    magnitude = word & 0x7FFF
    normal = (magnitude << 13) + (112 << 23)
    normal = select(magnitude >= 0x7C00, normal | 0x7F800000, normal)
    subnormal = reinterpret(convert(magnitude, np.float32) * 2.0**-24, np.int32)
    return reinterpret(select(magnitude < 0x400, subnormal, normal) | ((word & 0x8000) << 16), np.float32)


@step
def narrow(values: Lanes, dtype: int) -> Lanes:
    """The reverse of `widen`. It rounds to the nearest value, and on a tie to the even one."""
    word = reinterpret(convert(values, np.float32), np.int32)
    magnitude = word & 0x7FFFFFFF
    if dtype == BFLOAT16:
        rounded = (magnitude + 0x7FFF + (magnitude >> 16 & 1)) >> 16
    else:
        normal = minimum((magnitude - (112 << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13, 0x7C00)
        # The last bit of 0.5 in float32 is worth as much as that of a subnormal, so the sum does the rounding.
        subnormal = reinterpret(reinterpret(magnitude, np.float32) + 0.5, np.int32) & 0x7FF
        rounded = select(magnitude < 113 << 23, subnormal, normal)
    return convert(select(magnitude > 0x7F800000, 0x7FFF, rounded) | (word >> 16 & 0x8000), np.uint16)


@step
def is_half(dtype: int) -> bool:
    return bool((dtype == FLOAT16) | (dtype == BFLOAT16))


@step
def read_number(address: int, dtype: int) -> float:
    value: float
    if dtype == UINT8:
        value = read(address, np.uint8) * 1.0
    elif dtype == INT32:
        value = read(address, np.int32) * 1.0
    elif dtype == FLOAT32:
        value = read(address, np.float32) * 1.0
    elif dtype == FLOAT64:
        value = read(address, np.float64)
    elif is_half(dtype):
        value = lane(widen(read(address, np.uint16, 1), dtype), 0) * 1.0
    elif dtype == BOOL:
        value = 1.0 if read(address, np.uint8) else 0.0
    elif dtype == INT8:
        value = read(address, np.int8) * 1.0
    elif dtype == UINT16:
        value = read(address, np.uint16) * 1.0
    elif dtype == INT16:
        value = read(address, np.int16) * 1.0
    elif dtype == UINT32:
        value = read(address, np.uint32) * 1.0
    else:
        value = read(address, np.int64) * 1.0
    return value


@step
def read_id(address: int, dtype: int) -> tuple[int, bool]:
    """Give a whole number, exactly, and whether there is one."""
    if dtype > INT32:
        return read(address, np.int64), True
    value = read_number(address, dtype)
    whole = int(value) if abs(value) < 2.0**63 else 0
    return whole, whole == value


@step
def read_bits(address: int, item_size: int) -> int:
    word: int
    if item_size == 1:
        word = read(address, np.int8) + 0
    elif item_size == 2:
        word = read(address, np.int16) + 0
    elif item_size == 4:
        word = read(address, np.int32) + 0
    else:
        word = read(address, np.int64)
    return word


@step
def address_of(array: Array) -> Any:
    return np.int64(array.ctypes.data)  # signed, like every other address here


def aligned(count: int, dtype: type) -> Array:
    """Allocate zeros that start on a cache line."""
    spare: Array = np.zeros(count + 16, dtype)
    start = -spare.ctypes.data % 64 // spare.itemsize
    return spare[start : start + count]
