"""Lets a function be called with the keywords, and in the order, that it once had."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence, Set, ValuesView
from dataclasses import dataclass, field
from functools import cache, wraps
from numbers import Integral, Real
from types import NoneType
from typing import Any, TypeVar

import numpy as np

from paddle._src.fluid.framework.variable import Variable

Function = Callable[..., Any]
F = TypeVar("F", bound=Function)
# Takes the function, an old keyword's value and the other arguments, and makes the call.
Handler = Callable[..., Any]

_FLAG = (bool, np.bool_, NoneType)
_SIZES = (Integral, list, tuple, np.ndarray, NoneType)
# What an argument can be, for those whose place has changed.
_KINDS: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(("descending", "force_cpu", "in_place", "is_distributed", "is_test"), _FLAG),
    **dict.fromkeys(("do_model_average", "use_cudnn", "use_mkldnn", "use_nesterov"), _FLAG),
    **dict.fromkeys(("act", "name"), (str, NoneType)),
    **dict.fromkeys(("dilation", "pool_padding"), _SIZES),
    **dict.fromkeys(("groups", "padding_idx", "padding_start"), (Integral, NoneType)),
    **dict.fromkeys(
        ("c_0", "global_step", "gt_score", "h_0", "input_length"), (Variable, NoneType)
    ),
    **dict.fromkeys(("alpha", "average_window_rate", "min_average_window"), (Real,)),
    **dict.fromkeys(("box_normalized", "clip_bbox", "is_accumulated"), (Integral, np.bool_)),
    "ignore_index": (Integral,),
    "gradient_clip": (Callable, NoneType),
    "parameter_list": (list, tuple, Set, Iterator, ValuesView, NoneType),
    "ref_level": (Integral,),
}


@dataclass(frozen=True)
class accepts_earlier:
    """A decorator that declares how a function was called in an earlier release.

    orders: earlier orders of its positional arguments, as names with spaces between. One is used
        when the arguments' types fit it and do not fit the current order.
    prefer_old: try those orders first.
    renamed: from an old keyword to the current one.
    ignored: keywords that had no effect on results.
    defaulted: keywords for which None meant the default.
    handled: from an old keyword to what honours it.
    kinds: the classes of other arguments whose place has changed.
    """

    orders: Sequence[str] = ()
    prefer_old: bool = False
    renamed: Mapping[str, str] = field(default_factory=dict)
    ignored: Sequence[str] = ()
    defaulted: Sequence[str] = ()
    handled: Mapping[str, Handler] = field(default_factory=dict)
    kinds: Mapping[str, tuple[type, ...]] = field(default_factory=dict)

    def __call__(self, function: F) -> F:
        """The function, with its own signature, that also takes this spelling."""

        @cache
        def current() -> list[str]:
            parameters = inspect.signature(function).parameters.values()
            return [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]

        by_name = self.orders or self.defaulted
        earlier = {*self.handled, *self.ignored, *self.renamed}

        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            if by_name:
                args, kwargs = _by_name(function, self, current(), args, kwargs)
            elif not kwargs:
                return function(*args)
            elif earlier.isdisjoint(kwargs):
                return function(*args, **kwargs)
            for name in [name for name in kwargs if name not in current()]:
                if name in self.handled:
                    value = kwargs.pop(name)
                    if value is not None:
                        return self.handled[name](call, value, *args, **kwargs)
                elif name in self.ignored:
                    del kwargs[name]
                elif self.renamed.get(name) in current() and self.renamed[name] not in kwargs:
                    kwargs[self.renamed[name]] = kwargs.pop(name)
            return function(*args, **kwargs)

        declared: Any = call
        declared.spelling = self
        return declared


def _by_name(
    function: Function, old: accepts_earlier, current: list[str], args: Any, kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Turn positional arguments, other than `self`, into keywords."""
    kept = int(current[0] == "self")
    values, earlier = args[kept:], [order.split() for order in old.orders]
    orders = [*earlier, current[kept:]] if old.prefer_old else [current[kept:], *earlier]
    order = next((each for each in orders if _fits(each, values, old)), current[kept:])
    if len(values) > len(order):
        return args, kwargs
    named = dict(zip(order, values))
    for name in named.keys() & kwargs.keys():
        raise TypeError(f"{function.__qualname__}() got multiple values for argument {name!r}")
    given = (named | kwargs).items()
    return args[:kept], {k: v for k, v in given if v is not None or k not in old.defaulted}


def _fits(order: list[str], values: Sequence[Any], old: accepts_earlier) -> bool:
    kinds = (old.kinds.get(name) or _KINDS.get(name, object) for name in order)
    return len(values) <= len(order) and all(map(isinstance, values, kinds))
