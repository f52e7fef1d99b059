"""What signatures declare: an operator's slots, and the arguments that a rule takes."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from inspect import Parameter
from types import NoneType, UnionType
from typing import (
    Any,
    TypeVar,
    Union,
    get_args,
    get_origin,
)

import torch

from refluid.core.sparse import SparseRows
from refluid.core.values import Ragged

R = TypeVar("R")


@dataclass(frozen=True)
class Slot:
    """An input or an output, as its annotation describes it."""

    name: str
    many: bool
    optional: bool
    ragged: bool
    sparse: bool
    # It also takes a Python integer or boolean.
    scalar: bool
    # It, or an item of its list, may be None.
    nullable: bool
    # An input written "@Out": what the variable in that output held before.
    previous: bool

    @classmethod
    @cache
    def declared(cls, name: str, annotation: Any) -> "Slot":
        options = _options(annotation)
        lists = [option for option in options if get_origin(option) is list]
        items = _options(get_args(lists[0])[0]) if lists else options
        return cls(
            name.removeprefix("@"),
            many=bool(lists),
            optional=NoneType in options,
            ragged=Ragged in items,
            sparse=SparseRows in items,
            scalar=int in items,
            nullable=NoneType in items,
            previous=name.startswith("@"),
        )

    def tensors_in(self, argument: Any) -> Sequence[torch.Tensor | None]:
        """The tensors that hold the numbers of what fills it."""
        items = argument if self.many else (argument,)
        if self.ragged:
            items = [item and item.rows for item in items]
        if self.sparse:
            items = [item.values if type(item) is SparseRows else item for item in items]
        return items


def apply_rule(rule: Callable[..., R], inputs: Sequence[Any], attrs: Mapping[str, Any]) -> R:
    """Call a rule with as many leading inputs as it takes, and the attributes that it names."""
    input_count, wanted = _rule_parameters(rule)
    if wanted is not None:
        attrs = {name: attrs[name] for name in wanted if name in attrs}
    return rule(*inputs[:input_count], **attrs)


@cache
def _rule_parameters(rule: Callable[..., Any]) -> tuple[int | None, list[str] | None]:
    """None stands for all."""
    parameters = inspect.signature(rule).parameters.values()
    kinds = [p.kind for p in parameters]
    named = [p.name for p in parameters if p.kind is p.KEYWORD_ONLY]
    count = (
        None if Parameter.VAR_POSITIONAL in kinds else kinds.count(Parameter.POSITIONAL_OR_KEYWORD)
    )
    return count, None if Parameter.VAR_KEYWORD in kinds else named


def _options(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)
