"""An operator is a primitive: a reference in plain torch calls, with rules registered beside it."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from operator import attrgetter
from typing import (
    Any,
    Generic,
    Literal,
    NamedTuple,
    ParamSpec,
    TypeVar,
    get_args,
)

import torch

from refluid.core.attributes import NEUTRAL_VALUES, Attribute, plain, snake_case
from refluid.core.dispatch import Kernel
from refluid.core.signatures import Slot, apply_rule
from refluid.errors import Unsupported, near_match
from refluid.ir import VarSpec, VarType
from refluid.ir.caching import cached_property

P = ParamSpec("P")
R = TypeVar("R")
Function = TypeVar("Function", bound=Callable[..., Any])
ShapeRule = Callable[..., Any]
# What stands in one slot at build time: a variable, several, or none.
SlotSpecs = VarSpec | list[VarSpec] | None


class Tag(Enum):
    """What a pass may assume of an operator."""

    # Each output value depends only on the value at the same place of its first input.
    POINTWISE = auto()
    # It passes its first input's numbers on, and only changes what the tape or the storage is.
    ALIAS = auto()
    # It draws random numbers.
    RANDOM = auto()
    # It does something besides giving its outputs.
    EFFECT = auto()
    # Its output is a new tensor that nothing else refers to.
    FRESH = auto()
    # What it makes belongs to one run, such as a place on the tape.
    PER_RUN = auto()
    # It takes rows of the table in its first input.
    LOOKUP = auto()
    # It slides filters over an image, and is fastest with the channels last.
    CONVOLUTION = auto()
    # It runs a part of the plan, which explains its own errors.
    CALL = auto()
    # It checks real inputs by a shape rule that has refused their types.
    SHAPE_CHECK = auto()


class CommandRule(NamedTuple):
    """How an operator is recorded in a command buffer. `Primitive.command` explains it."""

    record: Callable[..., Any]
    when: Callable[..., object] | None
    exempt: Collection[str]
    frozen: Collection[str]
    strided: bool
    view: bool


@dataclass(eq=False)
class Primitive(Generic[P, R]):
    """One operator. `operator` explains the fields. Calling it computes on concrete tensors."""

    name: str
    reference: Callable[P, R]
    inputs: tuple[Slot, ...]
    outputs: tuple[Slot, ...]
    attributes: Mapping[str, Attribute]
    takes_device: bool
    infer: ShapeRule | None
    declares: ShapeRule | None
    sized_by: frozenset[str]
    lod_from: Mapping[str, str]
    scratch: tuple[str, ...]
    on_demand: Mapping[str, "Primitive"]
    unread: tuple[str, ...]
    shape_only: frozenset[str]
    no_grad: frozenset[str]
    in_place: Mapping[str, str]
    refuses: Mapping[str, Any]
    weights: tuple[str, ...]
    tags: frozenset[Tag]
    internal: bool
    vjp_rule: Callable[..., Any] | None = None
    formula_rule: Callable[..., Any] | None = None
    rowwise_rule: Callable[..., Sequence[str]] | None = None
    scalar_rule: Callable[..., Any] | None = None
    foreach_rule: Callable[..., Any] | None = None
    commands: list[CommandRule] = field(default_factory=list)
    kernels: list[Kernel] = field(default_factory=list)

    def __repr__(self) -> str:
        return f"<operator {self.name}>"

    def __call__(self, *inputs: P.args, **attrs: P.kwargs) -> R:
        for kernel in self.kernels:
            result = kernel.run(inputs, attrs)
            if result is not NotImplemented:
                return result
        return self.reference(*inputs, **attrs)

    def kernel(
        self,
        device: str | None = None,
        dtype: torch.dtype | None = None,
        *,
        when: Callable[..., object] | None = None,
        exempt: Collection[str] = (),
    ) -> Callable[[Function], Function]:
        """Register a faster way to the reference's result. The first that takes a call runs it.

        It takes a call whose tensors all have the device and the dtype, leaving out the `exempt`
        slots, if `when` agrees. With no dtype any will do, and with no device nothing is checked.
        Both functions get every input and attribute. The kernel may still return NotImplemented.
        It records its own gradient, or is wrapped in `differentiated_by_vjp`.
        """
        assert {slot.name for slot in self.inputs}.issuperset(exempt)
        slots = [(i, s) for i, s in enumerate(self.inputs) if device and s.name not in exempt]
        bare = [i for i, s in slots if not (s.many or s.ragged or s.sparse)]
        wrapped = [(i, s.tensors_in) for i, s in slots if i not in bare]

        def register(function: Function) -> Function:
            on_device = attrgetter(f"is_{device}")
            self.kernels.append(
                Kernel(function, when, self.defaults, on_device, dtype, bare, wrapped)
            )
            return function

        return register

    def foreach(self, rule: Function) -> Function:
        """Register the `UpdateRule` by which `update_all` takes this step for many parameters.

        The rule takes the attributes that it names.
        """
        self.foreach_rule = rule
        return rule

    def command(
        self,
        *,
        when: Callable[..., object] | None = None,
        exempt: Collection[str] = (),
        frozen: Collection[str] = (),
        strided: bool = False,
        view: bool = False,
    ) -> Callable[[Function], Function]:
        """Register how the CPU backend records it, to run with its neighbors in one launch.

        The function takes a recorder, then a `Ref` in place of each tensor of as many leading
        inputs as it likes, and the attributes that it names. It gives the outputs in the same
        form, or NotImplemented. No Ref is empty, and each is contiguous unless `strided` is set.

        when: takes what a shape rule takes. The first rule for which it holds is used.
        exempt: inputs that need not be float32.
        frozen: inputs that must be the same on every run. Their Refs have a `tensor`.
        view: it only gives other views of its inputs, which no launch is worth starting for.
        """
        assert {slot.name for slot in self.inputs}.issuperset([*exempt, *frozen])

        def register(record: Function) -> Function:
            self.commands.append(CommandRule(record, when, exempt, frozen, strided, view))
            return record

        return register

    def vjp(self, rule: Function) -> Function:
        """Register the gradient of each input, written with `bind`.

        The rule takes `grad`, then those of the inputs and `out` that it names, and the attributes
        that it names. `grad` and `out` have the form of the operator's result. It gives a tuple,
        with None for an input that gets none, or NotImplemented to leave this node to the tape.
        """
        self.vjp_rule = rule
        return rule

    def formula(self, rule: Function) -> Function:
        """Register each value of its output as an `Expr`, from which kernels are generated.

        The rule takes an `Operand` for each tensor and the attributes that it names. It may give
        None. It should mirror the reference's torch calls, so that the gradients agree at kinks.
        """
        self.formula_rule = rule
        return rule

    def rowwise(self, rule: Function) -> Function:
        """Register which input slots hold rows that it treats one by one, if any do.

        The rule takes what a shape rule takes.
        """
        self.rowwise_rule = rule
        return rule

    def on_scalars(self, rule: Function) -> Function:
        """Register what it does to Python's integers and booleans, in place of one-item tensors.

        The rule takes what a shape rule takes, and gives a function of the inputs, or None.
        """
        self.scalar_rule = rule
        return rule

    @property
    def pure(self) -> bool:
        """Whether a pass may run it earlier, or once in place of many times."""
        return not self.in_place and self.tags.isdisjoint((Tag.RANDOM, Tag.EFFECT, Tag.PER_RUN))

    @cached_property
    def regroups(self) -> bool:
        """Whether a LoD may decide how many rows its outputs have."""
        return any(slot.ragged for slot in (*self.inputs, *self.outputs))

    @cached_property
    def defaults(self) -> dict[str, Any]:
        return {a.parameter: a.default for a in self.attributes.values() if not a.required}

    def input_index(self, slot: str) -> int:
        return self._input_indices[slot]

    @cached_property
    def _input_indices(self) -> dict[str, int]:
        return {slot.name: index for index, slot in reversed(list(enumerate(self.inputs)))}

    def lod_sources(self, output: Slot, inputs: Sequence[Any], count: int) -> list[Any]:
        """For each of an output slot's values, the input whose LoD it takes, or None."""
        given = (
            inputs[self.input_index(self.lod_from[output.name])]
            if output.name in self.lod_from
            else None
        )
        sources = given if isinstance(given, list) else [given]
        # Lists of one length pair up. Otherwise every output takes the first input's LoD.
        return sources if len(sources) == count else (sources[:1] or [None]) * count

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
        found = apply_rule(rule, inputs, attrs)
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
        if spec.lod_level == lod_level and spec.kind is kind:
            return spec
        return replace(spec, lod_level=lod_level, kind=kind)


