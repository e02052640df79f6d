import os

import pytest

import dotrt

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """A missing GPU skips its tests, unless DOTRT_REQUIRE_GPU is set."""
    try:
        dotrt.put(0, request.param)
    except dotrt.UnavailableError as error:
        if os.environ.get("DOTRT_REQUIRE_GPU"):
            raise
        pytest.skip(str(error))
    return request.param


@pytest.fixture
def gpu(device):
    if device == "cpu":
        pytest.skip("it is about CUDA")
    return device
