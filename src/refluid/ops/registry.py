"""Defines operators. The layers, the compiler, the docs and the tests all read this registry."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, get_args, get_origin

from refluid.errors import Unsupported, near_match
from refluid.ir import VarSpec, VarType
from refluid.kernels import SparseRows
from refluid.ops.attributes import NEUTRAL_VALUES, Attribute, plain, snake_case
from refluid.ops.values import Ragged

Function = TypeVar("Function", bound=Callable[..., Any])
ShapeRule = Callable[..., Any]
# What stands in one slot at build time: a variable, several, or none.
SlotSpecs = VarSpec | list[VarSpec] | None


@dataclass(frozen=True)
class Slot:
    """An input or an output, as its annotation describes it."""

    name: str
    many: bool
    optional: bool
    ragged: bool
    sparse: bool
    # An input written "@Out": what the variable in that output held before.
    previous: bool

    @classmethod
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
            previous=name.startswith("@"),
        )


@dataclass(frozen=True, eq=False)
class OpDef:
    """One operator. `operator` explains the fields."""

    type: str
    function: Callable[..., Any]
    inputs: tuple[Slot, ...]
    outputs: tuple[Slot, ...]
    attributes: Mapping[str, Attribute]
    takes_device: bool
    infer: ShapeRule | None
    declares: ShapeRule | None
    sized_by: frozenset[str]
    lod_from: Mapping[str, str]
    scratch: tuple[str, ...]
    unread: tuple[str, ...]
    no_grad: frozenset[str]
    in_place: Mapping[str, str]
    refuses: Mapping[str, Any]
    random: bool
    effect: bool
    internal: bool

    def __repr__(self) -> str:
        return f"<operator {self.type}>"

    @property
    def pure(self) -> bool:
        """Whether a pass may run it earlier, or once in place of many times."""
        return not (self.random or self.effect or self.in_place)

    @cached_property
    def regroups(self) -> bool:
        """Whether a LoD may decide how many rows its outputs have."""
        return any(slot.ragged for slot in (*self.inputs, *self.outputs))

    @cached_property
    def defaults(self) -> dict[str, Any]:
        return {a.parameter: a.default for a in self.attributes.values() if not a.required}

    def input_index(self, slot: str) -> int:
        return next(index for index, each in enumerate(self.inputs) if each.name == slot)

    def attribute(self, saved_name: str) -> Attribute | None:
        return self.attributes.get(snake_case(saved_name))

    def decode_attrs(self, attrs: Mapping[str, Any]) -> dict[str, Any]:
        """The function's keyword arguments. Attributes that only tuned the original are dropped."""
        decoded = dict(self.defaults)
        for name, value in attrs.items():
            if attribute := self.attribute(name):
                try:
                    decoded[attribute.parameter] = attribute.decode(value)
                except (TypeError, ValueError, OverflowError) as error:
                    kind = TypeError if isinstance(error, TypeError) else ValueError
                    raise kind(f"{name}={value!r:.80} {error}") from None
            elif name in self.refuses and plain(value) != self.refuses[name]:
                raise Unsupported(f"{name}={value!r:.80} is not supported")
        for attribute in self.attributes.values():
            if attribute.parameter not in decoded:
                raise ValueError(f"the attribute {attribute.parameter} is missing")
        return decoded

    def check_input_slots(self, filled: Sequence[str]) -> None:
        known = {slot.name for slot in self.inputs}.union(self.unread)
        for name in filled:
            if name not in known:
                raise Unsupported(f"the input {name} is not supported")
        for slot in self.inputs:
            if not (slot.name in filled or slot.optional or slot.previous):
                raise ValueError(f"the input {slot.name} is missing")

    def output_specs(
        self, inputs: Sequence[SlotSpecs], attrs: Mapping[str, Any], declared: bool = False
    ) -> list[Any]:
        """Apply the shape rule: a SlotSpecs for each output."""
        rule = self.declares if declared else self.infer
        assert rule is not None
        input_count, wanted = _rule_parameters(rule)
        found = rule(*inputs[:input_count], **{n: attrs[n] for n in wanted if n in attrs})
        results = found if len(self.outputs) > 1 else [found]
        return [self._settled(slot, spec, inputs) for slot, spec in zip(self.outputs, results)]

    def _settled(self, slot: Slot, spec: SlotSpecs, inputs: Sequence[SlotSpecs]) -> Any:
        """Rules deal in shapes and types. LoD level and sparsity follow from the declaration."""
        if isinstance(spec, list):
            return [self._settled(slot, each, inputs) for each in spec]
        if spec is None or spec.kind not in (VarType.LOD_TENSOR, VarType.SELECTED_ROWS):
            return spec
        lod_level = spec.lod_level if slot.ragged else 0
        if slot.name in self.lod_from:
            source = inputs[self.input_index(self.lod_from[slot.name])]
            source = source[0] if isinstance(source, list) else source
            lod_level = source.lod_level if source else 0
        kind = spec.kind if slot.sparse else VarType.LOD_TENSOR
        return replace(spec, lod_level=lod_level, kind=kind)