REGISTRY: dict[str, Primitive] = {}


def lookup(op_type: str) -> Primitive:
    """The operator that a program may name."""
    found = REGISTRY.get(op_type)
    if found and not found.internal:
        return found
    if op_type.endswith(("_grad", "_grad2")):
        raise Unsupported(
            f"{op_type!r} cannot run alone: gradient operators run only as `append_backward` "
            "added them. Build the program from its script, and load the weights into that."
        )
    offered = (name for name, definition in REGISTRY.items() if not definition.internal)
    raise Unsupported(f"refluid has no operator {op_type!r}.{near_match(op_type, offered)}")


def operator(
    slots: str,
    *,
    name: str | None = None,
    infer: ShapeRule | None = None,
    declares: ShapeRule | Literal[False] | None = None,
    sized_by: Sequence[str] = (),
    lod_from: str | Mapping[str, str] | None = None,
    scratch: Sequence[str] = (),
    on_demand: Mapping[str, Primitive] | None = None,
    unread: Sequence[str] = (),
    shape_only: Sequence[str] = (),
    no_grad: bool | Sequence[str] = (),
    in_place: Mapping[str, str] | None = None,
    refuses: Mapping[str, Any] | None = None,
    weights: Sequence[str] = (),
    tags: Collection[Tag] = (),
    internal: bool = False,
) -> Callable[[Callable[P, R]], Primitive[P, R]]:
    """Register a function as the reference of a new operator.

    Positional parameters are inputs and results are outputs. `Tensor` is dense, `Ragged` has the
    LoD too, `list[...]` is a slot of many variables, `| None` an optional one, and `| SparseRows`
    lets sparse gradients through. Keyword-only parameters are attributes, except `device`, which
    is where the plan runs. The function must not change its inputs.

    slots: the saved names, as "X, Y -> Out", bound by position.
    name: the operator's type, if it is not the function's name without a trailing underscore.
    infer: the shape rule. It takes a VarSpec for as many leading inputs as it likes, and the
        attributes that it names.
    declares: the rule for the shapes that a layer declares, where the original's are not true.
        False leaves that to the layer.
    sized_by: inputs whose values, if they are given, decide the sizes of the outputs.
    lod_from: the input whose LoD all outputs take, or a map from output to input.
    scratch: outputs that the original declares for its own use. They are never computed.
    on_demand: outputs that another operator computes from the same inputs, if they are read.
    unread: inputs that the original declares and that do not affect the result.
    shape_only: inputs of which only the shape or the LoD is read.
    no_grad: inputs that no gradient reaches, or True for all.
    in_place: from output to the input that the function overwrites and returns.
    refuses: attributes that are not supported, with the one value that is.
    weights: inputs that kernels lay out in their own way, so that `prepack` saves work on them.
    tags: what passes may assume of it.
    internal: only the compiler makes it. Its attributes may be any Python values.
    """

    def register(function: Callable[P, R]) -> Primitive[P, R]:
        function = function.reference if isinstance(function, Primitive) else function
        signature = inspect.signature(function, eval_str=True)
        parameters = signature.parameters.values()
        positional = [p.annotation for p in parameters if p.kind is not p.KEYWORD_ONLY]
        input_names, output_names = (side.replace(",", " ").split() for side in slots.split("->"))
        returned = signature.return_annotation
        results = get_args(returned) if len(output_names) > 1 else [returned] * len(output_names)
        op_type = name or function.__name__.removesuffix("_")
        assert op_type not in REGISTRY, f"{op_type} is defined twice"
        REGISTRY[op_type] = Primitive(
            name=op_type,
            reference=function,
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
            declares=None if declares is False else declares or infer,
            sized_by=frozenset(sized_by),
            lod_from=dict.fromkeys(output_names, lod_from)
            if isinstance(lod_from, str)
            else lod_from or {},
            scratch=tuple(scratch),
            on_demand=on_demand or {},
            unread=tuple(unread),
            shape_only=frozenset(shape_only),
            no_grad=frozenset(input_names if no_grad is True else no_grad or ()),
            in_place=in_place or {},
            refuses=NEUTRAL_VALUES | dict(refuses or {}),
            weights=tuple(weights),
            tags=frozenset(tags),
            internal=internal,
        )
        return REGISTRY[op_type]

    return register
