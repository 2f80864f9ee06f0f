from types import SimpleNamespace

import numpy as np
import pytest

import fastregion as fr
from tests.refine.test_auto import swapped_cases


@pytest.fixture
def cases(tmp_path):
    """Four images, as `probs/` and `labels/`."""
    probs, truths = swapped_cases(7, 4)
    for folder, arrays in ("probs", probs), ("labels", truths.byte()):
        (tmp_path / folder).mkdir()
        for index, array in enumerate(arrays):
            np.save(tmp_path / folder / f"case{index}.npy", array)
    return SimpleNamespace(probs=probs, truths=truths.numpy())


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    fr.Refiner.fit(*swapped_cases(0, 8)).save(path := tmp_path_factory.mktemp("model") / "refiner.safetensors")
    return path
