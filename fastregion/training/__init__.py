"""Training a CNN and its refiner on labelled images."""
