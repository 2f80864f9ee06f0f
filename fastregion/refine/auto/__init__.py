"""The default refiner. docs/refiner.md explains it."""
