import pytest

import paddle.fluid as fluid


@pytest.fixture(autouse=True)
def fresh_programs():
    """Each test builds in empty programs, with names counted from 0, and has its own scope."""
    with (
        fluid.program_guard(fluid.Program(), fluid.Program()),
        fluid.unique_name.guard(),
        fluid.scope_guard(fluid.Scope()),
    ):
        yield
