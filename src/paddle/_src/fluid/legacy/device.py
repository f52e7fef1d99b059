"""The list of places that 2018's data-parallel blocks were given."""

from paddle._src.fluid.framework import Variable, unique_name
from paddle._src.fluid.framework.layer_helper import LayerHelper
from refluid.ir import VarType


def get_places(device_count: int | None = None, device_type: str | None = None) -> Variable:
    """A handle to pass to `ParallelDo`. It has no value: a program runs on its executor's place.

    So `device_count` and `device_type` have no effect.
    """
    helper = LayerHelper("get_places")
    return helper.create_variable(VarType.PLACE_LIST, unique_name.generate(f"{helper.name}.out"))
