import pytest

import paddle.v2 as paddle


@pytest.fixture(autouse=True)
def fresh_graph():
    """Each test counts automatic names from 0, and draws the same numbers."""
    paddle.config_base.name_counts.clear()
    paddle.init()
