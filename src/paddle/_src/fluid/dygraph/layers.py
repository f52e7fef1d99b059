"""`Layer`: a part of a network, which owns its parameters and its sublayers."""

import itertools
import re
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from paddle._src.fluid.dygraph.layer_object_helper import LayerObjectHelper
from paddle._src.fluid.dygraph.spellings import FullName, accepts_attr_first
from paddle._src.fluid.dygraph.torch_bridge import call_on_tensors
from paddle._src.fluid.execution.executor import global_scope
from paddle._src.fluid.framework import Parameter, VarBase, Variable, in_dygraph_mode, unique_name
from paddle._src.fluid.framework.initializer import Initializer
from paddle._src.fluid.framework.mode import tape_switch
from refluid.ir import VarType

__all__ = ["Layer"]

Hook = Callable[..., Any]
_hook_ids = itertools.count()


class HookRemoveHelper:
    """What registering a hook gives."""

    def __init__(self, hooks: dict[int, Hook], hook: Hook) -> None:
        self._hooks, self._hook_id = hooks, next(_hook_ids)
        hooks[self._hook_id] = hook

    def remove(self) -> None:
        self._hooks.pop(self._hook_id, None)


class Layer:
    """The base class of networks and their parts. A subclass defines `forward`.

    A parameter or a layer that is assigned to an attribute belongs to it. Outside dygraph mode,
    calling it builds a program.

    Args:
        name_scope: What its parameters are named after, by default its class in snake case.
        dtype: The type that it keeps as `_dtype`, for its subclass to use.

    >>> class Net(fluid.dygraph.Layer):
    ...     def __init__(self):
    ...         super().__init__()
    ...         self.out = fluid.dygraph.Linear(4, 3)
    ...
    ...     def forward(self, x):
    ...         return layers.softmax(self.out(x))
    >>> with fluid.dygraph.guard():
    ...     net = Net()
    ...     net(layers.ones([2, 4], "float32")).shape, list(net.state_dict())
    ([2, 3], ['out.weight', 'out.bias'])
    """

    def __init__(self, name_scope: str | None = None, dtype: Any = VarType.FP32) -> None:
        if self._is_nested:  # `accepts_scope` has been here before the subclass's `__init__`.
            self._dtype = dtype
            return
        kind = type(self).__name__
        if name_scope is None:
            words = re.sub("(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", kind)
            name = unique_name.generate(words.lower())
        else:
            name = FullName.in_scope(name_scope, kind)
        vars(self).update(
            training=True,
            _full_name=name,
            _helper=LayerObjectHelper(name),
            _built=False,
            _dtype=dtype,
            _parameters=OrderedDict(),
            _sub_layers=OrderedDict(),
            _forward_pre_hooks=OrderedDict(),
            _forward_post_hooks=OrderedDict(),
        )

    training: bool
    _full_name: str
    _helper: LayerObjectHelper
    _built: bool
    _dtype: Any
    _parameters: OrderedDict[str, Any]
    _sub_layers: OrderedDict[str, Any]
    _forward_pre_hooks: OrderedDict[int, Hook]
    _forward_post_hooks: OrderedDict[int, Hook]
    # Whether it was made as in 1.5 or 1.6, and the state that waits for its first call.
    _is_nested = False
    _pending_state: Mapping[str, Any] | None = None

    def _init_nested(self, name_scope: str) -> None:
        Layer.__init__(self, name_scope)
        self._use_nested_name()

    def _use_nested_name(self) -> None:
        if isinstance(self._full_name, FullName) and not self._is_nested:
            nested = self._full_name.nested
            self._full_name, self._helper = FullName.of(nested, nested), LayerObjectHelper(nested)
            self._is_nested = True

    def _holds_nested(self) -> bool:
        return any(layer._is_nested for layer in (self, *self.sublayers()))

    def _nested_key(self, parameter: Any) -> str:
        """What one of its parameters was called until 1.6."""
        name, scope = parameter.name, self._full_name
        if isinstance(scope, FullName) and name.startswith(scope):
            return scope.nested + name.removeprefix(scope)
        return name

    def full_name(self) -> str:
        """The unique name after which its parameters are named."""
        return self._full_name

    def train(self) -> None:
        """Put it and its sublayers in training mode, and switch the tape on for all layers."""
        self._set_training(True)

    def eval(self) -> None:
        """Put it and its sublayers in evaluation mode, and switch the tape off for all layers."""
        self._set_training(False)

    def _set_training(self, training: bool) -> None:
        if in_dygraph_mode():
            tape_switch.set(training)
        for layer in (self, *self.sublayers()):
            layer.training = training

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        """What a call computes. A subclass defines it."""
        raise NotImplementedError(f"{type(self).__name__} must define forward")

    def backward(self, *inputs: Any) -> Any:
        raise ValueError("a Layer has no backward: call that of the loss")

    def _build_once(self, *inputs: Any, **kwargs: Any) -> None:
        """Make, at the first call, the parameters whose shapes depend on the inputs."""

    def _first_call(self, inputs: Any, kwargs: Any) -> None:
        """Build it, and give what that made the values of an earlier `set_dict`."""
        state = self._pending_state
        loaded = () if state is None else set(map(id, self.parameters()))
        self._build_once(*inputs, **kwargs)
        self._built = True
        if state is not None:
            for layer in (self, *self.sublayers()):
                new = (p for p in layer.parameters(False) if id(p) not in loaded)
                _set_values({layer._nested_key(each): each for each in new}, state)
                layer._pending_state = None if layer._built else state

    def __call__(self, *inputs: Any, **kwargs: Any) -> Any:
        for hook in list(self._forward_pre_hooks.values()) if self._forward_pre_hooks else ():
            if (changed := hook(self, inputs)) is not None:
                inputs = changed if isinstance(changed, tuple) else (changed,)
        if not self._built:
            self._first_call(inputs, kwargs)
        outputs = self.forward(*inputs, **kwargs)
        for hook in list(self._forward_post_hooks.values()) if self._forward_post_hooks else ():
            if (changed := hook(self, inputs, outputs)) is not None:
                outputs = changed
        return outputs

    def _call_on_tensors(self, *arguments: Any) -> Any:
        """How the module that `refluid.to_torch` makes calls it."""
        return call_on_tensors(self, *arguments)

    def register_forward_pre_hook(self, hook: Hook) -> HookRemoveHelper:
        """Call `hook(layer, inputs)` before `forward`. Its result replaces the inputs."""
        return HookRemoveHelper(self._forward_pre_hooks, hook)

    def register_forward_post_hook(self, hook: Hook) -> HookRemoveHelper:
        """Call `hook(layer, inputs, output)` after `forward`. Its result replaces the output."""
        return HookRemoveHelper(self._forward_post_hooks, hook)

    @accepts_attr_first
    def create_parameter(
        self,
        shape: Sequence[int],
        attr: Any = None,
        dtype: Any = "float32",
        is_bias: bool = False,
        default_initializer: Initializer | None = None,
    ) -> Any:
        """A parameter named after the layer, which owns it once it is assigned to an attribute."""
        return self._helper.create_parameter(
            None if attr == "" else attr, shape, dtype, is_bias, default_initializer
        )

    def create_variable(
        self,
        name: str | None = None,
        persistable: bool | None = None,
        dtype: Any = None,
        type: VarType = VarType.LOD_TENSOR,
    ) -> Variable:
        """A variable named after the layer, for an operator to write."""
        prefix = f"{self._full_name}."
        name = unique_name.generate(f"{prefix}_generated_var") if name is None else prefix + name
        return self._helper.create_variable(
            name=name, persistable=persistable, dtype=dtype, type=type
        )

    def add_parameter(self, name: str, parameter: Any) -> Any:
        """Make a parameter its own, as the attribute `name`, and return the parameter."""
        if not isinstance(parameter, Parameter | None):
            raise TypeError(f"{name!r} must be a Parameter, not {type(parameter).__name__}")
        self._register(self._parameters, name, parameter)
        return parameter

    def add_sublayer(self, name: str, sublayer: Any) -> Any:
        """Make a layer its own, as the attribute `name`, and return that layer."""
        if not isinstance(sublayer, Layer | None):
            raise AssertionError(f"{name!r} must be a Layer, not {type(sublayer).__name__}")
        self._register(self._sub_layers, name, sublayer)
        return sublayer

    def _register(self, members: dict[str, Any], name: str, member: Any) -> None:
        for others in self._parameters, self._sub_layers:
            if others is not members:
                others.pop(name, None)
        vars(self).pop(name, None)
        members[name] = member

    def __getattr__(self, name: str) -> Any:
        own = self.__dict__
        if "_parameters" not in own:
            raise AttributeError(
                f"{type(self).__name__} has no {name!r}: did its __init__ call super().__init__()?"
            )
        if name in own["_parameters"]:
            return own["_parameters"][name]
        if name in own["_sub_layers"]:
            return own["_sub_layers"][name]
        return object.__getattribute__(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        own = vars(self)
        if isinstance(getattr(type(self), name, None), property):
            object.__setattr__(self, name, value)
        elif isinstance(value, Parameter | Layer):
            if "_parameters" not in own:
                raise ValueError(f"call super().__init__() before assigning {name!r}")
            self._register(
                self._sub_layers if isinstance(value, Layer) else self._parameters, name, value
            )
        else:
            for members in own.get("_parameters", ()), own.get("_sub_layers", ()):
                if name in members:
                    if value is not None:
                        kind = "Parameter" if members is self._parameters else "Layer"
                        raise TypeError(
                            f"{name!r} takes a {kind} or None, not {type(value).__name__}"
                        )
                    members[name] = None
                    return
            object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        for members in self._parameters, self._sub_layers:
            if name in members:
                del members[name]
                return
        object.__delattr__(self, name)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._parameters, *self._sub_layers]

    def named_sublayers(
        self,
        prefix: str = "",
        include_sublayers: bool = True,
        include_self: bool = False,
        layers_set: set["Layer"] | None = None,
    ) -> Iterator[tuple[str, "Layer"]]:
        """Each layer below this one, once, with its path of attributes."""
        seen = set() if layers_set is None else layers_set
        if include_self and self not in seen:
            seen.add(self)
            yield prefix, self
        for name, layer in self._sub_layers.items() if include_sublayers else ():
            if layer is not None and layer not in seen:
                yield from layer.named_sublayers(_joined(prefix, name), True, True, seen)

    def sublayers(self, include_sublayers: bool = True) -> list["Layer"]:
        """Its layers, and with `include_sublayers` theirs too."""
        if include_sublayers:
            return [layer for _, layer in self.named_sublayers()]
        return [layer for layer in self._sub_layers.values() if layer is not None]

    def named_parameters(
        self, prefix: str = "", include_sublayers: bool = True
    ) -> Iterator[tuple[str, Any]]:
        """Each parameter, once, with its path of attributes."""
        seen = set()
        for path, layer in self.named_sublayers(prefix, include_sublayers, include_self=True):
            for name, parameter in layer._parameters.items():
                if parameter is not None and id(parameter) not in seen:
                    seen.add(id(parameter))
                    yield _joined(path, name), parameter

    def parameters(self, include_sublayers: bool = True) -> list[Any]:
        """Its parameters, each once, and with `include_sublayers` those of all layers below it."""
        found = list(self._parameters.values())
        for layer in self._sub_layers.values() if include_sublayers else ():
            if layer is not None:
                found += layer.parameters()
        distinct = dict(zip(map(id, found), found))
        distinct.pop(id(None), None)
        return list(distinct.values())

    def clear_gradients(self) -> None:
        """Make the gradient of each trainable parameter zeros, if it has one."""
        for parameter in self.parameters():
            if parameter.trainable:
                parameter.clear_gradient()

    def state_dict(
        self,
        destination: dict[str, Any] | None = None,
        include_sublayers: bool = True,
        structured_name_prefix: str = "",
    ) -> Any:
        """The live parameters by their paths of attributes. A shared one stands under each.

        In a model that is spelled as in 1.5 or 1.6, the keys are the parameters' nested names.
        """
        state = OrderedDict() if destination is None else destination
        if self._holds_nested():
            for layer in (self, *self.sublayers()) if include_sublayers else [self]:
                state.update((layer._nested_key(each), each) for each in layer.parameters(False))
            return state
        for name, parameter in self._parameters.items():
            if parameter is not None:
                state[structured_name_prefix + name] = parameter
        for name, layer in self._sub_layers.items() if include_sublayers else ():
            if layer is not None:
                state.update(
                    layer.state_dict(OrderedDict(), True, f"{structured_name_prefix}{name}.")
                )
        return state

    def set_dict(
        self,
        stat_dict: Mapping[str, Any],
        include_sublayers: bool = True,
        use_structured_name: bool = True,
    ) -> None:
        """Give every parameter its value, or change none. Other keys are ignored.

        The keys are those of `state_dict`, or without `use_structured_name` the parameters' names.
        """
        parameters = self.state_dict(include_sublayers=include_sublayers)
        if not use_structured_name:
            parameters = {each.name: each for each in parameters.values()}
        _set_values(parameters, stat_dict)
        if self._holds_nested():
            for layer in (self, *self.sublayers()) if include_sublayers else [self]:
                layer._pending_state = None if layer._built else stat_dict

    def load_dict(
        self,
        stat_dict: Mapping[str, Any],
        include_sublayers: bool = True,
        use_structured_name: bool = True,
    ) -> None:
        """Another name for `set_dict`."""
        self.set_dict(stat_dict, include_sublayers, use_structured_name)


def _set_values(parameters: Mapping[str, Any], state: Mapping[str, Any]) -> None:
    values = []
    for key, parameter in parameters.items():
        if key not in state:
            raise RuntimeError(f"the state has no {key!r}, for the parameter {parameter.name!r}")
        array = np.asarray(state[key])
        if (list(array.shape), array.dtype) != (list(parameter.shape), parameter.dtype.numpy):
            raise AssertionError(
                f"{key!r} is {parameter.spec}, not {array.dtype}{list(array.shape)}"
            )
        values.append((parameter, array))
    for parameter, array in values:
        if isinstance(parameter, VarBase):
            parameter.set_value(array)
        else:
            global_scope().var(parameter.name).get_tensor().set(array)


def _joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name