REGISTRY: dict[str, OpDef] = {}


def lookup(op_type: str) -> OpDef:
    """The operator that a program may name."""
    found = REGISTRY.get(op_type)
    if found and not found.internal:
        return found
    if op_type.endswith("_grad"):
        raise Unsupported(
            f"{op_type!r} is one of the original's gradient operators, which refluid does not run. "
            "Build the training program from its script and load the weights into it, "
            "or run its clone(for_test=True)."
        )
    offered = (name for name, definition in REGISTRY.items() if not definition.internal)
    raise Unsupported(f"refluid has no operator {op_type!r}.{near_match(op_type, offered)}")


def operator(
    slots: str,
    *,
    name: str | None = None,
    infer: ShapeRule | None = None,
    declares: ShapeRule | None = None,
    sized_by: Sequence[str] = (),
    lod_from: str | Mapping[str, str] | None = None,
    scratch: Sequence[str] = (),
    unread: Sequence[str] = (),
    no_grad: bool | Sequence[str] = (),
    in_place: Mapping[str, str] | None = None,
    refuses: Mapping[str, Any] | None = None,
    random: bool = False,
    effect: bool = False,
    internal: bool = False,
) -> Callable[[Function], Function]:
    """Register a function as an operator, and return it unchanged.

    Positional parameters are inputs and results are outputs. `Tensor` is dense, `Ragged` has the
    LoD too, `list[...]` is a slot of many variables, `| None` an optional one, and `| SparseRows`
    lets sparse gradients through. Keyword-only parameters are attributes, except `device`, which
    is where the plan runs. The function must not change its inputs.

    slots: the saved names, as "X, Y -> Out", bound by position.
    name: the operator's type, if it is not the function's name without a trailing underscore.
    infer: the shape rule. It takes a VarSpec for as many leading inputs as it likes, and the
        attributes that it names. Without one, the outputs stay as they were declared.
    declares: the rule for the shapes that a layer declares, where the original's are not true.
    sized_by: inputs whose values, if they are given, decide the sizes of the outputs.
    lod_from: the input whose LoD all outputs take, or a map from output to input.
    scratch: outputs that the original declares for its own use. They are never computed.
    unread: inputs that the original declares and that do not affect the result.
    no_grad: inputs that no gradient reaches, or True for all.
    in_place: from output to the input that the function overwrites and returns.
    refuses: attributes that are not supported, with the one value that is.
    random, effect: it draws random numbers; it does something besides writing its outputs.
    internal: only the compiler makes it. Its attributes may be any Python values.
    """

    def register(function: Function) -> Function:
        signature = inspect.signature(function, eval_str=True)
        parameters = signature.parameters.values()
        positional = [p.annotation for p in parameters if p.kind is not p.KEYWORD_ONLY]
        input_names, output_names = (side.replace(",", " ").split() for side in slots.split("->"))
        returned = signature.return_annotation
        results = get_args(returned) if len(output_names) > 1 else [returned] * len(output_names)
        op_type = name or function.__name__.removesuffix("_")
        assert op_type not in REGISTRY, f"{op_type} is defined twice"
        REGISTRY[op_type] = OpDef(
            type=op_type,
            function=function,
            inputs=tuple(
                Slot.declared(*pair) for pair in zip(input_names, positional, strict=True)
            ),
            outputs=tuple(Slot.declared(*pair) for pair in zip(output_names, results, strict=True)),
            attributes={
                p.name.removesuffix("_"): Attribute(p.name, p.annotation, p.default)
                for p in parameters
                if p.kind is p.KEYWORD_ONLY and p.name != "device"
            },
            takes_device="device" in signature.parameters,
            infer=infer,
            declares=declares or infer,
            sized_by=frozenset(sized_by),
            lod_from=dict.fromkeys(output_names, lod_from)
            if isinstance(lod_from, str)
            else lod_from or {},
            scratch=tuple(scratch),
            unread=tuple(unread),
            no_grad=frozenset(input_names if no_grad is True else no_grad or ()),
            in_place=in_place or {},
            refuses=NEUTRAL_VALUES | dict(refuses or {}),
            random=random,
            effect=effect,
            internal=internal,
        )
        return function

    return register


@cache
def _rule_parameters(rule: ShapeRule) -> tuple[int | None, list[str]]:
    """How many leading inputs a shape rule takes, and which attributes."""
    parameters = inspect.signature(rule).parameters.values()
    named = [p.name for p in parameters if p.kind is p.KEYWORD_ONLY]
    takes_all = any(p.kind is p.VAR_POSITIONAL for p in parameters)
    return None if takes_all else len(parameters) - len(named), named


def _options(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)
