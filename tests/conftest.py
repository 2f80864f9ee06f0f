"""A test that takes `device` runs once on each engine."""

import pytest
import torch
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick", deadline=None, derandomize=True, database=None, max_examples=150, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(params=["cpu"])
def device(request):
    return torch.device(request.param)


@pytest.fixture
def threads(monkeypatch):
    """Make the CPU engine split even tiny inputs among a given number of threads."""

    def use(count):
        monkeypatch.setattr("fastregion.engine.cpu.threads.MIN_WORK", 1)
        monkeypatch.setattr(torch, "get_num_threads", lambda: count)

    return use
