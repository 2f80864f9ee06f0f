from types import SimpleNamespace

import numpy as np
import pytest

import fastregion as fr
from fastregion.cli import main
from tests.refine.test_auto import swapped_cases


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Run a command in `tmp_path`, and check its exit status."""
    monkeypatch.chdir(tmp_path)

    def command(*arguments, fails=False):
        capsys.readouterr()
        monkeypatch.setattr("sys.argv", ["fastregion", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        assert bool(stop.value.code) == fails, err
        return SimpleNamespace(out=out, err=err)

    return command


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
