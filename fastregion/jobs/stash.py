"""Maps that wait between two passes over the cases, so that no file is read twice and memory stays flat."""

import pickle
import tempfile
import threading
from typing import NamedTuple

import numpy as np

from ..io.legend import Legend
from ..io.maps import Map


class Ticket(NamedTuple):
    map: Map  # whose array is only a shape
    offset: int


class Stash:
    """Holds each map's classes, run-length coded, in a temporary file that has no name and ends with the process."""

    def __init__(self) -> None:
        self.file, self.lock = tempfile.TemporaryFile(), threading.Lock()  # noqa: SIM115

    def close(self) -> None:
        self.file.close()

    def put(self, one: Map) -> Ticket:
        labels = one.array if one.channels is None else one.classes(Legend(tuple(range(one.channels)), {}))
        axes = np.argsort([-abs(stride) for stride in labels.strides], stable=True)  # as it lies in memory
        flat = labels.transpose(axes).ravel()
        ends = np.append(np.flatnonzero(flat[1:] != flat[:-1]), len(flat) - 1)
        lengths = np.diff(ends, prepend=-1)
        with self.lock:
            offset = self.file.seek(0, 2)
            pickle.dump((axes, flat[ends], lengths.astype(np.min_scalar_type(lengths.max()))), self.file)
        return Ticket(one._replace(array=np.broadcast_to(False, one.array.shape)), offset)

    def take(self, ticket: Ticket) -> Map:
        one = ticket.map
        with self.lock:
            self.file.seek(ticket.offset)
            axes, values, lengths = pickle.load(self.file)
        labels = values.repeat(lengths).reshape(np.take(one.shape, axes)).transpose(axes.argsort())
        if one.channels is None:
            return one._replace(array=labels)
        return one._replace(kind="argmax", array=np.broadcast_to(labels, one.array.shape))
