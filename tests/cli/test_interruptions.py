"""A command that is killed in mid-write, or finds the disk full, leaves no damaged file, and a rerun finishes."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import fastregion as fr
from fastregion.io.formats import FORMATS, format_of, read_image
from tests.cli import quick_main
from tests.cli.test_train import TINY

resource = pytest.importorskip("resource")
pytestmark = pytest.mark.usefixtures("quick")
FIT = "fit", "probs", "labels", "-o", "made/model.safetensors"
TRAIN = "train", "probs", "labels", "-o", "made/model.safetensors", *TINY, "--steps", 10


def kill_while_writing(name, *arguments):
    command, scratch = [sys.executable, quick_main.__file__, *map(str, arguments)], Path("scratch").absolute()
    scratch.mkdir(exist_ok=True)
    result = subprocess.run(command, env=os.environ | {"DIE_AT": name, "TMPDIR": str(scratch)}, capture_output=True)
    assert result.returncode == -signal.SIGXFSZ, result.stderr


@contextmanager
def disk_with_room_for(size):
    """Any write past this size of a file fails, whichever library makes it."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in Path(folder).rglob("*") if path.is_file())


def test_fit_is_killed(run, cases, model):
    Path("made").mkdir()
    Path("made/model.safetensors").write_bytes(before := model.read_bytes())
    kill_while_writing("model.safetensors", *FIT)
    assert Path("made/model.safetensors").read_bytes() == before
    run(*FIT)
    assert files_in("made") == ["model.safetensors"]


def test_train_is_killed(run, cases):
    kill_while_writing("scratch/tmp", *TRAIN)  # Lightning writes a checkpoint there first
    kill_while_writing("model.safetensors.draft", *TRAIN)
    assert not Path("made/model.safetensors").exists()
    assert "Resuming after step 10" in run(*TRAIN).err
    assert files_in("made") == ["model.safetensors"]
    assert fr.models.Segmenter.load("made/model.safetensors").design.channels == 4


def test_refine_is_killed(run, cases, model):
    kill_while_writing("draft/case2.npy", "refine", model, "probs", "-o", "out")
    assert not Path("out/case2.npy").exists()
    run("refine", model, "probs", "-o", "out")
    np.testing.assert_array_equal([np.load(path) for path in sorted(Path("out").rglob("*.npy"))], cases.truths)


@pytest.mark.parametrize(("command", "room"), [(FIT, 2000), (TRAIN, 20_000), (TRAIN, 200_000)])
def test_a_model_meets_a_full_disk(run, cases, command, room):
    with disk_with_room_for(room):
        assert "Error: " in run(*command, fails=True).err
    assert files_in("made") == []
    run(*command)
    assert files_in("made") == ["model.safetensors"]


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("lacking", [1, 12, 20_000])  # the last bytes are written only as the file is closed
def test_a_result_meets_a_full_disk(run, suffix, lacking):
    Path("maps").mkdir()
    path, labels = Path(f"maps/case{suffix}"), np.random.default_rng(0).integers(4, size=(400, 400), dtype=np.uint8)
    format_of(path).write(path, labels, None)
    command = "refine", "--rule", "remove-small", "--min-size", 0, "maps", "-o", "out"
    with disk_with_room_for(max(file.stat().st_size for file in Path("maps").iterdir()) - lacking):
        assert "Error in case" in run(*command, fails=True).err
    assert files_in("out") == []
    run(*command)
    np.testing.assert_array_equal(read_image("out" / Path(path.name)).array, read_image(path).array)
