"""How layers were made and named in 1.5 and 1.6."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any, Self

from paddle._src.fluid.framework import unique_name
from paddle._src.fluid.framework.spellings import F

Conversion = Callable[..., dict[str, Any]]


class FullName(str):
    """A layer's name, and as `nested` the one that it had until 1.6, such as `net/Net_0/FC_0`.

    1.8.5 also takes a name scope, so a model shows its age only by the layers that it holds. Those
    get their parent's `full_name()` as their scope, and take the nested name from it.
    """

    nested: str

    @classmethod
    def of(cls, name: str, nested: str) -> Self:
        full_name = cls(name)
        full_name.nested = nested
        return full_name

    @classmethod
    def in_scope(cls, name_scope: str, kind: str) -> Self:
        """The next names for a layer of a class."""
        # The last slash keeps this count apart from that of any key that a script uses.
        counted = unique_name.generate(f"{getattr(name_scope, 'nested', name_scope)}/{kind}/")
        return cls.of(unique_name.generate(name_scope), "".join(counted.rsplit("/", 1)))

    def __add__(self, suffix: str) -> "FullName":
        return FullName.of(str(self) + suffix, self.nested + suffix)


@dataclass(frozen=True)
class accepts_scope:
    """A decorator that declares how a layer's `__init__` was called with a name scope first.

    order: the arguments after that, as names with spaces between.
    converted: takes them by name, and gives the current ones.
    sized: the same, but takes the first call's inputs before them. `__init__` waits for that call.
    strings: how many of the first arguments were strings, where the current first is one too.
    """

    order: str
    converted: Conversion = dict
    sized: Conversion | None = None
    strings: int = 1

    def __call__(self, init: F) -> F:
        names = ["name_scope", *self.order.split()]

        @wraps(init)
        def call(layer: Any, *args: Any, **kwargs: Any) -> None:
            given = dict(zip(names, args)) | kwargs
            if not all(isinstance(given.get(name), str) for name in names[: self.strings]):
                init(layer, *args, **kwargs)
                return
            if len(given) < len(args) + len(kwargs) or given.keys() - names:
                raise TypeError(
                    f"{type(layer).__name__} with a name scope takes {', '.join(names)}"
                )
            layer._init_nested(given.pop("name_scope"))
            if self.sized:
                layer._build_once = partial(_init_sized, init, self.sized, layer, given)
            else:
                init(layer, **self.converted(**given))

        return _declared(call, names)


def _declared(call: Any, names: list[str]) -> Any:
    """Note the earlier arguments, for `refluid check`."""
    call.earlier_arguments = names
    return call


def _init_sized(
    init: Any, sized: Conversion, layer: Any, given: dict[str, Any], /, *inputs: Any, **named: Any
) -> None:
    init(layer, **sized(*inputs, *named.values(), **given))
    del layer._build_once


def accepts_attr_first(create_parameter: F) -> F:
    """Until 1.6, `create_parameter` took `attr, shape` and not `shape, attr`."""

    @wraps(create_parameter)
    def call(layer: Any, *args: Any, **kwargs: Any) -> Any:
        if not args or (hasattr(args[0], "__len__") and not isinstance(args[0], str)):
            return create_parameter(layer, *args, **kwargs)
        layer._use_nested_name()
        if args[1:]:
            return create_parameter(layer, args[1], args[0], *args[2:], **kwargs)
        return create_parameter(layer, attr=args[0], **kwargs)

    return _declared(call, ["attr", "shape", "dtype", "is_bias", "default_initializer"])
