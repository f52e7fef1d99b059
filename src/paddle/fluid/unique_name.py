"""Numbers names: fc_0, fc_1 and so on. Saved weights are found by these names."""

import sys
from types import ModuleType

from paddle import _src
from paddle._src.fluid.framework import unique_name as _state
from paddle._src.fluid.framework.unique_name import (
    UniqueNameGenerator,
    generate,
    generate_with_ignorable_key,
    generator,
    guard,
    switch,
)


class _Module(ModuleType):
    # Scripts assign to `generator`, which a module's `__getattr__` would not see.
    generator = property(lambda _: _state.generator, lambda _, to: setattr(_state, "generator", to))


sys.modules[__name__].__class__ = _Module

__getattr__ = _src.module_getattr(__name__)
