"""What `make test-gpu` runs, with only PyTorch, NumPy, ONNX, ONNX Runtime and a few small wheels.

Each test also runs on the CPU, so that a mistake in the test itself shows without a GPU.
"""

import pytest
from support.devices import go_without

from inferdyno.engines import registry


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """One of PyTorch's."""
    if request.param not in [each.name for each in registry.find("torch").describe().devices]:
        go_without("torch", request.param, "PyTorch does not find it.")
    return request.param
