"""The registry of converters, and the rule that none may overlook an argument."""

import inspect
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, TypeVar

from refluid.compiler.graph import Node
from refluid.errors import Unsupported

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Converter:
    function: Callable[..., Any]
    ignores: Collection[str]

    def __call__(self, node: Node, inputs: list[Any], **context: Any) -> Any:
        parameters = inspect.signature(self.function).parameters.values()
        named = {each.name for each in parameters if each.kind is each.KEYWORD_ONLY}
        count = sum(each.kind is each.POSITIONAL_OR_KEYWORD for each in parameters)
        for slot, given in list(zip(node.op.inputs, inputs))[count:]:
            refuse_if(given and slot.name not in self.ignores, f"with the input {slot.name}")
        for name in node.attrs.keys() - named - set(self.ignores):
            value = node.attrs[name]
            refuse_if(value != node.op.defaults.get(name), f"with {name}={value!r:.40}")
        offered = context | node.attrs
        return self.function(*inputs[:count], **{name: offered[name] for name in named})


CONVERTERS: dict[str, Converter] = {}


def converts(*op_types: str, ignores: Collection[str] = ()) -> Callable[[Function], Function]:
    """Register a function as the converter of operators, by default the one of its own name.

    It takes the operator's leading inputs as OnnxValues, and the attributes that it names. It may
    also name `builder`, and `used`: whether each output is read. Any other input must be absent
    and any other attribute at its default, unless `ignores` lists it.

    A result takes the LoD that the operator passes on. Only new levels need be put in its `lod`.
    """

    def register(function: Function) -> Function:
        for op_type in op_types or [function.__name__.removesuffix("_")]:
            CONVERTERS[op_type] = Converter(function, ignores)
        return function

    return register


def refuse_if(condition: object, case: str) -> None:
    """Turn down one case of an operator. `case` follows its name in the message."""
    if condition:
        raise Unsupported(case)
