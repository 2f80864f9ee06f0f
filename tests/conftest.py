"""A test that takes `device` runs once on each engine."""

import os
import subprocess
import sys
from importlib import import_module
from types import SimpleNamespace

import pytest
import torch
from hypothesis import HealthCheck, settings

from fastregion.cli import main
from tests import emulator

EXAMPLES = int(os.environ.get("FASTREGION_EXAMPLES", 150))
settings.register_profile(
    "quick",
    deadline=None,
    derandomize=True,
    database=None,
    max_examples=EXAMPLES,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


ENGINES = ["cpu", pytest.param("emulated", marks=pytest.mark.emulated), pytest.param("cuda", marks=pytest.mark.gpu)]


def pytest_cmdline_main(config):
    """`pytest -m emulated` builds the emulated kernels, and starts again under AddressSanitizer."""
    if config.option.markexpr != "emulated" or emulator.is_sanitized():
        return None
    emulator.build()
    command = [sys.executable, "-m", "pytest", "--capture=sys", *config.invocation_params.args]  # its reports show
    with config.pluginmanager.getplugin("capturemanager").global_and_fixture_disabled():
        return subprocess.call(command, env=emulator.sanitized_environment())


def pytest_collection_modifyitems(config, items):
    def can_run(item):
        if item.get_closest_marker("emulated"):
            return emulator.is_sanitized() and not item.get_closest_marker("large")
        return not item.get_closest_marker("gpu") or torch.cuda.is_available()

    config.hook.pytest_deselected(items=[item for item in items if not can_run(item)])
    items[:] = filter(can_run, items)


@pytest.fixture
def emulated_kernels(monkeypatch):
    monkeypatch.setattr("fastregion.engine.cuda.binding.kernels_for", lambda device: emulator.load())
    monkeypatch.setattr("fastregion.engine.cuda.binding.stream_handle", lambda: 0)


@pytest.fixture(params=ENGINES)
def device(request, monkeypatch):
    if request.param != "emulated":
        return torch.device(request.param)
    from fastregion import engine

    request.getfixturevalue("emulated_kernels")
    monkeypatch.setattr(engine, "cpu", engine.cuda)
    return torch.device("cpu")


@pytest.fixture
def threads(monkeypatch):
    """Make the CPU engine split even tiny inputs among a given number of threads."""

    def use(count):
        monkeypatch.setattr(import_module("fastregion.engine.cpu.threads"), "MIN_WORK", 1)
        monkeypatch.setattr(torch, "get_num_threads", lambda: count)

    return use


@pytest.fixture
def quick(monkeypatch):
    """Fit briefly, where the quality of the fit is not what is tested."""
    monkeypatch.setattr("fastregion.refine.auto.training.STEPS", 200)
    monkeypatch.setattr("fastregion.refine.auto.fit.COPIES", 48)
    monkeypatch.setattr("fastregion.refine.paper.EPOCHS", 5)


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
