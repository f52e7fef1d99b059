import pytest

import paddle.fluid as fluid


@pytest.fixture
def eager(device):
    """Dygraph mode, on the tests' device."""
    with fluid.dygraph.guard(fluid.CPUPlace()):
        yield
