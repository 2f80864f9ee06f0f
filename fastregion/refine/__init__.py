"""Mending a CNN's regions."""

from .refiner import Change, Refiner
from .rules import fill_holes, keep_largest, remove_small

__all__ = ["Change", "Refiner", "fill_holes", "keep_largest", "remove_small"]
