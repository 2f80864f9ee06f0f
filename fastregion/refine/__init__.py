"""Mending a CNN's regions."""

from .refiner import Refiner

__all__ = ["Refiner"]
