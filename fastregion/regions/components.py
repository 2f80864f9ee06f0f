"""`label`."""

from typing import Any

import torch
from torch import Tensor

from ..compiling import operator
from ..engine import engine_for, working_device
from ..engine.contract import InvalidPixelsError, Pixels
from ..inputs import diagnose
from ..inputs.arrays import ArrayLike, as_tensor, check_size, is_list
from ..inputs.options import whole


def _empty(labels: Any, connectivity: int | None = None) -> Any:
    return list(map(_empty, labels)) if is_list(labels) else labels.new_empty(labels.shape, dtype=torch.int32)


@operator(_empty)
def label(labels: ArrayLike, connectivity: int | None = None) -> Any:
    """Number the connected components of equal nonzero value, from 1 in each sample, in raster order.

    Args:
        labels: (B, *spatial) or (B, 1, *spatial) masks or label maps of any dtype, or a list of such samples.
        connectivity: 1 (faces) to ndim (corners too, the default).

    Returns:
        int32 numbers in the shape of `labels` and on its device, or a list for a list. 0 stays 0.

    >>> label(torch.tensor([[[7, 7, 0, 7],
    ...                      [0, 3, 0, 7]]]))
    tensor([[[1, 1, 0, 2],
             [0, 3, 0, 2]]], dtype=torch.int32)
    """
    if is_list(labels):
        return [_label(as_tensor(one, f"labels[{at}]")[None], connectivity)[0] for at, one in enumerate(labels)]
    return _label(as_tensor(labels, "labels"), connectivity)


def _label(labels: Tensor, connectivity: int | None) -> Tensor:
    shape, device = labels.shape, labels.device
    has_channel = len(shape) == 5 and shape[1] == 1
    if len(shape) not in (3, 4) and not has_channel:
        raise ValueError(
            f"labels has shape {tuple(shape)}, but must be (B, H, W) or (B, D, H, W). Pass labels[None] for one image."
        )
    check_size(shape[1:], "labels")
    ndim = min(len(shape) - 1, 3)
    connectivity = ndim if connectivity is None else whole(connectivity, "connectivity", 1, ndim)
    if not shape[0]:
        return labels.new_empty(shape, dtype=torch.int32)
    ids = Pixels((labels if has_channel else labels.unsqueeze(1)).to(working_device(device)))
    try:
        numbers = engine_for(ids.tensor.device).components(ids, connectivity).to(device)
    except InvalidPixelsError:
        raise diagnose.bad_ids(labels=labels) from None
    return numbers.unsqueeze(1) if has_channel else numbers
