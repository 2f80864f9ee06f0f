import pytest
import torch


@pytest.fixture(autouse=True)
def one_thread():
    """Peers and fastregion are compared on one thread each, unless a benchmark asks for more."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)
